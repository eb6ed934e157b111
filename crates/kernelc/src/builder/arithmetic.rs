//! Operators, comparisons, conversions and mathematical functions.

use std::ops;

use kernelc_ir::{BinaryOp, CastOp, CompareOp, OpKind, Scalar, UnaryOp};

use super::{Bits, Float, Integer, Item, Number, Operand, Tile};
use crate::Element;

/// The one of three that suits `T`.
pub(super) fn by_class<T: Item, Op>(float: Op, signed: Op, unsigned: Op) -> Op {
    match (T::SCALAR.is_float(), T::IS_SIGNED) {
        (true, _) => float,
        (false, true) => signed,
        (false, false) => unsigned,
    }
}

impl<'k, T: Item> Tile<'k, T> {
    #[track_caller]
    fn unary(self, op: UnaryOp) -> Self {
        self.builder.make(|draft| draft.elementwise(OpKind::Unary(op), [self.value], T::SCALAR))
    }

    #[track_caller]
    fn binary(self, op: BinaryOp, other: impl Operand<'k, T>) -> Self {
        let other = other.into_tile(self.builder);
        self.builder.make(|draft| draft.elementwise(OpKind::Binary(op), [self.value, other.value], T::SCALAR))
    }

    #[track_caller]
    fn compare(self, op: CompareOp, other: Self) -> Tile<'k, bool> {
        self.builder.make(|draft| draft.elementwise(OpKind::Compare(op), [self.value, other.value], Scalar::Bool))
    }

    #[track_caller]
    fn convert<U: Item>(self, op: CastOp) -> Tile<'k, U> {
        self.builder.make(|draft| match T::SCALAR == U::SCALAR {
            true => Ok(self.value),
            false => draft.elementwise(OpKind::Cast(op), [self.value], U::SCALAR),
        })
    }

    /// Prints a line for each element as the kernel runs.
    #[track_caller]
    pub fn print(self, prefix: &str) {
        let kind = OpKind::Print { prefix: prefix.into(), hex: false, signed: T::IS_SIGNED.into(), coordinates: 0 };
        self.builder.attempt(|draft| draft.effect(kind, &[self.value]));
    }
}

macro_rules! operators {
    ($($class:ident: $name:ident $method:ident $assign_name:ident $assign:ident = $($op:ident)* [$($rust:ty)*];)*) => {$(
        impl<'k, T: $class, R: Operand<'k, T>> ops::$name<R> for Tile<'k, T> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: R) -> Self {
                self.binary(by_class::<T, _>($(BinaryOp::$op),*), other)
            }
        }

        impl<'k, T: $class, R: Operand<'k, T>> ops::$assign_name<R> for Tile<'k, T> {
            #[track_caller]
            fn $assign(&mut self, other: R) {
                *self = ops::$name::$method(*self, other);
            }
        }

        $(impl<'k> ops::$name<Tile<'k, $rust>> for $rust {
            type Output = Tile<'k, $rust>;

            #[track_caller]
            fn $method(self, other: Tile<'k, $rust>) -> Tile<'k, $rust> {
                ops::$name::$method(other.builder.constant(self), other)
            }
        })*
    )*};
}

// Division and remainder round toward zero, as Rust's do.
operators! {
    Number: Add add AddAssign add_assign = FAdd Add Add [i32 i64 u32 u64 f32 f64];
    Number: Sub sub SubAssign sub_assign = FSub Sub Sub [i32 i64 u32 u64 f32 f64];
    Number: Mul mul MulAssign mul_assign = FMul Mul Mul [i32 i64 u32 u64 f32 f64];
    Number: Div div DivAssign div_assign = FDiv DivS DivU [i32 i64 u32 u64 f32 f64];
    Number: Rem rem RemAssign rem_assign = FRem RemS RemU [i32 i64 u32 u64 f32 f64];
    Bits: BitAnd bitand BitAndAssign bitand_assign = And And And [i32 i64 u32 u64];
    Bits: BitOr bitor BitOrAssign bitor_assign = Or Or Or [i32 i64 u32 u64];
    Bits: BitXor bitxor BitXorAssign bitxor_assign = Xor Xor Xor [i32 i64 u32 u64];
    Integer: Shl shl ShlAssign shl_assign = Shl Shl Shl [i32 i64 u32 u64];
    Integer: Shr shr ShrAssign shr_assign = ShrS ShrS ShrU [i32 i64 u32 u64];
}

impl<T: Number> ops::Neg for Tile<'_, T> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        if T::SCALAR.is_float() { self.unary(UnaryOp::FNeg) } else { self.builder.constant(T::default()) - self }
    }
}

impl<T: Bits> ops::Not for Tile<'_, T> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        self ^ self.builder.make::<T>(|draft| Ok(draft.ir.int(T::SCALAR, -1)))
    }
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $name:ident = $($op:ident)*, swapped: $swapped:literal;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self, other: impl Operand<'k, T>) -> Tile<'k, bool> {
            let (op, other) = (by_class::<T, _>($(CompareOp::$op),*), other.into_tile(self.builder));
            if $swapped { other.compare(op, self) } else { self.compare(op, other) }
        }
    )*};
}

impl<'k, T: Number> Tile<'k, T> {
    comparisons! {
        /// `self == other`
        eq = FEq Eq Eq, swapped: false;
        /// `self != other`, the only comparison that is true of a NaN.
        ne = FNe Ne Ne, swapped: false;
        /// `self < other`
        lt = FLt LtS LtU, swapped: false;
        /// `self <= other`
        le = FLe LeS LeU, swapped: false;
        /// `self > other`
        gt = FLt LtS LtU, swapped: true;
        /// `self >= other`
        ge = FLe LeS LeU, swapped: true;
    }

    /// The lesser of each pair, or the one that is not NaN.
    #[track_caller]
    pub fn minimum(self, other: impl Operand<'k, T>) -> Self {
        self.binary(by_class::<T, _>(BinaryOp::FMin, BinaryOp::MinS, BinaryOp::MinU), other)
    }

    /// The greater of each pair, or the one that is not NaN.
    #[track_caller]
    pub fn maximum(self, other: impl Operand<'k, T>) -> Self {
        self.binary(by_class::<T, _>(BinaryOp::FMax, BinaryOp::MaxS, BinaryOp::MaxU), other)
    }

    /// The absolute values. The most negative integer stays as it is.
    #[track_caller]
    pub fn abs(self) -> Self {
        match by_class::<T, _>(Some(UnaryOp::FAbs), Some(UnaryOp::Abs), None) {
            Some(op) => self.unary(op),
            None => self,
        }
    }
}

impl<'k, T: Integer> Tile<'k, T> {
    /// How many blocks of `size` cover `self`, which must not be negative. Their sum must fit in `T`.
    #[track_caller]
    pub fn div_ceil(self, size: impl Operand<'k, T>) -> Self {
        let size = size.into_tile(self.builder);
        (self + (size + !self.builder.constant(T::default()))) / size
    }
}

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident = $op:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self) -> Self {
            self.unary(UnaryOp::$op)
        }
    )*};
}

impl<'k, T: Float> Tile<'k, T> {
    functions! {
        /// Rounds down.
        floor = Floor;
        /// Rounds up.
        ceil = Ceil;
        /// Rounds toward zero.
        trunc = RoundZero;
        /// Rounds to the nearest integer, and a tie to the even one.
        round_ties_even = RoundEven;
        /// The square root, correctly rounded.
        sqrt = Sqrt;
        /// One over the square root.
        rsqrt = Rsqrt;
        /// e to this power.
        exp = Exp;
        /// Two to this power.
        exp2 = Exp2;
        /// The natural logarithm.
        ln = Log;
        /// The logarithm to base two.
        log2 = Log2;
        /// The sine.
        sin = Sin;
        /// The cosine.
        cos = Cos;
        /// The hyperbolic tangent.
        tanh = Tanh;
        /// The error function.
        erf = Erf;
    }

    /// `self * factor + term`, rounded once.
    #[track_caller]
    pub fn mul_add(self, factor: impl Operand<'k, T>, term: impl Operand<'k, T>) -> Self {
        let operands = [self.value, factor.into_tile(self.builder).value, term.into_tile(self.builder).value];
        self.builder.make(|draft| draft.elementwise(OpKind::Fma, operands, T::SCALAR))
    }
}

impl<'k, T: Element + Item> Tile<'k, T> {
    /// Converts as Rust's `as` does. To `bool`, it is whether the value is not zero; to an 8-bit float, it saturates.
    #[track_caller]
    pub fn cast<U: Element + Item>(self) -> Tile<'k, U> {
        let (from, to) = (T::SCALAR, U::SCALAR);
        if from.is_fp8() && to.is_int() || from.is_int() && to.is_fp8() {
            return self.cast::<f32>().cast();
        } else if to == Scalar::Bool && from != to {
            let differs = by_class::<T, _>(CompareOp::FNe, CompareOp::Ne, CompareOp::Ne);
            return self.compare(differs, self.builder.constant(T::default())).convert(CastOp::Bitcast);
        }
        self.convert(match (from.is_float(), to.is_float()) {
            (true, _) => by_class::<U, _>(CastOp::Float, CastOp::FloatToSigned, CastOp::FloatToUnsigned),
            (false, true) if T::IS_SIGNED => CastOp::SignedToFloat,
            (false, true) => CastOp::UnsignedToFloat,
            _ if to.bits() < from.bits() => CastOp::Trunc,
            _ if T::IS_SIGNED => CastOp::Sext,
            _ => CastOp::Zext,
        })
    }

    /// The same bits as another type of the same width.
    #[track_caller]
    pub fn bitcast<U: Element + Item>(self) -> Tile<'k, U> {
        self.convert(CastOp::Bitcast)
    }
}

impl<'k> Tile<'k, bool> {
    /// `if_true` where this is true, and `if_false` elsewhere. Both are computed.
    #[track_caller]
    pub fn select<T: Item>(self, if_true: Tile<'k, T>, if_false: impl Operand<'k, T>) -> Tile<'k, T> {
        let operands = [self.value, if_true.value, if_false.into_tile(self.builder).value];
        self.builder.make(|draft| draft.elementwise(OpKind::Select, operands, T::SCALAR))
    }
}
