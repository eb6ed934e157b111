//! Analyses, optimisation, and lowering to thread IR and loop IR.

pub mod analysis;
mod blocks;
pub mod cpu;
mod dead_code;
mod error;
mod flow;
pub mod gpu;
mod induction;
pub mod numerics;
mod optimize;
mod printing;
mod specialize;

pub use blocks::expand_blocks;
pub use dead_code::eliminate_dead_code;
pub use error::LowerError;
pub use optimize::optimize;
pub use specialize::{Demand, Known, demands, specialize};
