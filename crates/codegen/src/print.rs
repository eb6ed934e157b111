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
        let (format, printed) = printf_format(kind, &operands.iter().map(|&(_, elem)| elem).collect::<Vec<_>>())?;
        let argument = |(&(value, _), printed): (&(Val, Scalar), Printed)| match printed {
            Printed::Coordinate => value,
            Printed::Double => ll.cast(Opcode::LLVMFPExt, value, ll.f64()),
            Printed::Signed | Printed::Bits => ll.resize(ll.to_bits(value), 64, printed == Printed::Signed),
        };
        Some(Line {
            format,
            arguments: program.into_iter().chain(operands.iter().zip(printed).map(argument)).collect(),
        })
    }
}

/// What `printf` takes for an operand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Printed {
    /// The i32 itself.
    Coordinate,
    Double,
    /// Sign-extended to 64 bits.
    Signed,
    /// Zero-extended to 64 bits.
    Bits,
}

/// The format of `kind`, a `Print`, which takes the program's three indices and then each operand. `None` if one is a
/// float that needs widening.
pub fn printf_format(kind: &OpKind, operands: &[Scalar]) -> Option<(String, Vec<Printed>)> {
    let OpKind::Print { ref prefix, hex, signed, coordinates } = *kind else { return None };
    let (place, values) = operands.split_at(coordinates.into());
    let index = if place.is_empty() { String::new() } else { format!("idx ({}) ", vec!["%u"; place.len()].join(", ")) };
    let mut format = format!("pid (%u, %u, %u) {index}{}", prefix.replace('%', "%%").replace('\0', ""));
    let mut arguments = vec![Printed::Coordinate; place.len()];
    for (&elem, index) in values.iter().zip(0..) {
        let signed = signed.checked_shr(index).is_some_and(|bits| bits & 1 == 1);
        let (conversion, argument) = match elem {
            _ if hex || elem.is_ptr() => (format!("0x%0{}llx", 2 * elem.bytes()), Printed::Bits),
            _ if elem.is_float() && elem.bits() < 32 => return None,
            _ if elem.is_float() => ("%f".to_owned(), Printed::Double),
            _ if signed && elem != Scalar::Bool => ("%lld".to_owned(), Printed::Signed),
            _ => ("%llu".to_owned(), Printed::Bits),
        };
        format += if index == 0 { "" } else { ", " };
        format += &conversion;
        arguments.push(argument);
    }
    Some((format + "\n", arguments))
}
