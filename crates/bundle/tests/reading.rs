//! A bundle that the first release wrote still runs, and nothing made from it gets past the reader unsafely.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use kernelc_bundle::{Bundle, C_RUNTIME, ErrorKind, Queue, f16};

/// TileLang's `c[m, 64] = a[m, k] × b[k, 64]`, where 8 divides `k`.
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/product-v1.kcb");

#[repr(align(16))]
struct Aligned<T, const N: usize>([T; N]);

#[test]
fn version_1_still_runs() {
    const M: usize = 70;
    const K: usize = 24;
    let bundle = Bundle::open(SAMPLE).unwrap();
    let parameters: Vec<_> = bundle.parameters().iter().map(ToString::to_string).collect();
    assert_eq!(parameters, ["a: *fp16", "b: *fp16", "c: *fp32", "m: i32", "k: i32"]);
    assert_eq!((bundle.name(), bundle.takes_grid()), ("product", false));
    assert_eq!(bundle.targets(), ["x86-64", "aarch64", "sm_90"]);

    let a = Aligned::<_, { M * K }>(std::array::from_fn(|at| f16::from_f32((at % 7) as f32 - 3.0)));
    let b = Aligned::<_, { K * 64 }>(std::array::from_fn(|at| f16::from_f32((at % 11) as f32)));
    let mut c = Aligned([f32::NAN; M * 64]);
    // SAFETY: the launch checks each slice against its shape.
    let mut launch =
        |m: usize, k: usize| unsafe { bundle.launch(None, (&a.0, &b.0, &mut c.0, m as i32, k as i32), Queue::Host) };
    let refusals = [launch(M + 1, K), launch(M, K - 1)].map(|result| result.unwrap_err().to_string());
    assert_eq!(refusals[0], "product: argument 'a' has 3360 bytes, but its shape spans 3408");
    assert!(refusals[1].contains("k is a multiple of 8"), "{}", refusals[1]);
    launch(M, K).unwrap();
    let element =
        |at: usize| (0..K).map(|i| a.0[at / 64 * K + i].to_f32() * b.0[i * 64 + at % 64].to_f32()).sum::<f32>();
    assert!((0..M * 64).map(element).eq(c.0));
}

#[test]
fn what_is_damaged_or_too_new_is_refused_with_the_cause() {
    let sample = fs::read(SAMPLE).unwrap();
    let refused = |bytes: &[u8], kind, cause: &str| {
        let error = Bundle::from_bytes(bytes).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    };
    refused(b"", ErrorKind::Damaged, "not a kernelc bundle");
    refused(b"\x7fELF and so on, for long enough to be a header", ErrorKind::Damaged, "not a kernelc bundle");
    refused(&sample[..20], ErrorKind::Damaged, "ends within its header");
    refused(&sample[..1000], ErrorKind::Damaged, &format!("has 1000 bytes instead of {}", sample.len()));
    for at in (8..16).chain(24..28).chain((28..sample.len()).step_by(97)) {
        let mut flipped = sample.clone();
        flipped[at] ^= 1 << (at % 8);
        refused(&flipped, ErrorKind::Damaged, "checksum");
    }
    let mut newer = sample.clone();
    newer[24] = 2;
    let sum = crc::Crc::<u64>::new(&crc::CRC_64_XZ).checksum(&newer[16..]);
    newer[8..16].copy_from_slice(&sum.to_le_bytes());
    refused(&newer, ErrorKind::TooNew, "format version 2, and this runtime reads up to 1");
    for path in ["no such file", env!("CARGO_MANIFEST_DIR")] {
        assert_eq!(Bundle::open(path).unwrap_err().kind(), ErrorKind::Unreadable);
    }
}

/// `KERNELC_FUZZ_CASES` and `KERNELC_FUZZ_SEED` make it a long run.
#[test]
fn the_reader_survives_fuzzing() {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    C_RUNTIME.iter().for_each(|(name, text)| fs::write(directory.join(name), text).unwrap());
    let (source, program) = (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fuzz.c"), directory.join("fuzz"));
    let mut compiler = Command::new("cc");
    compiler.args(["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", source, "-I"]).arg(directory);
    assert!(compiler.arg("-o").arg(&program).args(["-pthread", "-ldl", "-lm"]).status().unwrap().success());

    let setting = |name, default: u64| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (cases, seed) = (setting("KERNELC_FUZZ_CASES", 5000), setting("KERNELC_FUZZ_SEED", 1));
    let run = Command::new(program).args([SAMPLE, &cases.to_string(), &seed.to_string()]).output().unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    let opened: u64 = String::from_utf8_lossy(&run.stdout).trim().parse().unwrap();
    assert!((cases / 10..cases * 9 / 10).contains(&opened), "{opened} of {cases} opened, which tries too little");
}
