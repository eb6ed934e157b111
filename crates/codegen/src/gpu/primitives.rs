//! The primitives of thread IR.

use kernelc_ir::{GpuOp, OpData, ShuffleMode};
use smallvec::smallvec;

use super::Gpu;
use crate::translate::{Parts, Table};

impl Gpu<'_> {
    pub(super) fn primitive(&mut self, primitive: GpuOp, op: &OpData, values: &Table) -> Option<Vec<Parts>> {
        let ll = self.ll;
        let result = match primitive {
            GpuOp::ThreadId => ll.annotate(self.grid_register("tid", 0), "range", &[ll.i32(0), ll.i32(self.threads)]),
            GpuOp::Shuffle(mode) => {
                let name = match mode {
                    ShuffleMode::Xor => "llvm.nvvm.shfl.sync.bfly.i32",
                    ShuffleMode::Index => "llvm.nvvm.shfl.sync.idx.i32",
                };
                let (value, lane) = (values.single(op.operands[0]), values.single(op.operands[1]));
                ll.intrinsic(name, &[], &[ll.i32(u32::MAX), value, lane, ll.i32(31)])
            }
            _ => return None,
        };
        Some(vec![smallvec![result]])
    }
}
