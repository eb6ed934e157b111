//! Turns Python values into a launch's arguments, and into a key that tells apart all that need different tile IR.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use kernelc::ir::float;
use kernelc::{Queue, cuda};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use pyo3::{ffi, intern};
use smallvec::SmallVec;

use super::kind::Kind;
use super::tensor::{self, Device, Exchange, Tensor};
use super::{ask_python, checked, errors};

const MAX_DEPTH: u32 = 32;

/// What follows in a key. A run-time argument is just its [`Kind`], which is below these.
#[repr(u8)]
enum Tag {
    None = 128,
    False,
    True,
    Int,
    Float,
    Sequence,
    Object,
    Descriptor,
    Option,
}

/// How the values of a Python type are passed. `_arguments.Passing` has the same numbers.
#[derive(Clone, Copy)]
enum Passing {
    Constant,
    /// A `tl.constexpr`.
    Wrapped,
    Bool,
    Int,
    Float,
    Descriptor,
    NumPy,
    /// Any other tensor, or a value for Python to refuse.
    Other,
    Exchange(&'static Exchange),
}

/// One argument that is not a tuple, or one such member of a tuple.
pub struct Leaf {
    /// `None` for a constant, and the base's for a descriptor.
    pub kind: Option<Kind>,
    /// Its index in [`Arguments::bits`].
    pub position: u32,
}

pub struct Arguments<'a, 'py> {
    pub key: SmallVec<[u8; 256]>,
    /// One for each parameter of the tile IR.
    pub bits: SmallVec<[u64; 32]>,
    pub leaves: SmallVec<[Leaf; 32]>,
    /// The parameter being read, for messages.
    pub name: &'a str,
    /// A number for each constant that a key does not spell out.
    numbers: &'a Bound<'py, PyDict>,
    /// The GPU of the tensors so far, and the first argument on it.
    gpu: Option<(Device, &'a str)>,
    /// The positions and names of tensors in host memory.
    on_host: SmallVec<[(usize, &'a str); 8]>,
    stand_in: Option<&'a str>,
    /// The library whose current stream to use.
    exchange: Option<&'static Exchange>,
    owners: Vec<Bound<'py, PyAny>>,
    /// In checked mode, the tensors and their indices in `bits`.
    pub tensors: Vec<(usize, Bound<'py, PyAny>)>,
}

impl<'a, 'py> Arguments<'a, 'py> {
    pub fn new(numbers: &'a Bound<'py, PyDict>) -> Self {
        let (key, bits, leaves, on_host) = Default::default();
        let (owners, tensors) = Default::default();
        Arguments {
            key,
            bits,
            leaves,
            name: "",
            numbers,
            gpu: None,
            on_host,
            stand_in: None,
            exchange: None,
            owners,
            tensors,
        }
    }

    /// Adds the value of a parameter that is not a `constexpr`.
    pub fn add(&mut self, value: &Bound<'py, PyAny>, declared: Option<Kind>) -> PyResult<()> {
        self.add_nested(value, declared, 0).map_err(|error| self.blame(error))
    }

    /// Adds one value for code that was compiled for `kind`. A tensor's elements must at least be of the right size.
    pub fn add_as(&mut self, value: &Bound<'py, PyAny>, kind: Kind) -> PyResult<()> {
        let (count, is_address) = (self.bits.len(), kind.is_pointer() && value.is_exact_instance_of::<PyInt>());
        self.add(value, (is_address || !kind.is_pointer()).then_some(kind))?;
        let found = self.leaves.last().and_then(|leaf| leaf.kind).filter(|_| self.bits.len() == count + 1);
        if found
            .is_some_and(|found| found.scalar() == kind.scalar() && found.element().bytes() == kind.element().bytes())
        {
            return Ok(());
        }
        let found = found.map_or_else(|| format!("{value:?}"), Kind::name);
        Err(self.blame(PyTypeError::new_err(format!("the kernel was compiled for {}, not {found}", kind.name()))))
    }

    pub fn add_constant(&mut self, value: &Bound<'py, PyAny>) -> PyResult<()> {
        self.add_nested_constant(value, 0).map_err(|error| self.blame(error))
    }

    pub fn add_option(&mut self, index: usize, value: &Bound<'py, PyAny>) -> PyResult<()> {
        self.key.extend_from_slice(&[Tag::Option as u8, index as u8]);
        self.add_constant(value)
    }

    /// Puts the argument's name in a complaint about its value.
    fn blame(&self, error: PyErr) -> PyErr {
        let py = self.numbers.py();
        let (class, plain) = (
            error.get_type(py),
            [py.get_type::<PyTypeError>(), py.get_type::<PyValueError>(), py.get_type::<PyOverflowError>()],
        );
        if !plain.iter().any(|plain| plain.is(&class)) {
            return error;
        }
        PyErr::from_type(class, format!("argument '{}': {}", self.name, error.value(py)))
    }

    fn add_nested(&mut self, value: &Bound<'py, PyAny>, declared: Option<Kind>, depth: u32) -> PyResult<()> {
        let position = self.bits.len() as u32;
        let kind = if value.is_exact_instance_of::<PyInt>() {
            Some(self.add_int(value, declared)?)
        } else if let Ok(members) = value.cast::<PyTuple>() {
            self.begin_sequence(value, members.len(), depth)?;
            return members.iter().try_for_each(|member| self.add_nested(&member, None, depth + 1));
        } else {
            match passing(value)? {
                Passing::Constant | Passing::Wrapped => self.add_nested_constant(value, depth).map(|()| None)?,
                Passing::Bool => Some(self.add_integer(value.is_truthy()?.into(), declared.unwrap_or(Kind::BOOL))?),
                Passing::Int => Some(self.add_int(value, declared)?),
                Passing::Float => Some(self.add_float(value.extract()?, declared.unwrap_or(Kind::F32))?),
                Passing::Descriptor => Some(self.add_descriptor(value)?),
                passing => Some(self.add_tensor(value, passing, declared)?),
            }
        };
        self.leaves.push(Leaf { kind, position });
        Ok(())
    }

    fn push(&mut self, bits: u64, kind: Kind) -> Kind {
        self.bits.push(bits);
        self.key.push(kind.byte());
        kind
    }

    fn add_int(&mut self, value: &Bound<'py, PyAny>, declared: Option<Kind>) -> PyResult<Kind> {
        let too_large = |_| PyOverflowError::new_err(format!("{value} does not fit 64 bits"));
        let (number, natural) = match value.extract::<i64>() {
            Ok(number) => (number.into(), if i32::try_from(number).is_ok() { Kind::I32 } else { Kind::I64 }),
            Err(_) => (value.extract::<u64>().map_err(too_large)?.into(), Kind::U64),
        };
        self.add_integer(number, declared.unwrap_or(natural))
    }

    fn add_integer(&mut self, number: i128, kind: Kind) -> PyResult<Kind> {
        let ty = kind.scalar();
        if ty.is_float() {
            return self.add_float(number as f64, kind);
        } else if kind == Kind::BOOL {
            return Ok(self.push((number != 0).into(), kind));
        }
        // An unsigned type takes negative numbers as two's complement, as masks and seeds are often written.
        let half = 1i128 << (ty.bits() - 1);
        if !(-half..if kind.is_pointer() || kind.is_unsigned() { 2 * half } else { half }).contains(&number) {
            return Err(PyOverflowError::new_err(format!("{number} does not fit {}", kind.name())));
        }
        Ok(self.push(number as u64 & ty.mask(), kind))
    }

    fn add_float(&mut self, number: f64, kind: Kind) -> PyResult<Kind> {
        if !kind.scalar().is_float() {
            return Err(PyTypeError::new_err(format!("expected {}, not a float", kind.name())));
        }
        Ok(self.push(float::encode(kind.scalar(), number), kind))
    }

    fn add_tensor(&mut self, value: &Bound<'py, PyAny>, passing: Passing, declared: Option<Kind>) -> PyResult<Kind> {
        let quickly = match passing {
            // SAFETY: `passing` found the table on this value's type.
            Passing::Exchange(table) => unsafe { table.read(value) },
            Passing::NumPy => tensor::read_numpy(value),
            _ => None,
        };
        let Tensor { address, kind, device } = match quickly {
            Some(tensor) => tensor,
            None => tensor::read_slowly(value).map(|(tensor, owner)| {
                self.owners.push(owner);
                tensor
            })?,
        };
        let kind = match declared {
            Some(declared) if declared.is_pointer() => declared.pointer(kind.is_read_only()),
            Some(declared) => return Err(PyTypeError::new_err(format!("expected {}, not a tensor", declared.name()))),
            None => kind,
        };
        if address & u64::from(kind.element().bytes() - 1) != 0 {
            return Err(PyValueError::new_err("the tensor's address is not a multiple of its element size"));
        }
        match (device, self.gpu) {
            (None, _) => self.stand_in = Some(self.name),
            (Some(Device::HOST), _) => self.on_host.push((self.bits.len(), self.name)),
            (Some(device), Some((first, other))) if device != first => {
                let message = format!("the tensor is on {}, but '{other}' is on {}", device.name(), first.name());
                return Err(PyValueError::new_err(message));
            }
            (Some(device), gpu) => {
                self.gpu = gpu.or(Some((device, self.name)));
                if let Passing::Exchange(table) = passing {
                    self.exchange = self.exchange.or(Some(table));
                }
            }
        }
        if checked::is_enabled() {
            self.tensors.push((self.bits.len(), value.clone()));
        }
        Ok(self.push(address, kind))
    }

    /// A host `TensorDescriptor` becomes its base, its shape as i32s, and its outer strides as i64s.
    fn add_descriptor(&mut self, descriptor: &Bound<'py, PyAny>) -> PyResult<Kind> {
        let py = descriptor.py();
        let integers = |name| -> PyResult<SmallVec<[i64; 5]>> {
            descriptor.getattr(name)?.try_iter()?.map(|item| item?.extract()).collect()
        };
        let (shape, strides) = (integers(intern!(py, "shape"))?, integers(intern!(py, "strides"))?);
        let block = integers(intern!(py, "block_shape"))?;
        if shape.len() != strides.len() || shape.len() != block.len() || strides.last() != Some(&1) {
            let message = "a descriptor's shape, strides and block shape must have one rank, and its last stride be 1";
            return Err(PyValueError::new_err(message));
        }
        self.key.extend_from_slice(&[Tag::Descriptor as u8, block.len() as u8]);
        block.iter().for_each(|extent| self.key.extend_from_slice(&extent.to_le_bytes()));
        self.add_nested_constant(&descriptor.getattr(intern!(py, "padding"))?, 0)?;
        let base = descriptor.getattr(intern!(py, "base"))?;
        let kind = self.add_tensor(&base, passing(&base)?, None)?;
        shape.iter().try_for_each(|&extent| self.add_integer(extent.into(), Kind::I32).map(drop))?;
        strides[..strides.len() - 1].iter().for_each(|&stride| _ = self.push(stride as u64, Kind::I64));
        Ok(kind)
    }

    /// Equal values of different types, and zeros of different signs, compile differently, so they get different keys.
    fn add_nested_constant(&mut self, value: &Bound<'py, PyAny>, depth: u32) -> PyResult<()> {
        if let Ok(int) = value.cast_exact::<PyInt>()
            && let Ok(number) = int.extract::<i64>()
        {
            self.key.push(Tag::Int as u8);
            self.key.extend_from_slice(&number.to_le_bytes());
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.key.push(if flag.is_true() { Tag::True } else { Tag::False } as u8);
        } else if value.is_none() {
            self.key.push(Tag::None as u8);
        } else if value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>() {
            let members = value.try_iter()?.collect::<PyResult<SmallVec<[_; 8]>>>()?;
            self.begin_sequence(value, members.len(), depth)?;
            members.iter().try_for_each(|member| self.add_nested_constant(member, depth + 1))?;
        } else if let Ok(entries) = value.cast::<PyDict>() {
            let entries = entries.items();
            self.begin_sequence(value, entries.len(), depth)?;
            entries.iter().try_for_each(|entry| self.add_nested_constant(&entry, depth + 1))?;
        } else {
            match passing(value)? {
                Passing::Wrapped if depth < MAX_DEPTH => {
                    return self.add_nested_constant(&value.getattr(intern!(value.py(), "value"))?, depth + 1);
                }
                Passing::Float => {
                    self.key.push(Tag::Float as u8);
                    self.key.extend_from_slice(&value.extract::<f64>()?.to_le_bytes());
                }
                Passing::Exchange(_) | Passing::NumPy => {
                    return Err(PyTypeError::new_err("a tensor cannot be a constexpr"));
                }
                _ => {
                    self.key.push(Tag::Object as u8);
                    self.add_number_of(value)?;
                }
            }
            self.add_number_of(&value.get_type())?;
        }
        Ok(())
    }

    fn begin_sequence(&mut self, sequence: &Bound<'py, PyAny>, length: usize, depth: u32) -> PyResult<()> {
        if depth >= MAX_DEPTH {
            return Err(PyValueError::new_err(format!("tuples nest at most {MAX_DEPTH} deep")));
        }
        self.key.push(Tag::Sequence as u8);
        self.key.extend_from_slice(&(length as u32).to_le_bytes());
        self.add_number_of(&sequence.get_type())
    }

    fn add_number_of(&mut self, value: &Bound<'py, PyAny>) -> PyResult<()> {
        let number = match self.numbers.get_item(value)? {
            Some(number) => number,
            // Hashing may run Python code and so other threads. An address is unique while its object is kept.
            None => self.numbers.call_method1("setdefault", (value, value.as_ptr() as usize))?,
        };
        self.key.extend_from_slice(&number.extract::<u64>()?.to_le_bytes());
        Ok(())
    }

    /// The tensors' device; with no tensor, `chosen` or else the default one.
    pub fn device(&self, chosen: Option<Device>) -> PyResult<Device> {
        let py = self.numbers.py();
        let found = self.gpu.or(self.on_host.first().map(|&(_, name)| (Device::HOST, name)));
        match (found, chosen) {
            // Pinned memory can go to any GPU, and `queue` checks for that.
            (None | Some((Device::HOST, _)), Some(chosen)) => Ok(chosen),
            (Some((device, name)), Some(chosen)) if device != chosen => {
                Err(PyValueError::new_err(format!("argument '{name}' is on {}, not {}", device.name(), chosen.name())))
            }
            (Some((device, _)), _) => Ok(device),
            (None, None) => Ok(Device(ask_python(py, intern!(py, "default_device"), ())?.extract()?)),
        }
    }

    /// Checks that `device` can reach every tensor, and finds its current stream unless one is given.
    pub fn queue(&mut self, device: Device, stream: Option<usize>) -> PyResult<Queue> {
        let py = self.numbers.py();
        if let Some(name) = self.stand_in {
            return Err(PyValueError::new_err(format!(
                "argument '{name}' has no memory, so nothing can be launched on it"
            )));
        }
        let Some(index) = device.gpu() else { return Ok(Queue::Host) };
        for &(position, name) in &self.on_host {
            // An empty tensor has no address.
            if self.bits[position] != 0 {
                let mapped = cuda::device(index).and_then(|gpu| gpu.mapped_address(self.bits[position]));
                self.bits[position] = mapped.map_err(|error| errors::to_python(py, error))?.ok_or_else(|| {
                    let device = device.name();
                    PyValueError::new_err(format!(
                        "argument '{name}' is on the CPU and not pinned, but the kernel runs on {device}"
                    ))
                })?;
            }
        }
        let stream = match (stream, self.exchange) {
            (Some(stream), _) => stream,
            (None, Some(table)) => table.current_stream(py, device)?,
            (None, None) => ask_python(py, intern!(py, "current_stream"), (index,))?.extract()?,
        };
        Ok(Queue::Cuda { device: index, stream: cuda::Stream(stream) })
    }
}

/// The table through which `value` can be read, if it is a tensor of a library that has one.
pub fn exchange_of(value: &Bound<'_, PyAny>) -> Option<&'static Exchange> {
    match passing(value) {
        Ok(Passing::Exchange(table)) => Some(table),
        _ => None,
    }
}

pub fn is_numpy(value: &Bound<'_, PyAny>) -> bool {
    matches!(passing(value), Ok(Passing::NumPy))
}

fn passing(value: &Bound<'_, PyAny>) -> PyResult<Passing> {
    /// The last type that had an exchange table, and that table. They change together, under the GIL.
    static RECENT: (AtomicPtr<ffi::PyTypeObject>, AtomicPtr<tensor::Exchange>) =
        (AtomicPtr::new(ptr::null_mut()), AtomicPtr::new(ptr::null_mut()));
    /// Each type's index in `NUMBERED`, or the address of its table. It keeps the types alive.
    static TYPES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    use Passing::*;
    const NUMBERED: [Passing; 8] = [Constant, Wrapped, Bool, Int, Float, Descriptor, NumPy, Other];

    if value.get_type_ptr() == RECENT.0.load(Relaxed) {
        // SAFETY: only `Exchange::of`'s immortal tables are stored.
        return Ok(Exchange(unsafe { &*RECENT.1.load(Relaxed) }));
    } else if value.is_exact_instance_of::<PyFloat>() {
        return Ok(Float);
    } else if value.is_none() || value.is_exact_instance_of::<PyString>() {
        return Ok(Constant);
    }
    let (py, class) = (value.py(), value.get_type());
    let types = TYPES.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
    let number: usize = match types.get_item(&class)? {
        Some(number) => number.extract()?,
        None => {
            let number = match tensor::Exchange::of(&class) {
                Some(table) => ptr::from_ref(table) as usize,
                None => ask_python(py, intern!(py, "passing"), (&class,))?.extract::<usize>()?.min(NUMBERED.len() - 1),
            };
            types.set_item(&class, number)?;
            number
        }
    };
    Ok(NUMBERED.get(number).copied().unwrap_or_else(|| {
        let table = number as *mut tensor::Exchange;
        RECENT.0.store(class.as_type_ptr(), Relaxed);
        RECENT.1.store(table, Relaxed);
        // SAFETY: as above.
        Exchange(unsafe { &*table })
    }))
}
