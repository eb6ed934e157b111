//! The machines that kernels are compiled for, and their names.

use std::fmt;
use std::str::FromStr;

use kernelc_ir::GpuTarget;
use kernelc_runtime::cuda;

use crate::Error;

/// The processors that code can be made for without one at hand.
const PROCESSORS: [&str; 5] = ["x86-64-v4", "x86-64-v3", "x86-64-v2", "x86-64", "aarch64"];

/// What a kernel is compiled for. Besides the variants and [`Target::cuda`], `parse` takes these names, and a target
/// displays as its name:
///
/// | Name | Target |
/// |---|---|
/// | `cpu`, `interpreter` | as the variants |
/// | `sm_80`, `sm_86`, `sm_90`, … | a GPU of that compute capability, which need not be present |
/// | `simulated-sm_80`, `simulated-sm_90`, … | that GPU's code, run by the simulator on host memory |
/// | `x86-64`, `x86-64-v2` to `x86-64-v4`, `aarch64` | processors on Linux, for listings and bundles only |
/// | `mlir` | this processor, by way of MLIR's own passes; it needs the feature `mlir` |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// The processor that this process runs on.
    Cpu,
    /// The function as it was built, run by the reference interpreter on host memory.
    Interpreter,
    /// Code that uses `features`, assembled for a card of this compute capability (86 for 8.6).
    #[doc(hidden)]
    Gpu { features: GpuTarget, capability: u32 },
    #[doc(hidden)]
    Simulator(GpuTarget),
    #[doc(hidden)]
    Processor(&'static str),
    #[doc(hidden)]
    Mlir,
}

impl Target {
    /// Everything that this CUDA device offers.
    pub fn cuda(device: usize) -> Result<Target, Error> {
        let device = cuda::device(device)?;
        Ok(Target::Gpu { features: device.target()?, capability: device.capability })
    }

    /// The most shared memory that a block can have on a card of this compute capability.
    #[doc(hidden)]
    pub fn shared_bytes_of(capability: u32) -> u32 {
        match capability {
            80 | 87 => GpuTarget::SM_80.shared_bytes,
            90 | 100 | 103 | 110 => GpuTarget::SM_90.shared_bytes,
            // The least that any card has.
            _ => 101_376,
        }
    }

    pub(crate) fn gpu(self) -> Option<GpuTarget> {
        match self {
            Target::Gpu { features, .. } | Target::Simulator(features) => Some(features),
            Target::Cpu | Target::Interpreter | Target::Processor(_) | Target::Mlir => None,
        }
    }

    /// What it means in a bundle, which must run on other machines too.
    pub(crate) fn for_export(self) -> Vec<Target> {
        match self {
            Target::Cpu if cfg!(target_arch = "aarch64") => vec![Target::Processor("aarch64")],
            Target::Cpu => ["x86-64-v4", "x86-64-v3", "x86-64"].map(Target::Processor).into(),
            _ => vec![self],
        }
    }
}

/// The features and capability of the card called `sm_…`.
fn card(name: &str) -> Option<(GpuTarget, u32)> {
    let capability =
        if name == "sm_90a" { 90 } else { name.strip_prefix("sm_")?.parse().ok().filter(|&n| n < 1000)? };
    Some((GpuTarget::for_card(capability, Target::shared_bytes_of(capability))?, capability))
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Target, Error> {
        let mut fixed =
            [Target::Cpu, Target::Interpreter, Target::Mlir].into_iter().chain(PROCESSORS.map(Target::Processor));
        let found = fixed
            .find(|target| target.to_string() == name)
            .or_else(|| card(name).map(|(features, capability)| Target::Gpu { features, capability }))
            .or_else(|| Some(Target::Simulator(card(name.strip_prefix("simulated-")?)?.0)));
        found.ok_or_else(|| {
            let processors = PROCESSORS.join(", ");
            Error::Usage(format!(
                "there is no target '{name}': use cpu, {processors}, or a GPU from sm_80 on, such as sm_90"
            ))
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Target::Cpu => f.write_str("cpu"),
            Target::Interpreter => f.write_str("interpreter"),
            Target::Gpu { capability, .. } => write!(f, "sm_{capability}"),
            Target::Simulator(features) => write!(f, "simulated-sm_{}", features.capability),
            Target::Processor(name) => f.write_str(name),
            Target::Mlir => f.write_str("mlir"),
        }
    }
}
