//! The crate as an embedder uses it.

#[allow(dead_code, reason = "the example's `main` is not called")]
#[path = "../examples/scale.rs"]
mod example;

use std::sync::Arc;

use kernelc::ir::{self, GpuTarget, Param};
use kernelc::{Cache, Error, Kernel, Listing, Options, Queue, Target};

const SIMULATOR: Target = Target::Simulator(GpuTarget::SM_90);

fn options(cache: Option<Cache>) -> Options {
    let mut options = Options::default();
    options.cache = cache;
    options
}

fn scale(kernel: &Kernel, data: &mut [f32], factor: f32) -> Result<(), Error> {
    let arguments = [data.as_mut_ptr() as u64, data.len() as u64, factor.to_bits().into()];
    // SAFETY: the kernel stays within `data`.
    unsafe { kernel.launch([data.len().div_ceil(256) as u32, 1, 1], &arguments, Queue::Host) }
}

#[test]
fn every_host_target_runs_every_alignment() {
    for target in [Target::Cpu, Target::Interpreter, SIMULATOR, Target::Simulator(GpuTarget::SM_80)] {
        let kernel = Kernel::new(example::scale(), target, options(None)).unwrap();
        for range in [0..600, 1..600, 2..599, 0..0] {
            let mut data: Vec<f32> = (0..600u16).map(f32::from).collect();
            scale(&kernel, &mut data[range.clone()], -2.0).unwrap();
            let expected = (0..600).map(|index| index as f32 * if range.contains(&index) { -2.0 } else { 1.0 });
            assert!(data.into_iter().eq(expected), "{target:?} {range:?}");
        }
    }
}

#[test]
fn variants_differ_only_by_what_matters() {
    let kernel = Kernel::new(example::scale(), SIMULATOR, options(None)).unwrap();
    let aligned = kernel.variant(&[4096, 1024, 0]).unwrap();
    assert!(Arc::ptr_eq(&aligned, &kernel.variant(&[16, 4, 1]).unwrap()));
    assert!(!Arc::ptr_eq(&aligned, &kernel.variant(&[4, 4, 1]).unwrap()));
    assert!(aligned.listing(Listing::Assembly).unwrap().contains("ld.global.v2"));
    // SAFETY: it is refused before it runs.
    assert!(matches!(unsafe { aligned.launch([1; 3], &[4, 4, 1], Queue::Host) }, Err(Error::Usage(_))));
    assert_eq!(kernel.written_params(), [true, false, false]);
}

#[test]
fn text_compiles_to_the_same_cached_code() {
    let directory = tempfile::tempdir().unwrap();
    let compile = |function| {
        let kernel = Kernel::new(function, Target::Cpu, options(Some(Cache::new(directory.path())))).unwrap();
        kernel.variant(&[0; 3]).unwrap()
    };
    let (built, parsed) = (compile(example::scale()), compile(ir::parse(&format!("{:#}", example::scale())).unwrap()));
    assert_eq!((built.was_cached(), parsed.was_cached()), (false, true));
    assert_eq!(built.binary(), parsed.binary());
}

#[test]
fn misuse_is_an_error() {
    let kernel = Kernel::new(example::scale(), Target::Cpu, options(None)).unwrap();
    assert_eq!(kernel.variant(&[0]).err(), Some(Error::Usage("scale takes 3 arguments, not 1".into())));
    let gpu = Target::Gpu { features: GpuTarget::SM_80, capability: 80 };
    let kernel = Kernel::new(example::scale(), gpu, options(None)).unwrap();
    assert!(matches!(scale(&kernel, &mut [1.0], 2.0), Err(Error::Usage(message)) if message.contains("the host")));

    let mut malformed = example::scale();
    malformed.params.push(Param { name: "extra".into(), divisor: 1 });
    assert!(matches!(Kernel::new(malformed, Target::Cpu, options(None)), Err(Error::Compile(_))));
}

#[test]
fn a_panic_in_the_compiler_is_an_error() {
    let mut foreign = ir::Builder::new("larger", ir::Stage::Tile);
    let block = (0..100).map(|_| (foreign.open_region(&[], false), foreign.close_region(&[])).1).last().unwrap();
    let mut function = example::scale();
    let last = *function[function.body].ops.last().unwrap();
    function[last].regions.push(block);
    let error = Kernel::new(function, Target::Cpu, options(None)).err().unwrap();
    let Error::Internal { message, reproducer } = error else { panic!("{error}") };
    assert!(message.contains("panicked at"), "{message}");
    reproducer.into_iter().for_each(|path| std::fs::remove_file(path).unwrap());
}
