//! Joins the C runtime's parts into the one file that users get, and compiles that.

use std::path::PathBuf;
use std::{env, fs};

/// Each uses only what comes before it.
const PARTS: [&str; 7] = ["bundle", "program", "reader", "threads", "cpu", "cuda", "launch"];

fn main() {
    println!("cargo::rerun-if-changed=c");
    let parts = PARTS.map(|part| fs::read_to_string(format!("c/{part}.c")).expect("the crate has its sources"));
    let joined = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("kernelc.c");
    fs::write(&joined, parts.join("\n")).expect("OUT_DIR is writable");
    cc::Build::new().file(joined).include("c").std("c11").compile("kernelc");
}
