//! The back ends for other processors than this one, which run under qemu.

use std::cell::RefCell;
use std::collections::hash_map::Entry;

use kernelc_codegen::{Options, compile_cpu, host_cpu, named_cpu};
use kernelc_emulator::{self as emulator, Emulator, Job};
use kernelc_ir::CpuTarget;
use kernelc_passes::LowerError;
use rustc_hash::FxHashMap;

use crate::case::{Argument, Case};
use crate::check::{Backend, Failure, Verdict};
use crate::memory::Buffer;

/// What the back end compiles for, and qemu's names for the architecture and for the oldest model with those features.
fn processor(backend: Backend) -> (CpuTarget, &'static str, &'static str) {
    let named = |name| named_cpu(name).expect("the name is listed");
    match backend {
        Backend::Sse2 => (named("x86-64"), "x86_64", "qemu64,-pni,-cx16"),
        // qemu 7 reads the lanes that `vmaskmov` masks off, and so crashes at the end of a tensor.
        Backend::Avx2 if host_cpu().has_feature("avx2") => (named("x86-64-v3"), "x86_64", "host"),
        Backend::Avx2 => (named("x86-64-v3"), "x86_64", "max"),
        Backend::Neon => (named("aarch64"), "aarch64", "cortex-a53"),
        Backend::Neoverse => {
            let (cpu, features) = ("neoverse-n1".into(), "+dotprod,+fullfp16,+lse,+neon".into());
            (CpuTarget { cpu, features, ..named("aarch64") }, "aarch64", "neoverse-n1")
        }
        _ => unreachable!("{backend:?} is not emulated"),
    }
}

/// `arguments` are as the kernel would take them in this process.
pub fn run(case: &Case, backend: Backend, arguments: &[u64], buffers: &mut [Buffer]) -> Result<(), Verdict> {
    thread_local! {
        static EMULATORS: RefCell<FxHashMap<&'static str, Emulator>> = RefCell::default();
    }
    let (target, architecture, model) = processor(backend);
    let refused = |message: String| Verdict::Fails(Failure::Compile, message);
    let lowered = match kernelc_passes::cpu::lower(&kernelc_passes::optimize(&case.function), &target) {
        Err(LowerError::OutOfResources { .. }) => return Err(Verdict::DoesNotFit),
        lowered => lowered.map_err(|error| refused(format!("{error:?}")))?,
    };
    kernelc_ir::verify(&lowered).map_err(|fault| refused(fault.message))?;
    let options = Options { fuse_multiply_add: false, ..Options::default() };
    let object = compile_cpu(&lowered, &target, &options).map_err(|fault| refused(fault.message))?;

    let mut regions = buffers.iter().map(Buffer::address).enumerate();
    let relocate = |(argument, &bits): (&Argument, &u64)| match argument {
        Argument::Scalar(_) => emulator::Argument::Bits(bits),
        Argument::Tensor(_) => {
            let (region, start) = regions.next().expect("each tensor has a buffer");
            emulator::Argument::Pointer { region, offset: bits.wrapping_sub(start) }
        }
    };
    let arguments: Vec<_> = case.arguments.iter().zip(arguments).map(relocate).collect();
    let (scratch_bytes, regions) = (lowered.scratch_bytes, buffers.iter_mut().map(Buffer::bytes).collect());
    let job = Job { object: &object, scratch_bytes, grid: case.launch.grid, arguments: &arguments, regions };
    let status = EMULATORS.with_borrow_mut(|emulators| match emulators.entry(model) {
        Entry::Occupied(known) => known.into_mut().run(job),
        Entry::Vacant(unknown) => unknown.insert(Emulator::new(architecture, model)?).run(job),
    });
    match status {
        Ok(0) => Ok(()),
        Ok(status) => Err(Verdict::Fails(Failure::Run, format!("assertion {} failed", status - 1))),
        Err(error) => Err(Verdict::Fails(Failure::Run, error.to_string())),
    }
}
