//! Kernels, variants, arguments and IR text.

use std::sync::Arc;

use kernelc::{Cache, Error, Function, Kernel, Listing, Options, Ptr, Queue, Target};

use crate::{kernel, scale};

fn refusal<T>(result: Result<T, Error>) -> String {
    result.err().expect("it is refused").to_string()
}

#[test]
fn every_host_target_runs_every_alignment() {
    for target in ["cpu", "interpreter", "simulated-sm_90", "simulated-sm_80"] {
        let kernel = kernel(scale(), target);
        assert_eq!(kernel.target().to_string(), target);
        for range in [0..600, 1..600, 2..599, 0..0] {
            let mut data: Vec<f32> = (0..600u16).map(f32::from).collect();
            let arguments = (&mut data[range.clone()], range.len() as i32, 1, -2.0f32);
            // SAFETY: the kernel stays within the slice.
            unsafe { kernel.launch([range.len().div_ceil(256) as u32, 1, 1], arguments, Queue::Host) }.unwrap();
            let expected = (0..600).map(|index| index as f32 * if range.contains(&index) { -2.0 } else { 1.0 });
            assert!(data.into_iter().eq(expected), "{target} {range:?}");
        }
    }
}

#[test]
fn variants_differ_only_by_what_matters() {
    let kernel = kernel(scale(), "simulated-sm_90");
    let aligned = kernel.compile((Ptr::<f32>::new(4096), 1024, 1, 0f32)).unwrap();
    assert!(Arc::ptr_eq(&aligned, &kernel.variant(&[16, 4, 1, 1]).unwrap()));
    assert!(!Arc::ptr_eq(&aligned, &kernel.variant(&[4, 4, 1, 1]).unwrap()));
    assert!(aligned.listing(Listing::Assembly).unwrap().contains("ld.global.v"));
    // SAFETY: it is refused before it runs.
    assert!(matches!(unsafe { aligned.launch([1; 3], &[4, 4, 1, 1], Queue::Host) }, Err(Error::Usage(_))));
}

#[test]
fn text_compiles_to_the_same_cached_code() {
    let directory = tempfile::tempdir().unwrap();
    let compile = |function: Function| {
        let options = Options::default().with_cache(Some(Cache::new(directory.path())));
        Kernel::new(function, Target::Cpu, options).unwrap().variant(&[0; 4]).unwrap()
    };
    let (built, parsed) = (compile(scale()), compile(scale().to_string().parse().unwrap()));
    assert_eq!((built.was_cached(), parsed.was_cached()), (false, true));
    assert_eq!(built.binary(), parsed.binary());
}

#[test]
fn text_of_version_1_still_runs() {
    let softmax: Function = include_str!("../samples/softmax-v1.ir").parse().unwrap();
    let (scores, mut weights) = ([0.0, 3f32.ln(), 7.0, 7.0], [f32::NAN; 4]);
    // SAFETY: each program touches one row of each matrix.
    unsafe { kernel(softmax, "cpu").launch([2, 1, 1], (&scores, &mut weights, 2), Queue::Host) }.unwrap();
    assert!(weights.iter().zip([0.25, 0.75, 0.5, 0.5]).all(|(found, expected)| (found - expected).abs() < 1e-6));
}

/// The words come from the names in Rust, so renaming an op or an attribute would change the format.
#[test]
fn every_word_of_version_1_is_still_read() {
    let text = include_str!("../samples/every-word-v1.ir");
    let words = |text: &str| -> Vec<String> {
        text.split_whitespace().filter(|word| !word.contains('%')).map(String::from).collect()
    };
    assert_eq!(words(&text.parse::<Function>().unwrap().to_string()), words(text));
}

#[test]
fn text_that_is_damaged_newer_or_lowered_is_refused() {
    let text = include_str!("../samples/softmax-v1.ir");
    assert!(refusal(text.replacen("version 1", "version 99", 1).parse::<Function>()).contains("version 99"));
    assert!(refusal(text.replacen("fsub", "sub", 1).parse::<Function>()).contains("it takes integers"));
    for end in (0..text.trim_end().len()).step_by(7) {
        assert!(matches!(text[..end].parse::<Function>(), Err(Error::Compile(_))), "{end}");
    }
    for (target, machine) in [("sm_80", "GPU"), ("aarch64", "CPU")] {
        let lowered = kernel(scale(), target).variant(&[0; 4]).unwrap().listing(Listing::Lowered).unwrap();
        assert!(refusal(lowered.parse::<Function>()).contains(&format!("lowered for a {machine}")));
    }
}

#[test]
fn wrong_arguments_are_refused_by_name() {
    let (cpu, mut data, grid) = (kernel(scale(), "cpu"), [1f32; 4], [1; 3]);
    let spelt: Vec<_> =
        cpu.parameters().iter().map(|parameter| (parameter.to_string(), parameter.is_written)).collect();
    assert_eq!(spelt[..2], [("data: *fp32".into(), true), ("length: i32".into(), false)]);
    // SAFETY: each is refused before it runs.
    let refusals = unsafe {
        [
            (cpu.launch(grid, (&mut data,), Queue::Host), "scale takes 4 arguments, not 1"),
            (cpu.launch(grid, (&mut data, 4, 1, 2.0f64), Queue::Host), "'factor' must be fp32, not fp64"),
            (cpu.launch(grid, (&mut [1u32; 4], 4, 1, 2f32), Queue::Host), "'data' must be *fp32, not *u32"),
            (cpu.launch(grid, (1f32, 4, 1, 2f32), Queue::Host), "'data' must be *fp32, not fp32"),
            (cpu.launch(grid, (&data, 4, 1, 2f32), Queue::Host), "'data' is written by the kernel"),
            (cpu.launch(grid, (&mut data, 4, 1, 2f32), Queue::cuda(0)), "'data' is in host memory"),
            (cpu.launch([u32::MAX, 1, 1], (&mut data, 4, 1, 2f32), Queue::Host), "axis 0 of the grid"),
            (kernel(scale(), "sm_80").launch(grid, (&mut data, 4, 1, 2f32), Queue::Host), "compiled for sm_80"),
            (kernel(scale(), "aarch64").launch(grid, (&mut data, 4, 1, 2f32), Queue::Host), "compiled for aarch64"),
        ]
    };
    for (result, cause) in refusals {
        assert!(matches!(&result, Err(Error::Usage(message)) if message.contains(cause)), "{result:?}");
    }
    assert_eq!(data, [1.0; 4]);
    assert!(refusal("sm_75".parse::<Target>()).contains("no target 'sm_75'"));
}

#[test]
fn interpreting_is_safe() {
    let mut data = [1f32, 2.0, 3.0];
    scale().interpret([1; 3], (&mut data, 2, 2, 10f32)).unwrap();
    assert_eq!(data, [10.0, 2.0, 30.0]);
    let Err(Error::Execution(fault)) = scale().interpret([1; 3], (&mut data, 4, 1, 0f32)) else { panic!("it ran") };
    assert!(fault.trace[0].file.ends_with("main.rs"), "{fault}");
    assert_eq!(data, [10.0, 2.0, 30.0]);
    assert!(refusal(scale().interpret([1; 3], (Ptr::<f32>::new(64), 1, 1, 0f32))).contains("'data' must be borrowed"));
}

#[test]
fn malformed_ir_and_a_panic_in_the_compiler_are_errors() {
    use kernelc_ir::{Builder, Param, Stage};

    let (valid, options) = (kernelc_ir::parse(&scale().to_string()).unwrap(), Options::default().with_cache(None));
    let mut malformed = valid.clone();
    malformed.params.push(Param { name: "extra".into(), divisor: 1 });
    assert!(matches!(Kernel::new(malformed, Target::Cpu, options.clone()), Err(Error::Compile(_))));

    let (mut function, mut foreign) = (valid, Builder::new("larger", Stage::Tile));
    let block = (0..100).map(|_| (foreign.open_region(&[], false), foreign.close_region(&[])).1).last().unwrap();
    let last = *function[function.body].ops.last().unwrap();
    function[last].regions.push(block);
    let error = Kernel::new(function, Target::Cpu, options).err().unwrap();
    let Error::Internal { message, reproducer } = error else { panic!("{error}") };
    assert!(message.contains("panicked at"), "{message}");
    reproducer.into_iter().for_each(|path| std::fs::remove_file(path).unwrap());
}
