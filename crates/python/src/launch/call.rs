//! A TileLang call from start to finish: it reads the arguments, follows the plan, allocates and launches.

use std::sync::{Arc, Mutex, PoisonError};

use kernelc::call::{Axes, Call, Check, Geometry, Role, Values};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};
use smallvec::SmallVec;

use super::arguments::{Arguments, exchange_of, is_numpy};
use super::binder::mode;
use super::checked;
use super::errors::to_python;
use super::kind::Kind;
use super::program::{Kernel, Variant};
use super::tensor::{self, Device};

/// Reads a plan that `kernelc.tilelang._plan` wrote.
pub fn parse_plan(json: &str) -> PyResult<Call> {
    let mut reader = serde_json::Deserializer::from_str(json);
    // Python's own limit on recursion has already bounded the formulas.
    reader.disable_recursion_limit();
    serde::Deserialize::deserialize(&mut reader).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// How one argument is read.
enum Reading {
    Ignored,
    Number(Kind),
    /// A tensor, an integer or `None`, for its address.
    Address,
    /// With the element types that need no second look from Python.
    Tensor(Vec<Kind>),
}

/// A name, a position in the plan, a type, and for a tensor the types that its elements may have.
type InputFields = (String, usize, Option<String>, Option<Vec<String>>);

struct Input {
    name: String,
    /// Among the plan's parameters.
    position: usize,
    reading: Reading,
}

/// A plan with its kernels, for one device and one state of the settings.
#[pyclass(frozen, module = "kernelc._native")]
pub struct Prepared {
    call: Call,
    kernels: Vec<Py<Kernel>>,
    /// The outputs in order, then the workspaces: each one's position, and a function of its shape and any strides.
    allocators: Vec<(usize, Py<PyAny>)>,
    outputs: usize,
}

#[pymethods]
impl Prepared {
    #[new]
    fn new(
        plan: &str,
        kernels: Vec<Py<Kernel>>,
        allocators: Vec<(usize, Py<PyAny>)>,
        outputs: usize,
    ) -> PyResult<Self> {
        Ok(Prepared { call: parse_plan(plan)?, kernels, allocators, outputs })
    }
}

type Variants = SmallVec<[Arc<kernelc::Variant>; 2]>;

/// Calls one traced function. Its `owner` is a `JITKernel`, which it asks for whatever is new or rare.
#[pyclass(frozen, module = "kernelc._native")]
pub struct Caller {
    name: String,
    inputs: Vec<Input>,
    /// By the settings, the device, and whether outputs are NumPy's.
    prepared: Py<PyDict>,
    /// The settings, device and variants of the latest call.
    latest: Mutex<Option<(u32, Device, Variants)>>,
}

/// What a call has read so far.
struct Given<'a, 'py> {
    arguments: Arguments<'a, 'py>,
    /// The position of each of those among the plan's parameters.
    positions: SmallVec<[usize; 32]>,
    tensors: SmallVec<[(usize, Geometry); 8]>,
    has_memory: bool,
    has_numpy: bool,
}

impl<'a, 'py> Given<'a, 'py> {
    fn read(&mut self, owner: &Bound<'py, PyAny>, input: &'a Input, value: &Bound<'py, PyAny>) -> PyResult<()> {
        let py = owner.py();
        self.arguments.name = &input.name;
        match &input.reading {
            Reading::Ignored => return Ok(()),
            Reading::Tensor(_) if value.is_none() => return Ok(()),
            Reading::Number(kind) => self.arguments.add_as(value, *kind)?,
            Reading::Address if value.is_none() => self.arguments.add_as(&PyInt::new(py, 0), Kind::U64)?,
            Reading::Address if value.is_instance_of::<PyInt>() => self.arguments.add_as(value, Kind::U64)?,
            Reading::Address => self.add_tensor(owner, value)?,
            Reading::Tensor(accepted) => {
                let quickly = match exchange_of(value) {
                    // SAFETY: the table is that of this value's type.
                    Some(table) => unsafe { table.geometry(value) },
                    None => is_numpy(value).then(|| tensor::numpy_geometry(value)).flatten(),
                };
                self.has_numpy |= is_numpy(value);
                let geometry = match quickly.filter(|(element, _)| accepted.contains(element)) {
                    Some((_, geometry)) => self.arguments.add(value, None).map(|()| geometry)?,
                    None => {
                        let answer = owner.call_method1(intern!(py, "_read_tensor"), (&input.name, value))?;
                        let (shape, strides): (Vec<i64>, Vec<i64>) = answer.extract()?;
                        self.add_tensor(owner, value)?;
                        Geometry { shape: shape.into(), strides: strides.into() }
                    }
                };
                self.has_memory = true;
                self.tensors.push((input.position, geometry));
            }
        }
        self.positions.push(input.position);
        Ok(())
    }

    /// Adds a tensor of any element type.
    fn add_tensor(&mut self, owner: &Bound<'py, PyAny>, value: &Bound<'py, PyAny>) -> PyResult<()> {
        self.has_memory = true;
        // SAFETY: the table is that of this value's type.
        let is_exchanged = exchange_of(value).is_some_and(|table| unsafe { table.read(value) }.is_some());
        if is_exchanged || is_numpy(value) && tensor::read_numpy(value).is_some() {
            return self.arguments.add(value, None);
        }
        let (name, count) = (self.arguments.name, self.arguments.bits.len());
        self.arguments.add(&owner.call_method1(intern!(owner.py(), "_readable"), (value,))?, None)?;
        let is_pointer = self.arguments.leaves.last().and_then(|leaf| leaf.kind).is_some_and(Kind::is_pointer);
        if is_pointer && self.arguments.bits.len() == count + 1 {
            return Ok(());
        }
        Err(PyTypeError::new_err(format!("argument '{name}' must be a tensor, not {}", value.get_type().name()?)))
    }
}

#[pymethods]
impl Caller {
    #[new]
    fn new(py: Python<'_>, name: String, inputs: Vec<InputFields>) -> PyResult<Self> {
        let mut read = Vec::new();
        for (name, position, type_name, elements) in inputs {
            let reading = match (type_name.as_deref(), elements) {
                (None, _) => Reading::Ignored,
                (_, Some(names)) => {
                    Reading::Tensor(names.iter().map(|name| Kind::parse(name)).collect::<PyResult<_>>()?)
                }
                (Some("*void"), None) => Reading::Address,
                (Some(type_name), None) => Reading::Number(Kind::parse(type_name)?),
            };
            read.push(Input { name, position, reading });
        }
        Ok(Caller { name, inputs: read, prepared: PyDict::new(py).unbind(), latest: Mutex::default() })
    }

    /// Gives the one output, a list of several, or `None`.
    fn call<'py>(&self, owner: &Bound<'py, PyAny>, args: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let py = owner.py();
        if args.len() != self.inputs.len() {
            let names: Vec<_> = self.inputs.iter().map(|input| &*input.name).collect();
            let wanted = format!("{} arguments ({})", names.len(), names.join(", "));
            return Err(PyTypeError::new_err(format!("{}() takes {wanted} but {} were given", self.name, args.len())));
        }
        // Declared first, since the arguments borrow its names.
        let prepared: Bound<'py, Prepared>;
        let (numbers, positions, tensors) = (PyDict::new(py), SmallVec::new(), SmallVec::new());
        let mut given =
            Given { arguments: Arguments::new(&numbers), positions, tensors, has_memory: false, has_numpy: false };
        self.inputs.iter().zip(args).try_for_each(|(input, value)| given.read(owner, input, &value))?;
        let device = match given.has_memory {
            true => given.arguments.device(None)?,
            false => Device(owner.call_method0(intern!(py, "_default_device"))?.extract()?),
        };
        prepared = self.prepared(owner, device, given.has_numpy)?;
        let Prepared { call, allocators, outputs, .. } = prepared.get();

        let mut values = Values::unknown(call);
        given.positions.iter().zip(&given.arguments.bits).for_each(|(&position, &bits)| values.set(position, bits));
        let is_absent = |&&at: &&usize| call.params[at].role == Role::Given && !given.positions.contains(&at);
        if let Some(&absent) = call.steps.iter().flat_map(|step| &step.arguments).find(is_absent) {
            let name = &call.params[absent].name;
            return Err(PyTypeError::new_err(format!("argument '{name}' must be a tensor, since the kernel uses it")));
        }
        call.bind(&mut values, &given.tensors).map_err(PyValueError::new_err)?;
        if let Some(check) = call.failed_check(&values).map_err(PyValueError::new_err)? {
            return Err(refusal(py, check)?);
        }

        let mut allocated = SmallVec::<[_; 4]>::new();
        for (position, allocate) in allocators {
            let param = &call.params[*position];
            let tensor = param.tensor.as_ref().ok_or_else(|| PyTypeError::new_err("only a tensor is allocated"))?;
            let (shape, strides) = call.allocation(tensor, &values).map_err(PyValueError::new_err)?;
            let tuple = |numbers: Axes| PyTuple::new(py, numbers);
            let tensor = match strides {
                None => allocate.bind(py).call1((tuple(shape)?,))?,
                Some(strides) => allocate.bind(py).call1((tuple(shape)?, tuple(strides)?))?,
            };
            given.arguments.name = &param.name;
            given.add_tensor(owner, &tensor)?;
            given.positions.push(*position);
            allocated.push(tensor);
        }
        let variants = prepared.get().launch(&numbers, &mut given, values, device)?;
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some((mode(), device, variants));
        Ok(match &allocated[..*outputs] {
            [] => py.None().into_bound(py),
            [only] => only.clone(),
            several => PyList::new(py, several)?.into_any(),
        })
    }

    /// The device and variants of the latest call, if the settings are still the same.
    fn latest(&self) -> Option<(i32, Vec<Variant>)> {
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let (_, device, variants) = latest.filter(|latest| latest.0 == mode())?;
        Some((device.0, variants.into_iter().map(Variant).collect()))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.prepared)
    }
}

impl Caller {
    fn prepared<'py>(
        &self,
        owner: &Bound<'py, PyAny>,
        device: Device,
        for_numpy: bool,
    ) -> PyResult<Bound<'py, Prepared>> {
        let (py, key) = (owner.py(), u64::from(mode()) << 32 | ((device.0 + 1) as u64) << 1 | u64::from(for_numpy));
        let known = self.prepared.bind(py);
        let prepared = match known.get_item(key)? {
            Some(prepared) => prepared,
            None => known.call_method1("setdefault", (key, owner.call_method1("_prepare", (device.0, for_numpy))?))?,
        };
        Ok(prepared.cast_into()?)
    }
}

impl Prepared {
    fn launch(
        &self,
        numbers: &Bound<'_, PyDict>,
        given: &mut Given,
        mut values: Values,
        device: Device,
    ) -> PyResult<Variants> {
        let (py, Given { arguments, positions, .. }) = (numbers.py(), given);
        // This gives pinned host memory the addresses that a GPU knows it by.
        let queue = arguments.queue(device, None)?;
        positions.iter().zip(&arguments.bits).for_each(|(&position, &bits)| values.set(position, bits));
        let read_only =
            || positions.iter().zip(&arguments.leaves).filter(|(_, leaf)| leaf.kind.is_some_and(Kind::is_read_only));

        // Whatever can be refused is, before any kernel runs.
        let (mut launches, mut variants) = (SmallVec::<[_; 2]>::new(), Variants::new());
        for (step, kernel) in self.call.steps.iter().zip(&self.kernels) {
            let kernel = &kernel.get().kernel;
            for (position, _) in read_only() {
                if step.arguments.iter().zip(kernel.parameters()).any(|(at, param)| at == position && param.is_written)
                {
                    let name = &self.call.params[*position].name;
                    return Err(PyValueError::new_err(format!(
                        "argument '{name}' is read-only, but the kernel writes to it"
                    )));
                }
            }
            let (bits, grid) = self.call.launch_of(step, &values).map_err(PyValueError::new_err)?;
            variants.push(match kernel.ready_variant(&bits) {
                Some(variant) => variant,
                None => py.detach(|| kernel.variant(&bits)).map_err(|error| to_python(py, error))?,
            });
            launches.push((step, kernel, bits, grid.unwrap_or_default()));
        }
        if !checked::is_enabled() {
            let run = || {
                variants.iter().zip(&launches).try_for_each(|(variant, (.., bits, grid))| {
                    // SAFETY: none. As in Triton, a kernel's author answers for its accesses.
                    unsafe { variant.launch(*grid, bits, queue) }.map(drop)
                })
            };
            return py.detach(run).map(|()| variants).map_err(|error| to_python(py, error));
        }
        for (step, kernel, bits, grid) in launches {
            let mut own = Arguments::new(numbers);
            for (index, tensor) in &arguments.tensors {
                let position = Some(positions[*index]).filter(|&position| self.call.params[position].tensor.is_some());
                own.tensors
                    .extend(step.arguments.iter().position(|&at| Some(at) == position).map(|at| (at, tensor.clone())));
            }
            own.bits = bits;
            checked::launch(py, kernel, grid, &own, queue)?;
        }
        Ok(variants)
    }
}

fn refusal(py: Python<'_>, Check { condition, trace }: &Check) -> PyResult<PyErr> {
    if trace.is_empty() {
        return Ok(PyValueError::new_err(condition.text.clone()));
    }
    let class = py.import("kernelc.errors")?.getattr("ExecutionError")?;
    Ok(PyErr::from_value(class.call1((&condition.text, trace.clone()))?))
}
