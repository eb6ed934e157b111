//! Makes the linker take zstd and libffi, which LLVM asks for, from static archives, so that the wheel stands alone.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let arch = env::var("CARGO_CFG_TARGET_ARCH").expect("cargo sets the target");
    let system = Path::new("/usr/lib").join(format!("{arch}-linux-gnu"));
    for (archive, name) in [("libzstd.a", "libzstd.a"), ("libffi_pic.a", "libffi.a")] {
        // Without the archive the shared library is used, which serves everything but a portable wheel.
        if system.join(archive).exists() {
            fs::copy(system.join(archive), out.join(name)).expect("OUT_DIR is writable");
        }
    }
    println!("cargo::rustc-link-search=native={}", out.display());
    // The disk cache is keyed on the build id.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--build-id");
}
