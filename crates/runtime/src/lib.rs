//! Runs launch plans: the CUDA driver, CPU threads and the disk cache. Nothing here compiles.

pub mod cache;
pub mod call;
pub mod cpu;
pub mod cuda;
mod guards;
mod libraries;
mod plan;

pub use guards::Guards;
pub use libraries::build_id;
pub use plan::{Assertion, Plan};
