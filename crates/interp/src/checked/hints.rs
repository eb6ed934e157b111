//! The promises that a kernel makes to the compiler.

use kernelc_ir::{HintKind, OpKind, Shape, Type};

use crate::code::{Call, Registers};
use crate::report::at_element;
use crate::shapes::split_at_axis;

/// Checks an `Assume` or a `Hint`.
pub fn check_promise(call: &Call, registers: &Registers) -> Result<(), String> {
    let (ty, values) = (call.operands[0].ty, call.operand(0, registers));
    let tile = Promised { ty, values };
    let broken = match call.kind {
        OpKind::Assume if values[0].get() == 0 => return Err("this assumption is false".into()),
        OpKind::Hint { .. } if ty.elem.is_float() => None,
        OpKind::Hint { kind: HintKind::MultipleOf, values } => tile.first_non_multiple(values),
        OpKind::Hint { kind, values } => (0..ty.shape.rank()).find_map(|axis| tile.first_gap(kind, axis, values[axis])),
        _ => None,
    };
    broken.map_or(Ok(()), |(position, fault)| Err(at_element(format!("{fault}, as promised here"), ty.shape, position)))
}

/// Integers or pointers. Each check gives the position of an element that breaks its promise, and says how.
struct Promised<'r> {
    ty: Type,
    values: &'r Registers,
}

impl Promised<'_> {
    fn at(&self, position: usize) -> i64 {
        self.ty.elem.signed(self.values[position].get())
    }

    fn show(&self, position: usize) -> String {
        let value = self.at(position);
        if self.ty.elem.is_ptr() { format!("the address {value:#x}") } else { value.to_string() }
    }

    /// The most that a consecutive value is above the one before it. A pointer does not say how large its elements are.
    fn step(&self) -> i64 {
        if self.ty.elem.is_ptr() { 8 } else { 1 }
    }

    fn first_non_multiple(&self, divisors: Shape) -> Option<(usize, String)> {
        let axes: Vec<_> = (0..self.ty.shape.rank()).map(|axis| split_at_axis(self.ty.shape, axis as u8)).collect();
        (0..self.values.len()).find_map(|position| {
            let value = self.at(position);
            let divisor = divisors.iter().find(|&&divisor| value % i64::from(divisor) != 0)?;
            let continues_run = |&(_, extent, inner): &(usize, usize, usize)| {
                position / inner % extent != 0
                    && (1..=self.step()).contains(&value.wrapping_sub(self.at(position - inner)))
            };
            (!axes.iter().any(continues_run))
                .then(|| (position, format!("{} is not a multiple of {divisor}", self.show(position))))
        })
    }

    /// Kernels promise runs of `index % n`, of clamped indices and of masked loads, and discard the elements past the
    /// end. So a run is checked only until a value is zero or lower than promised.
    fn first_gap(&self, kind: HintKind, axis: usize, length: u32) -> Option<(usize, String)> {
        let (outer, extent, inner) = split_at_axis(self.ty.shape, axis as u8);
        let (steps, promise) = match kind {
            HintKind::Constant => (0..=0, "equal"),
            _ => (1..=self.step(), "consecutive"),
        };
        let lines = (0..outer * inner).map(|line| line / inner * extent * inner + line % inner);
        let mut runs = lines.flat_map(|line| (0..extent).step_by(length as usize).map(move |first| (line, first)));
        runs.find_map(|(line, first)| {
            let rise = |position: usize| self.at(position).wrapping_sub(self.at(position - inner));
            let mut rest = (first + 1..extent.min(first + length as usize)).map(|index| line + index * inner);
            let position = rest.find(|&position| !steps.contains(&rise(position)))?;
            (rise(position) > 0 && self.at(position) != 0).then(|| {
                let (this, last) = (self.show(position), self.show(position - inner));
                (position, format!("{this} follows {last}, so these {length} values are not {promise}"))
            })
        })
    }
}
