//! A kernel's source: tile IR, and the types of its parameters.

use std::fmt;
use std::str::FromStr;

use kernelc_bundle::Memory;
use kernelc_ir::{self as ir, Loc, Scalar, Stage};

use crate::{Arguments, DType, Error, Parameter, error, writes};

/// A tile program, for no target yet. [`Function::build`] writes one in Rust.
///
/// It displays as IR text, which `parse` reads back in this release and later ones. The text has no pointee types or
/// signs, so a parsed function takes a pointer to anything, and signed integers.
#[derive(Clone, Debug)]
pub struct Function {
    pub(crate) ir: ir::Function,
    /// Empty unless the builder made it.
    pub(crate) type_names: Vec<String>,
}

impl Function {
    /// The kernel's name.
    pub fn name(&self) -> &str {
        &self.ir.name
    }

    /// What a launch takes.
    pub fn parameters(&self) -> Vec<Parameter> {
        parameters(&self.ir, &self.type_names)
    }

    /// Runs it in the reference interpreter, on numbers and borrowed host memory. That is slow but safe: an access
    /// outside those arguments is an error with its source line, and after any error they are unchanged.
    pub fn interpret<'a>(&self, grid: [u32; 3], arguments: impl Arguments<'a>) -> Result<(), Error> {
        let (arguments, parameters) = (arguments.into_vec(), self.parameters());
        let mut bits =
            Parameter::bind(self.name(), &parameters, &arguments, &|on| on.is_none()).map_err(Error::Usage)?;
        // The kernel gets copies, so that not even a stray pointer reaches what was only lent for reading.
        let (mut copies, mut tensors) = (Vec::new(), vec![0..0; bits.len()]);
        for (index, argument) in arguments.iter().enumerate().filter(|(index, _)| parameters[*index].is_pointer) {
            let unowned =
                || Error::Usage(format!("{}: argument '{}' must be borrowed", self.name(), parameters[index].name));
            let Memory { bytes, .. } = argument.memory().ok_or_else(unowned)?;
            // One word more keeps the copies apart, even empty ones.
            let mut copy = vec![0u128; bytes as usize / 16 + 1];
            // SAFETY: the argument borrows that many bytes on the host, and the copy has room for them.
            unsafe { copy.as_mut_ptr().cast::<u8>().copy_from(bits[index] as *const u8, bytes as usize) };
            bits[index] = copy.as_mut_ptr() as u64;
            tensors[index] = bits[index]..bits[index] + bytes;
            copies.push((index, copy));
        }
        let options = kernelc_interp::Options { tensors: Some(tensors), ..Default::default() };
        // SAFETY: the interpreter stays within `tensors`, which nothing else uses meanwhile.
        let run = || unsafe { kernelc_interp::run(&self.ir, grid, &bits, &options) }.map_err(Error::Execution);
        error::contain(|| self.to_string(), run)?;
        for (index, copy) in copies {
            let argument = &arguments[index];
            let Some(Memory { bytes, is_writable: true, .. }) = argument.memory() else { continue };
            let result = copy.iter().flat_map(|word| word.to_ne_bytes()).take(bytes as usize);
            for (offset, byte) in result.enumerate() {
                let byte = if argument.dtype() == DType::Bool { byte.min(1) } else { byte };
                // SAFETY: the argument borrows the byte mutably, and only a bool has bits that are no value.
                unsafe { (argument.bits() as *mut u8).add(offset).write(byte) };
            }
        }
        Ok(())
    }
}

pub(crate) fn parameters(ir: &ir::Function, type_names: &[String]) -> Vec<Parameter> {
    let written = error::with_stack(|| writes::writes(ir).params);
    let parameter = |(index, (param, &value)): (usize, (&ir::Param, _))| {
        let type_name = type_names.get(index).map_or(untyped_name(ir.elem(value)), String::as_str);
        Parameter::new(&param.name, type_name, written[index])
    };
    ir.params.iter().zip(ir.param_values()).enumerate().map(parameter).collect()
}

/// A parameter's type as far as the IR knows it.
fn untyped_name(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::Ptr(_) => "*void",
        Scalar::Bool => "u1",
        Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64 | Scalar::BF16 => scalar.name(),
        Scalar::F16 => "fp16",
        Scalar::F32 => "fp32",
        Scalar::F64 => "fp64",
        Scalar::F8E4M3 => "fp8e4nv",
        Scalar::F8E5M2 => "fp8e5",
        Scalar::F8E4M3Fnuz | Scalar::F8E5M2Fnuz | Scalar::F8E4M3B15 => "u8",
    }
}

#[doc(hidden)]
impl From<ir::Function> for Function {
    fn from(ir: ir::Function) -> Function {
        Function { ir, type_names: Vec::new() }
    }
}

impl FromStr for Function {
    type Err = Error;

    /// Refuses text that is damaged, in a later version, or already lowered for some target.
    fn from_str(text: &str) -> Result<Function, Error> {
        let ir = error::contain(|| text.into(), || Ok(ir::parse(text)?))?;
        require_tile_stage(&ir)?;
        Ok(ir.into())
    }
}

pub(crate) fn require_tile_stage(function: &ir::Function) -> Result<(), Error> {
    let machine = match function.stage {
        Stage::Tile => return Ok(()),
        Stage::Thread { .. } => "GPU",
        Stage::Loop => "CPU",
    };
    let message = format!("this IR has been lowered for a {machine}, and a kernel starts from tile IR");
    Err(function.diagnostic(Loc::UNKNOWN, message).into())
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&error::with_stack(|| format!("{:#}", self.ir)))
    }
}
