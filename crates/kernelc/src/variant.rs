//! One compiled form of a kernel: launching it, and showing its stages.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use kernelc_codegen::{self as codegen, LoadedObject};
use kernelc_interp::Executable;
use kernelc_passes::Known;
use kernelc_runtime::cache::Key;
use kernelc_runtime::{Guards, Plan, cpu, cuda};

use crate::compile::{Artifact, Recipe};
use crate::{Error, Queue, Target, error};

/// Code that is right for arguments with certain alignments and unit strides.
pub struct Variant {
    pub(crate) recipe: Recipe,
    key: OnceLock<Key>,
    artifact: Artifact,
    guards: Guards,
    code: Code,
    cached: bool,
    /// For launches that do not meet the plan's needs, compiled at the first.
    fallback: OnceLock<Arc<Variant>>,
}

enum Code {
    Cpu {
        kernel: cpu::Kernel,
        _loaded: LoadedObject,
    },
    /// One slot for each device, made at the first launch so that compiling does not start the driver.
    Gpu(OnceLock<Box<[OnceLock<cuda::Kernel>]>>),
    Interpreted(Box<Executable>),
    /// For a processor that need not be this one.
    Foreign,
}

/// A stage of the compiler, as text. Only the first is in a stable form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Listing {
    /// Tile IR as it was built.
    Source,
    /// Tile IR after specialisation and optimisation.
    Tile,
    /// The same in upstream MLIR dialects.
    #[cfg(feature = "mlir")]
    Mlir,
    /// Thread IR for a GPU, loop IR for a CPU.
    Lowered,
    /// LLVM IR.
    Llvm,
    /// PTX for a GPU, assembly for a CPU.
    Assembly,
}

/// What one GPU thread uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// Its 32-bit registers.
    pub registers: u32,
    /// What it stores to memory for want of more.
    pub spilled_bytes: u32,
}

impl Variant {
    pub(crate) fn new(recipe: Recipe) -> Result<Variant, Error> {
        let key = OnceLock::new();
        let (artifact, code, cached) = recipe.contain(|| {
            if let Target::Simulator(_) | Target::Interpreter = recipe.source.target {
                let (function, stages) = recipe.lowered()?;
                let code = Code::Interpreted(Box::new(Executable::new(&function)?));
                return Ok((Artifact::without_code(&function, stages), code, false));
            }
            let (artifact, cached) = recipe.fetch_or_compile(*key.get_or_init(|| recipe.key()))?;
            if recipe.source.target.gpu().is_some() {
                return Ok((artifact, Code::Gpu(OnceLock::new()), cached));
            } else if let Target::Processor(_) = recipe.source.target {
                return Ok((artifact, Code::Foreign, cached));
            }
            let loaded = LoadedObject::load(&artifact.binary, cpu::pause).map_err(Error::internal)?;
            let kernel = cpu::Kernel::new(loaded.entry(), artifact.plan.scratch_bytes, artifact.plan.waits);
            Ok((artifact, Code::Cpu { kernel, _loaded: loaded }, cached))
        })?;
        let guards = Guards::of(&artifact.plan);
        let variant = Variant { recipe, key, artifact, guards, code, cached, fallback: OnceLock::new() };
        if let Some(subject) = &variant.recipe.source.options.log {
            let action = if cached { "loaded from the disk cache" } else { "compiled" };
            let name = &variant.recipe.source.function.name;
            let line = format!("kernelc: {name} {action} ({subject}; {})\n", variant.description());
            _ = io::stderr().write_all(line.as_bytes());
        }
        Ok(variant)
    }

    #[doc(hidden)]
    pub fn plan(&self) -> &Plan {
        &self.artifact.plan
    }

    /// The pipeline stages in use, which are fewer than were asked for if those did not fit.
    pub fn stages(&self) -> u32 {
        self.artifact.stages
    }

    /// A hash of everything that decides the code.
    #[doc(hidden)]
    pub fn key(&self) -> Key {
        *self.key.get_or_init(|| error::with_stack(|| self.recipe.key()))
    }

    /// Whether the code came from the disk cache.
    pub fn was_cached(&self) -> bool {
        self.cached
    }

    /// What it takes for granted of each argument.
    #[doc(hidden)]
    pub fn assumptions(&self) -> impl Iterator<Item = Known> {
        self.recipe.known.iter().copied()
    }

    /// Whether these arguments fit the parameters and meet this code's assumptions.
    #[doc(hidden)]
    pub fn accepts(&self, arguments: &[u64]) -> bool {
        let source = &self.recipe.source;
        let each = self.recipe.known.iter().zip(&source.function.params).zip(&source.params);
        arguments.len() == source.params.len()
            && each.zip(arguments).all(|(((known, param), ty), &bits)| {
                let divisor = u64::from(known.divisor.max(param.divisor));
                bits & (!ty.mask() | (divisor - 1)) == 0 && known.admits(bits)
            })
    }

    /// Runs one program for each point of `grid`, and gives the variant that ran. That is a more general one, compiled
    /// when first needed, if the launch does not meet the needs of this one's plan.
    ///
    /// # Safety
    /// As for [`Kernel::launch_bits`](crate::Kernel::launch_bits).
    #[doc(hidden)]
    pub unsafe fn launch(
        self: &Arc<Self>,
        grid: [u32; 3],
        arguments: &[u64],
        queue: Queue,
    ) -> Result<&Arc<Variant>, Error> {
        if !self.accepts(arguments) {
            self.recipe.source.check_arguments(arguments)?;
            let name = &self.plan().entry;
            return Err(Error::Usage(format!(
                "an argument of {name} is too wide for its type, or not aligned as promised"
            )));
        }
        if grid.contains(&0) {
            return Ok(self);
        }
        check_grid(grid, self.recipe.source.target.gpu().is_some())?;
        // SAFETY: the caller's promise, and the checks here.
        if self.guards.hold(arguments, grid) && unsafe { self.run(grid, arguments, queue) }? {
            return Ok(self);
        }
        let Some(speculation) = self.recipe.speculation.weaker() else {
            return self.recipe.contain(|| Err(Error::internal("the last fallback variant has needs of its own")));
        };
        if self.fallback.get().is_none() {
            _ = self.fallback.set(Arc::new(Variant::new(Recipe { speculation, ..self.recipe.clone() })?));
        }
        // SAFETY: the caller's promise.
        unsafe { self.fallback.wait().launch(grid, arguments, queue) }
    }

    /// Gives false, having run nothing, if TMA cannot describe a tensor.
    ///
    /// # Safety
    /// As for `launch`, and the variant must accept the arguments and its guards hold.
    unsafe fn run(&self, grid: [u32; 3], arguments: &[u64], queue: Queue) -> Result<bool, Error> {
        let plan = self.plan();
        match (&self.code, queue) {
            (Code::Gpu(_), Queue::Cuda { device, stream }) => {
                // SAFETY: the caller's promise.
                return Ok(unsafe { self.on_device(device)?.launch(plan, grid, arguments, stream) }?);
            }
            (Code::Cpu { kernel, .. }, Queue::Host) => {
                // SAFETY: the caller's promise; the object is loaded as long as `self` lives.
                unsafe { kernel.launch(grid, arguments) }.map_err(|failure| match failure {
                    cpu::Failure::Assertion(index) => Error::Execution(plan.assertions[index].diagnostic()),
                    cpu::Failure::OutOfMemory => Error::OutOfResources {
                        resource: "scratch memory",
                        required: plan.scratch_bytes.into(),
                        limit: 0,
                    },
                })?
            }
            (Code::Interpreted(_), Queue::Host) if !plan.has_legal_tensor_maps(arguments, grid) => return Ok(false),
            (Code::Interpreted(executable), Queue::Host) => {
                // SAFETY: the caller's promise.
                let run = || unsafe { executable.run(grid, arguments, &Default::default()) }.map_err(Error::Execution);
                self.recipe.contain(run)?;
            }
            _ => return Err(self.misplaced(queue)),
        }
        Ok(true)
    }

    fn misplaced(&self, queue: Queue) -> Error {
        let place = if queue == Queue::Host { "the host" } else { "this GPU" };
        Error::Usage(format!(
            "{} cannot run on {place}: it was compiled for {}",
            self.plan().entry,
            self.recipe.source.target
        ))
    }

    fn on_device(&self, index: usize) -> Result<&cuda::Kernel, Error> {
        let misplaced = || self.misplaced(Queue::Cuda { device: index, stream: cuda::Stream(0) });
        let (Code::Gpu(slots), Target::Gpu { features, .. }) = (&self.code, self.recipe.source.target) else {
            return Err(misplaced());
        };
        if let Some(kernel) = slots.get().and_then(|slots| slots.get(index)?.get()) {
            return Ok(kernel);
        }
        let (device, count) = (cuda::device(index)?, cuda::driver()?.devices.len());
        let Artifact { plan, binary, ptx, .. } = &self.artifact;
        let card = device.target()?;
        if features.capability > card.capability || (features.hopper && !card.hopper) {
            return Err(misplaced());
        }
        let within = |resource, required: u32, limit: u32| {
            (required <= limit).then_some(()).ok_or(Error::OutOfResources {
                resource,
                required: required.into(),
                limit: limit.into(),
            })
        };
        within("shared memory", plan.scratch_bytes, device.shared_bytes)?;
        let kernel = cuda::Kernel::load(device, plan, (!binary.is_empty()).then_some(binary), ptx)?;
        within("threads", plan.threads, kernel.max_threads)?;
        Ok(slots.get_or_init(|| (0..count).map(|_| OnceLock::new()).collect())[index].get_or_init(|| kernel))
    }

    /// Loads GPU code onto a device ahead of its first launch there, and gives its `CUfunction`.
    pub fn load(&self, device: usize) -> Result<usize, Error> {
        Ok(self.on_device(device)?.function)
    }

    /// What the assembler reported, or else the driver. `None` unless one of them has seen this GPU code.
    pub fn resources(&self) -> Result<Option<Resources>, Error> {
        let from_driver = || {
            let Code::Gpu(slots) = &self.code else { return None };
            slots.get()?.iter().find_map(OnceLock::get).map(|kernel| (kernel.registers, kernel.local_bytes))
        };
        let figures = self.machine_code(|artifact| artifact.registers, |artifact| artifact.registers)?;
        Ok(figures.or_else(from_driver).map(|(registers, spilled_bytes)| Resources { registers, spilled_bytes }))
    }

    /// The cubin or the object file. It is empty for the interpreter, and for a GPU where no assembler was found.
    pub fn binary(&self) -> Result<Cow<'_, [u8]>, Error> {
        self.machine_code(|artifact| artifact.binary.as_slice().into(), |artifact| artifact.binary.into())
    }

    /// The simulator needs no machine code, so that is made only when someone asks.
    fn machine_code<'a, T>(&'a self, kept: fn(&'a Artifact) -> T, made: fn(Artifact) -> T) -> Result<T, Error> {
        match self.recipe.source.target {
            Target::Simulator(_) => self.recipe.contain(|| self.recipe.compile()).map(made),
            _ => Ok(kept(&self.artifact)),
        }
    }

    /// Compiles again as far as `stage`: keeping every stage would tax each compile for the few that are read.
    pub fn listing(&self, stage: Listing) -> Result<String, Error> {
        let (recipe, source) = (&self.recipe, &self.recipe.source);
        let (options, lowered) = (source.codegen_options(), || recipe.lowered().map(|(function, _)| function));
        recipe.contain(|| {
            Ok(match (stage, source.target, source.target.gpu()) {
                (Listing::Source, ..) => format!("{:#}", source.function),
                (Listing::Tile, ..) => recipe.specialized()?.to_string(),
                #[cfg(feature = "mlir")]
                (Listing::Mlir, ..) => kernelc_mlir::export(&recipe.specialized()?)?,
                (_, Target::Interpreter, _) => return Err(Error::Usage("the interpreter lowers nothing".into())),
                (Listing::Llvm, Target::Mlir, _) => crate::compile::through_mlir(&lowered()?)?,
                (Listing::Lowered, ..) => lowered()?.to_string(),
                (Listing::Llvm, _, Some(gpu)) => codegen::gpu_llvm_ir(&lowered()?, &gpu, &options)?,
                (Listing::Llvm, _, None) => codegen::cpu_llvm_ir(&lowered()?, &source.cpu(), &options)?,
                (Listing::Assembly, Target::Gpu { .. }, _) => self.artifact.ptx.clone(),
                (Listing::Assembly, _, Some(gpu)) => codegen::compile_gpu(&lowered()?, &gpu, &options)?.text,
                (Listing::Assembly, _, None) => codegen::cpu_assembly(&lowered()?, &source.cpu(), &options)?,
            })
        })
    }
}

pub(crate) fn check_grid(grid: [u32; 3], on_gpu: bool) -> Result<(), Error> {
    let most = i32::MAX as u32;
    let limits = if on_gpu { [most, 65_535, 65_535] } else { [most; 3] };
    if let Some(axis) = (0..3).find(|&axis| grid[axis] > limits[axis]) {
        return Err(Error::Usage(format!("axis {axis} of the grid is {}; the limit is {}", grid[axis], limits[axis])));
    }
    if grid.iter().map(|&extent| u128::from(extent)).product::<u128>() > i64::MAX as u128 {
        return Err(Error::Usage(format!("the grid {grid:?} has more than 2^63 programs")));
    }
    Ok(())
}
