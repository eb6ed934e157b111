//! Expands the elementwise ops that a machine lacks into ones that it has. It works on IR of any stage, and running it
//! again changes no result.
//!
//! Afterwards 8-bit floats, and on a CPU 16-bit ones, are only moved, converted, or multiplied by `Dot`. The few ops
//! that need a branch or a loop for each element (`Sin`, `Cos`, `FRem`) are left to the code generator.

mod angles;
mod conversions;
mod elementary;
mod expression;
mod libdevice;
mod power;
mod special;

use std::cell::RefCell;

use kernelc_ir::float::{Format, Specials};
use kernelc_ir::{BinaryOp, Builder, CpuTarget, Function, GpuTarget, OpKind, Scalar, Type, UnaryOp, Value, Values};

use expression::{Expr, Scope};

/// What the expansions need to know of a target.
#[derive(Clone, Copy)]
struct Machine {
    /// It computes with 16-bit floats, rounds toward zero, and has fast approximations for `f32`.
    gpu: bool,
    /// It converts `f8e4m3` and `f8e5m2`.
    fp8: bool,
    fma: bool,
    /// It has [`BinaryOp::FScale`].
    scale: bool,
    /// It is another compiler, which has its own elementary functions, but no 8-bit floats even for `Dot`.
    foreign: bool,
}

pub fn for_gpu(function: &Function, target: &GpuTarget) -> Function {
    expand(function, Machine { gpu: true, fp8: target.fp8, fma: true, scale: false, foreign: false })
}

pub fn for_cpu(function: &Function, target: &CpuTarget) -> Function {
    expand(
        function,
        Machine { gpu: false, fp8: false, fma: target.fma, scale: target.has_feature("avx512f"), foreign: false },
    )
}

/// For MLIR. Elementary functions stay as they are, and every `Dot` accumulates in 32 bits or more.
pub fn for_export(function: &Function) -> Function {
    expand(function, Machine { gpu: false, fp8: false, fma: true, scale: false, foreign: true })
}

fn expand(function: &Function, machine: Machine) -> Function {
    let mut expanded = kernelc_ir::rewrite_ops(function, |builder, op, operands| {
        let (kind, results) = (&function[op].kind, &function[op].results);
        match kind {
            OpKind::Print { hex: false, .. } => Some(print(builder, machine, kind, operands)),
            OpKind::Dot { .. } if machine.foreign => Some(widened_dot(builder, machine, kind, operands)),
            _ if kind.is_elementwise() => {
                let ty = function.ty(results[0]);
                Some(Values::from_slice(&[elementwise(builder, machine, kind, operands, ty)?]))
            }
            _ => None,
        }
    });
    crate::eliminate_dead_code(&mut expanded);
    expanded
}

fn is_narrow(elem: Scalar) -> bool {
    elem.is_float() && elem.bits() < 32
}

fn print(builder: &mut Builder, machine: Machine, kind: &OpKind, operands: &[Value]) -> Values {
    let scope = Scope { builder: RefCell::new(builder), machine };
    let printable = |value: Expr| if is_narrow(value.elem()) { value.to(Scalar::F32).value } else { value.value };
    let operands: Values = operands.iter().map(|&value| printable(scope.wrap(value))).collect();
    scope.builder.into_inner().emit(kind.clone(), &operands, &[], &[])
}

fn widened_dot(builder: &mut Builder, machine: Machine, kind: &OpKind, operands: &[Value]) -> Values {
    let scope = Scope { builder: RefCell::new(builder), machine };
    let [a, b, sum] = [0, 1, 2].map(|index| scope.wrap(operands[index]));
    let [a, b] = [a, b].map(|factor| if factor.elem().is_fp8() { factor.to(Scalar::F16) } else { factor });
    let wide = if is_narrow(sum.elem()) { sum.to(Scalar::F32) } else { sum };
    let ty = scope.builder.borrow().ty(wide.value);
    let product = scope.builder.borrow_mut().op(kind.clone(), &[a.value, b.value, wide.value], ty);
    Values::from_slice(&[if ty.elem == sum.elem() { product } else { scope.wrap(product).to(sum.elem()).value }])
}

fn elementwise(builder: &mut Builder, machine: Machine, kind: &OpKind, operands: &[Value], ty: Type) -> Option<Value> {
    let repeats = |value: Value| {
        let repeating = builder.producer(value).is_some_and(|op| matches!(op.kind, OpKind::Splat | OpKind::Broadcast));
        repeating && builder.ty(value).shape.count() > 1
    };
    let shares_divisor = *kind == OpKind::Binary(BinaryOp::FDivApprox) && repeats(operands[1]) && !repeats(operands[0]);
    let scope = Scope { builder: RefCell::new(builder), machine };
    let operands: Vec<Expr> = operands.iter().map(|&value| scope.wrap(value)).collect();
    let result = match *kind {
        OpKind::Cast(op) => conversions::cast(op, operands[0], ty.elem)?,
        OpKind::Libdevice { ref name } => libdevice::expand(name, &operands, ty.elem)?,
        OpKind::Select | OpKind::PtrAdd { .. } => return None,
        _ if is_narrow(operands[0].elem()) => on_narrow_floats(kind, &operands, ty.elem)?,
        _ if shares_divisor && !machine.gpu && !machine.foreign && ty.elem == Scalar::F32 => {
            multiply_by_reciprocal(operands[0], operands[1])
        }
        _ => on_wide(kind, &operands, ty.elem),
    };
    Some(result.value)
}

fn on_wide<'a>(kind: &OpKind, operands: &[Expr<'a>], result: Scalar) -> Expr<'a> {
    let x = operands[0];
    match *kind {
        OpKind::Unary(op) => elementary::unary(op, x),
        OpKind::Binary(BinaryOp::FScale) if !x.machine().scale => {
            elementary::scale_exactly(x, operands[1].unary(UnaryOp::Floor).to_int(Scalar::I32, true))
        }
        _ => Expr::op(kind.clone(), operands, result),
    }
}

/// `f32` has over twice the digits of these types, so rounding twice is as good as rounding once.
fn on_narrow_floats<'a>(kind: &OpKind, operands: &[Expr<'a>], result: Scalar) -> Option<Expr<'a>> {
    use {BinaryOp::*, UnaryOp::*};
    let (x, elem) = (operands[0], operands[0].elem());
    let native = x.machine().gpu && elem.bits() == 16;
    let (sign, specials) = (Format::of(elem).sign_bit() as i64, Format::of(elem).specials);
    let wide = match kind {
        OpKind::Binary(FAdd | FSub | FMul | FMin | FMax | FMinNan | FMaxNan) | OpKind::Compare(_) if native => {
            return None;
        }
        OpKind::Unary(FNeg | FAbs) | OpKind::Fma if native => return None,
        OpKind::Binary(CopySign) => return Some((x.bits() & !sign | operands[1].bits() & sign).bitcast(elem)),
        OpKind::Unary(FNeg) if specials != Specials::NegativeZeroNan => return Some((x.bits() ^ sign).bitcast(elem)),
        OpKind::Unary(FAbs) if specials != Specials::NegativeZeroNan => return Some((x.bits() & !sign).bitcast(elem)),
        OpKind::Fma => Scalar::F64,
        _ => Scalar::F32,
    };
    let operands: Vec<Expr> = operands.iter().map(|operand| operand.to(wide)).collect();
    Some(if result == elem { on_wide(kind, &operands, wide).to(elem) } else { on_wide(kind, &operands, result) })
}

/// Divides once for all the elements that share a divisor. Scaling keeps its reciprocal a normal number.
fn multiply_by_reciprocal<'a>(dividend: Expr<'a>, divisor: Expr<'a>) -> Expr<'a> {
    let (size, limit) = (divisor.abs(), 2f64.powi(126));
    let scale = size.gt(limit).select(size.like(0.25), size.lt(1.0 / limit).select(size.like(2f64.powi(24)), 1.0));
    dividend * scale * (1.0 / (divisor * scale))
}
