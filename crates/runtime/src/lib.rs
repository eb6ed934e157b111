//! Runs launch plans: the CUDA driver, CPU threads and the disk cache.
