//! A short run of the fuzzer, and the cases that it has found.

use std::process::Command;

fn fuzz(arguments: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kernelc-fuzz"));
    let output = command.args(["--out", env!("CARGO_TARGET_TMPDIR")]).args(arguments).output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{out}{err}");
    out.into_owned()
}

#[test]
fn random_kernels_agree_with_the_interpreter() {
    fuzz(&["--count", "200", "--backends", "optimized:4,checked:2,cpu,sm_80/sm_90"]);
}

#[test]
fn random_matmuls_agree_with_the_interpreter() {
    fuzz(&["--matmuls", "--seed", "1000", "--count", "20", "--backends", "cpu,sm_80,sm_90"]);
}

#[test]
fn other_processors_agree_with_the_interpreter() {
    fuzz(&["--backends", "neon,avx2", "--seed", "2000", "--count", "25"]);
    fuzz(&["--backends", "neoverse,sse2", "--seed", "3000", "--count", "10"]);
    fuzz(&["--backends", "neoverse,avx2", "--matmuls", "--seed", "4023", "--count", "8"]);
}

#[test]
fn long_rows_agree_with_the_interpreter() {
    fuzz(&["--rows", "--count", "12"]);
}

#[test]
fn saved_cases_stay_fixed() {
    let cases = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/cases")).unwrap();
    let paths: Vec<String> = cases.map(|entry| entry.unwrap().path().display().to_string()).collect();
    let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
    fuzz(&paths);
    fuzz(&[&["--backends", "avx2"], &paths[..]].concat());
}

/// These seeds have drafts with tensors of 10 and 170 GB.
#[test]
fn tensors_fit_in_memory() {
    for seed in ["1029809", "1034820"] {
        let case = fuzz(&["--print", "--seed", seed, "--count", "1"]);
        let lengths = case.split("len:").skip(1).map(|rest| rest.split(',').next().unwrap().parse::<u64>().unwrap());
        assert!((1..=1 << 28).contains(&lengths.sum::<u64>()), "{case}");
    }
}
