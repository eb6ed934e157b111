//! The names of libdevice's functions that round down, up or toward zero.

use kernelc_ir::Scalar::{self, *};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Down,
    Up,
    TowardZero,
}

/// One operation, rounded in a direction.
pub(crate) struct Directed<'n> {
    /// As PTX names it; `cvt` for a conversion.
    pub operation: &'n str,
    pub direction: Direction,
    /// For a conversion from an integer.
    pub unsigned: bool,
}

impl Directed<'_> {
    /// `None` unless `name` is such a function from `arguments` to `result`.
    pub fn parse<'n>(name: &'n str, arguments: &[Scalar], result: Scalar) -> Option<Directed<'n>> {
        let (stem, suffix) = name.strip_prefix("__nv_")?.rsplit_once('_')?;
        let direction = match suffix {
            "rd" => Direction::Down,
            "ru" => Direction::Up,
            "rz" => Direction::TowardZero,
            _ => return None,
        };
        let (operation, from) = match (stem, result) {
            ("int2float" | "uint2float", F32) => ("cvt", I32),
            ("ll2float" | "ull2float", F32) | ("ll2double" | "ull2double", F64) => ("cvt", I64),
            ("double2float", F32) => ("cvt", F64),
            ("fmaf", F32) | ("fma", F64) => ("fma", result),
            (_, F32 | F64) => {
                let operation = stem.strip_prefix(if result == F32 { 'f' } else { 'd' })?;
                matches!(operation, "add" | "sub" | "mul" | "div" | "rcp" | "sqrt").then_some((operation, result))?
            }
            _ => return None,
        };
        let count = match operation {
            "cvt" | "rcp" | "sqrt" => 1,
            "fma" => 3,
            _ => 2,
        };
        (arguments == vec![from; count]).then_some(Directed { operation, direction, unsigned: stem.starts_with('u') })
    }
}
