//! What a running kernel tells its user: printed lines, failed assertions and endless loops.

use std::fmt::Write as _;
use std::io::Write as _;

use kernelc_ir::{OpKind, Scalar, Shape, float};

use crate::code::{Call, Registers, lanes_in};

pub fn program_name([x, y, z]: [u32; 3]) -> String {
    format!("program ({x}, {y}, {z})")
}

/// The coordinates of the element at `position` in row-major order.
pub fn coordinates(shape: Shape, mut position: usize) -> Vec<usize> {
    let mut coordinates = vec![0; shape.rank()];
    for (coordinate, &extent) in coordinates.iter_mut().zip(shape.iter()).rev() {
        (*coordinate, position) = (position % extent as usize, position / extent as usize);
    }
    coordinates
}

/// Adds to `message` which element of a tile it is about.
pub fn at_element(message: String, shape: Shape, position: usize) -> String {
    if shape.is_empty() { message } else { format!("{message}, at index {:?}", coordinates(shape, position)) }
}

pub fn assert(call: &Call, message: &str, registers: &Registers, lanes: usize, active: u32) -> Result<(), String> {
    let fails = |element: &Registers| lanes_in(active).any(|lane| element[lane].get() == 0);
    match call.operand(0, registers).chunks(lanes).position(fails) {
        Some(position) => Err(at_element(format!("assertion failed: {message}"), call.operands[0].ty.shape, position)),
        None => Ok(()),
    }
}

pub fn print(call: &Call, [x, y, z]: [u32; 3], registers: &Registers, lanes: usize, active: u32) {
    let OpKind::Print { ref prefix, hex, signed, coordinates: given } = call.kind else { return };
    let (place, values) = call.operands.split_at(given.into());
    let shape = call.operands.first().map_or(Shape::SCALAR, |operand| operand.ty.shape);
    let mut text = String::new();
    for position in 0..shape.count() as usize {
        for lane in lanes_in(active) {
            let _ = write!(text, "pid ({x}, {y}, {z}) ");
            let index: Vec<String> = match place {
                [] => coordinates(shape, position).iter().map(usize::to_string).collect(),
                _ => place
                    .iter()
                    .map(|axis| axis.slot.of(registers)[position * lanes + lane].get().to_string())
                    .collect(),
            };
            if !index.is_empty() {
                let _ = write!(text, "idx ({}) ", index.join(", "));
            }
            text.push_str(prefix);
            for (index, operand) in values.iter().enumerate() {
                let bits = operand.slot.of(registers)[position * lanes + lane].get();
                text.push_str(if index == 0 { "" } else { ", " });
                text.push_str(&element(operand.ty.elem, bits, hex, signed >> index & 1 == 1));
            }
            text.push('\n');
        }
    }
    // A closed pipe is no reason to stop a kernel.
    let _ = std::io::stdout().write_all(text.as_bytes());
}

fn element(ty: Scalar, bits: u64, hex: bool, signed: bool) -> String {
    match ty {
        _ if hex || ty.is_ptr() => format!("0x{bits:0digits$x}", digits = 2 * ty.bytes() as usize),
        _ if ty.is_float() => format!("{:.6}", float::decode(ty, bits)).to_lowercase(),
        _ if signed && ty != Scalar::Bool => ty.signed(bits).to_string(),
        _ => bits.to_string(),
    }
}

/// Counts down [`Options::max_iterations`](crate::Options::max_iterations).
pub fn spend_iteration(left: &mut Option<u64>) -> Result<(), String> {
    if let Some(left) = left {
        *left = left.checked_sub(1).ok_or("this loop is still running at the limit on iterations")?;
    }
    Ok(())
}
