//! The operands and results of the primitives of thread IR.

use super::signature::{Checked, Signature, expect_all};
use crate::{Function, GpuOp, Scalar};

pub(super) fn check(_function: &Function, op: GpuOp, s: Signature) -> Checked {
    match op {
        GpuOp::ThreadId => expect_all("the operands", s.operands, &[])?,
        GpuOp::Shuffle(_) => expect_all("the operands", s.operands, &[Scalar::I32.into(); 2])?,
    }
    s.gives(Scalar::I32)
}
