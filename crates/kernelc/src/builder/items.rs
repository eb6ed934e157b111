//! What tiles hold, and what may stand where a tile is expected.

use kernelc_ir::Scalar;

use super::{Builder, Tile};
use crate::{Element, F8E4M3, F8E5M2, Ptr, bf16, f16};

mod sealed {
    pub trait Item {
        const SCALAR: kernelc_ir::Scalar;
        const IS_SIGNED: bool;
    }
}

/// What a tile holds: an [`Element`], or a [`Ptr`] to one. Other crates cannot implement it.
pub trait Item: Copy + sealed::Item {}

/// An item with arithmetic. The 8-bit floats have none, and are for memory, casts and dots.
pub trait Number: Element + Item {}

/// An item with `&`, `|`, `^` and `!`: an integer or `bool`.
pub trait Bits: Element + Item {}

/// An integer. Its arithmetic wraps and never traps: a divisor of zero counts as one.
pub trait Integer: Number + Bits {}

/// A float of 16 bits or more.
pub trait Float: Number {}

macro_rules! items {
    ($($rust:ty: $scalar:ident, $is_signed:literal $(, $class:ident)*;)*) => {$(
        impl sealed::Item for $rust {
            const SCALAR: Scalar = Scalar::$scalar;
            const IS_SIGNED: bool = $is_signed;
        }
        impl Item for $rust {}
        $(impl $class for $rust {})*
    )*};
}

items! {
    bool: Bool, false, Bits;
    i8: I8, true, Number, Bits, Integer;
    i16: I16, true, Number, Bits, Integer;
    i32: I32, true, Number, Bits, Integer;
    i64: I64, true, Number, Bits, Integer;
    u8: I8, false, Number, Bits, Integer;
    u16: I16, false, Number, Bits, Integer;
    u32: I32, false, Number, Bits, Integer;
    u64: I64, false, Number, Bits, Integer;
    f16: F16, true, Number, Float;
    bf16: BF16, true, Number, Float;
    f32: F32, true, Number, Float;
    f64: F64, true, Number, Float;
    F8E4M3: F8E4M3, true;
    F8E5M2: F8E5M2, true;
}

impl<T: Element + Item> sealed::Item for Ptr<T> {
    const SCALAR: Scalar = Scalar::PTR;
    const IS_SIGNED: bool = false;
}

impl<T: Element + Item> Item for Ptr<T> {}

/// A tile of `T`, or a Rust number that stands for a constant one. An `f32` serves for the 16-bit floats too.
pub trait Operand<'k, T> {
    /// The tile that it stands for.
    #[track_caller]
    fn into_tile(self, builder: Builder<'k>) -> Tile<'k, T>;
}

impl<'k, T> Operand<'k, T> for Tile<'k, T> {
    fn into_tile(self, _: Builder<'k>) -> Tile<'k, T> {
        self
    }
}

impl<'k, T: Element + Item> Operand<'k, T> for T {
    fn into_tile(self, builder: Builder<'k>) -> Tile<'k, T> {
        builder.constant(self)
    }
}

impl<'k> Operand<'k, f16> for f32 {
    fn into_tile(self, builder: Builder<'k>) -> Tile<'k, f16> {
        builder.constant(f16::from_f32(self))
    }
}

impl<'k> Operand<'k, bf16> for f32 {
    fn into_tile(self, builder: Builder<'k>) -> Tile<'k, bf16> {
        builder.constant(bf16::from_f32(self))
    }
}

/// What can be added to a pointer, in elements: an `i32` or `i64`, or a tile of either.
pub trait Offset<'k>: Operand<'k, Self::Index> {
    /// Which of the two it is.
    type Index: Integer;
}

macro_rules! offsets {
    ($($index:ty)*) => {$(
        impl Offset<'_> for $index {
            type Index = $index;
        }

        impl<'k> Offset<'k> for Tile<'k, $index> {
            type Index = $index;
        }
    )*};
}
offsets!(i32 i64);
