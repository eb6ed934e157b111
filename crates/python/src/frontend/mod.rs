//! What the languages are built on: a checked binding of the IR builder, and a walker of Python syntax.

mod builder;
mod syntax;
mod walker;

use kernelc::ir;
use pyo3::prelude::*;

/// Runs one level of a recursion, or one whole walk of a function's regions, on a new stack if little is left of this
/// one. The thread stays the same, because a kernel's compile-time Python code may use what is local to it.
fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(1 << 20, 16 << 20, work)
}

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
        with_stack(|| self.0.to_string())
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Function>()?;
    module.add_class::<builder::Builder>()?;
    module.add_class::<syntax::Syntax>()?;
    module.add_function(wrap_pyfunction!(walker::inline, module)?)
}
