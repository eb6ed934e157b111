//! Lowered IR to PTX or a native object, through LLVM. Everything here may be called from many threads at once.

use std::path::PathBuf;

use kernelc_ir::{CpuTarget, Diagnostic, Function, GpuTarget, Loc};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// Lets a multiply and an add become one fused multiply-add.
    pub fuse_multiply_add: bool,
    /// The most registers that a GPU thread may use.
    pub max_registers: Option<u32>,
    /// Puts source lines in the PTX, for profilers.
    pub line_info: bool,
    /// NVIDIA's `libdevice.10.bc`, in place of the one that a search would find.
    pub libdevice: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Options {
        Options { fuse_multiply_add: true, max_registers: None, line_info: true, libdevice: None }
    }
}

/// A GPU kernel as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ptx {
    pub text: String,
    /// The kernel's symbol.
    pub entry: String,
}

/// A GPU kernel as machine code.
#[derive(Clone, Debug)]
pub struct Cubin {
    pub bytes: Vec<u8>,
    /// What the assembler reported.
    pub log: String,
    pub registers: u32,
    pub spilled_bytes: u32,
}

/// NVIDIA's nvJitLink library.
pub struct Assembler(());

impl Assembler {
    /// The newest copy whose output a driver of this CUDA version (13000 for 13.0) can load; any copy for `None`.
    pub fn find(_driver_version: Option<u32>) -> Option<&'static Assembler> {
        None
    }

    /// Its CUDA version, 13000 for 13.0.
    pub fn version(&self) -> u32 {
        0
    }

    /// Fails with the assembler's messages.
    pub fn assemble(&self, _ptx: &str, _target: &GpuTarget) -> Result<Cubin, String> {
        Err("no assembler".into())
    }
}

/// Adds directories that may hold NVIDIA's wheels, such as the entries of Python's `sys.path`.
pub fn add_package_directories(_directories: impl IntoIterator<Item = PathBuf>) {}

fn unsupported<T>(function: &Function) -> Result<T, Diagnostic> {
    Err(function.diagnostic(Loc::UNKNOWN, "no code generator"))
}

/// Thread IR to PTX.
pub fn compile_gpu(function: &Function, _: &GpuTarget, _: &Options) -> Result<Ptx, Diagnostic> {
    unsupported(function)
}

/// The LLVM IR behind [`compile_gpu`].
pub fn gpu_llvm_ir(function: &Function, _: &GpuTarget, _: &Options) -> Result<String, Diagnostic> {
    unsupported(function)
}

/// The processor that this process runs on.
pub fn host_cpu() -> CpuTarget {
    let (triple, cpu, features) = ("x86_64-unknown-linux-gnu".into(), "x86-64".into(), String::new());
    CpuTarget { triple, cpu, features, vector_bytes: 16, vector_registers: 16, fma: false, f16_conversions: false }
}

/// Loop IR to the bytes of an object file.
pub fn compile_cpu(function: &Function, _: &CpuTarget, _: &Options) -> Result<Vec<u8>, Diagnostic> {
    unsupported(function)
}

/// The LLVM IR behind [`compile_cpu`].
pub fn cpu_llvm_ir(function: &Function, _: &CpuTarget, _: &Options) -> Result<String, Diagnostic> {
    unsupported(function)
}

/// The assembly behind [`compile_cpu`].
pub fn cpu_assembly(function: &Function, _: &CpuTarget, _: &Options) -> Result<String, Diagnostic> {
    unsupported(function)
}

/// Runs the programs with linear ids `first..end`. Gives 0, or one more than the index of the `Assert` that failed,
/// counted in the order of [`Function::walk`].
pub type CpuEntry =
    unsafe extern "C" fn(arguments: *const u64, grid: *const [u32; 3], first: u64, end: u64, scratch: *mut u8) -> u32;

/// An object from [`compile_cpu`], in executable memory until this is dropped.
pub struct LoadedObject(CpuEntry);

impl LoadedObject {
    pub fn load(_object: &[u8]) -> Result<LoadedObject, String> {
        Err("no loader".into())
    }

    pub fn entry(&self) -> CpuEntry {
        self.0
    }
}
