//! Bundles written here and launched by `kernelc-bundle`.

use kernelc::{Error, Export};
use kernelc_bundle::{Bundle, ErrorKind, Queue, last_variant};

use crate::{BLOCK, kernel, scale};

#[test]
fn a_bundle_takes_the_first_variant_that_suits() {
    let kernels = [kernel(scale(), "cpu"), kernel(scale(), "sm_80")];
    let exported = Export::new(&kernels).variant(&[("stride", 1)]).require_multiple("length", 4).finish().unwrap();
    let on_gpu: Vec<_> = exported.variants().filter(|variant| variant.starts_with("sm_80")).collect();
    assert!(on_gpu[0].starts_with("sm_80: data%16 stride=1"), "{on_gpu:?}");
    assert!(on_gpu.iter().any(|variant| variant.starts_with("sm_80: stride=1")), "{on_gpu:?}");
    assert_eq!(on_gpu.last(), Some(&"sm_80: general"));

    let bundle = Bundle::from_bytes(exported.bundle()).unwrap();
    assert_eq!(bundle.parameters(), kernels[0].parameters());
    for (stride, variant) in [(1, ": stride=1"), (3, ": general")] {
        let (length, mut data) = (100_000, vec![1f32; 300_000]);
        let grid = Some([(length / BLOCK + 1) as u32, 1, 1]);
        // SAFETY: the kernel stays within `data`.
        unsafe { bundle.launch(grid, (&mut data, length, stride, 2f32), Queue::Host) }.unwrap();
        let is_doubled = |index: i32| index % stride == 0 && index / stride < length;
        assert!((0..).zip(data).all(|(index, value)| value == if is_doubled(index) { 2.0 } else { 1.0 }));
        assert!(last_variant().ends_with(variant), "{}", last_variant());
    }
    // SAFETY: it is refused before it runs.
    let error = unsafe { bundle.launch(Some([1; 3]), (&mut [0f32; 3], 3, 1, 2f32), Queue::Host) }.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadArgument);
    assert_eq!(error.to_string(), "scale: argument 'length' must be a multiple of 4");
}

#[test]
fn what_cannot_be_exported_is_refused() {
    let (cpu, simulator) = (kernel(scale(), "x86-64"), kernel(scale(), "simulated-sm_90"));
    let other = kernel(crate::softmax::softmax().unwrap(), "sm_80");
    for (export, cause) in [
        (Export::new([]), "needs a target"),
        (Export::new([&cpu, &cpu]), "twice"),
        (Export::new([&cpu, &other]), "same parameters"),
        (Export::new([&simulator]), "none for the target simulated-sm_90"),
        (Export::new([&cpu]).variant(&[("factor", 1)]), "no integer or pointer parameter named 'factor'"),
        (Export::new([&cpu]).require_multiple("length", 12), "not of 12"),
    ] {
        let error = export.finish().err();
        assert!(matches!(&error, Some(Error::Usage(message)) if message.contains(cause)), "{error:?}");
    }
}
