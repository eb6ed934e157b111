//! Inline PTX: a builder for our own statements, and the checks that make a user's safe to give to LLVM.

use kernelc_ir::{OpData, Scalar, Type};

use super::Gpu;
use super::memory::Address;
use crate::llvm::{Int, Ty, Val};
use crate::translate::{Parts, Table};

/// The operands of one statement with effects. Each method returns the text that names what it adds. Outputs must be
/// added before inputs.
pub(super) struct Statement<'s> {
    gpu: &'s Gpu<'s>,
    results: Vec<Ty>,
    arguments: Vec<Val>,
    constraints: Vec<String>,
    /// The first value of each output that is also read.
    tied: Vec<(usize, Val)>,
}

fn braced(names: Vec<String>) -> String {
    format!("{{{}}}", names.join(", "))
}

fn braced_if_several(mut names: Vec<String>) -> String {
    if names.len() == 1 { names.remove(0) } else { braced(names) }
}

impl<'s> Statement<'s> {
    pub fn new(gpu: &'s Gpu<'s>) -> Statement<'s> {
        Statement { gpu, results: Vec::new(), arguments: Vec::new(), constraints: Vec::new(), tied: Vec::new() }
    }

    fn operand(&mut self, constraint: String) -> String {
        self.constraints.push(constraint);
        format!("${}", self.constraints.len() - 1)
    }

    pub fn output(&mut self, ty: Ty) -> String {
        debug_assert!(self.arguments.is_empty());
        self.results.push(ty);
        self.operand(format!("={}", self.gpu.constraint(ty)))
    }

    pub fn outputs(&mut self, types: impl IntoIterator<Item = Ty>) -> String {
        braced_if_several(types.into_iter().map(|ty| self.output(ty)).collect())
    }

    /// In braces even if there is one, as matrix instructions want.
    pub fn output_list(&mut self, types: impl IntoIterator<Item = Ty>) -> String {
        braced(types.into_iter().map(|ty| self.output(ty)).collect())
    }

    /// Outputs that start with these values.
    pub fn updates(&mut self, values: &[Val]) -> String {
        self.tied.extend((self.results.len()..).zip(values.iter().copied()));
        self.outputs(values.iter().map(|value| value.ty()))
    }

    pub fn input(&mut self, value: Val) -> String {
        self.arguments.push(value);
        self.operand(self.gpu.constraint(value.ty()).into())
    }

    pub fn inputs(&mut self, values: &[Val]) -> String {
        braced_if_several(values.iter().map(|&value| self.input(value)).collect())
    }

    /// In braces even if there is one.
    pub fn input_list(&mut self, values: &[Val]) -> String {
        braced(values.iter().map(|&value| self.input(value)).collect())
    }

    /// What goes before an instruction that runs only if `condition` holds.
    pub fn guard(&mut self, condition: Val) -> String {
        if condition.is_all_ones() { String::new() } else { format!("@{} ", self.input(condition)) }
    }

    pub fn address(&mut self, address: Address) -> String {
        match (self.input(address.base), address.offset) {
            (base, 0) => format!("[{base}]"),
            (base, offset) => format!("[{base}+{offset}]"),
        }
    }

    /// Gives the outputs.
    pub fn finish(mut self, text: &str) -> Vec<Val> {
        for (output, value) in self.tied {
            self.constraints.push(output.to_string());
            self.arguments.push(value);
        }
        self.gpu.ll.asm(text, &self.constraints.join(","), &self.results, &self.arguments, false)
    }
}

/// A user's constraint string.
struct Constraints {
    /// The letter of each output.
    outputs: Vec<char>,
    /// The letter of each input, or of the output that it is tied to.
    inputs: Vec<char>,
    /// What LLVM is given.
    text: String,
}

impl Constraints {
    fn parse(text: &str) -> Result<Constraints, String> {
        let (mut outputs, mut inputs, mut tied, mut kept) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let letter = |item: &str| item.parse::<char>().ok().filter(|&letter| "bchrlfdn".contains(letter));
        // Registers are virtual in PTX, and assembly that is not pure is taken to touch memory: clobbers say nothing.
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty() && !item.starts_with('~')) {
            let unknown = || format!("the inline assembly constraint `{item}` is not valid here");
            if let Some(output) = item.strip_prefix('=') {
                let letter = letter(output.strip_prefix('&').unwrap_or(output));
                outputs.push(letter.filter(|&letter| letter != 'n' && inputs.is_empty()).ok_or_else(unknown)?);
            } else if let Some(output) = item.parse::<usize>().ok().filter(|output| output.to_string() == item) {
                inputs.push(*outputs.get(output).filter(|_| !tied.contains(&output)).ok_or_else(unknown)?);
                tied.push(output);
            } else {
                inputs.push(letter(item).ok_or_else(unknown)?);
            }
            kept.push(item);
        }
        Ok(Constraints { outputs, inputs, text: kept.join(",") })
    }
}

/// LLVM ends the process on a `$` that it cannot expand.
fn check_text(text: &str, operands: usize) -> Result<(), String> {
    if !text.is_ascii() || text.contains('\0') {
        return Err("inline assembly must be plain ASCII".into());
    }
    let mut rest = text;
    while let Some((_, after)) = rest.split_once('$') {
        if let Some(after) = after.strip_prefix('$').or_else(|| after.strip_prefix("{:uid}")) {
            rest = after;
            continue;
        }
        let (number, after) = match after.strip_prefix('{') {
            Some(inner) => inner.split_once('}').unwrap_or(("", "")),
            None => after.split_at(after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len())),
        };
        if number.starts_with('+') || !number.parse().is_ok_and(|index: usize| index < operands) {
            return Err(format!("`${number}` in inline assembly names none of its {operands} operands"));
        }
        rest = after;
    }
    Ok(())
}

impl Gpu<'_> {
    fn register_for(&self, letter: char) -> Ty {
        match letter {
            'b' => self.ll.int(1),
            'c' | 'h' => self.ll.int(16),
            'l' => self.ll.int(64),
            'f' => self.ll.f32(),
            'd' => self.ll.f64(),
            _ => self.ll.int(32),
        }
    }

    /// The width of a value as one register, if it fits one of this class.
    fn fit(&self, ty: Type, letter: char) -> Result<u32, String> {
        let bits = (ty.shape.count() as u32 * self.registers.scalar(ty.elem).bits()).next_power_of_two();
        let fits =
            if letter == 'b' { ty.elem.is_int() && ty.is_scalar() } else { bits <= self.register_for(letter).bits() };
        if fits && (ty.elem != Scalar::Bool || ty.is_scalar()) {
            return Ok(bits);
        }
        Err(format!("a value of type {ty} does not fit the inline assembly constraint `{letter}`"))
    }

    pub(super) fn inline_asm(
        &mut self,
        text: &str,
        constraints: &str,
        pure: bool,
        op: &OpData,
        values: &Table,
    ) -> Result<Vec<Parts>, String> {
        let (ll, function, constraints) = (self.ll, self.function, Constraints::parse(constraints)?);
        let (outputs, inputs) = (constraints.outputs.len(), constraints.inputs.len());
        if (outputs, inputs) != (op.results.len(), op.operands.len()) {
            return Err(format!(
                "the constraints of this inline assembly name {outputs} outputs and {inputs} inputs, but it has {} and {}",
                op.results.len(),
                op.operands.len()
            ));
        }
        check_text(text, outputs + inputs)?;
        let mut arguments = Vec::new();
        for (&operand, &letter) in op.operands.iter().zip(&constraints.inputs) {
            if letter == 'n' {
                let is_integer = function.ty(operand).is_scalar() && function.elem(operand).is_int();
                let constant = function.signed_constant(operand).filter(|_| is_integer);
                let constant = constant.ok_or("the inline assembly constraint `n` needs a constant integer")?;
                arguments.push(ll.int(64).constant(constant as u64));
                continue;
            }
            let (width, register) = (self.fit(function.ty(operand), letter)?, self.register_for(letter));
            let bits = self.registers.regroup(&values[operand], width)[0];
            arguments.push(match letter {
                'b' if width > 1 => ll.icmp_imm(Int::LLVMIntNE, bits, 0),
                _ => ll.bitcast(ll.resize(bits, register.bits(), false), register),
            });
        }
        let types: Vec<Ty> = constraints.outputs.iter().map(|&letter| self.register_for(letter)).collect();
        let registers = ll.asm(text, &constraints.text.replace('c', "h"), &types, &arguments, pure);
        let mut results = Vec::new();
        for ((&result, &letter), register) in op.results.iter().zip(&constraints.outputs).zip(registers) {
            let bits = ll.resize(ll.to_bits(register), self.fit(function.ty(result), letter)?, false);
            results.push(self.registers.assemble(&[bits], function.ty(result)));
        }
        Ok(results)
    }
}
