//! The types of scalars and of tensors' elements.

use std::fmt;

use half::{bf16, f16};

macro_rules! dtypes {
    ($($variant:ident $name:literal $bits:literal $doc:literal;)*) => {
        /// An element type as a value. It displays as in a signature, such as `fp16`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = $doc] $variant,)*
        }

        impl DType {
            /// Its name in a signature.
            pub fn name(self) -> &'static str {
                match self { $(DType::$variant => $name,)* }
            }

            /// The type with this name in a signature.
            pub fn from_name(name: &str) -> Option<DType> {
                match name { $($name => Some(DType::$variant),)* _ => None }
            }

            /// The bytes of one element in memory.
            pub fn bytes(self) -> u32 {
                match self { $(DType::$variant => $bits / 8,)* }
            }
        }
    };
}

dtypes! {
    Bool "u1" 8 "`bool`: a byte that is 0 or 1.";
    I8 "i8" 8 "`i8`.";
    I16 "i16" 16 "`i16`.";
    I32 "i32" 32 "`i32`.";
    I64 "i64" 64 "`i64`.";
    U8 "u8" 8 "`u8`.";
    U16 "u16" 16 "`u16`.";
    U32 "u32" 32 "`u32`.";
    U64 "u64" 64 "`u64`.";
    F16 "fp16" 16 "[`f16`](struct@f16).";
    BF16 "bf16" 16 "[`bf16`].";
    F32 "fp32" 32 "`f32`.";
    F64 "fp64" 64 "`f64`.";
    F8E4M3 "fp8e4nv" 8 "[`F8E4M3`].";
    F8E5M2 "fp8e5" 8 "[`F8E5M2`].";
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The bits of an 8-bit float with four of exponent, which has no infinities.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F8E4M3(pub u8);

/// The bits of an 8-bit float with five of exponent: the top byte of an [`f16`](struct@f16).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F8E5M2(pub u8);

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that kernels take as a scalar or as a tensor's element. Other crates cannot implement it.
pub trait Element: Copy + Default + Send + Sync + 'static + sealed::Sealed {
    /// The type as a value.
    const DTYPE: DType;

    /// Its bits, extended with zeros.
    #[doc(hidden)]
    fn bits(self) -> u64;
}

macro_rules! elements {
    ($($rust:ty: $dtype:ident, $bits:expr;)*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;

            fn bits(self) -> u64 {
                $bits(self).into()
            }
        }
    )*};
}

elements! {
    bool: Bool, u64::from;
    i8: I8, i8::cast_unsigned;
    i16: I16, i16::cast_unsigned;
    i32: I32, i32::cast_unsigned;
    i64: I64, i64::cast_unsigned;
    u8: U8, u64::from;
    u16: U16, u64::from;
    u32: U32, u64::from;
    u64: U64, u64::from;
    f16: F16, f16::to_bits;
    bf16: BF16, bf16::to_bits;
    f32: F32, f32::to_bits;
    f64: F64, f64::to_bits;
    F8E4M3: F8E4M3, |value: F8E4M3| value.0;
    F8E5M2: F8E5M2, |value: F8E5M2| value.0;
}
