//! What the languages are built on: a checked binding of the IR builder, and a walker of Python syntax.

mod builder;
mod syntax;
mod walker;

use kernelc::ir;
use pyo3::prelude::*;

/// A kernel in verified tile IR.
#[pyclass(frozen, module = "kernelc._native")]
pub struct Function(pub(crate) ir::Function);

#[pymethods]
impl Function {
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Function>()?;
    module.add_class::<builder::Builder>()?;
    module.add_class::<syntax::Syntax>()?;
    module.add_function(wrap_pyfunction!(walker::inline, module)?)
}
