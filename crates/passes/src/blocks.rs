//! Expands block loads and stores into accesses through tiles of pointers.

use kernelc_ir::{BinaryOp, Builder, CastOp, CompareOp, Function, MemoryOrder, MemoryScope, OpKind, Scalar, Type};
use kernelc_ir::{OpData, Value, Values, rewrite_ops};

/// The operands of a `BlockLoad` or `BlockStore`.
struct BlockOperands<'a> {
    pub base: Value,
    /// The fill of a load, or the tile of a store.
    pub data: Value,
    pub shape: &'a [Value],
    pub strides: &'a [Value],
    pub origin: &'a [Value],
}

impl<'a> BlockOperands<'a> {
    pub fn new(operands: &'a [Value]) -> BlockOperands<'a> {
        let rank = (operands.len() - 2) / 3;
        let list = |index: usize| &operands[2 + index * rank..][..rank];
        BlockOperands { base: operands[0], data: operands[1], shape: list(0), strides: list(1), origin: list(2) }
    }
}

pub fn expand_blocks(f: &Function) -> Function {
    expand_blocks_where(f, |_| true)
}

/// Leaves the block accesses that fail `test` as they are.
pub fn expand_blocks_where(f: &Function, test: impl Fn(&OpData) -> bool) -> Function {
    rewrite_ops(f, |b, op, operands| match f[op].kind {
        OpKind::BlockLoad { clipped, access } if test(&f[op]) => {
            let (block, ty) = (BlockOperands::new(operands), f.ty(f[op].results[0]));
            let (pointers, mask) = addresses(b, &block, ty, clipped);
            let other = b.splat(block.data, ty.shape);
            Some(b.emit(OpKind::Load(access), &[pointers, mask, other], &[ty], &[]))
        }
        OpKind::BlockStore { clipped, access, combine } if test(&f[op]) => {
            let block = BlockOperands::new(operands);
            let ty = b.ty(block.data);
            let (pointers, mask) = addresses(b, &block, ty, clipped);
            let operands = [pointers, block.data, mask];
            if let Some(op) = combine {
                b.op(OpKind::Atomic { op, order: MemoryOrder::Relaxed, scope: MemoryScope::Device }, &operands, ty);
            } else {
                b.effect(OpKind::Store(access), &operands);
            }
            Some(Values::new())
        }
        _ => None,
    })
}

fn addresses(b: &mut Builder, block: &BlockOperands, ty: Type, clipped: u8) -> (Value, Value) {
    let mut pointers = b.splat(block.base, ty.shape);
    let mut mask = b.bits(ty.with_elem(Scalar::Bool), 1);
    let mut corner = b.int(Scalar::I64, 0);
    for axis in 0..ty.shape.rank() {
        let iota = b.iota_along(ty.shape, axis);
        let line = b.shape(iota);
        let [index, stride, origin] =
            [iota, block.strides[axis], block.origin[axis]].map(|value| b.resize(value, Scalar::I64, true));
        let skipped = b.mul(origin, stride);
        corner = b.add(corner, skipped);
        let stride = b.splat(stride, line);
        let offset = b.mul(index, stride);
        let offset = b.broadcast(offset, ty.shape);
        pointers = b.ptr_add(pointers, offset, ty.elem.bytes());

        if clipped >> axis & 1 == 1 {
            let narrow = [block.origin[axis], block.shape[axis]].iter().all(|&value| fits_i32(b, value));
            let width = if narrow { Scalar::I32 } else { Scalar::I64 };
            let [index, origin, extent] = [iota, block.origin[axis], block.shape[axis]].map(|value| {
                let value = b.resize(value, width, true);
                b.broadcast(value, line)
            });
            // A negative position is a huge unsigned one, so one comparison tests both ends.
            let (position, extent) = (b.add(origin, index), b.binary_imm(BinaryOp::MaxS, extent, 0));
            let inside = b.compare(CompareOp::LtU, position, extent);
            let inside = b.broadcast(inside, ty.shape);
            mask = b.and(mask, inside);
        }
    }
    // The corner comes last because it is what changes in a loop.
    let corner = b.splat(corner, ty.shape);
    (b.ptr_add(pointers, corner, ty.elem.bytes()), mask)
}

fn fits_i32(f: &Function, value: Value) -> bool {
    f.elem(value).bits() <= 32
        || f.signed_constant(value).is_some_and(|constant| i32::try_from(constant).is_ok())
        || f.producer(value).is_some_and(|op| op.kind == OpKind::Cast(CastOp::Sext))
}
