//! What processors offer: this one, and the ones that code can be made for ahead of time.

use std::sync::OnceLock;

use inkwell::targets::TargetMachine;
use kernelc_ir::CpuTarget;

/// The processor that this process runs on.
pub fn host_cpu() -> CpuTarget {
    static HOST: OnceLock<CpuTarget> = OnceLock::new();
    let detect = || {
        // This lets the whole test suite run as it would on an older processor.
        let older = std::env::var("KERNELC_TEST_CPU").ok().filter(|_| cfg!(debug_assertions));
        if let Some(older) = older.and_then(|name| named_cpu(&name)) {
            return older;
        }
        let listed = TargetMachine::get_host_cpu_features().to_string();
        // LLVM lists them in the order of a hash table, and the list is part of cache keys.
        let mut features: Vec<&str> = listed.split(',').collect();
        features.sort_unstable();
        describe(std::env::consts::ARCH, &TargetMachine::get_host_cpu_name().to_string(), features.join(","))
    };
    HOST.get_or_init(detect).clone()
}

/// `x86-64`, `x86-64-v2`, `x86-64-v3` (AVX2), `x86-64-v4` (AVX-512), or `aarch64` (Armv8.0), on Linux.
pub fn named_cpu(name: &str) -> Option<CpuTarget> {
    // The name implies these features. They are listed because passes ask for them.
    let (architecture, cpu, features) = match name {
        "x86-64" | "x86-64-v2" => ("x86_64", name, ""),
        "x86-64-v3" => ("x86_64", name, "+avx2,+f16c,+fma"),
        "x86-64-v4" => ("x86_64", name, "+avx2,+avx512bw,+avx512dq,+avx512f,+avx512vl,+f16c,+fma"),
        "aarch64" => ("aarch64", "generic", "+neon"),
        _ => return None,
    };
    Some(describe(architecture, cpu, features.into()))
}

fn describe(architecture: &str, cpu: &str, features: String) -> CpuTarget {
    let (triple, arm) = (format!("{architecture}-unknown-linux-gnu"), architecture == "aarch64");
    let has = |feature: &str| features.split(',').any(|listed| listed.strip_prefix('+') == Some(feature));
    let (vector_bytes, vector_registers) = match () {
        () if arm => (16, 32),
        () if ["avx512f", "avx512bw", "avx512dq", "avx512vl"].into_iter().all(has) => (64, 32),
        () if has("avx2") => (32, 16),
        () => (16, 16),
    };
    let (fma, f16_conversions) = (arm || has("fma"), arm || has("f16c"));
    CpuTarget { triple, cpu: cpu.into(), features, vector_bytes, vector_registers, fma, f16_conversions }
}
