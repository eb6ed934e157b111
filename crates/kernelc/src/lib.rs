//! Build, compile and launch tile kernels on NVIDIA GPUs and CPUs.
//!
//! Write a [`Function`] with the [`builder`] or parse one from IR text, wrap it in a [`Kernel`] for a [`Target`], and
//! launch it. The kernel compiles a [`Variant`] for each kind of arguments that would change its code, when it first
//! meets them. [`Export`] compiles ahead of time instead, for programs that link no compiler.
//!
//! ```
//! use kernelc::{Function, Kernel, Options, Queue, Target};
//!
//! const BLOCK: i32 = 256;
//! let scale = Function::build("scale", |k| {
//!     let (data, length, factor) = (k.pointer::<f32>("data"), k.scalar::<i32>("length"), k.scalar::<f32>("factor"));
//!     let index = k.program_id(0) * BLOCK + k.arange(BLOCK);
//!     let inside = index.lt(length);
//!     (data + index).store_masked(inside, (data + index).load_masked(inside, 0.0) * factor);
//! })?;
//! let kernel = Kernel::new(scale, Target::Cpu, Options::default().with_cache(None))?;
//! let mut data = vec![2.0f32; 1000];
//! // SAFETY: the kernel touches only the first `length` elements of `data`.
//! unsafe { kernel.launch([4, 1, 1], (&mut data, 1000, 2.5f32), Queue::Host) }?;
//! assert_eq!(data, [5.0; 1000]);
//! # Ok::<(), kernelc::Error>(())
//! ```
//!
//! Only launching is `unsafe`, since a kernel computes its own addresses. [`Function::interpret`] is the safe way to
//! run one. Every failure is an [`Error`], a missing driver and a fault in the compiler included.
//!
//! What these pages show is stable. Hidden items and the feature `internals` serve kernelc's own Python module and
//! fuzzer, and may change in any release.

#![deny(missing_docs)]

pub mod builder;
mod checked;
mod compile;
pub mod cuda;
mod error;
mod explain;
mod export;
mod function;
mod kernel;
mod options;
mod target;
mod variant;
mod writes;

pub use error::Error;
pub use export::{Export, Exported};
pub use function::Function;
pub use kernel::Kernel;
pub use kernelc_bundle::{Argument, Arguments, DType, Element, F8E4M3, F8E5M2, Parameter, Ptr, bf16, f16};
pub use kernelc_ir::{Diagnostic, Location};
pub use kernelc_runtime::cache::Cache;
pub use options::{Options, Queue, Specialize};
pub use target::Target;
pub use variant::{Listing, Resources, Variant};

#[cfg(feature = "internals")]
#[doc(hidden)]
pub use {
    checked::Debugger,
    kernelc_codegen::add_package_directories,
    kernelc_ir as ir,
    kernelc_passes::{Known, gpu::Transformation},
    kernelc_runtime::{Plan, build_id, cache::Key as CacheKey, call},
};

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod cpu {
    pub use kernelc_runtime::cpu::{thread_count, watch_forks};

    pub use crate::compile::host_cpu as target;
}
