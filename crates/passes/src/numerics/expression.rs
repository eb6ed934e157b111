//! Arithmetic notation over the builder, so that an expansion reads like its formula.
//!
//! The code generator may fuse any `*` with a `+` or `-`. Where that would be wrong, use [`Expr::rounded_product`].

use std::cell::RefCell;
use std::ops;

use kernelc_ir::float::Format;
use kernelc_ir::{BinaryOp, Builder, CastOp, CompareOp, OpKind, Scalar, UnaryOp, Value, Values};

use super::{Machine, conversions};

pub(super) struct Scope<'b> {
    pub builder: RefCell<&'b mut Builder>,
    pub machine: Machine,
}

/// [`Scope`] without the builder's lifetime.
trait Build {
    fn with(&self, action: &mut dyn FnMut(&mut Builder));
    fn machine(&self) -> Machine;
}

impl Build for Scope<'_> {
    fn with(&self, action: &mut dyn FnMut(&mut Builder)) {
        action(&mut self.builder.borrow_mut());
    }

    fn machine(&self) -> Machine {
        self.machine
    }
}

impl Scope<'_> {
    pub fn wrap(&self, value: Value) -> Expr<'_> {
        Expr { scope: self, value }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Expr<'a> {
    scope: &'a dyn Build,
    pub value: Value,
}

/// An expression, or a literal that takes the type of the other operand.
pub(super) trait Operand<'a>: Copy {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Operand<'a> for Expr<'a> {
    fn beside(self, _: Expr<'a>) -> Expr<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.make(|b| b.float(b.ty(other.value), self))
    }
}

/// The bits of the element.
impl<'a> Operand<'a> for i64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.make(|b| b.int(b.ty(other.value), self))
    }
}

impl<'a> Expr<'a> {
    fn with_builder<T>(self, action: impl FnOnce(&mut Builder) -> T) -> T {
        let (mut action, mut outcome) = (Some(action), None);
        self.scope.with(&mut |builder| outcome = action.take().map(|action| action(builder)));
        outcome.expect("the scope runs the action")
    }

    fn make(self, action: impl FnOnce(&mut Builder) -> Value) -> Expr<'a> {
        Expr { value: self.with_builder(action), ..self }
    }

    /// An elementwise op, as it is.
    pub fn op(kind: OpKind, operands: &[Expr<'a>], result: Scalar) -> Expr<'a> {
        let values: Values = operands.iter().map(|operand| operand.value).collect();
        operands[0].make(|b| b.op(kind, &values, b.ty(values[0]).with_elem(result)))
    }

    /// A libdevice function that the code generator has, whose result is like its first argument.
    pub fn call(name: &str, arguments: &[Expr<'a>]) -> Expr<'a> {
        Expr::op(OpKind::Libdevice { name: format!("__nv_{name}").into() }, arguments, arguments[0].elem())
    }

    pub fn machine(self) -> Machine {
        self.scope.machine()
    }

    pub fn elem(self) -> Scalar {
        self.with_builder(|b| b.elem(self.value))
    }

    pub fn format(self) -> Format {
        Format::of(self.elem())
    }

    pub fn constant(self) -> Option<u64> {
        self.with_builder(|b| b.constant(self.value))
    }

    /// The first for an `f32`, the second for an `f64`.
    pub fn by_width<T>(self, single: T, double: T) -> T {
        if self.elem().bits() == 32 { single } else { double }
    }

    pub fn like(self, literal: impl Operand<'a>) -> Expr<'a> {
        literal.beside(self)
    }

    pub fn unary(self, op: UnaryOp) -> Expr<'a> {
        self.make(|b| b.unary(op, self.value))
    }

    pub fn binary(self, op: BinaryOp, rhs: impl Operand<'a>) -> Expr<'a> {
        let rhs = rhs.beside(self);
        self.make(|b| b.binary(op, self.value, rhs.value))
    }

    fn arithmetic(self, on_floats: BinaryOp, on_ints: BinaryOp, rhs: impl Operand<'a>) -> Expr<'a> {
        self.binary(if self.elem().is_float() { on_floats } else { on_ints }, rhs)
    }

    pub fn compare(self, op: CompareOp, rhs: impl Operand<'a>) -> Expr<'a> {
        Expr::op(OpKind::Compare(op), &[self, rhs.beside(self)], Scalar::Bool)
    }

    fn relation(self, on_floats: CompareOp, on_ints: CompareOp, rhs: impl Operand<'a>) -> Expr<'a> {
        self.compare(if self.elem().is_float() { on_floats } else { on_ints }, rhs)
    }

    /// Integers are signed.
    pub fn lt(self, rhs: impl Operand<'a>) -> Expr<'a> {
        self.relation(CompareOp::FLt, CompareOp::LtS, rhs)
    }

    pub fn gt(self, rhs: impl Operand<'a>) -> Expr<'a> {
        rhs.beside(self).lt(self)
    }

    pub fn eq(self, rhs: impl Operand<'a>) -> Expr<'a> {
        self.relation(CompareOp::FEq, CompareOp::Eq, rhs)
    }

    pub fn ne(self, rhs: impl Operand<'a>) -> Expr<'a> {
        self.relation(CompareOp::FNe, CompareOp::Ne, rhs)
    }

    pub fn is_nan(self) -> Expr<'a> {
        self.ne(self)
    }

    pub fn is_finite(self) -> Expr<'a> {
        self.abs().lt(f64::INFINITY)
    }

    pub fn select(self, if_true: Expr<'a>, if_false: impl Operand<'a>) -> Expr<'a> {
        Expr::op(OpKind::Select, &[self, if_true, if_false.beside(if_true)], if_true.elem())
    }

    /// `value` where `condition` holds, else this.
    pub fn unless(self, condition: Expr<'a>, value: impl Operand<'a>) -> Expr<'a> {
        condition.select(value.beside(self), self)
    }

    /// Keeps NaN. It is one instruction on either machine.
    pub fn at_most(self, limit: f64) -> Expr<'a> {
        if self.machine().gpu && self.elem() == Scalar::F32 {
            return self.binary(BinaryOp::FMinNan, limit);
        }
        self.unless(self.gt(limit), limit)
    }

    pub fn at_least(self, limit: f64) -> Expr<'a> {
        if self.machine().gpu && self.elem() == Scalar::F32 {
            return self.binary(BinaryOp::FMaxNan, limit);
        }
        self.unless(self.lt(limit), limit)
    }

    pub fn abs(self) -> Expr<'a> {
        self.unary(if self.elem().is_float() { UnaryOp::FAbs } else { UnaryOp::Abs })
    }

    pub fn with_sign_of(self, other: Expr<'a>) -> Expr<'a> {
        self.binary(BinaryOp::CopySign, other)
    }

    /// A logical shift; `>>` is arithmetic.
    pub fn shift_down(self, amount: impl Operand<'a>) -> Expr<'a> {
        self.binary(BinaryOp::ShrU, amount)
    }

    /// `self × factor + term`, rounded once.
    pub fn fma(self, factor: impl Operand<'a>, term: impl Operand<'a>) -> Expr<'a> {
        Expr::op(OpKind::Fma, &[self, factor.beside(self), term.beside(self)], self.elem())
    }

    /// `self × factor + term`, rounded once or twice, whichever is faster.
    pub fn mul_add(self, factor: impl Operand<'a>, term: impl Operand<'a>) -> Expr<'a> {
        if self.machine().fma { self.fma(factor, term) } else { self * factor + term }
    }

    /// A product that is never fused with an addition.
    pub fn rounded_product(self, factor: impl Operand<'a>) -> Expr<'a> {
        self.fma(factor, -0.0)
    }

    /// The polynomial with these coefficients, constant first.
    pub fn polynomial(self, coefficients: &[f64]) -> Expr<'a> {
        let (&last, rest) = coefficients.split_last().expect("a polynomial has a coefficient");
        rest.iter().rev().fold(self.like(last), |sum, &coefficient| sum.mul_add(self, coefficient))
    }

    /// A cast, as it is.
    pub fn cast(self, op: CastOp, to: Scalar) -> Expr<'a> {
        self.make(|b| b.cast(op, self.value, to))
    }

    pub fn bitcast(self, to: Scalar) -> Expr<'a> {
        self.cast(CastOp::Bitcast, to)
    }

    pub fn bits(self) -> Expr<'a> {
        self.bitcast(Scalar::int(self.elem().bits()).expect("every width has an integer"))
    }

    pub fn resize(self, to: Scalar, signed: bool) -> Expr<'a> {
        self.make(|b| b.resize(self.value, to, signed))
    }

    /// Any float or signed integer, to the nearest float of another type.
    pub fn to(self, to: Scalar) -> Expr<'a> {
        let op = if self.elem().is_float() { CastOp::Float } else { CastOp::SignedToFloat };
        conversions::cast(op, self, to).unwrap_or_else(|| self.cast(op, to))
    }

    pub fn to_int(self, to: Scalar, signed: bool) -> Expr<'a> {
        self.cast(if signed { CastOp::FloatToSigned } else { CastOp::FloatToUnsigned }, to)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $on_floats:ident $on_ints:ident,)*) => {$(
        impl<'a, R: Operand<'a>> ops::$name<R> for Expr<'a> {
            type Output = Expr<'a>;

            fn $method(self, rhs: R) -> Expr<'a> {
                self.arithmetic(BinaryOp::$on_floats, BinaryOp::$on_ints, rhs)
            }
        }

        impl<'a> ops::$name<Expr<'a>> for f64 {
            type Output = Expr<'a>;

            fn $method(self, rhs: Expr<'a>) -> Expr<'a> {
                rhs.like(self).$method(rhs)
            }
        }
    )*};
}

operators! {
    Add add FAdd Add,
    Sub sub FSub Sub,
    Mul mul FMul Mul,
    Div div FDiv DivS,
    BitAnd bitand And And,
    BitOr bitor Or Or,
    BitXor bitxor Xor Xor,
    Shl shl Shl Shl,
    Shr shr ShrS ShrS,
}

impl<'a> ops::Neg for Expr<'a> {
    type Output = Expr<'a>;

    fn neg(self) -> Expr<'a> {
        if self.elem().is_float() { self.unary(UnaryOp::FNeg) } else { self.like(0) - self }
    }
}

impl<'a> ops::Not for Expr<'a> {
    type Output = Expr<'a>;

    fn not(self) -> Expr<'a> {
        self ^ -1
    }
}
