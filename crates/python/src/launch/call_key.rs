//! A key for everything about a call that decides which kernel `tilelang.jit` makes for it.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyString, PyTuple};
use smallvec::SmallVec;

use super::arguments::exchange_of;
use super::binder::mode;

pub type Key = SmallVec<[u8; 512]>;

#[repr(u8)]
enum Tag {
    None,
    Bool,
    Int,
    Float,
    Text,
    Tensor,
    Keyword,
}

/// Covers the settings, each tensor's dtype, device, shape and strides, and the other arguments' values, except those
/// of floats unless `with_floats`. It is `None` if an argument is of a type that only Python can describe.
#[pyfunction]
pub fn call_key<'py>(
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
    with_floats: bool,
) -> Option<Bound<'py, PyBytes>> {
    let mut key = Key::from_slice(&mode().to_le_bytes());
    for value in args {
        add(&mut key, &value, with_floats)?;
    }
    for (name, value) in kwargs.into_iter().flatten() {
        key.push(Tag::Keyword as u8);
        add(&mut key, &name, with_floats)?;
        add(&mut key, &value, with_floats)?;
    }
    Some(PyBytes::new(args.py(), &key))
}

fn add(key: &mut Key, value: &Bound<'_, PyAny>, with_floats: bool) -> Option<()> {
    let mut push = |tag: Tag, bits: u64| {
        key.push(tag as u8);
        key.extend_from_slice(&bits.to_le_bytes());
    };
    if value.is_exact_instance_of::<PyInt>() {
        push(Tag::Int, value.extract::<i64>().ok()? as u64);
    } else if let Ok(flag) = value.cast_exact::<PyBool>() {
        push(Tag::Bool, flag.is_true().into());
    } else if let Ok(float) = value.cast_exact::<PyFloat>() {
        push(Tag::Float, if with_floats { float.value().to_bits() } else { 0 });
    } else if value.is_none() {
        push(Tag::None, 0);
    } else if let Ok(text) = value.cast::<PyString>() {
        // A dtype is a string too, but does more than its name.
        let bytes = text.to_str().ok()?.as_bytes();
        push(Tag::Text, (bytes.len() as u64) << 1 | u64::from(text.is_exact_instance_of::<PyString>()));
        key.extend_from_slice(bytes);
    } else {
        key.push(Tag::Tensor as u8);
        // SAFETY: the table is that of this value's type.
        unsafe { exchange_of(value)?.describe(value, key)? };
    }
    Some(())
}
