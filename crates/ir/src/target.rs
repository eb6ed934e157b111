//! The machines, described as data.

use serde::{Deserialize, Serialize};

use crate::Scalar;

/// What an NVIDIA GPU offers. Passes ask for features and never compare `capability`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GpuTarget {
    /// The PTX target's number: 80, 89 or 90. Later cards run the PTX of an earlier one.
    pub capability: u32,
    /// The most shared memory that one block can have.
    pub shared_bytes: u32,
    /// Conversions to and from `f8e4m3` and `f8e5m2`, and `mma.sync` on them.
    pub fp8: bool,
    /// Arithmetic and atomics on `bf16`, beyond a fused multiply-add.
    pub bf16_arithmetic: bool,
    /// wgmma, TMA and stmatrix, which tie the code to `sm_90a`.
    pub hopper: bool,
}

impl GpuTarget {
    pub const SM_80: GpuTarget =
        GpuTarget { capability: 80, shared_bytes: 166_912, fp8: false, bf16_arithmetic: false, hopper: false };
    pub const SM_90: GpuTarget =
        GpuTarget { capability: 90, shared_bytes: 232_448, fp8: true, bf16_arithmetic: true, hopper: true };

    /// The target for a card of this compute capability (86 for 8.6), or `None` before 8.0.
    pub fn for_card(capability: u32, shared_bytes: u32) -> Option<GpuTarget> {
        let features = match capability {
            ..80 => return None,
            80..89 => GpuTarget::SM_80,
            89 => GpuTarget { capability, fp8: true, ..GpuTarget::SM_80 },
            90 => GpuTarget::SM_90,
            91.. => GpuTarget { hopper: false, ..GpuTarget::SM_90 },
        };
        Some(GpuTarget { shared_bytes, ..features })
    }

    /// The most bytes of `elem` that one atomic addition can take.
    pub fn atomic_add_bytes(&self, elem: Scalar) -> u32 {
        match elem {
            Scalar::F16 | Scalar::BF16 | Scalar::F32 if self.capability >= 90 => 16,
            Scalar::F16 => 4,
            _ => elem.bytes(),
        }
    }

    /// The name that PTX gives it, such as `sm_90a`.
    pub fn arch(&self) -> String {
        format!("sm_{}{}", self.capability, if self.hopper { "a" } else { "" })
    }
}

/// What a CPU offers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CpuTarget {
    /// LLVM's names for the platform, the processor and its features.
    pub triple: String,
    pub cpu: String,
    pub features: String,
    pub vector_bytes: u32,
    pub vector_registers: u32,
    /// A fused multiply-add instruction.
    pub fma: bool,
    /// Instructions that convert between `f16` and `f32`.
    pub f16_conversions: bool,
}

impl CpuTarget {
    pub fn is_x86(&self) -> bool {
        self.triple.starts_with("x86")
    }

    /// Whether the feature that LLVM calls `name` is on.
    pub fn has_feature(&self, name: &str) -> bool {
        self.features.split(',').any(|feature| feature.strip_prefix('+') == Some(name))
    }
}
