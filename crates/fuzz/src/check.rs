//! Runs a case on one back end and compares its memory with the interpreter's.

use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::CudaContext;
use kernelc::{Error, Kernel, Listing, Options, Queue, Target, cuda};
use kernelc_ir::{GpuTarget, Scalar, float};
use kernelc_passes::gpu::Transformation;
use serde::{Deserialize, Serialize};

use crate::case::{Argument, Case, Tensor};
use crate::memory::{Buffer, DeviceMemory};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    /// The interpreter, on optimised tile IR.
    Optimized,
    /// Checked mode, which must raise no alarm.
    Checked,
    Cpu,
    /// Other processors, under qemu: baseline x86-64, x86-64-v3, Armv8.0 and Neoverse N1.
    Sse2,
    Avx2,
    Neon,
    Neoverse,
    /// MLIR's own lowering of the export, in a build with the feature `kernelc/mlir`.
    Mlir,
    #[serde(rename = "sm_80")]
    Sm80,
    #[serde(rename = "sm_90")]
    Sm90,
    /// These only compile and assemble.
    #[serde(rename = "ptx_80")]
    Ptx80,
    #[serde(rename = "ptx_90")]
    Ptx90,
    Cuda,
    /// The portable lowering, on a real GPU.
    #[serde(rename = "cuda_sm_80")]
    CudaSm80,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Agrees,
    /// The target has too little of some resource.
    DoesNotFit,
    /// The case itself is at fault.
    IllDefined(String),
    Fails(Failure, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Failure {
    Compile,
    Run,
    Mismatch,
    Crash,
}

/// A case that the interpreter has run as it is.
pub struct Trial {
    case: Case,
    /// The memory of each tensor, before and after.
    initial: Vec<Vec<u8>>,
    expected: Vec<Buffer>,
}

impl Trial {
    pub fn new(case: Case) -> Result<Trial, String> {
        let initial = tensors(&case).map(|(_, tensor)| tensor.bytes()).collect();
        let mut trial = Trial { case, initial, expected: Vec::new() };
        trial.expected = trial.allocate();
        interpret(&trial.case, &trial.case.function, &trial.expected).map(|()| trial)
    }

    fn allocate(&self) -> Vec<Buffer> {
        tensors(&self.case).zip(&self.initial).map(|((_, tensor), contents)| Buffer::new(tensor, contents)).collect()
    }

    pub fn check(&mut self, backend: Backend) -> Verdict {
        let mut buffers = self.allocate();
        if let Err(verdict) = run(&self.case, backend, &mut buffers) {
            return verdict;
        }
        if matches!(backend, Backend::Ptx80 | Backend::Ptx90) {
            return Verdict::Agrees;
        }
        let mut pairs = tensors(&self.case).zip(self.expected.iter_mut().zip(&mut buffers));
        let difference = pairs.find_map(|((index, tensor), (expected, found))| {
            compare(tensor, expected, found).map(|difference| format!("%{index}: {difference}"))
        });
        difference.map_or(Verdict::Agrees, |difference| Verdict::Fails(Failure::Mismatch, difference))
    }

    /// The thread IR for Hopper if these transformations are left out too: the first choice, or the one that `runs`.
    pub fn hopper_code(&self, disabled: &[Transformation], runs: bool) -> Result<String, Error> {
        let mut options = options(&self.case)?;
        options.disabled.extend(disabled);
        let kernel = Kernel::new(self.case.function.clone(), Target::Simulator(GpuTarget::SM_90), options)?;
        let buffers = self.allocate();
        let (arguments, _) = bind_on_host(&self.case, &buffers);
        let variant = kernel.variant(&arguments)?;
        if !runs {
            return variant.listing(Listing::Lowered);
        }
        // SAFETY: the interpreter has shown that the kernel keeps to its tensors.
        unsafe { variant.launch(self.case.launch.grid, &arguments, Queue::Host) }?.listing(Listing::Lowered)
    }
}

fn options(case: &Case) -> Result<Options, Error> {
    let mut options = Options::default();
    (options.warps, options.stages) = (case.launch.warps, case.launch.stages);
    (options.fuse_multiply_add, options.cache) = (false, None);
    let disabled = case.launch.disabled.iter().map(|name| name.parse().map_err(Error::Usage));
    options.disabled = disabled.collect::<Result<_, _>>()?;
    Ok(options)
}

fn tensors(case: &Case) -> impl Iterator<Item = (usize, &Tensor)> {
    case.arguments.iter().enumerate().filter_map(|(index, argument)| match argument {
        Argument::Tensor(tensor) => Some((index, tensor)),
        Argument::Scalar(_) => None,
    })
}

/// The kernel's arguments and their tensors' ranges, if the buffers start at `addresses`.
fn bind(case: &Case, buffers: &[Buffer], addresses: &[u64]) -> (Vec<u64>, Vec<std::ops::Range<u64>>) {
    let mut placed = buffers.iter().zip(addresses);
    let bind = |argument: &Argument| match *argument {
        Argument::Scalar(bits) => (bits, 0..0),
        Argument::Tensor(tensor) => {
            let (buffer, address) = placed.next().expect("each tensor has a buffer");
            let range = address + buffer.elements.start as u64..address + buffer.elements.end as u64;
            (range.start.wrapping_add_signed(tensor.origin * i64::from(tensor.elem.bytes())), range)
        }
    };
    case.arguments.iter().map(bind).unzip()
}

fn bind_on_host(case: &Case, buffers: &[Buffer]) -> (Vec<u64>, Vec<std::ops::Range<u64>>) {
    bind(case, buffers, &buffers.iter().map(Buffer::address).collect::<Vec<_>>())
}

fn interpret(case: &Case, function: &kernelc_ir::Function, buffers: &[Buffer]) -> Result<(), String> {
    let (arguments, tensors) = bind_on_host(case, buffers);
    let options = kernelc_interp::Options { tensors: Some(tensors), ..Default::default() };
    // SAFETY: every access is checked against the buffers.
    let outcome = unsafe { kernelc_interp::run(function, case.launch.grid, &arguments, &options) };
    outcome.map(drop).map_err(|error| error.message)
}

fn run(case: &Case, backend: Backend, buffers: &mut [Buffer]) -> Result<(), Verdict> {
    let assembled = |features: GpuTarget, capability| Target::Gpu { features, capability };
    let target = match backend {
        Backend::Optimized => {
            let optimized = kernelc_passes::optimize(&case.function);
            return interpret(case, &optimized, buffers).map_err(|message| Verdict::Fails(Failure::Run, message));
        }
        Backend::Sse2 | Backend::Avx2 | Backend::Neon | Backend::Neoverse => {
            return crate::emulated::run(case, backend, &bind_on_host(case, buffers).0, buffers);
        }
        Backend::Checked => Target::Interpreter,
        Backend::Cpu => Target::Cpu,
        Backend::Mlir => Target::Mlir,
        Backend::Sm80 => Target::Simulator(GpuTarget::SM_80),
        Backend::Sm90 => Target::Simulator(GpuTarget::SM_90),
        Backend::Ptx80 => assembled(GpuTarget::SM_80, 80),
        Backend::Ptx90 => assembled(GpuTarget::SM_90, 90),
        Backend::Cuda => Target::cuda(0)?,
        Backend::CudaSm80 => {
            let device = cuda::device(0).map_err(Error::from)?;
            assembled(GpuTarget { shared_bytes: device.shared_bytes, ..GpuTarget::SM_80 }, device.capability)
        }
    };
    let kernel = Kernel::new(case.function.clone(), target, options(case)?)?;
    let (arguments, tensors) = bind_on_host(case, buffers);
    let variant = kernel.variant(&arguments)?;
    match backend {
        Backend::Ptx80 | Backend::Ptx90 => Ok(()),
        Backend::Checked => {
            let tensors: Vec<_> = tensors.into_iter().map(|range| (!range.is_empty()).then_some(range)).collect();
            // SAFETY: every access is checked against the buffers.
            Ok(unsafe { kernel.check(case.launch.grid, &arguments, &tensors, Queue::Host, &mut ()) }?)
        }
        Backend::Cuda | Backend::CudaSm80 => Ok(run_on_device(case, &kernel, buffers)?),
        // SAFETY: the interpreter has shown that the kernel keeps to its tensors. If the compiled one does not, this
        // worker is there to crash.
        _ => Ok(unsafe { variant.launch(case.launch.grid, &arguments, Queue::Host) }.map(drop)?),
    }
}

fn run_on_device(case: &Case, kernel: &Kernel, buffers: &mut [Buffer]) -> Result<(), Error> {
    static GPU: OnceLock<(Arc<CudaContext>, Mutex<DeviceMemory>)> = OnceLock::new();
    let (context, memory) =
        GPU.get_or_init(|| (CudaContext::new(0).expect("the device has been found"), Mutex::default()));
    context.bind_to_thread().map_err(driver)?;
    let mut memory = memory.lock().expect("a panic ends the worker");
    let addresses = memory.upload(buffers).map_err(driver)?;
    let (arguments, _) = bind(case, buffers, &addresses);
    // SAFETY: as on the host.
    unsafe { kernel.launch_bits(case.launch.grid, &arguments, Queue::Cuda { device: 0, stream: cuda::Stream(0) }) }?;
    cuda::device(0)?.synchronize()?;
    memory.download(buffers, &addresses).map_err(driver)
}

fn driver(error: cudarc::driver::DriverError) -> Error {
    Error::Cuda(error.into())
}

impl From<Error> for Verdict {
    fn from(error: Error) -> Verdict {
        match error {
            Error::OutOfResources { .. } => Verdict::DoesNotFit,
            Error::Execution(diagnostic) => Verdict::Fails(Failure::Run, diagnostic.message),
            Error::Cuda(error) => Verdict::Fails(Failure::Crash, error.to_string()),
            Error::Internal { message, reproducer } => {
                // The case is a better reproducer, and shrinking would leave hundreds.
                _ = reproducer.map(std::fs::remove_file);
                Verdict::Fails(Failure::Compile, message)
            }
            other => Verdict::Fails(Failure::Compile, other.to_string()),
        }
    }
}

/// Bit for bit, except that one NaN is as good as another.
fn compare(tensor: &Tensor, expected: &mut Buffer, found: &mut Buffer) -> Option<String> {
    let (elem, size, first) = (tensor.elem, tensor.elem.bytes() as usize, expected.elements.start);
    let (expected, found) = (expected.bytes(), found.bytes());
    if expected == found {
        return None;
    }
    let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let differ = |&(_, (expected, found)): &(usize, (u64, u64))| {
        let values = elem.is_float().then(|| (float::decode(elem, expected), float::decode(elem, found)));
        expected != found && !values.is_some_and(|(a, b)| (a.is_nan() && b.is_nan()) || (tensor.any_zero && a == b))
    };
    let mut differences = expected.chunks(size).map(bits).zip(found.chunks(size).map(bits)).enumerate().filter(differ);
    let (position, (expected, found)) = differences.next()?;
    let (element, count) = (position as i64 - (first / size) as i64, 1 + differences.count());
    let (expected, found) = (show(elem, expected), show(elem, found));
    Some(format!("element {element} of {} should be {expected}, not {found} ({count} differ)", tensor.len))
}

fn show(elem: Scalar, bits: u64) -> String {
    if elem.is_float() { format!("{:?} ({bits:#x})", float::decode(elem, bits)) } else { elem.signed(bits).to_string() }
}
