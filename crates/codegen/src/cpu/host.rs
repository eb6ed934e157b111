//! What this processor offers.

use std::sync::OnceLock;

use inkwell::targets::TargetMachine;
use kernelc_ir::CpuTarget;

/// The processor that this process runs on.
pub fn host_cpu() -> CpuTarget {
    static HOST: OnceLock<CpuTarget> = OnceLock::new();
    HOST.get_or_init(detect).clone()
}

fn detect() -> CpuTarget {
    let listed = TargetMachine::get_host_cpu_features().to_string();
    // LLVM lists them in the order of a hash table, and the list is part of cache keys.
    let mut features: Vec<&str> = listed.split(',').collect();
    features.sort_unstable();
    let has = |feature: &str| features.iter().any(|listed| listed.strip_prefix('+') == Some(feature));
    let (vector_bytes, vector_registers) = match () {
        () if ["avx512f", "avx512bw", "avx512dq", "avx512vl"].into_iter().all(has) => (64, 32),
        () if has("avx2") => (32, 16),
        () => (16, 16),
    };
    CpuTarget {
        triple: format!("{}-unknown-linux-gnu", std::env::consts::ARCH),
        cpu: TargetMachine::get_host_cpu_name().to_string(),
        features: features.join(","),
        vector_bytes,
        vector_registers,
        fma: has("fma"),
        f16_conversions: has("f16c"),
    }
}
