//! Reads a tensor's address, element type and device without linking to the library that made it.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use kernelc::call::{Axes, Geometry};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3::{ffi, intern};

use super::ask_python;
use super::call_key::Key;
use super::kind::Kind;

const DLPACK_CPU: i32 = 1;
const DLPACK_CUDA: i32 = 2;
const DLPACK_PINNED: i32 = 3;
const DLPACK_MANAGED: i32 = 13;

/// Where memory is. Python sees a GPU's index, or -1 for the host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Device(pub i32);

impl Device {
    pub const HOST: Device = Device(-1);

    pub fn gpu(self) -> Option<usize> {
        self.0.try_into().ok()
    }

    pub fn name(self) -> String {
        self.gpu().map_or("cpu".into(), |index| format!("cuda:{index}"))
    }
}

pub struct Tensor {
    pub address: u64,
    /// A pointer kind.
    pub kind: Kind,
    /// `None` for a stand-in that has a type but no memory, which can be compiled for but not launched on.
    pub device: Option<Device>,
}

#[repr(C)]
struct DlTensor {
    data: *mut c_void,
    device_type: i32,
    device_index: i32,
    rank: i32,
    type_code: u8,
    type_bits: u8,
    type_lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct DlManagedTensorVersioned {
    version: [u32; 2],
    owner: [*mut c_void; 2],
    flags: u64,
    tensor: DlTensor,
}

/// DLPack's table of C functions, which a tensor type publishes as `__dlpack_c_exchange_api__`. Reading a PyTorch
/// tensor through it takes 50 ns, a quarter of what its Python attributes take.
#[repr(C)]
pub struct Exchange {
    version: [u32; 2],
    unused: [usize; 4],
    view: Option<unsafe extern "C" fn(*mut ffi::PyObject, *mut DlTensor) -> c_int>,
    current_stream: Option<unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int>,
}

/// What NumPy's `__array_struct__` points to, as far as it is needed.
#[repr(C)]
struct ArrayStruct {
    two: c_int,
    rank: c_int,
    type_letter: u8,
    item_bytes: c_int,
    flags: c_int,
    shape: *const isize,
    strides: *const isize,
    data: *mut c_void,
}

impl Exchange {
    pub fn of(class: &Bound<'_, PyAny>) -> Option<&'static Exchange> {
        let capsule = class.getattr(intern!(class.py(), "__dlpack_c_exchange_api__")).ok()?;
        let table = capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(c"dlpack_exchange_api")).ok()?;
        // SAFETY: the standard makes the table immortal, and puts its version first whatever follows.
        let table = unsafe { (table.cast::<u32>().read() == 1).then(|| table.cast::<Exchange>().as_ref()) }?;
        (table.view.is_some() && table.current_stream.is_some()).then_some(table)
    }

    /// `None` if the library cannot describe `tensor` this way, or kernels cannot use it.
    ///
    /// # Safety
    /// The table must be that of the tensor's type.
    pub unsafe fn read(&self, tensor: &Bound<'_, PyAny>) -> Option<Tensor> {
        // SAFETY: the caller's promise, and the tensor is alive.
        unsafe { self.view_of(tensor)?.read(false).ok() }
    }

    /// # Safety
    /// As for [`read`](Self::read).
    unsafe fn view_of(&self, tensor: &Bound<'_, PyAny>) -> Option<DlTensor> {
        let mut view = MaybeUninit::uninit();
        // SAFETY: the caller's promise; the GIL is held, and success fills the view.
        unsafe {
            if self.view?(tensor.as_ptr(), view.as_mut_ptr()) != 0 {
                PyErr::take(tensor.py());
                return None;
            }
            Some(view.assume_init())
        }
    }

    /// The tensor's element type, shape and strides.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    pub unsafe fn geometry(&self, tensor: &Bound<'_, PyAny>) -> Option<(Kind, Geometry)> {
        // SAFETY: the caller's promise.
        let view = unsafe { self.view_of(tensor) }?;
        let element = Kind::from_dlpack(view.type_code, view.type_bits).filter(|_| view.type_lanes == 1)?;
        // SAFETY: the view has an extent for each axis, and a stride unless it has none at all.
        Some((element, unsafe { geometry(view.rank, view.shape, view.strides, 1) }?))
    }

    /// Adds all but the address and contents of `tensor` to `key`.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    pub unsafe fn describe(&self, tensor: &Bound<'_, PyAny>, key: &mut Key) -> Option<()> {
        // SAFETY: as in `geometry`.
        unsafe {
            let view = self.view_of(tensor)?;
            key.extend_from_slice(&[view.type_code, view.type_bits, view.strides.is_null().into()]);
            for number in [view.type_lanes.into(), view.device_type, view.device_index, view.rank] {
                key.extend_from_slice(&number.to_le_bytes());
            }
            for numbers in [view.shape, view.strides].into_iter().filter(|numbers| !numbers.is_null()) {
                key.extend_from_slice(slice::from_raw_parts(numbers.cast(), view.rank as usize * size_of::<i64>()));
            }
        }
        Some(())
    }

    pub fn current_stream(&self, py: Python<'_>, device: Device) -> PyResult<usize> {
        let mut stream = ptr::null_mut();
        // SAFETY: the GIL is held, and the pointer is to a local.
        match self.current_stream.map(|get| unsafe { get(DLPACK_CUDA, device.0, &mut stream) }) {
            Some(0) => Ok(stream as usize),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

impl DlTensor {
    /// # Safety
    /// The tensor must be alive.
    unsafe fn read(&self, read_only: bool) -> PyResult<Tensor> {
        let element = Kind::from_dlpack(self.type_code, self.type_bits).filter(|_| self.type_lanes == 1);
        let kind =
            element.ok_or_else(|| PyTypeError::new_err("kernels cannot use this tensor's dtype"))?.pointer(read_only);
        let device = match self.device_type {
            DLPACK_CPU | DLPACK_PINNED => Device::HOST,
            DLPACK_CUDA | DLPACK_MANAGED => Device(self.device_index),
            _ => return Err(PyValueError::new_err("the tensor is on neither the CPU nor an NVIDIA GPU")),
        };
        // SAFETY: there is an extent for each axis.
        let is_empty =
            || self.rank > 0 && unsafe { slice::from_raw_parts(self.shape, self.rank as usize) }.contains(&0);
        let has_memory = !self.data.is_null() || is_empty();
        Ok(Tensor { address: self.data as u64 + self.byte_offset, kind, device: has_memory.then_some(device) })
    }
}

/// `None` unless the strides are whole elements, each of which is `unit` of them.
///
/// # Safety
/// `shape` must have `rank` numbers, and so must `strides` unless it is null, which means contiguous.
unsafe fn geometry(rank: c_int, shape: *const i64, strides: *const i64, unit: i64) -> Option<Geometry> {
    // SAFETY: the caller's promise.
    let list = |numbers: *const i64| (0..rank as usize).map(move |axis| unsafe { numbers.add(axis).read() });
    if strides.is_null() {
        return Some(Geometry::contiguous(list(shape).collect()));
    }
    let whole = |stride: i64| if unit == 1 { Some(stride) } else { (stride % unit == 0).then(|| stride / unit) };
    Some(Geometry { shape: list(shape).collect(), strides: list(strides).map(whole).collect::<Option<Axes>>()? })
}

/// `None` unless the array has one of NumPy's own number types, in this machine's byte order.
pub fn read_numpy(array: &Bound<'_, PyAny>) -> Option<Tensor> {
    const WRITEABLE: c_int = 0x400;
    with_numpy_view(array, |view, element| {
        let kind = element.pointer(view.flags & WRITEABLE == 0);
        Some(Tensor { address: view.data as u64, kind, device: Some(Device::HOST) })
    })
}

/// The element type, shape and strides of an array that [`read_numpy`] reads.
pub fn numpy_geometry(array: &Bound<'_, PyAny>) -> Option<(Kind, Geometry)> {
    with_numpy_view(array, |view, element| {
        // SAFETY: NumPy describes its arrays so, and an `isize` is an `i64`.
        let found = unsafe { geometry(view.rank, view.shape.cast(), view.strides.cast(), view.item_bytes.into()) };
        Some((element, found?))
    })
}

fn with_numpy_view<T>(array: &Bound<'_, PyAny>, read: impl FnOnce(&ArrayStruct, Kind) -> Option<T>) -> Option<T> {
    const NOT_SWAPPED: c_int = 0x200;
    let capsule = array.getattr(intern!(array.py(), "__array_struct__")).ok()?;
    // SAFETY: an `ndarray`'s capsule owns one of these.
    let view = unsafe { capsule.cast::<PyCapsule>().ok()?.pointer_checked(None).ok()?.cast::<ArrayStruct>().as_ref() };
    let code = [(b'i', 0), (b'u', 1), (b'f', 2), (b'b', 6)].into_iter().find(|entry| entry.0 == view.type_letter)?.1;
    let element = Kind::from_dlpack(code, view.item_bytes.checked_mul(8)?.try_into().ok()?)?;
    (view.flags & NOT_SWAPPED != 0).then(|| read(view, element))?
}

/// Has Python read the tensor, or say what is wrong with it. The object that comes with it keeps its memory alive.
pub fn read_slowly<'py>(tensor: &Bound<'py, PyAny>) -> PyResult<(Tensor, Bound<'py, PyAny>)> {
    let answer = ask_python(tensor.py(), intern!(tensor.py(), "read_tensor"), (tensor,))?;
    let (address, name, device, read_only, owner): (u64, String, Option<i32>, bool, _) = answer.extract()?;
    Ok((Tensor { address, kind: Kind::parse(&name)?.pointer(read_only), device: device.map(Device) }, owner))
}

/// The address, type and device in a capsule from `__dlpack__`, and whether it is read-only. It keeps its tensor.
#[pyfunction]
pub fn read_dlpack(capsule: &Bound<'_, PyCapsule>) -> PyResult<(u64, String, Option<i32>, bool)> {
    // SAFETY: the capsule's name says what it holds, and an unversioned managed tensor starts with the tensor.
    let tensor = unsafe {
        match capsule.pointer_checked(Some(c"dltensor_versioned")) {
            Ok(managed) if managed.cast::<u32>().read() == 1 => {
                let managed = managed.cast::<DlManagedTensorVersioned>().as_ref();
                // Writes to a copy would be lost, so it counts as read-only too.
                managed.tensor.read(managed.flags & 0b11 != 0)
            }
            _ => capsule.pointer_checked(Some(c"dltensor"))?.cast::<DlTensor>().as_ref().read(false),
        }
    }?;
    Ok((tensor.address, tensor.kind.name(), tensor.device.map(|device| device.0), tensor.kind.is_read_only()))
}
