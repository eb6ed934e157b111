//! The function behind `kernel[grid](...)`.
//!
//! It takes Python's vector call directly. A method of PyO3's would first gather the arguments into a tuple and two
//! dicts, which is a fifth of a launch.

use std::panic::{self, AssertUnwindSafe};
use std::ptr;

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

static BIND: Definition = Definition(ffi::PyMethodDef {
    ml_name: c"bind".as_ptr(),
    ml_meth: ffi::PyMethodDefPointer { PyCFunction: bind },
    ml_flags: ffi::METH_O,
    ml_doc: ptr::null(),
});

static LAUNCH: Definition = Definition(ffi::PyMethodDef {
    ml_name: c"launch".as_ptr(),
    ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: launch },
    ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
    ml_doc: ptr::null(),
});

impl Definition {
    /// A new function that is passed `state` first, or null with an exception set.
    ///
    /// # Safety
    /// The thread must be attached, and `state` be what the function expects.
    unsafe fn function(&'static self, state: *mut ffi::PyObject) -> *mut ffi::PyObject {
        // SAFETY: the caller's promise. Python only reads the definition.
        unsafe { ffi::PyCFunction_NewEx(ptr::from_ref(&self.0).cast_mut(), state, ptr::null_mut()) }
    }
}

/// A function from a grid to the function that launches `owner`'s kernel on it.
#[pyfunction]
pub fn launcher(py: Python<'_>, binder: Py<Binder>, owner: Py<PyAny>) -> PyResult<Bound<'_, PyAny>> {
    let launcher = Bound::new(py, Launcher { binder, owner })?;
    // SAFETY: `bind` expects a launcher.
    unsafe { Bound::from_owned_ptr_or_err(py, BIND.function(launcher.as_ptr())) }
}

unsafe extern "C" fn bind(launcher: *mut ffi::PyObject, grid: *mut ffi::PyObject) -> *mut ffi::PyObject {
    // SAFETY: Python passes live objects with the thread attached, and `launch` expects this pair.
    unsafe {
        let pair = ffi::PyTuple_Pack(2, launcher, grid);
        let function = if pair.is_null() { pair } else { LAUNCH.function(pair) };
        ffi::Py_XDECREF(pair);
        function
    }
}

unsafe extern "C" fn launch(
    pair: *mut ffi::PyObject,
    values: *const *mut ffi::PyObject,
    positional: ffi::Py_ssize_t,
    names: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: Python calls this with the thread attached. Asking again would take a lock in every launch.
    let py = unsafe { Python::assume_attached() };
    let launch = || {
        // SAFETY: Python passes the pair that `bind` made, a tuple of names or null, and live values for the positional
        // arguments and then for each name.
        let (launcher, grid, names, value) = unsafe {
            let [launcher, grid] = [0, 1].map(|index| Borrowed::from_ptr(py, ffi::PyTuple_GetItem(pair, index)));
            let names = Borrowed::from_ptr_or_opt(py, names).map(|names| names.cast_unchecked::<PyTuple>());
            let value = move |index: usize| Borrowed::from_ptr(py, values.add(index).read()).to_owned();
            (launcher.cast_unchecked::<Launcher>(), grid, names, value)
        };
        let Launcher { binder, owner } = launcher.get();
        let keywords = names.iter().flat_map(|names| names.iter()).zip(positional as usize..);
        let keywords = keywords.map(|(name, index)| (name, value(index)));
        binder.get().call(owner.bind(py), &grid, (0..positional as usize).map(value), keywords, None)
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
