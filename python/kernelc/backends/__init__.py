"""The machines that kernels are compiled for."""
