//! Fits dots to the matrix instructions.

mod hoist;
mod overlap;
mod plan;
mod prepare;
mod swap;

pub(super) use hoist::hoist_dots;
pub(super) use overlap::overlap_dots;
pub(super) use plan::{DotPlan, DotPlans, Fragment, Instruction, Shortfall, plan_dots};
pub(super) use prepare::prepare_dots;
pub(super) use swap::swap_operands;
