//! Build, compile and launch tile kernels on NVIDIA GPUs and CPUs.
