//! Stores that bypass the caches. An output too large to stay in them is then not read before it is written, which saves
//! a third of an elementwise kernel's traffic.

use kernelc_ir::{Access, BinaryOp, CachePolicy, CompareOp, OpData, OpKind, Scalar, Value, Values};

use super::buffer::{CACHE_LINE, store_cells};
use super::limits::MemoryAccess;
use super::lowering::Lowering;
use super::nest::{Nest, Point};
use super::term::Term;

/// A store streams if it writes at least this much in one launch.
const STREAMED_BYTES: i64 = 8 << 20;

impl Lowering<'_> {
    /// A scalar that says whether `store` is to stream, unless it never is.
    pub fn should_stream(&mut self, op: &OpData, store: MemoryAccess, nest: &Nest) -> Option<Value> {
        let f = self.f;
        let is_wide = nest.lanes * store.bytes >= 16 && nest.extent() * store.bytes >= 2 * CACHE_LINE;
        let is_plain = f.elem(store.pointers.value) == Scalar::PTR && self.strides.is_closed(f, store.pointers.value);
        if !is_wide || !is_plain {
            return None;
        }
        // Such stores are weakly ordered, which another program could see only through an atomic or a volatile access.
        let mut loads = Vec::new();
        for other in f.ops_within(f.body).into_iter().map(|op| &f[op]) {
            match other.kind {
                OpKind::Atomic { .. } | OpKind::CompareExchange { .. } | OpKind::Barrier => return None,
                OpKind::Load(access) | OpKind::Store(access) if access.volatile => return None,
                OpKind::Load(_) => loads.push(other.operands[0]),
                _ => {}
            }
        }

        let b = &mut self.b;
        let mut bytes = b.int(Scalar::I64, f.ty(op.operands[1]).bytes() as i64);
        let grid = [0, 1, 2].map(|axis| b.op(OpKind::NumPrograms(axis), &[], Scalar::I32));
        for count in grid.into_iter().chain(self.loops.iter().map(|open| open.count)) {
            let count = b.resize(count, Scalar::I64, false);
            bytes = b.mul(bytes, count);
        }
        let least = b.int(Scalar::I64, STREAMED_BYTES);
        let mut streams = b.compare(CompareOp::LeU, least, bytes);

        // A tensor that is updated in place is in the cache already.
        let written = self.tensor_of(store.pointers.value)?;
        for read in loads {
            if let Some(read) = self.tensor_of(read) {
                let differs = self.b.compare(CompareOp::Ne, read, written);
                streams = self.b.and(streams, differs);
            }
        }
        Some(streams).filter(|&streams| self.b.constant(streams).is_none())
    }

    /// The kernel's parameter that `pointers` are offsets from.
    fn tensor_of(&self, mut pointers: Value) -> Option<Value> {
        loop {
            pointers = Term::whole(self.f, pointers).value;
            match self.f.producer(pointers) {
                Some(op) if matches!(op.kind, OpKind::PtrAdd { .. } | OpKind::Hint { .. }) => pointers = op.operands[0],
                _ => return self.f.param_values().contains(&pointers).then(|| self.scalar(pointers)),
            }
        }
    }

    /// Stores a whole vector of the clear zone, past the caches if `streams` and the row starts on a line.
    pub fn store_streaming(&mut self, store: MemoryAccess, first: Value, values: Value, streams: Value, point: &Point) {
        let zero = self.index(0);
        let row = self.address(store.pointers, point.element(zero));
        let align = self.b.ty(values).bytes() as u32;
        let within_line = self.b.binary_imm(BinaryOp::And, row, (CACHE_LINE - 1).into());
        let is_aligned = self.b.compare_imm(CompareOp::Eq, within_line, 0);
        let streams = self.b.and(streams, is_aligned);
        self.branch(streams, &mut |this, streams| {
            if streams {
                let (access, all) = (Access { cache: CachePolicy::Cs, ..Access::default() }, this.b.bool(true));
                this.b.effect(OpKind::VecStore { align: align.min(CACHE_LINE), access }, &[first, values, all]);
            } else {
                store_cells(&mut this.b, first, values);
            }
            Values::new()
        });
    }
}
