//! `Print` as a `printf` call, the same on both machines.

use kernelc_ir::Scalar;

use crate::llvm::{Llvm, Opcode, Val};

/// One line of output.
pub(crate) struct Line {
    pub format: String,
    pub arguments: Vec<Val>,
}

impl Line {
    /// `values` are scalars with their types. Unless `hex`, floats must be f32 or f64.
    pub fn new(ll: &Llvm, program: [Val; 3], prefix: &str, hex: bool, signed: u32, values: &[(Val, Scalar)]) -> Line {
        let mut format = format!("pid (%u, %u, %u) {}", prefix.replace('%', "%%").replace('\0', ""));
        let mut arguments = program.to_vec();
        for (&(value, elem), index) in values.iter().zip(0..) {
            let signed = signed.checked_shr(index).is_some_and(|bits| bits & 1 == 1);
            let widened = |signed| ll.resize(ll.to_bits(value), 64, signed);
            let (conversion, argument) = match elem {
                Scalar::Ptr(_) => ("0x%llx".to_owned(), widened(false)),
                _ if hex => (format!("0x%0{}llx", elem.bits().div_ceil(4)), widened(false)),
                _ if elem.is_float() => ("%f".to_owned(), ll.cast(Opcode::LLVMFPExt, value, ll.f64())),
                _ if signed => ("%lld".to_owned(), widened(true)),
                _ => ("%llu".to_owned(), widened(false)),
            };
            format += if index == 0 { "" } else { ", " };
            format += &conversion;
            arguments.push(argument);
        }
        Line { format: format + "\n", arguments }
    }

    pub fn can_show(elem: Scalar, hex: bool) -> bool {
        hex || !elem.is_float() || elem.bits() >= 32
    }
}
