//! Analyses, optimisation, and lowering to thread IR and loop IR.

pub mod analysis;
mod blocks;
pub mod cpu;
mod dead_code;
mod error;
mod flow;
pub mod gpu;
mod induction;
mod lift;
mod narrow_sums;
pub mod numerics;
mod optimize;
mod printing;
mod specialize;
mod uniform;

pub use blocks::{expand_blocks, expand_blocks_where};
pub use dead_code::eliminate_dead_code;
pub use error::LowerError;
pub use lift::lift_blocks;
pub use narrow_sums::widen_narrow_sums;
pub use optimize::optimize;
pub use printing::print_coordinates;
pub use specialize::{Demand, Known, demands, specialize};
