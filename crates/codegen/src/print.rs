//! `Print` as a `printf` call, the same on both machines.

use kernelc_ir::{OpKind, Scalar};

use crate::llvm::{Llvm, Opcode, Val};

/// One line of output.
pub(crate) struct Line {
    pub format: String,
    pub arguments: Vec<Val>,
}

impl Line {
    /// The line of `kind`, a `Print`, for scalars with these types. `None` if one is a float that needs widening.
    pub fn new(ll: &Llvm, program: [Val; 3], kind: &OpKind, operands: &[(Val, Scalar)]) -> Option<Line> {
        let OpKind::Print { ref prefix, hex, signed, coordinates } = *kind else { return None };
        let (place, values) = operands.split_at(coordinates.into());
        let index =
            if place.is_empty() { String::new() } else { format!("idx ({}) ", vec!["%u"; place.len()].join(", ")) };
        let mut format = format!("pid (%u, %u, %u) {index}{}", prefix.replace('%', "%%").replace('\0', ""));
        let mut arguments: Vec<Val> = program.into_iter().chain(place.iter().map(|&(axis, _)| axis)).collect();
        for (&(value, elem), index) in values.iter().zip(0..) {
            let signed = signed.checked_shr(index).is_some_and(|bits| bits & 1 == 1);
            let widened = |signed| ll.resize(ll.to_bits(value), 64, signed);
            let (conversion, argument) = match elem {
                _ if hex || elem.is_ptr() => (format!("0x%0{}llx", 2 * elem.bytes()), widened(false)),
                _ if elem.is_float() && elem.bits() < 32 => return None,
                _ if elem.is_float() => ("%f".to_owned(), ll.cast(Opcode::LLVMFPExt, value, ll.f64())),
                _ if signed && elem != Scalar::Bool => ("%lld".to_owned(), widened(true)),
                _ => ("%llu".to_owned(), widened(false)),
            };
            format += if index == 0 { "" } else { ", " };
            format += &conversion;
            arguments.push(argument);
        }
        Some(Line { format: format + "\n", arguments })
    }
}
