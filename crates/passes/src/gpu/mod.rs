//! Lowers tile IR to the code of one GPU thread.

use kernelc_ir::{Function, GpuTarget, Loc};

use crate::LowerError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// A power of two, at most 32.
    pub warps: u32,
    /// How many iterations of a pipelined loop are in flight, where shared memory allows.
    pub stages: u32,
    /// The code may rely on conditions that only the launcher can check, as tensor maps do.
    pub tensor_maps: bool,
}

pub struct Lowered {
    /// Thread IR.
    pub function: Function,
    /// The stages that fitted.
    pub stages: u32,
}

pub fn lower(f: &Function, _: &GpuTarget, _: &Options) -> Result<Lowered, LowerError> {
    Err(f.diagnostic(Loc::UNKNOWN, "this build has no GPU lowering").into())
}
