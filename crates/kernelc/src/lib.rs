//! Build, compile and launch tile kernels on NVIDIA GPUs and CPUs.
//!
//! Make a tile function with [`ir::Builder`] or [`ir::parse`], wrap it in a [`Kernel`] for a [`Target`], and launch
//! it. The kernel compiles a [`Variant`] for each kind of arguments that would change its code, when it first meets
//! them. `examples/scale.rs` is a whole program.

mod checked;
mod compile;
mod error;
mod kernel;
mod options;
mod variant;
mod writes;

pub use checked::Debugger;
pub use error::Error;
pub use kernel::Kernel;
pub use kernelc_codegen::add_package_directories;
pub use kernelc_ir as ir;
pub use kernelc_passes::Known;
pub use kernelc_passes::gpu::Transformation;
pub use kernelc_runtime::cache::{Cache, Key as CacheKey};
pub use kernelc_runtime::{Plan, build_id};
pub use options::{Options, Queue, Specialize, Target};
pub use variant::{Listing, Resources, Variant};

/// The processor and its threads.
pub mod cpu {
    pub use crate::compile::host_cpu as target;
    pub use kernelc_runtime::cpu::{thread_count, watch_forks};
}

/// The CUDA driver and its devices.
pub mod cuda {
    pub use kernelc_runtime::cuda::{Device, Driver, Error, Stream, device, driver};
}
