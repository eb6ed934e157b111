//! What checked mode tracks beside each i32, i64 and pointer, in a second set of registers.
//!
//! An integer's shadow is its excess: what must be added to it to get the value that 64-bit arithmetic would have
//! given. Only sums and products pass it on, so a hash that wraps and is then reduced raises no alarm. The low half of
//! a pointer's shadow is its origin, which names its tensor; the high half is its excess, a multiple of 2^32.

use kernelc_ir::{BinaryOp, CastOp, OpKind, Scalar, Type, eval};

use crate::code::{Call, Compute, Operand, Slot};
use crate::elementwise::{self, Pure};
use crate::shapes;
use crate::vectors::vectorized;

pub fn is_shadowed(ty: Type) -> bool {
    matches!(ty.elem, Scalar::I32 | Scalar::I64 | Scalar::Ptr(_))
}

/// The excess in a pointer's shadow.
#[inline]
pub fn excess(shadow: u64) -> u64 {
    shadow >> 32 << 32
}

/// Computes the shadows of an op's results. It runs before the op.
pub fn compile(call: &Call) -> Option<Compute> {
    let results: Vec<Operand> = call.results.iter().copied().filter(|result| is_shadowed(result.ty)).collect();
    let (to, ty) = (results.first()?.shadow(), results[0].ty.elem);
    let operand = |index: usize| call.operands[index];
    let derived = match call.kind {
        OpKind::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Shl)) => {
            let (lhs, rhs) = (operand(0), operand(1));
            Some(match op {
                BinaryOp::Add => arithmetic(to, lhs, rhs, i64::wrapping_add),
                BinaryOp::Sub => arithmetic(to, lhs, rhs, i64::wrapping_sub),
                BinaryOp::Mul => arithmetic(to, lhs, rhs, i64::wrapping_mul),
                _ => {
                    arithmetic(to, lhs, rhs, |a, b| eval::binary(BinaryOp::Shl, Scalar::I64, a as u64, b as u64) as i64)
                }
            })
        }
        OpKind::Cast(op @ (CastOp::Sext | CastOp::Zext | CastOp::Trunc)) if is_shadowed(operand(0).ty) => {
            let from = operand(0).ty.elem;
            Some(elementwise::map2(to, operand(0).slot, operand(0).shadow(), move |bits, excess| {
                let exact = from.signed(bits).wrapping_add(excess as i64);
                // What is negative as a signed number may be just right as an unsigned one.
                let fine = op == CastOp::Zext && exact < 1 << 32;
                if fine { 0 } else { exact.wrapping_sub(ty.signed(eval::cast(op, from, ty, bits))) as u64 }
            }))
        }
        OpKind::PtrAdd { scale } => {
            Some(elementwise::map2(to, operand(0).shadow(), operand(1).shadow(), move |base, offset| {
                base.wrapping_add(excess(offset.wrapping_mul(scale.into())))
            }))
        }
        OpKind::Select => {
            let operands = [operand(0), operand(1).as_shadow(), operand(2).as_shadow()];
            elementwise::compile(&call.kind, &operands, results[0].as_shadow()).ok()
        }
        OpKind::Splat | OpKind::Broadcast | OpKind::Reshape | OpKind::Transpose { .. } | OpKind::Slice { .. } => {
            shapes::compile(&call.kind, &[operand(0).as_shadow()], results[0].as_shadow(), 1)
        }
        OpKind::Hint { .. } | OpKind::Concat { .. } => {
            let operands: Vec<Operand> = call.operands.iter().map(|operand| operand.as_shadow()).collect();
            shapes::compile(&call.kind, &operands, results[0].as_shadow(), 1)
        }
        OpKind::Gather { .. } => {
            shapes::compile(&call.kind, &[operand(0).as_shadow(), operand(1)], results[0].as_shadow(), 1)
        }
        _ => None,
    };
    derived.or_else(|| {
        Some(Box::new(move |registers| results.iter().for_each(|result| result.shadow().fill(registers, 0))))
    })
}

fn arithmetic(to: Slot, lhs: Operand, rhs: Operand, op: impl Fn(i64, i64) -> i64 + Pure) -> Compute {
    let ty = lhs.ty.elem;
    Box::new(move |registers| {
        let [to, a, a_excess, b, b_excess] =
            [to, lhs.slot, lhs.shadow(), rhs.slot, rhs.shadow()].map(|slot| slot.of(registers));
        vectorized!({
            for ((((to, a), a_excess), b), b_excess) in to.iter().zip(a).zip(a_excess).zip(b).zip(b_excess) {
                let (a, b) = (ty.signed(a.get()), ty.signed(b.get()));
                let exact = op(a.wrapping_add(a_excess.get() as i64), b.wrapping_add(b_excess.get() as i64));
                to.set(exact.wrapping_sub(ty.signed(op(a, b) as u64)) as u64);
            }
        })
    })
}
