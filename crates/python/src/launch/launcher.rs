//! The function behind `kernel[grid](...)`.
//!
//! It takes Python's vector call directly. A method of PyO3's would first gather the arguments into a tuple and two
//! dicts, which is a fifth of a launch.

use std::panic::{self, AssertUnwindSafe};
use std::{ptr, slice};

use pyo3::exceptions::PyTypeError;
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit, ffi};

use super::binder::Binder;

#[pyclass(frozen, module = "kernelc._native")]
struct Launcher {
    binder: Py<Binder>,
    owner: Py<PyAny>,
}

#[pymethods]
impl Launcher {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.binder)?;
        visit.call(&self.owner)
    }
}

struct Definition(ffi::PyMethodDef);

// SAFETY: nothing writes to it.
unsafe impl Sync for Definition {}

static DEFINITION: Definition = Definition(ffi::PyMethodDef {
    ml_name: c"launch".as_ptr(),
    ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: entry },
    ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
    ml_doc: ptr::null(),
});

/// A function `(grid, /, *args, **kwargs)` that launches `owner`'s kernel.
#[pyfunction]
pub fn launcher(py: Python<'_>, binder: Py<Binder>, owner: Py<PyAny>) -> PyResult<Bound<'_, PyAny>> {
    let launcher = Bound::new(py, Launcher { binder, owner })?;
    let definition = ptr::from_ref(&DEFINITION.0).cast_mut();
    // SAFETY: the definition is static, and Python only reads it.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyCFunction_NewEx(definition, launcher.as_ptr(), ptr::null_mut())) }
}

unsafe extern "C" fn entry(
    launcher: *mut ffi::PyObject,
    values: *const *mut ffi::PyObject,
    positional: ffi::Py_ssize_t,
    names: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: Python calls this with the thread attached. Asking again would cost a twentieth of a launch.
    let py = unsafe { Python::assume_attached() };
    let launch = || {
        if positional == 0 {
            return Err(PyTypeError::new_err("a launch needs a grid"));
        }
        // SAFETY: Python passes the object that the function was made with, a tuple of names or null, and live
        // values for the positional arguments and then for each name.
        let (launcher, names, values) = unsafe {
            let names = Borrowed::from_ptr_or_opt(py, names).map(|names| names.cast_unchecked::<PyTuple>());
            let values = slice::from_raw_parts(values, positional as usize + names.map_or(0, |names| names.len()));
            let values = values.iter().map(move |&value| Borrowed::from_ptr(py, value).to_owned());
            (Borrowed::from_ptr(py, launcher).cast_unchecked::<Launcher>(), names, values)
        };
        let Launcher { binder, owner } = launcher.get();
        let keywords = names.iter().flat_map(|names| names.iter()).zip(values.clone().skip(positional as usize));
        let mut positional = values.take(positional as usize);
        let grid = positional.next().expect("there is a positional argument");
        binder.get().call(owner.bind(py), &grid, positional, keywords, None)
    };
    let result = panic::catch_unwind(AssertUnwindSafe(launch));
    result.unwrap_or_else(|_| Err(PanicException::new_err("the launcher panicked"))).map_or_else(
        |error| {
            error.restore(py);
            ptr::null_mut()
        },
        Bound::into_ptr,
    )
}
