//! The native module behind the Python package.

mod frontend;
mod launch;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    frontend::register(module)?;
    launch::register(module)?;
    Ok(())
}
