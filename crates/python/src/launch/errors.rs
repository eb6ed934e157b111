//! The Python exception for each of the compiler's errors.

use kernelc::Error;
use kernelc::ir::Diagnostic;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pub fn to_python(py: Python<'_>, error: impl Into<Error>) -> PyErr {
    build(py, error.into()).unwrap_or_else(|failure| failure)
}

fn build(py: Python<'_>, error: Error) -> PyResult<PyErr> {
    let class = |name| py.import("kernelc.errors")?.getattr(name);
    let located = |name, Diagnostic { message, trace }| {
        let trace: Vec<_> = trace.iter().map(|at| (&*at.file, &*at.function, at.line, at.column)).collect();
        class(name)?.call1((message, trace))
    };
    Ok(PyErr::from_value(match error {
        Error::Usage(message) => return Ok(PyValueError::new_err(message)),
        Error::Compile(diagnostic) => located("CompilationError", diagnostic)?,
        Error::Execution(diagnostic) => located("ExecutionError", diagnostic)?,
        Error::OutOfResources { resource, required, limit } => {
            class("OutOfResources")?.call1((required, limit, resource))?
        }
        Error::Assembler(messages) => class("PTXASError")?.call1((messages,))?,
        Error::NotCached(_) => class("NotCachedError")?.call1((error.to_string(),))?,
        Error::Cuda(_) => class("DriverError")?.call1((error.to_string(),))?,
        _ => class("InternalError")?.call1((error.to_string(),))?,
    }))
}
