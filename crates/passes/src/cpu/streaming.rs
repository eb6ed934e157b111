//! Stores that bypass the caches. An output too large to stay in them is then not read before it is written, which saves
//! a third of an elementwise kernel's traffic.

use kernelc_ir::{Access, BinaryOp, CachePolicy, CastOp, CompareOp, OpData, OpKind, Scalar, Value, Values};

use super::buffer::{CACHE_LINE, store_cells};
use super::limits::MemoryAccess;
use super::lowering::Lowering;
use super::nest::{Nest, Point};

/// A store streams if it writes at least this much in one launch.
const STREAMED_BYTES: i64 = 8 << 20;

/// x86 first compares a load's address with those of earlier stores modulo this many bytes.
const ALIASING_PERIOD: u32 = 4096;

/// To hide their latency, about one vector must be under way for this many of a loop's instructions.
const OPS_PER_VECTOR_IN_FLIGHT: u32 = 3;

impl Lowering<'_> {
    /// A scalar that says whether a store with rows along `axis` is to stream, unless it never is.
    pub fn should_stream(&mut self, op: &OpData, axis: usize) -> Option<Value> {
        let (f, pointers, ty) = (self.f, op.operands[0], self.f.ty(op.operands[1]));
        let (extent, bytes) = (ty.shape[axis], ty.elem.bytes());
        let is_wide = self.lanes(extent) * bytes >= 16 && extent * bytes >= 2 * CACHE_LINE;
        if !is_wide || f.elem(pointers) != Scalar::PTR || !self.strides.is_closed(f, pointers) {
            return None;
        }
        // Such stores are weakly ordered, which another program could see only through an atomic or a volatile access.
        if self.overview.synchronises {
            return None;
        }

        let b = &mut self.b;
        let mut bytes = b.int(Scalar::I64, ty.bytes() as i64);
        let grid = [0, 1, 2].map(|axis| b.op(OpKind::NumPrograms(axis), &[], Scalar::I32));
        for count in grid.into_iter().chain(self.loops.iter().map(|open| open.count)) {
            let count = b.resize(count, Scalar::I64, false);
            bytes = b.mul(bytes, count);
        }
        let least = b.int(Scalar::I64, STREAMED_BYTES);
        let mut streams = b.compare(CompareOp::LeU, least, bytes);

        // A tensor that is updated in place is in the cache already.
        let written = self.scalar(self.overview.tensor_of(pointers)?);
        for &read in &self.overview.loaded_tensors {
            let differs = self.b.compare(CompareOp::Ne, self.scalar(read), written);
            streams = self.b.and(streams, differs);
        }
        Some(streams).filter(|&streams| self.b.constant(streams).is_none())
    }

    /// `streams`, unless the store runs just ahead of one of its loop's `loads`, as addresses seem to the processor.
    /// Each load would then wait for an earlier vector's result, which can make a long computation several times slower.
    pub fn unless_shadowing(
        &mut self,
        streams: Value,
        store: MemoryAccess,
        loads: &[MemoryAccess],
        nest: &Nest,
    ) -> Value {
        let in_flight = (nest.size / OPS_PER_VECTOR_IN_FLIGHT).saturating_mul(nest.lanes * store.bytes);
        let (shadow, origin) = (in_flight.clamp(1, ALIASING_PERIOD / 2), self.origin(nest));
        let written = self.address(store.pointers, origin.clone());
        loads.iter().filter(|load| load.bytes == store.bytes).fold(streams, |streams, load| {
            let (read, b) = (self.address(load.pointers, origin.clone()), &mut self.b);
            let ahead = b.sub(written, read);
            let ahead = b.binary_imm(BinaryOp::And, ahead, (ALIASING_PERIOD - 1).into());
            let (is_level, shadow) = (b.compare_imm(CompareOp::Eq, ahead, 0), b.int(Scalar::I64, shadow.into()));
            let is_far = b.compare(CompareOp::LeU, shadow, ahead);
            let is_clear = b.binary(BinaryOp::Or, is_level, is_far);
            b.and(streams, is_clear)
        })
    }

    /// A row streams only if it starts on a cache line.
    pub fn row_streams(&mut self, streams: Value, row: Value) -> Value {
        let address = self.b.cast(CastOp::PtrToInt, row, Scalar::I64);
        let within_line = self.b.binary_imm(BinaryOp::And, address, (CACHE_LINE - 1).into());
        let is_aligned = self.b.compare_imm(CompareOp::Eq, within_line, 0);
        self.b.and(streams, is_aligned)
    }

    /// Stores a whole vector of the clear zone, past the caches if its row streams.
    pub fn store_streaming(&mut self, store: MemoryAccess, first: Value, values: Value, streams: Value, point: &Point) {
        let zero = self.index(0);
        let row = self.evaluate(store.pointers, &mut point.element(zero));
        let (streams, align) = (self.row_streams(streams, row), self.b.ty(values).bytes() as u32);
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
