//! What a kernel is compiled for, how, and where it is launched.

use kernelc_ir::GpuTarget;
use kernelc_passes::gpu::Transformation;
use kernelc_runtime::cache::Cache;
use kernelc_runtime::cuda::{self, Stream};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// The processor that this process runs on.
    Cpu,
    /// Code that uses `features`, assembled for a card of this compute capability (86 for 8.6). Compiling needs no GPU.
    Gpu { features: GpuTarget, capability: u32 },
    /// The GPU lowering, run by the simulator on host memory.
    Simulator(GpuTarget),
    /// The function as it was built, run by the reference interpreter on host memory.
    Interpreter,
    /// This processor, by way of the MLIR export and MLIR's own passes. It needs the `mlir` feature.
    Mlir,
}

impl Target {
    /// Everything that this CUDA device offers.
    pub fn cuda(device: usize) -> Result<Target, Error> {
        let device = cuda::device(device)?;
        Ok(Target::Gpu { features: device.target()?, capability: device.capability })
    }

    pub(crate) fn gpu(self) -> Option<GpuTarget> {
        match self {
            Target::Gpu { features, .. } | Target::Simulator(features) => Some(features),
            Target::Cpu | Target::Interpreter | Target::Mlir => None,
        }
    }
}

/// Where a launch goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// For every target but a GPU. The launch returns when the kernel has finished.
    Host,
    /// The launch returns once the kernel is queued.
    Cuda { device: usize, stream: Stream },
}

/// Which properties of an argument may get code of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Specialize {
    #[default]
    Fully,
    /// Being equal to one, but not alignment.
    OnOne,
    Never,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The warps of one GPU program: a power of two, at most 32.
    pub warps: u32,
    /// How many iterations of a pipelined GPU loop are in flight, where shared memory allows.
    pub stages: u32,
    /// The most registers that a GPU thread may use.
    pub max_registers: Option<u32>,
    /// Lets a multiply and an add become one fused multiply-add.
    pub fuse_multiply_add: bool,
    /// Puts source lines in the PTX, for profilers.
    pub line_info: bool,
    /// Makes all of a grid's programs resident on the GPU at once, or fails the launch.
    pub cooperative: bool,
    /// Lets a kernel that waits for its predecessor with `griddepcontrol` start before that one ends.
    pub dependent_launch: bool,
    /// GPU transformations to leave out.
    pub disabled: Vec<Transformation>,
    /// One entry for each parameter, as far as it goes.
    pub specialize: Vec<Specialize>,
    pub cache: Option<Cache>,
    /// Makes it an error to need code that the cache does not hold.
    pub cached_only: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            warps: 4,
            stages: 3,
            max_registers: None,
            fuse_multiply_add: true,
            line_info: true,
            cooperative: false,
            dependent_launch: false,
            disabled: Vec::new(),
            specialize: Vec::new(),
            cache: Cache::from_environment(),
            cached_only: false,
        }
    }
}

impl Options {
    pub(crate) fn check(&self, target: Target) -> Result<(), Error> {
        if !self.warps.is_power_of_two() {
            return Err(Error::Usage(format!("the number of warps must be a power of two, not {}", self.warps)));
        }
        if self.warps > 32 && target.gpu().is_some() {
            return Err(Error::OutOfResources {
                resource: "threads",
                required: u64::from(self.warps) * 32,
                limit: 1024,
            });
        }
        if self.max_registers == Some(0) {
            return Err(Error::Usage("a thread cannot be limited to no registers".into()));
        }
        Ok(())
    }
}
