//! Writes compiled code and its launch plan as a bundle, with a C header. Nothing here compiles.
//!
//! `crates/bundle/c/reader.c` reads the format. A change to what is written needs a new [`VERSION`], a reader that
//! still takes the old ones, and a stored sample.

mod header;
mod image;
mod program;

use kernelc_ir::launch::{Formula, LaunchNeeds, TensorMap};
use kernelc_runtime::Plan;
use kernelc_runtime::call::{Call, Check};

pub use header::is_header;
use program::Program;

const MAGIC: &[u8; 8] = b"\x89KCB\r\n\x1a\n";
const VERSION: u32 = 1;
const CRC: crc::Crc<u64> = crc::Crc::<u64>::new(&crc::CRC_64_XZ);

/// The reader's limits.
const MAX_ARGUMENTS: usize = 512;
const MAX_TENSOR_MAPS: usize = 32;

/// Everything in a bundle.
pub struct Contents {
    pub call: Call,
    /// For each of the call's parameters, whether a kernel may write through it.
    pub written: Vec<bool>,
    /// The names and values of the compile-time constants.
    pub constants: Vec<(String, String)>,
    pub targets: Vec<Target>,
}

pub struct Target {
    pub name: String,
    pub machine: Machine,
    /// For each of the call's steps, its variants in the order that a launch tries them.
    pub steps: Vec<Vec<Variant>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// With its level, from 1 to 4.
    X86_64(u32),
    AArch64,
    /// Cards of this compute capability or a later one.
    Gpu(u32),
    GpuExactly(u32),
}

pub struct Variant {
    pub description: String,
    /// What it assumes of its arguments, besides its plan's guards.
    pub conditions: Vec<Formula>,
    pub plan: Plan,
    /// An object file, or a cubin if there is one.
    pub binary: Vec<u8>,
    pub ptx: String,
}

#[derive(Default)]
struct Writer(Vec<u8>);

impl Writer {
    fn word(&mut self, word: u32) {
        self.0.extend(word.to_le_bytes());
    }

    fn words(&mut self, words: impl IntoIterator<Item = u32>) {
        words.into_iter().for_each(|word| self.word(word));
    }

    fn count(&mut self, count: usize) {
        self.word(count as u32);
    }

    fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.count(bytes.as_ref().len());
        self.0.extend(bytes.as_ref());
        self.0.resize((self.0.len() + 1).next_multiple_of(4), 0);
    }

    fn strings(&mut self, strings: impl ExactSizeIterator<Item = impl AsRef<[u8]>>) {
        self.count(strings.len());
        strings.for_each(|string| self.bytes(string));
    }

    fn program(&mut self, program: Program) {
        self.count(program.nodes.len());
        self.words(program.nodes.into_iter().flatten());
    }
}

impl Contents {
    fn takes_grid(&self) -> bool {
        self.call.steps.iter().any(|step| step.grid.is_none())
    }

    /// A hash of all that a header tells its user.
    fn interface_id(&self) -> u64 {
        let mut facts = Writer::default();
        facts.bytes(&self.call.name);
        facts.word(self.takes_grid().into());
        facts.strings(self.notes().iter());
        facts.words(self.written.iter().map(|&is_written| is_written.into()));
        facts.strings(self.constants.iter().map(|(name, value)| format!("{name}={value}")));
        CRC.checksum(&facts.0)
    }

    /// The bundle's file.
    pub fn encode(&self) -> Result<Vec<u8>, String> {
        let mut body = Writer::default();
        body.word(VERSION);
        body.bytes(concat!("kernelc ", env!("CARGO_PKG_VERSION")));
        self.write_call(&mut body)?;
        body.count(self.targets.len());
        for Target { name, machine, steps } in &self.targets {
            body.bytes(name);
            body.words(match *machine {
                Machine::X86_64(level) => [0, level],
                Machine::AArch64 => [1, 1],
                Machine::Gpu(capability) => [2, capability],
                Machine::GpuExactly(capability) => [3, capability],
            });
            for variants in steps {
                body.count(variants.len());
                variants.iter().try_for_each(|variant| variant.write(*machine, &mut body))?;
            }
        }
        let summed = [&(24 + body.0.len() as u64).to_le_bytes()[..], &body.0].concat();
        Ok([&MAGIC[..], &CRC.checksum(&summed).to_le_bytes(), &summed].concat())
    }

    fn write_call(&self, out: &mut Writer) -> Result<(), String> {
        let Call { name, params, checks, steps } = &self.call;
        if params.len() > MAX_ARGUMENTS {
            return Err(format!("a bundle has at most {MAX_ARGUMENTS} parameters, and {name} has {}", params.len()));
        }
        let (scalars, id) = (params.iter().map(|param| param.scalar).collect::<Vec<_>>(), self.interface_id());
        let checked = |applies: &dyn Fn(&Check) -> bool| {
            let mut program = Program::new(&scalars);
            let mut checks = checks.iter().zip(0..).filter(|(check, _)| applies(check));
            checks.try_for_each(|(check, message)| program.require(&check.condition.formula, message)).map(|()| program)
        };
        let is_on_numbers = |check: &Check| {
            check.condition.formula.arguments().iter().all(|&position| !params[position].type_name.starts_with('*'))
        };
        out.bytes(name);
        out.words([id as u32, (id >> 32) as u32, self.takes_grid().into()]);
        out.strings(checks.iter().map(|Check { condition, trace }| match trace.last() {
            Some((file, _, line, _)) => format!("{} ({file}:{line})", condition.text),
            None => condition.text.clone(),
        }));
        out.count(params.len());
        for (param, &is_written) in params.iter().zip(&self.written) {
            out.bytes(&param.name);
            out.bytes(&param.type_name);
            out.words([param.scalar.bits(), is_written.into()]);
            out.program(match &param.tensor {
                Some(tensor) => checked(&is_on_numbers)?.ending_with(&tensor.span())?,
                None => Program::new(&scalars),
            });
        }
        let (mut program, mut written_steps) = (checked(&|_| true)?, Writer::default());
        for step in steps {
            written_steps.count(step.arguments.len());
            step.arguments.iter().for_each(|&position| written_steps.count(position));
            for axis in 0..3 {
                let given = Formula::Grid(axis);
                written_steps
                    .word(program.add(step.grid.as_ref().map_or(&given, |grid| &grid[axis as usize].formula))?);
            }
        }
        out.program(program);
        out.count(steps.len());
        out.0.extend(written_steps.0);
        Ok(())
    }
}

impl Variant {
    fn write(&self, machine: Machine, out: &mut Writer) -> Result<(), String> {
        // Every field is named, so that a new one cannot be left out of bundles unnoticed. An image's imports show
        // whether it `waits`.
        let Plan { entry, params, threads, scratch_bytes, needs, cooperative, dependent_launch, waits: _, assertions } =
            &self.plan;
        let LaunchNeeds { guards, tensor_maps, persistent, paired, relay } = needs;
        if relay.is_some() {
            return Err("a bundle has no workspace for a relay".into());
        }
        if tensor_maps.len() > MAX_TENSOR_MAPS {
            return Err(format!("a kernel in a bundle has at most {MAX_TENSOR_MAPS} tensor maps"));
        }
        let (mut program, mut maps) = (Program::new(params), Writer::default());
        self.conditions.iter().chain(guards).try_for_each(|condition| program.require(condition, 0))?;
        for TensorMap { element_bytes, base, extents, strides, tile, swizzle_bytes } in tensor_maps {
            maps.words([*element_bytes, *swizzle_bytes, extents.len() as u32, program.add(base)?]);
            for axis in 0..extents.len() {
                maps.words([tile[axis], program.add(&extents[axis])?]);
                maps.words(axis.checked_sub(1).map(|outer| program.add(&strides[outer])).transpose()?);
            }
        }
        out.bytes(&self.description);
        out.program(program);
        out.word(*scratch_bytes);
        if let Machine::X86_64(_) | Machine::AArch64 = machine {
            let image = image::link(&self.binary)?;
            out.bytes(image.bytes);
            out.count(image.entry);
            out.strings(image.imports.iter());
            out.strings(assertions.iter().map(|assertion| assertion.diagnostic().to_string()));
            return Ok(());
        }
        out.bytes(&self.binary);
        out.bytes(&self.ptx);
        out.bytes(entry);
        let flags = [persistent, paired, cooperative, dependent_launch].into_iter().zip(0..);
        out.words([*threads, flags.map(|(&is_set, bit)| u32::from(is_set) << bit).sum()]);
        out.count(tensor_maps.len());
        out.0.extend(maps.0);
        Ok(())
    }
}
