//! The pipeline from tile IR to machine code, and the disk cache in front of it.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use kernelc_codegen::{self as codegen, Assembler};
use kernelc_ir::{CpuTarget, Function, GpuTarget, Scalar};
use kernelc_passes::{self as passes, Known, gpu};
use kernelc_runtime::cache::Key;
use kernelc_runtime::{Plan, build_id, cuda};
use serde::{Deserialize, Serialize};

use crate::{Error, Options, Target, error};

/// What all of a kernel's variants are compiled from.
pub(crate) struct Source {
    pub function: Function,
    pub params: Vec<Scalar>,
    pub target: Target,
    pub options: Options,
    optimized: OnceLock<Function>,
}

/// What one variant is compiled from. Each stage can be made again from this, and comes out the same.
#[derive(Clone)]
pub(crate) struct Recipe {
    pub source: Arc<Source>,
    pub known: Vec<Known>,
    /// It is weaker in a variant that runs when a launch does not meet the usual one's needs.
    pub speculation: gpu::Speculation,
}

/// Code and its plan, as the disk cache holds them.
#[derive(Serialize, Deserialize)]
pub(crate) struct Artifact {
    pub plan: Plan,
    /// The pipeline stages that fitted.
    pub stages: u32,
    pub ptx: String,
    /// An object file or a cubin. It is empty where the driver is left to compile the PTX.
    #[serde(skip)]
    pub binary: Vec<u8>,
    /// The registers of a thread and the bytes that it spills, where the assembler has said.
    pub registers: Option<(u32, u32)>,
    /// For GPU code, the [`Assembler::mark`] of the process that compiled it.
    assembler: Option<String>,
}

/// The processor that this process runs on.
pub fn host_cpu() -> &'static CpuTarget {
    static HOST: OnceLock<CpuTarget> = OnceLock::new();
    HOST.get_or_init(codegen::host_cpu)
}

/// LLVM IR from MLIR's passes.
#[cfg(feature = "mlir")]
pub(crate) fn through_mlir(function: &Function) -> Result<String, Error> {
    Ok(kernelc_mlir::to_llvm_ir(function)?)
}

#[cfg(not(feature = "mlir"))]
pub(crate) fn through_mlir(_: &Function) -> Result<String, Error> {
    Err(Error::Usage("kernelc was built without its `mlir` feature".into()))
}

/// In debug builds, holds a pass to the verifier's rules.
fn verified(pass: &str, function: Function) -> Result<Function, Error> {
    if cfg!(debug_assertions) {
        kernelc_ir::verify(&function).map_err(|fault| Error::internal(format!("{pass} made invalid IR: {fault}")))?;
    }
    Ok(function)
}

impl Source {
    pub fn new(function: Function, target: Target, mut options: Options) -> Source {
        // The caller sized the grid so that blocks of the warps that it asked for fit at once.
        if options.cooperative && !options.disabled.contains(&gpu::Transformation::MoreWarps) {
            options.disabled.push(gpu::Transformation::MoreWarps);
        }
        let params = function.param_values().iter().map(|&value| function.elem(value)).collect();
        Source { function, params, target, options, optimized: OnceLock::new() }
    }

    /// The same for a bundle on a machine of its kind. A bundle allocates nothing, so it has no workspace for a relay.
    pub fn for_bundle(&self, target: Target) -> Arc<Source> {
        let mut source = Source::new(self.function.clone(), target, self.options.clone());
        source.options.disabled.push(gpu::Transformation::Relay);
        Arc::new(Source { optimized: self.optimized.clone(), ..source })
    }

    /// The processor that its CPU code is for.
    pub fn cpu(&self) -> Cow<'static, CpuTarget> {
        let named = if let Target::Processor(name) = self.target { codegen::named_cpu(name) } else { None };
        named.map_or_else(|| Cow::Borrowed(host_cpu()), Cow::Owned)
    }

    pub fn contain<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        error::contain(|| self.reproducer(&[]), work)
    }

    pub fn optimized(&self) -> Result<&Function, Error> {
        if let Some(optimized) = self.optimized.get() {
            return Ok(optimized);
        }
        let optimized = verified("optimisation", passes::optimize(&self.function))?;
        Ok(self.optimized.get_or_init(|| optimized))
    }

    pub fn check_arguments(&self, arguments: &[u64]) -> Result<(), Error> {
        let name = &self.function.name;
        if arguments.len() != self.params.len() {
            return Err(Error::Usage(format!("{name} takes {} arguments, not {}", self.params.len(), arguments.len())));
        }
        Ok(())
    }

    fn reproducer(&self, known: &[Known]) -> String {
        let Source { function, target, options, .. } = self;
        format!("// kernelc {}\n// {target:?}\n// {options:?}\n// {known:?}\n{function:#}", env!("CARGO_PKG_VERSION"))
    }

    pub fn codegen_options(&self) -> codegen::Options {
        let Options { fuse_multiply_add, flush_subnormals, max_registers, line_info, .. } = self.options;
        codegen::Options { fuse_multiply_add, flush_subnormals, max_registers, line_info, ..Default::default() }
    }
}

impl Recipe {
    pub fn contain<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        error::contain(|| self.source.reproducer(&self.known), work)
    }

    /// Optimised tile IR that makes use of what is known.
    pub fn specialized(&self) -> Result<Function, Error> {
        let specialized = verified("specialisation", passes::specialize(self.source.optimized()?, &self.known))?;
        verified("optimisation", passes::optimize(&specialized))
    }

    pub fn gpu_options(&self) -> gpu::Options<'_> {
        let Options { warps, stages, ref disabled, .. } = self.source.options;
        gpu::Options { warps, stages: stages.max(1), speculation: self.speculation, disabled }
    }

    /// The last stage of our own IR, and the pipeline stages that fitted.
    pub fn lowered(&self) -> Result<(Function, u32), Error> {
        Ok(match self.source.target {
            Target::Interpreter => (self.source.function.clone(), 1),
            Target::Mlir => (self.specialized()?, 1),
            Target::Cpu | Target::Processor(_) => {
                (verified("the CPU lowering", passes::cpu::lower(&self.specialized()?, &self.source.cpu())?)?, 1)
            }
            Target::Gpu { features, .. } | Target::Simulator(features) => {
                let lowered = gpu::lower(&self.specialized()?, &features, &self.gpu_options())?;
                (verified("the GPU lowering", lowered.function)?, lowered.stages)
            }
        })
    }

    /// A hash of everything that decides the code and its plan.
    pub fn key(&self) -> Key {
        let Source { function, target, options, .. } = &*self.source;
        let code_options = match target {
            // Sharing code between GPU-only settings spares an autotuner from compiling it many times over.
            Target::Cpu | Target::Processor(_) | Target::Mlir => {
                format!("{:?} {}", self.source.cpu(), options.fuse_multiply_add)
            }
            _ => {
                let (cache, cached_only, specialize, log) = Default::default();
                format!("{:?}", Options { cache, cached_only, specialize, log, ..options.clone() })
            }
        };
        let settings = format!("{target:?} {code_options} {:?} {:?}", self.known, self.speculation);
        Key::of(&[build_id().unwrap_or_default(), settings.as_bytes(), format!("{function:#}").as_bytes()])
    }

    /// The artifact, and whether it came from the disk cache.
    pub fn fetch_or_compile(&self, key: Key) -> Result<(Artifact, bool), Error> {
        let options = &self.source.options;
        let cache = options.cache.as_ref().filter(|_| build_id().is_some());
        if let Some([record, binary]) = cache.and_then(|cache| <[_; 2]>::try_from(cache.load(key)?).ok())
            && let Some(artifact) = Artifact::parse(&record)
            && (options.cached_only || !self.has_another_assembler(&artifact))
        {
            return Ok((Artifact { binary, ..artifact }, true));
        }
        if options.cached_only {
            return Err(Error::NotCached(self.source.function.name.clone()));
        }
        let artifact = self.compile()?;
        if let (Some(cache), Ok(record)) = (cache, serde_json::to_vec(&artifact)) {
            // A full or read-only cache costs only the next process a compile.
            _ = cache.store(key, &[&record, &artifact.binary]);
        }
        Ok((artifact, false))
    }

    /// The assembler is no part of the key, so that a warmed cache still serves where there is none.
    fn has_another_assembler(&self, cached: &Artifact) -> bool {
        self.source.target.gpu().is_some()
            && Assembler::mark().is_some_and(|mark| cached.assembler.as_deref() != Some(mark))
    }

    /// Machine code for the target, or for the GPU that it simulates.
    pub fn compile(&self) -> Result<Artifact, Error> {
        let (function, stages) = self.lowered()?;
        let (options, codegen_options) = (&self.source.options, self.source.codegen_options());
        let Some(features) = self.source.target.gpu() else {
            let mut artifact = Artifact::without_code(&function, stages);
            artifact.binary = match self.source.target {
                Target::Mlir => {
                    codegen::compile_llvm_ir(&through_mlir(&function)?, host_cpu()).map_err(Error::internal)?
                }
                _ => codegen::compile_cpu(&function, &self.source.cpu(), &codegen_options)?,
            };
            return Ok(artifact);
        };
        let free = self.assemble(&function, stages, features, &codegen_options)?;
        let unspilled = |artifact: &Artifact| artifact.registers.filter(|&(_, spilled)| spilled == 0);
        let limit = unspilled(&free).filter(|_| options.max_registers.is_none());
        let Some(limit) = limit.and_then(|(used, _)| gpu::registers_for_another_block(&function, used, &features))
        else {
            return Ok(free);
        };
        let limited = codegen::Options { max_registers: Some(limit), ..codegen_options };
        let limited = self.assemble(&function, stages, features, &limited).ok();
        Ok(limited.filter(|limited| unspilled(limited).is_some()).unwrap_or(free))
    }

    fn assemble(
        &self,
        function: &Function,
        stages: u32,
        features: GpuTarget,
        how: &codegen::Options,
    ) -> Result<Artifact, Error> {
        let (options, mut artifact) = (&self.source.options, Artifact::without_code(function, stages));
        let ptx = codegen::compile_gpu(function, &features, how)?;
        artifact.plan.entry = ptx.entry;
        artifact.plan.cooperative = options.cooperative;
        artifact.plan.dependent_launch = options.dependent_launch && ptx.text.contains("griddepcontrol.wait");
        artifact.ptx = ptx.text;
        artifact.assembler = Assembler::mark().map(String::from);

        let capability =
            if let Target::Gpu { capability, .. } = self.source.target { capability } else { features.capability };
        let card = GpuTarget { capability, ..features };
        match Assembler::find(cuda::driver_version()).map(|assembler| assembler.assemble(&artifact.ptx, &card)) {
            Some(Ok(Some(cubin))) => {
                (artifact.registers, artifact.binary) = (Some((cubin.registers, cubin.spilled_bytes)), cubin.bytes)
            }
            Some(Err(messages)) if capability <= GpuTarget::SM_90.capability => return Err(Error::Assembler(messages)),
            // The card may be newer than the assembler, but not than its own driver.
            Some(Ok(None) | Err(_)) | None => {}
        }
        Ok(artifact)
    }
}

impl Artifact {
    fn parse(record: &[u8]) -> Option<Artifact> {
        let mut reader = serde_json::Deserializer::from_slice(record);
        // Guards nest deeply, and a record has passed its checksum.
        reader.disable_recursion_limit();
        Artifact::deserialize(&mut reader).ok()
    }

    pub fn without_code(function: &Function, stages: u32) -> Artifact {
        let plan = Plan::of(function);
        Artifact { plan, stages, ptx: String::new(), binary: Vec::new(), registers: None, assembler: None }
    }
}
