//! Lifts to TMA a load whose base, offsets or limits are known only as the kernel runs, as with ragged sequences.
//!
//! The map describes one tile at any address. Two more axes, with strides of 16 bytes and of 2^35, say where it is;
//! they wrap around at 64 bits.
//! To keep only `n` of an axis's elements, the copy starts `n` before that axis's end, and its address moves back by as
//! much, so that TMA's own clipping gives the zeros.
//!
//! Legal where: the pointers come from one argument; every vector is whole, aligned and under one mask bit; the
//! strides are fixed for the launch; and the mask is a conjunction of scalars and of `x < limit`, with `x` counting up
//! along one axis. Where no guard can bound `x`, it is taken not to wrap within a tile, as offsets are.

use kernelc_ir::launch::{Formula, TensorMap};
use kernelc_ir::layout::Placement;
use kernelc_ir::{BinaryOp, CompareOp, Function, OpKind, Scalar, Value};
use rustc_hash::FxHashSet;

use super::limits::Limit;
use super::refusal::{Refusal, require};
use super::tensor_copy::{ALIGNMENT, Corner, Lifter, MAX_RANK, TensorCopy, split_into_boxes};
use crate::analysis::Step;
use crate::analysis::formulas::Formulas;
use crate::analysis::masks::Conjunction;
use crate::analysis::polynomial::{AxisMap, Expander, Polynomial};
use crate::flow::{Root, roots};
use crate::gpu::access::AccessPattern;
use crate::gpu::views::order_from;

/// The lowest bit of an address that the last axis carries.
pub(in crate::gpu) const HIGH_BIT: u32 = 35;

pub(in crate::gpu) struct Window {
    /// The argument that the pointers come from. The map's base is the 16 bytes that it points into.
    pub root: Value,
    pub pointers: Value,
    pub axes: Vec<WindowAxis>,
}

pub(in crate::gpu) struct WindowAxis {
    pub extent: u32,
    /// In bytes.
    pub stride: Polynomial,
    pub limits: Vec<Limit>,
}

impl Window {
    /// The scalars that its corner and limits are computed from.
    pub fn scalars(&self, f: &Function) -> Vec<Value> {
        let limits = self.axes.iter().flat_map(|axis| &axis.limits).flat_map(|limit| [limit.counting, limit.bound]);
        let strides = self.axes.iter().flat_map(|axis| axis.stride.scalars());
        let (mut pending, mut seen): (Vec<Value>, _) = (limits.chain(strides).collect(), FxHashSet::default());
        pending.extend([self.root, self.pointers]);
        let mut scalars = Vec::new();
        while let Some(value) = pending.pop() {
            match f.producer(value) {
                _ if !seen.insert(value) => {}
                Some(op) if !f.ty(value).is_scalar() => pending.extend(&op.operands),
                _ => scalars.push(value),
            }
        }
        scalars
    }
}

impl Lifter<'_> {
    pub(super) fn lift_as_window(&self, placement: &Placement, width: u32) -> Result<TensorCopy, Refusal> {
        let AccessPattern { pointers, mask, shape, element_bytes, axis: inner, vector, .. } = self.pattern;
        let is_affine = shape.long_axes().all(|axis| self.analysis.step(pointers, axis) != Step::Unknown);
        require(is_affine && self.analysis.recomputable(pointers), Refusal::NotAffine)?;
        require(self.analysis.step(pointers, inner) == Step::Const(element_bytes.into()), Refusal::NotContiguous)?;
        require(vector * element_bytes == ALIGNMENT, Refusal::Unaligned)?;
        let &[Root::Param(argument), ref others @ ..] = &roots(self.f, self.nesting, pointers)[..] else {
            return Err(Refusal::Varies(None));
        };
        require(others.is_empty(), Refusal::Varies(None))?;
        let own_axes: AxisMap = (0..shape.rank()).map(|axis| (shape[axis] > 1).then_some(axis)).collect();
        let address = Expander::new(self.f, false).expand(pointers, &own_axes).ok_or(Refusal::NotAffine)?;

        let order: Vec<usize> = order_from(shape, inner).into_iter().filter(|&axis| shape[axis] > 1).collect();
        require(order.len() + 2 <= MAX_RANK, Refusal::Rank)?;
        let of_tile = |&axis: &usize| WindowAxis { extent: shape[axis], stride: address.stride(axis), limits: vec![] };
        let mut reading = Reading { axes: order.iter().map(of_tile).collect(), guards: vec![] };
        let map_axes = (0..shape.rank()).map(|axis| order.iter().position(|&other| other == axis)).collect();
        let Conjunction { scalars: conditions, tiles } = Conjunction::of(self.f, mask, map_axes);
        for (test, axes) in tiles {
            self.read_limit(test, &axes, &mut reading).ok_or(Refusal::Mask(test))?;
        }
        let Reading { axes, mut guards } = reading;

        let (mut tile, boxes) = split_into_boxes(shape, &order, placement, width).ok_or(Refusal::Boxes)?;
        let mut strides = Vec::new();
        for (axis, &of_tile) in axes.iter().zip(&order).skip(1) {
            require(!axis.stride.is_zero(), Refusal::Repeats(of_tile))?;
            strides.push(self.exact(&axis.stride)?);
            // A larger product of i32s may have wrapped.
            guards.extend(self.within(&axis.stride, 1, i32::MAX.into())?);
        }
        strides.extend([ALIGNMENT.into(), 1 << HIGH_BIT].map(Formula::Const));
        tile.extend([1, 1]);
        let extents = axes.iter().map(|axis| axis.extent.into()).chain([1 << 31, 1 << (64 - HIGH_BIT)]);
        let map = TensorMap {
            element_bytes,
            base: Formula::binary(
                BinaryOp::And,
                Scalar::I64,
                Formula::Argument(argument as u32),
                Formula::Const(!u64::from(ALIGNMENT - 1)),
            ),
            extents: extents.map(Formula::Const).collect(),
            strides,
            tile,
            swizzle_bytes: if width > ALIGNMENT { width } else { 0 },
        };
        Ok(TensorCopy {
            map,
            guards,
            corner: Corner::Window(Window { root: self.f.param_values()[argument], pointers, axes }),
            conditions,
            boxes,
        })
    }

    /// `axes` gives the map's axis for each of `mask`'s.
    fn read_limit(&self, mask: Value, axes: &AxisMap, reading: &mut Reading) -> Option<()> {
        let (f, analysis, op) = (self.f, self.analysis, self.f.producer(mask)?);
        let (&OpKind::Compare(test), &[counting, bound]) = (&op.kind, &op.operands[..]) else { return None };
        let (bound, ty) = (f.uniform(bound)?, f.elem(counting));
        let mut moving = f.shape(counting).long_axes().filter(|&axis| analysis.step(counting, axis) != Step::Const(0));
        let axis = moving.next().filter(|&axis| analysis.step(counting, axis) == Step::Const(1))?;
        (moving.next().is_none() && matches!(ty, Scalar::I32 | Scalar::I64) && analysis.recomputable(counting))
            .then_some(())?;

        let formula = || Formulas::bounding(f, self.nesting).value(counting);
        let (most, known) = ((ty.mask() >> 1) as i64, analysis.range(counting));
        match test {
            CompareOp::LtU if analysis.range(bound).low < 0 => return None,
            CompareOp::LtU | CompareOp::LtS | CompareOp::LeS if known.low >= 0 => {}
            CompareOp::LtU => reading.guards.push(formula()?.always_within(ty, 0, most)),
            CompareOp::LtS | CompareOp::LeS => {
                reading.guards.extend(formula().map(|formula| formula.always_within(ty, -most / 2, most / 2)))
            }
            _ => return None,
        }
        reading.axes[axes[axis]?].limits.push(Limit { counting, bound, test });
        Some(())
    }
}

/// What a mask has said so far.
struct Reading {
    axes: Vec<WindowAxis>,
    guards: Vec<Formula>,
}
