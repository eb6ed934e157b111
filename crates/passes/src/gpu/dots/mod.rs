//! Fits dots to the matrix instructions.

mod overlap;
mod plan;
mod prepare;

pub(super) use overlap::overlap_dots;
pub(super) use plan::{DotPlans, Fragment, Instruction, Shortfall, plan_dots};
pub(super) use prepare::prepare_dots;
