//! The facts of one op's result, from those of its operands.

use kernelc_ir::{BinaryOp, CastOp, CompareOp, Function, HintKind, Interval, OpData, OpKind, Scalar, Shape};
use kernelc_ir::{Type, Value};
use rustc_hash::FxHashSet;

use super::Analysis;
use super::facts::{AxisFacts, Facts, WHOLE, divisor_of, product};
use crate::specialize::VECTOR_BYTES;

impl Analysis {
    /// Facts of the first result of an op without regions.
    pub(super) fn transfer(&self, f: &Function, op: &OpData) -> Facts {
        let ty = f.ty(op.results[0]);
        let of = |index: usize| self.facts(op.operands[index]);
        let scalar = |low, high, divisor| Facts::new(ty.shape, Interval { low, high }, divisor, |_| unreachable!());
        let constancy = |axis: usize| {
            op.operands.iter().map(|&operand| self.facts(operand).axes[axis].constancy()).min().unwrap_or(1)
        };
        // Equal operands give equal results, whatever the op.
        let opaque =
            |range, divisor| Facts::new(ty.shape, range, divisor, |a| AxisFacts::constant(constancy(a), divisor));
        let rearranged = |axis: &dyn Fn(usize) -> AxisFacts| Facts::new(ty.shape, of(0).range, of(0).divisor, axis);

        match op.kind {
            OpKind::Const(bits) if !ty.elem.is_float() => {
                let value = ty.elem.signed(bits);
                scalar(value, value, divisor_of(value))
            }
            OpKind::Alloc { .. } => Facts::new(ty.shape, Interval::full(ty.elem), VECTOR_BYTES, |_| unreachable!()),
            OpKind::ProgramId(_) => scalar(0, i64::from(i32::MAX) - 1, 1),
            OpKind::NumPrograms(_) => scalar(1, i32::MAX.into(), 1),
            OpKind::Iota => {
                let range = Interval { low: 0, high: i64::from(ty.shape[0]) - 1 };
                Facts::new(ty.shape, range, 1, |_| AxisFacts { run: WHOLE, stride: 1, start: WHOLE, affine: true })
            }
            OpKind::Splat | OpKind::Broadcast => *of(0),
            OpKind::Transpose { order } => rearranged(&|axis| of(0).axes[order[axis] as usize]),
            OpKind::Reshape => rearranged(&|axis| reshaped(of(0), f.shape(op.operands[0]), ty.shape, axis)),
            OpKind::Slice { axis: cut, start } => rearranged(&|axis| {
                let facts = of(0).axes[axis];
                if axis != usize::from(cut) || start == 0 {
                    facts
                } else if facts.run == WHOLE {
                    AxisFacts { start: facts.divisor_every(divisor_of(start.into())), ..facts }
                } else {
                    facts.shortened(divisor_of(start.into()))
                }
            }),
            OpKind::Hint { .. } => self.hinted(f, op),
            OpKind::PtrAdd { scale } => sum(ty, Interval::full(ty.elem), of(0), of(1), scale.into()),
            OpKind::Binary(kind) if !kind.is_float() => {
                let range = Interval::binary(kind, ty.elem, of(0).range, of(1).range);
                binary(kind, ty, range, of(0), of(1)).unwrap_or_else(|| opaque(range, 1))
            }
            OpKind::Compare(kind) => {
                let range = Interval::compare(kind, of(0).range, of(1).range);
                Facts::new(ty.shape, range, 1, |axis| {
                    AxisFacts::constant(constancy(axis).max(unbroken(kind, of(0), of(1), axis)), 1)
                })
            }
            OpKind::Cast(kind) if !ty.elem.is_float() && !f.elem(op.operands[0]).is_float() => {
                cast(kind, f.elem(op.operands[0]), ty, of(0))
            }
            OpKind::Select if of(0).is_uniform() => of(1).either(of(2), ty.shape),
            OpKind::Select => {
                let (range, divisor) = (of(0).range.select(of(1).range, of(2).range), of(1).divisor.min(of(2).divisor));
                Facts::new(ty.shape, range, divisor, |a| of(1).axes[a].either(of(2).axes[a], of(0).axes[a].constancy()))
            }
            OpKind::Load(access) if !access.volatile => opaque(Interval::full(ty.elem), 1),
            _ if op.kind.is_elementwise() => opaque(Interval::full(ty.elem), 1),
            _ => Facts::unknown(ty),
        }
    }

    /// Applies a chain of hints together, since a multiple is promised of the runs that the other hints describe.
    fn hinted(&self, f: &Function, op: &OpData) -> Facts {
        let mut hints = Vec::new();
        let mut value = op.results[0];
        while let Some(&OpData { kind: OpKind::Hint { kind, values }, ref operands, .. }) = f.producer(value) {
            hints.push((kind, values));
            value = operands[0];
        }
        let (known, ty) = (self.facts(value), f.ty(value));
        let promised = |wanted: HintKind, axis: usize| {
            let matching = hints.iter().filter(|(kind, _)| *kind == wanted).filter_map(|(_, values)| values.get(axis));
            matching.filter(|&&value| value > 0).map(|&value| divisor_of(value.into())).max().unwrap_or(1)
        };
        // Such a tile may hold runs that are not proven here, whose later elements are no multiples.
        let hides_runs = self.comes_from_counting(f, value);
        let axis = |axis: usize| {
            let mut facts = known.axes[axis];
            let step = if ty.elem.is_ptr() { pointee_bytes(f, value) } else { Some(1) };
            // Kernels promise this of `index % n` even where it wraps, and count on it to do no more than widen accesses.
            let trusted = if hides_runs { VECTOR_BYTES.min(ty.shape[axis].next_power_of_two() / 2) } else { WHOLE };
            let contiguous = promised(HintKind::Contiguous, axis).min(trusted);
            let runs = [(contiguous, step), (promised(HintKind::Constant, axis), Some(0))];
            for (run, stride) in runs {
                if let Some(stride) = stride.filter(|_| run > facts.run) {
                    facts = AxisFacts { run, stride, start: facts.divisor_every(run), ..facts };
                }
            }
            let limit = match facts.run {
                1 if hides_runs => 1,
                run if facts.stride != 0 => product(run, divisor_of(facts.stride)),
                _ => WHOLE,
            };
            AxisFacts { start: facts.start.max(promised(HintKind::MultipleOf, axis).min(limit)), ..facts }
        };
        let divisor = match *ty.shape {
            [] | [1] => promised(HintKind::MultipleOf, 0),
            [_] => axis(0).divisor_every(1),
            _ => 1,
        };
        Facts::new(ty.shape, known.range, known.divisor.max(divisor), axis)
    }

    /// Whether `value` is a tile that counts up by one, or one made of it by shifting, wrapping, clamping or converting.
    fn comes_from_counting(&self, f: &Function, value: Value) -> bool {
        use {BinaryOp::*, OpKind::*};
        let (mut pending, mut seen) = (vec![value], FxHashSet::default());
        while let Some(value) = pending.pop() {
            if self.facts(value).axes.iter().any(|axis| axis.stride == 1) {
                return true;
            }
            let Some(op) = f.producer(value).filter(|_| !f.ty(value).is_scalar() && seen.insert(value)) else {
                continue;
            };
            if let Binary(Add | Sub | RemS | RemU | FloorMod | And | MinS | MaxS | MinU | MaxU)
            | Cast(_)
            | Select
            | Broadcast
            | Reshape
            | Transpose { .. }
            | Slice { .. }
            | Concat { .. }
            | PtrAdd { .. }
            | Hint { .. } = op.kind
            {
                pending.extend(op.operands.iter().filter(|&&operand| f.elem(operand) != Scalar::Bool));
            }
        }
        false
    }
}

/// The element size that a pointer was last advanced by.
fn pointee_bytes(f: &Function, pointer: Value) -> Option<i64> {
    match f.producer(pointer)?.kind {
        OpKind::PtrAdd { scale } if scale > 1 => Some(scale.into()),
        _ => None,
    }
}

/// Facts along `axis` of a reshaped tile: those of the source axis that starts at the same place in row-major order.
fn reshaped(source: &Facts, from: Shape, to: Shape, axis: usize) -> AxisFacts {
    let inner = |shape: Shape, axis: usize| Shape::new(&shape[axis + 1..]).count();
    match (0..from.rank()).find(|&old| from[old] > 1 && inner(from, old) == inner(to, axis)) {
        Some(old) if from[old] == to[axis] => source.axes[old],
        Some(old) => {
            let common = divisor_of(from[old].into()).min(divisor_of(to[axis].into()));
            AxisFacts { affine: false, ..source.axes[old].shortened(common) }
        }
        None => AxisFacts::unknown(source.divisor),
    }
}

fn sum(ty: Type, range: Interval, left: &Facts, right: &Facts, factor: i64) -> Facts {
    let divisor = left.divisor.min(product(right.divisor, divisor_of(factor)));
    Facts::new(ty.shape, range, divisor, |axis| {
        let facts = left.axes[axis].plus(right.axes[axis], factor);
        let facts = AxisFacts { stride: ty.elem.signed(facts.stride as u64), ..facts };
        // Strides of 0 and 1 decide values, not only addresses, so none may come of a widened i32 that could wrap.
        let is_assumed = |side: &Facts, factor: i64| {
            let stride = side.axes[axis].stride;
            let kept = stride == 0 || stride == facts.stride && factor == 1;
            !kept && side.range.high.abs_diff(side.range.low) >= u32::MAX.into()
        };
        let decides = ty.elem == Scalar::I64 && facts.run > 1 && matches!(facts.stride, 0 | 1);
        if decides && (is_assumed(left, 1) || is_assumed(right, factor)) { AxisFacts::unknown(divisor) } else { facts }
    })
}

fn binary(op: BinaryOp, ty: Type, range: Interval, left: &Facts, right: &Facts) -> Option<Facts> {
    use BinaryOp::*;
    let scaled = |facts: &Facts, factor: i64| {
        sum(ty, range, &Facts::new(ty.shape, range, WHOLE, |_| AxisFacts::constant(WHOLE, WHOLE)), facts, factor)
    };
    let constancy = |axis: usize| left.axes[axis].constancy().min(right.axes[axis].constancy());
    let shift = right.range.as_point().filter(|shift| (0..i64::from(ty.elem.bits()).min(30)).contains(shift));
    // How long the left side counts up without reaching a multiple of the right. Truncating division treats a negative
    // multiple unlike the numbers after it, and a divisor of zero acts as one.
    let between_multiples = |axis: usize| {
        let regular = !matches!(op, DivS | RemS) || left.range.low >= 0;
        let run = left.axes[axis].aligned_run().min(right.axes[axis].constancy()).min(right.divisor);
        if regular && right.range.low > 0 { run } else { 1 }
    };
    let quotient = |unchanged: &dyn Fn(usize) -> u32, divisor: u32| {
        Facts::new(ty.shape, range, divisor, |axis| AxisFacts::constant(constancy(axis).max(unchanged(axis)), divisor))
    };
    let remainder = |unchanged: &dyn Fn(usize) -> u32, modulus: u32| {
        let divisor = left.divisor.min(modulus);
        Facts::new(ty.shape, range, divisor, |axis| match unchanged(axis) {
            1 => AxisFacts::constant(constancy(axis), divisor),
            run => AxisFacts { run, stride: 1, start: left.axes[axis].divisor_every(run).min(modulus), affine: false },
        })
    };
    Some(match op {
        Add => sum(ty, range, left, right, 1),
        Sub => sum(ty, range, left, right, -1),
        Mul if let Some(factor) = right.range.as_point() => scaled(left, factor),
        Shl if let Some(shift) = shift => scaled(left, 1 << shift),
        Mul => {
            let divisor = product(left.divisor, right.divisor);
            Facts::new(ty.shape, range, divisor, |axis| AxisFacts {
                affine: left.axes[axis].affine && right.is_uniform() || right.axes[axis].affine && left.is_uniform(),
                ..AxisFacts::constant(constancy(axis), divisor)
            })
        }
        DivS | DivU | FloorDiv => {
            let exact = right.range.as_point().filter(|&by| by > 0 && i64::from(divisor_of(by)) == by);
            quotient(&between_multiples, exact.map_or(1, |by| (left.divisor / by as u32).max(1)))
        }
        ShrS | ShrU if let Some(shift) = shift => {
            quotient(&|axis| left.axes[axis].aligned_run().min(1 << shift), (left.divisor >> shift).max(1))
        }
        RemS | RemU | FloorMod => remainder(&between_multiples, right.divisor),
        And if let Some(mask) = right.range.as_point().filter(|mask| mask & 1 == 1) => {
            let kept = divisor_of(mask.wrapping_add(1));
            remainder(&|axis| left.axes[axis].aligned_run().min(kept), kept)
        }
        And => quotient(&|_| 1, left.divisor.max(right.divisor)),
        Or | Xor | MinS | MaxS | MinU | MaxU => quotient(&|_| 1, left.divisor.min(right.divisor)),
        _ => return None,
    })
}

/// The runs over which a comparison between a counting side and a constant one keeps its answer.
fn unbroken(op: CompareOp, left: &Facts, right: &Facts, axis: usize) -> u32 {
    let (counting, bound) = match op {
        CompareOp::LtS | CompareOp::LtU => (left, right),
        CompareOp::LeS | CompareOp::LeU => (right, left),
        _ => return 1,
    };
    counting.axes[axis].aligned_run().min(bound.axes[axis].constancy()).min(bound.divisor)
}

fn cast(op: CastOp, from: Scalar, ty: Type, source: &Facts) -> Facts {
    let never_wraps = match op {
        CastOp::Sext if from == Scalar::I32 => true,
        CastOp::Sext | CastOp::Zext => false,
        _ => true,
    };
    // Steps that are small beside the type cannot leave the lower half of its range and come back unseen.
    let small = |stride: i64| stride.unsigned_abs() < from.mask() >> 1;
    Facts::new(ty.shape, source.range.cast(op, from, ty.elem), source.divisor, |axis| match source.axes[axis] {
        facts if never_wraps => AxisFacts { stride: ty.elem.signed(facts.stride as u64), ..facts },
        facts if facts.constancy() > 1 => AxisFacts::constant(facts.run, facts.start),
        facts if source.range.low >= 0 && small(facts.stride) => facts,
        facts => {
            AxisFacts { affine: false, ..facts.shortened(facts.aligned_run().min(1 << (from.bits() - 1).min(30))) }
        }
    })
}
