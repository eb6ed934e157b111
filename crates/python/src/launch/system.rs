//! The disk cache and the machine's devices, for Python.

use std::path::PathBuf;

use kernelc::{CacheKey, cuda};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::errors::to_python;

#[pyclass(frozen, module = "kernelc._native")]
pub struct Cache(pub kernelc::Cache);

#[pymethods]
impl Cache {
    #[new]
    fn new(directory: PathBuf, limit_bytes: u64) -> Cache {
        let mut cache = kernelc::Cache::new(directory);
        cache.limit_bytes = limit_bytes;
        Cache(cache)
    }

    fn load(&self, key: &str) -> Option<Vec<u8>> {
        self.0.load(CacheKey::of(&[key.as_bytes()]))?.pop()
    }

    /// Whether it worked.
    fn store(&self, key: &str, value: &[u8]) -> bool {
        self.0.store(CacheKey::of(&[key.as_bytes()]), &[value]).is_ok()
    }

    fn usage(&self) -> (u64, u64) {
        self.0.usage()
    }

    fn clear(&self) -> PyResult<()> {
        Ok(self.0.clear()?)
    }
}

#[pyfunction]
pub fn add_package_directories(directories: Vec<PathBuf>) {
    kernelc::add_package_directories(directories);
}

#[pyfunction]
pub fn build_id() -> &'static [u8] {
    kernelc::build_id().unwrap_or_default()
}

#[pyfunction]
pub fn cpu_name() -> &'static str {
    &kernelc::cpu::target().cpu
}

#[pyfunction]
pub fn cpu_thread_count() -> usize {
    kernelc::cpu::thread_count()
}

/// Zero if there is no driver that works.
#[pyfunction]
pub fn device_count(py: Python<'_>) -> usize {
    py.detach(|| cuda::driver().map_or(0, |driver| driver.devices.len()))
}

/// Under the names that Triton gives them, and a few more.
#[pyfunction]
pub fn device_properties(py: Python<'_>, index: usize) -> PyResult<Bound<'_, PyDict>> {
    let device = py.detach(|| cuda::device(index)).map_err(|error| to_python(py, error))?;
    let properties = PyDict::new(py);
    properties.set_item("name", &device.name)?;
    for (name, value) in [
        ("capability", device.capability),
        ("max_shared_mem", device.shared_bytes),
        ("max_num_regs", device.registers_per_block),
        ("multiprocessor_count", device.multiprocessors),
        ("warpSize", 32),
        ("sm_clock_rate", device.clock_khz),
        ("mem_clock_rate", device.memory_clock_khz),
        ("mem_bus_width", device.memory_bus_bits),
    ] {
        properties.set_item(name, value)?;
    }
    Ok(properties)
}

#[pyfunction]
pub fn synchronize(py: Python<'_>, index: usize) -> PyResult<()> {
    py.detach(|| cuda::device(index)?.synchronize()).map_err(|error| to_python(py, error))
}
