//! The launch side: from `kernel[grid](*args, **kwargs)` to the runtime, without running Python code when warm.

mod arguments;
mod binder;
mod brevity;
mod call;
mod call_key;
mod checked;
mod errors;
mod export;
mod grid;
mod kind;
mod launcher;
mod program;
mod system;
mod tensor;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    kernelc::cpu::watch_forks();
    module.add_class::<binder::Binder>()?;
    module.add_class::<call::Caller>()?;
    module.add_class::<call::Prepared>()?;
    module.add_class::<program::Kernel>()?;
    module.add_class::<program::Program>()?;
    module.add_class::<program::Variant>()?;
    module.add_class::<system::Cache>()?;
    module.add_function(wrap_pyfunction!(binder::set_mode, module)?)?;
    module.add_function(wrap_pyfunction!(launcher::launcher, module)?)?;
    module.add_function(wrap_pyfunction!(call_key::call_key, module)?)?;
    module.add_function(wrap_pyfunction!(export::parameters_of_ir, module)?)?;
    module.add_function(wrap_pyfunction!(export::write_bundle, module)?)?;
    module.add_function(wrap_pyfunction!(tensor::read_dlpack, module)?)?;
    module.add_function(wrap_pyfunction!(system::add_package_directories, module)?)?;
    module.add_function(wrap_pyfunction!(system::build_id, module)?)?;
    module.add_function(wrap_pyfunction!(system::cpu_name, module)?)?;
    module.add_function(wrap_pyfunction!(system::cpu_thread_count, module)?)?;
    module.add_function(wrap_pyfunction!(system::device_count, module)?)?;
    module.add_function(wrap_pyfunction!(system::device_properties, module)?)?;
    module.add_function(wrap_pyfunction!(system::synchronize, module)?)
}

/// Calls a function of `kernelc.runtime._arguments`, which handles the values that are too rare to be native.
fn ask_python<'py>(
    py: Python<'py>,
    function: &Bound<'py, pyo3::types::PyString>,
    arguments: impl pyo3::call::PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: pyo3::sync::PyOnceLock<Py<PyModule>> = pyo3::sync::PyOnceLock::new();
    let module = MODULE.get_or_try_init(py, || py.import("kernelc.runtime._arguments").map(Bound::unbind))?;
    module.bind(py).call_method1(function, arguments)
}
