//! Binds a call's arguments to a kernel's parameters, finds the program for them, and launches it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use smallvec::{SmallVec, smallvec};

use super::arguments::Arguments;
use super::kind::Kind;
use super::program::Program;
use super::tensor::Device;
use super::{checked, grid};

/// Stands for the values of all the settings that affect code.
static MODE: AtomicU32 = AtomicU32::new(0);

pub fn mode() -> u32 {
    MODE.load(Relaxed)
}

#[pyfunction]
pub fn set_mode(mode: u32, check: bool) {
    checked::ENABLED.store(check, Relaxed);
    MODE.store(mode, Relaxed);
}

/// A kernel's parameter, or one of the launch options that follow them.
struct Slot {
    name: String,
    keyword: Py<PyString>,
    constant: bool,
    declared: Option<Kind>,
    default: Option<Py<PyAny>>,
}

/// A value for each slot that has one.
type Values<'py> = SmallVec<[Option<Bound<'py, PyAny>>; 48]>;

#[pyclass(frozen, module = "kernelc._native")]
pub struct Binder {
    name: String,
    slots: Vec<Slot>,
    param_count: usize,
    /// See [`Arguments::new`].
    numbers: Py<PyDict>,
    /// A [`Program`] for each key. `True` means that it depends on which integers equal one, which a longer key says.
    #[pyo3(get)]
    programs: Py<PyDict>,
}

#[pymethods]
impl Binder {
    /// Each parameter is its name, whether it is a constexpr, and its annotated type.
    #[new]
    fn new(
        name: String,
        params: Vec<(String, bool, Option<String>)>,
        defaults: &Bound<'_, PyDict>,
        options: Vec<String>,
    ) -> PyResult<Binder> {
        let (py, param_count) = (defaults.py(), params.len());
        let mut slots = Vec::<Slot>::new();
        for (name, constant, declared) in params.into_iter().chain(options.into_iter().map(|name| (name, true, None))) {
            let keyword = PyString::intern(py, &name);
            if slots.iter().all(|slot| slot.name != name) {
                let (declared, default) =
                    (declared.as_deref().map(Kind::parse).transpose()?, defaults.get_item(&keyword)?);
                slots.push(Slot {
                    name,
                    keyword: keyword.unbind(),
                    constant,
                    declared,
                    default: default.map(Bound::unbind),
                });
            }
        }
        let (numbers, programs) = (PyDict::new(py).unbind(), PyDict::new(py).unbind());
        Ok(Binder { name, slots, param_count, numbers, programs })
    }

    /// Launches `owner`'s kernel, and gives the `CompiledKernel`.
    #[pyo3(signature = (owner, grid, args, kwargs, device = None))]
    fn launch<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        grid: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
        device: Option<i32>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.call(owner, grid, args.iter(), kwargs.iter(), device.map(Device))
    }

    /// The program for a call, and the arguments to ask it for a variant with.
    fn prepare<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<(Bound<'py, Program>, Vec<u64>)> {
        let mut values = smallvec![None; self.slots.len()];
        self.bind(owner.py(), &mut values, args.iter(), kwargs.iter())?;
        let mut arguments = Arguments::new(self.numbers.bind(owner.py()));
        self.read(&values, &mut arguments)?;
        let device = arguments.device(None)?;
        Ok((self.program(owner, &values, &mut arguments, device)?, arguments.bits.to_vec()))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.slots.iter().try_for_each(|slot| visit.call(&slot.default))?;
        visit.call(&self.numbers)?;
        visit.call(&self.programs)
    }
}

impl Binder {
    pub fn call<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        grid: &Bound<'py, PyAny>,
        args: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
        kwargs: impl Iterator<Item = (Bound<'py, PyAny>, Bound<'py, PyAny>)>,
        device: Option<Device>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = owner.py();
        let mut values = smallvec![None; self.slots.len()];
        self.bind(py, &mut values, args, kwargs)?;
        let grid = if grid.is_instance_of::<PyTuple>() || !grid.is_callable() {
            grid::read(grid)?
        } else {
            grid::read(&grid.call1((self.by_name(py, &values[..self.param_count])?,))?)?
        };
        let mut arguments = Arguments::new(self.numbers.bind(py));
        self.read(&values, &mut arguments)?;
        let device = arguments.device(device)?;
        let queue = arguments.queue(device, None)?;
        self.program(owner, &values, &mut arguments, device)?.get().launch(py, grid, &arguments, queue)
    }

    fn bind<'py>(
        &self,
        py: Python<'py>,
        values: &mut Values<'py>,
        args: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
        kwargs: impl Iterator<Item = (Bound<'py, PyAny>, Bound<'py, PyAny>)>,
    ) -> PyResult<()> {
        let name = &self.name;
        if args.len() > self.param_count {
            let message = format!("{name}() takes {} arguments but {} were given", self.param_count, args.len());
            return Err(PyTypeError::new_err(message));
        }
        values.iter_mut().zip(args).for_each(|(slot, value)| *slot = Some(value));
        for (keyword, value) in kwargs {
            // Keywords in source text are interned, so their addresses nearly always settle it.
            let by_text =
                || self.slots.iter().position(|slot| keyword.extract().is_ok_and(|text: &str| text == slot.name));
            let Some(index) = self.slots.iter().position(|slot| slot.keyword.is(&keyword)).or_else(by_text) else {
                return Err(PyKeyError::new_err(format!("{name}() has no parameter or launch option named {keyword}")));
            };
            if values[index].replace(value).is_some() {
                return Err(PyTypeError::new_err(format!("{name}() got multiple values for argument '{keyword}'")));
            }
        }
        for (slot, value) in self.slots.iter().zip(values).take(self.param_count).filter(|(_, value)| value.is_none()) {
            let missing = || PyTypeError::new_err(format!("{name}() is missing the argument '{}'", slot.name));
            *value = Some(slot.default.as_ref().ok_or_else(missing)?.bind(py).clone());
        }
        Ok(())
    }

    fn by_name<'py>(&self, py: Python<'py>, values: &[Option<Bound<'py, PyAny>>]) -> PyResult<Bound<'py, PyDict>> {
        let named = PyDict::new(py);
        for (slot, value) in self.slots.iter().zip(values) {
            value.iter().try_for_each(|value| named.set_item(&slot.keyword, value))?;
        }
        Ok(named)
    }

    fn read<'a, 'py>(&'a self, values: &Values<'py>, arguments: &mut Arguments<'a, 'py>) -> PyResult<()> {
        for (index, (slot, value)) in self.slots.iter().zip(values).enumerate() {
            let Some(value) = value else { continue };
            arguments.name = &slot.name;
            match index.checked_sub(self.param_count) {
                Some(option) => arguments.add_option(option, value)?,
                None if slot.constant => arguments.add_constant(value)?,
                None => arguments.add(value, slot.declared)?,
            }
        }
        Ok(())
    }

    /// Finds the program, or has `owner` build it, and drops the arguments that it has made constants of.
    fn program<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        values: &Values<'py>,
        arguments: &mut Arguments<'_, 'py>,
        device: Device,
    ) -> PyResult<Bound<'py, Program>> {
        let (py, programs) = (owner.py(), self.programs.bind(owner.py()));
        arguments.key.extend_from_slice(&device.0.to_le_bytes());
        arguments.key.extend_from_slice(&MODE.load(Relaxed).to_le_bytes());
        let key = PyBytes::new(py, &arguments.key);
        let longer_key = || {
            let ones = arguments.bits.iter().map(|&bits| u8::from(bits == 1));
            PyBytes::new(py, &arguments.key.iter().copied().chain(ones).collect::<Vec<_>>())
        };
        let found = match programs.get_item(&key)?.map(Bound::cast_into_exact::<Program>) {
            Some(Err(_)) => programs.get_item(longer_key())?.and_then(|found| found.cast_into_exact().ok()),
            found => found.and_then(Result::ok),
        };
        let program = match found {
            Some(program) if program.get().is_current(py)? => program,
            _ => {
                let leaves = arguments.leaves.iter();
                let leaves: Vec<_> = leaves
                    .map(|leaf| leaf.kind.map(|kind| (kind.name(), kind.is_read_only(), leaf.position)))
                    .collect();
                let built = owner.call_method1(intern!(py, "_build"), (self.by_name(py, values)?, leaves, device.0))?;
                let program = built.cast_into::<Program>()?;
                if program.get().folded.is_empty() {
                    programs.set_item(key, &program)?;
                } else {
                    programs.set_item(key, true)?;
                    programs.set_item(longer_key(), &program)?;
                }
                program
            }
        };
        program.get().folded.iter().rev().for_each(|&position| _ = arguments.bits.remove(position));
        for (position, _) in &mut arguments.tensors {
            *position -= program.get().folded.partition_point(|folded| folded < position);
        }
        Ok(program)
    }
}
