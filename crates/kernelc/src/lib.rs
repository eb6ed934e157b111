//! Build, compile and launch tile kernels on NVIDIA GPUs and CPUs.

pub use kernelc_ir as ir;
