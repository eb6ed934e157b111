//! Lowered IR to PTX or a native object, through LLVM. Everything here may be called from many threads at once.
//!
//! The input has passed the verifier and `numerics`. LLVM ends the process on what it cannot select, so the
//! translation refuses anything else with a located error first.

mod arithmetic;
mod cpu;
mod gpu;
mod llvm;
mod nvidia;
mod print;
mod rounding;
mod routines;
mod translate;

use std::path::PathBuf;

pub use cpu::{
    CpuEntry, CpuPause, LoadedObject, compile_cpu, compile_llvm_ir, cpu_assembly, cpu_llvm_ir, host_cpu, named_cpu,
};
pub use gpu::{Ptx, compile_gpu, gpu_llvm_ir};
pub use nvidia::{Assembler, Cubin, add_package_directories};
pub use print::{Printed, printf_format};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// Lets a multiply and an add become one fused multiply-add.
    pub fuse_multiply_add: bool,
    /// Lets the approximate `f32` functions of a GPU take subnormals for zero, which saves three instructions each.
    pub flush_subnormals: bool,
    /// The most registers that a GPU thread may use.
    pub max_registers: Option<u32>,
    /// Puts source lines in the PTX, for profilers.
    pub line_info: bool,
    /// NVIDIA's `libdevice.10.bc`, in place of the one that a search would find.
    pub libdevice: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            fuse_multiply_add: true,
            flush_subnormals: true,
            max_registers: None,
            line_info: true,
            libdevice: None,
        }
    }
}
