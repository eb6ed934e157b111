//! The local simplifications that the builder applies. Each gives exactly the value of the op that it replaces, and
//! builds only smaller or fewer ops, so that folding ends.

use crate::{BinaryOp, Builder, CastOp, CompareOp, OpKind, Scalar, Shape, Type, Value, Values, eval};

pub(crate) fn simplify(b: &mut Builder, kind: &OpKind, operands: &[Value], ty: Type) -> Option<Value> {
    if kind.is_elementwise()
        && !ty.is_scalar()
        && let Some(narrowed) = compute_before_repeating(b, kind, operands, ty)
    {
        return Some(narrowed);
    }
    match (kind, operands) {
        (&OpKind::Binary(op), &[lhs, rhs]) => binary(b, op, lhs, rhs, ty),
        (&OpKind::Compare(op), &[lhs, rhs]) => compare(b, op, lhs, rhs, ty),
        (&OpKind::Cast(op), &[value]) => cast(b, op, value, ty),
        (OpKind::Select, &[condition, if_true, if_false]) => select(b, condition, if_true, if_false),
        (&OpKind::PtrAdd { scale }, &[pointer, offset]) => ptr_add(b, pointer, offset, scale),
        (OpKind::Iota, []) if *ty.shape == [1] => Some(b.int(ty, 0)),
        (OpKind::Splat, &[value]) => ty.is_scalar().then_some(value),
        (OpKind::Broadcast | OpKind::Reshape | OpKind::Transpose { .. } | OpKind::Slice { .. }, &[value]) => {
            rearrange(b, kind, value, ty)
        }
        (&OpKind::Extract(lane), &[vector]) => {
            b.uniform(vector).or_else(|| made_by(b, vector, &OpKind::Pack)?.get(lane as usize).copied())
        }
        (OpKind::Pack, _) => repack(b, operands, ty),
        _ => None,
    }
}

/// The results of an access whose mask is all false.
pub(crate) fn skip_masked(b: &Builder, kind: &OpKind, operands: &[Value]) -> Option<Values> {
    match (kind, operands) {
        (OpKind::Load(_) | OpKind::VecLoad { .. }, &[_, mask, other]) => {
            (b.constant(mask)? == 0).then(|| Values::from_slice(&[other]))
        }
        (OpKind::Store(_) | OpKind::VecStore { .. }, &[_, _, mask]) => (b.constant(mask)? == 0).then(Values::new),
        _ => None,
    }
}

/// The operands of `value`'s op, if it is of this kind.
fn made_by(b: &Builder, value: Value, kind: &OpKind) -> Option<Values> {
    b.producer(value).filter(|op| op.kind == *kind).map(|op| op.operands.clone())
}

/// Moves an elementwise op above the splats and broadcasts of its operands, where that leaves fewer elements.
fn compute_before_repeating(b: &mut Builder, kind: &OpKind, operands: &[Value], ty: Type) -> Option<Value> {
    let source = |&operand: &Value| {
        let same_shape = b.shape(operand) == ty.shape;
        same_shape.then(|| b.uniform(operand).or_else(|| Some(made_by(b, operand, &OpKind::Broadcast)?[0])))?
    };
    let sources: Values = operands.iter().map(source).collect::<Option<_>>()?;
    let cover = |covered: Shape, shape: Shape| match (covered.is_empty(), shape.is_empty()) {
        (true, _) => shape,
        (_, true) => covered,
        _ => covered.iter().zip(shape.iter()).map(|(&left, &right)| left.max(right)).collect(),
    };
    let shape = sources.iter().map(|&source| b.shape(source)).fold(Shape::SCALAR, cover);
    if shape == ty.shape {
        return None;
    }
    let narrow: Values = sources.iter().map(|&source| b.broadcast(source, shape)).collect();
    let result = b.op(kind.clone(), &narrow, ty.with_shape(shape));
    Some(b.broadcast(result, ty.shape))
}

fn binary(b: &mut Builder, op: BinaryOp, lhs: Value, rhs: Value, ty: Type) -> Option<Value> {
    use BinaryOp::*;
    let elem = ty.elem;
    if elem.is_ptr() || op.is_float() != elem.is_float() || b.ty(lhs) != ty || b.ty(rhs) != ty {
        return None;
    }
    let right = match (b.constant(lhs), b.constant(rhs)) {
        (Some(left), Some(right)) => return Some(b.bits(ty, eval::binary(op, elem, left, right))),
        (Some(_), None) if op.commutes() => return Some(b.binary(op, rhs, lhs)),
        (None, Some(right)) if !op.is_float() => right,
        _ if lhs == rhs && matches!(op, And | Or | MinS | MaxS | MinU | MaxU) => return Some(lhs),
        _ if lhs == rhs && matches!(op, Sub | Xor) => return Some(b.int(ty, 0)),
        _ if op == Sub => {
            let terms = made_by(b, lhs, &OpKind::Binary(Add))?;
            return Some(terms[1 - terms.iter().position(|&term| term == rhs)?]);
        }
        _ => return None,
    };
    let (all_ones, signed) = (right == elem.mask(), elem.signed(right));
    match op {
        Add | Or | Xor | Shl | ShrS | ShrU if right == 0 => Some(lhs),
        Mul | DivU if right == 1 => Some(lhs),
        DivS | FloorDiv if signed == 1 => Some(lhs),
        RemS | FloorMod if signed == 1 => Some(b.int(ty, 0)),
        And if all_ones => Some(lhs),
        Mul | And if right == 0 => Some(rhs),
        Or if all_ones => Some(rhs),
        Sub => Some(b.binary_imm(Add, lhs, signed.wrapping_neg())),
        DivU if right.is_power_of_two() => Some(b.binary_imm(ShrU, lhs, right.ilog2().into())),
        RemU if right.is_power_of_two() => Some(b.binary_imm(And, lhs, (right - 1) as i64)),
        FloorDiv if signed > 0 && right.is_power_of_two() => Some(b.binary_imm(ShrS, lhs, right.ilog2().into())),
        FloorMod if signed > 0 && right.is_power_of_two() => Some(b.binary_imm(And, lhs, signed - 1)),
        Add | Mul | And | Or | Xor => {
            let inner = made_by(b, lhs, &OpKind::Binary(op))?;
            let merged = b.bits(ty, eval::binary(op, elem, b.constant(inner[1])?, right));
            Some(b.binary(op, inner[0], merged))
        }
        _ => None,
    }
}

fn compare(b: &mut Builder, op: CompareOp, lhs: Value, rhs: Value, ty: Type) -> Option<Value> {
    let elem = b.elem(lhs);
    if op.is_float() != elem.is_float() || b.ty(lhs) != b.ty(rhs) {
        return None;
    }
    let (left, right) = if lhs == rhs && !op.is_float() { (0, 0) } else { (b.constant(lhs)?, b.constant(rhs)?) };
    Some(b.bits(ty, eval::compare(op, elem, left, right).into()))
}

fn cast(b: &mut Builder, op: CastOp, value: Value, ty: Type) -> Option<Value> {
    use CastOp::*;
    let from = b.ty(value);
    if from == ty {
        return Some(value);
    }
    if let Some(bits) = b.constant(value) {
        if from.shape == ty.shape && eval::cast_is_legal(op, from.elem, ty.elem) {
            return Some(b.bits(ty, eval::cast(op, from.elem, ty.elem, bits)));
        }
        return (op == Bitcast && bits == 0).then(|| b.bits(ty, 0));
    }
    let inner = b.producer(value)?;
    let (&OpKind::Cast(first), &[source]) = (&inner.kind, &inner.operands[..]) else { return None };
    match (first, op) {
        (Bitcast, Bitcast) | (Sext, Sext) | (Zext, Zext | Sext) | (Trunc, Trunc) => {
            Some(b.op(OpKind::Cast(first), &[source], ty))
        }
        (Sext | Zext, Trunc) => Some(b.resize(source, ty.elem, first == Sext)),
        (PtrToInt, IntToPtr) | (IntToPtr, PtrToInt) => (b.ty(source) == ty).then_some(source),
        _ => None,
    }
}

fn select(b: &mut Builder, condition: Value, if_true: Value, if_false: Value) -> Option<Value> {
    match b.constant(condition) {
        Some(taken) => Some(if taken == 1 { if_true } else { if_false }),
        None if if_true == if_false => Some(if_true),
        None if b.elem(if_true) == Scalar::Bool && b.constant(if_false) == Some(0) => Some(b.and(condition, if_true)),
        // The count of `range(n)`, which then has a known sign.
        None if b.constant(if_false).is_some()
            && made_by(b, condition, &OpKind::Compare(CompareOp::LtS))
                .is_some_and(|sides| sides[..] == [if_false, if_true]) =>
        {
            Some(b.binary(BinaryOp::MaxS, if_true, if_false))
        }
        None => None,
    }
}

fn ptr_add(b: &mut Builder, pointer: Value, offset: Value, scale: u32) -> Option<Value> {
    let bytes = b.signed_constant(offset)?.wrapping_mul(scale.into());
    if bytes == 0 {
        return Some(pointer);
    }
    let inner = b.producer(pointer)?;
    let (&OpKind::PtrAdd { scale }, &[base, offset]) = (&inner.kind, &inner.operands[..]) else { return None };
    let earlier = b.signed_constant(offset)?.wrapping_mul(scale.into());
    Some(b.ptr_add_bytes(base, earlier.wrapping_add(bytes)))
}

fn rearrange(b: &mut Builder, kind: &OpKind, value: Value, ty: Type) -> Option<Value> {
    if let Some(scalar) = b.uniform(value) {
        return Some(b.splat(scalar, ty.shape));
    }
    let keeps_order = !matches!(kind, OpKind::Transpose { order } if !order.is_sorted());
    if keeps_order && b.ty(value) == ty {
        return Some(value);
    }
    let inner = b.producer(value)?;
    let source = *inner.operands.first()?;
    match (&inner.kind, kind) {
        (OpKind::Reshape, OpKind::Reshape) | (OpKind::Broadcast, OpKind::Broadcast) => {
            Some(b.op(kind.clone(), &[source], ty))
        }
        (OpKind::Transpose { order: first }, OpKind::Transpose { order }) => {
            let order = first.permuted(order);
            Some(b.transpose(source, &order))
        }
        _ => None,
    }
}

/// A vector whose lanes are all one value, or are those of another vector in order.
fn repack(b: &mut Builder, lanes: &[Value], ty: Type) -> Option<Value> {
    let first = *lanes.first()?;
    if lanes.iter().all(|&lane| lane == first) {
        return Some(b.splat(first, ty.shape));
    }
    let whole = made_by(b, first, &OpKind::Extract(0))?[0];
    let is_lane = |(&lane, index)| made_by(b, lane, &OpKind::Extract(index)).is_some_and(|from| from[0] == whole);
    (b.ty(whole) == ty && lanes.iter().zip(0..).all(is_lane)).then_some(whole)
}
