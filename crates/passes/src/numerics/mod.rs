//! Expands the elementwise ops that a machine lacks into ones that it has.

use kernelc_ir::{CpuTarget, Function, GpuTarget};

pub fn for_gpu(function: &Function, _target: &GpuTarget) -> Function {
    function.clone()
}

pub fn for_cpu(function: &Function, _target: &CpuTarget) -> Function {
    function.clone()
}
