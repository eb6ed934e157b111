//! How a kernel is compiled, and where it is launched.

use kernelc_passes::gpu::Transformation;
use kernelc_runtime::cache::Cache;
use kernelc_runtime::cuda::Stream;

use crate::{Error, Target};

/// Where a launch goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Queue {
    /// For every target but a GPU. The launch returns when the kernel has finished.
    Host,
    /// The launch returns once the kernel is queued.
    Cuda {
        /// The GPU's index.
        device: usize,
        /// A stream of its primary context.
        stream: Stream,
    },
}

impl Queue {
    /// A GPU's default stream.
    pub fn cuda(device: usize) -> Queue {
        Queue::Cuda { device, stream: Stream(0) }
    }
}

/// Which properties of an argument may get code of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Specialize {
    /// Its alignment, being equal to one, and how much of a long row it covers.
    #[default]
    Fully,
    /// Being equal to one, but not alignment.
    OnOne,
    /// None.
    Never,
}

/// How a kernel is compiled. Start from the default, and set fields or chain the `with_` methods.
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
    /// Lets the approximate `f32` functions of a GPU take subnormals for zero, which saves three instructions each.
    pub flush_subnormals: bool,
    /// Puts source lines in the PTX, for profilers.
    pub line_info: bool,
    /// Makes all of a grid's programs resident on the GPU at once, or fails the launch.
    pub cooperative: bool,
    /// Lets a kernel that waits for its predecessor with `griddepcontrol` start before that one ends.
    pub dependent_launch: bool,
    /// GPU transformations to leave out.
    #[doc(hidden)]
    pub disabled: Vec<Transformation>,
    /// One entry for each parameter, as far as it goes.
    pub specialize: Vec<Specialize>,
    /// Where compiled code is kept between processes. The default is [`Cache::from_environment`].
    pub cache: Option<Cache>,
    /// Makes it an error to need code that the cache does not hold.
    pub cached_only: bool,
    /// Has each new variant reported on standard error, with this text to say which kernel it is of.
    #[doc(hidden)]
    pub log: Option<String>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            warps: 4,
            stages: 3,
            max_registers: None,
            fuse_multiply_add: true,
            flush_subnormals: true,
            line_info: true,
            cooperative: false,
            dependent_launch: false,
            disabled: Vec::new(),
            specialize: Vec::new(),
            cache: Cache::from_environment(),
            cached_only: false,
            log: None,
        }
    }
}

impl Options {
    /// Sets [`warps`](Self::warps).
    pub fn with_warps(self, warps: u32) -> Options {
        Options { warps, ..self }
    }

    /// Sets [`stages`](Self::stages).
    pub fn with_stages(self, stages: u32) -> Options {
        Options { stages, ..self }
    }

    /// Sets [`cache`](Self::cache).
    pub fn with_cache(self, cache: Option<Cache>) -> Options {
        Options { cache, ..self }
    }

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
