//! The promises that a kernel makes to the compiler.

use kernelc_ir::{HintKind, OpKind};

use crate::code::{Call, Registers};
use crate::report::at_element;
use crate::shapes::split_at_axis;

/// Checks an `Assume` or a `Hint`.
///
/// Runs of equal or consecutive values are not checked: kernels promise them of elements that a mask later discards.
pub fn check_promise(call: &Call, registers: &Registers) -> Result<(), String> {
    let (ty, values) = (call.operands[0].ty, call.operand(0, registers));
    let divisors = match call.kind {
        OpKind::Assume if values[0].get() == 0 => return Err("this assumption is false".into()),
        OpKind::Hint { kind: HintKind::MultipleOf, values } if !ty.elem.is_float() => values,
        _ => return Ok(()),
    };
    // A pointer does not say how large its elements are.
    let steps = if ty.elem.is_ptr() { 1..=8 } else { 1..=1 };
    let axes: Vec<_> = (0..ty.shape.rank()).map(|axis| split_at_axis(ty.shape, axis as u8)).collect();
    for (position, value) in values.iter().map(|bits| ty.elem.signed(bits.get())).enumerate() {
        let continues_run = |&(_, extent, inner): &(usize, usize, usize)| {
            position / inner % extent != 0
                && steps.contains(&value.wrapping_sub(ty.elem.signed(values[position - inner].get())))
        };
        if !axes.iter().any(continues_run)
            && let Some(divisor) = divisors.iter().find(|&&divisor| value % i64::from(divisor) != 0)
        {
            let shown = if ty.elem.is_ptr() { format!("the address {value:#x}") } else { value.to_string() };
            return Err(at_element(
                format!("{shown} is not a multiple of {divisor}, as promised here"),
                ty.shape,
                position,
            ));
        }
    }
    Ok(())
}
