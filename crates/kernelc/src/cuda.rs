//! NVIDIA GPUs. Everything here is in a device's primary context, the one that CUDA's runtime library uses.

use std::marker::PhantomData;

use kernelc_bundle::Memory;
use kernelc_runtime::cuda as runtime;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub use kernelc_runtime::cuda::{Device, Driver, device, driver};
pub use kernelc_runtime::cuda::{Error, Stream};

use crate::{Argument, Element, Ptr};

/// How many GPUs are visible, or why the driver cannot be used.
pub fn device_count() -> Result<usize, Error> {
    Ok(runtime::driver()?.devices.len())
}

/// Waits for everything that has been launched on a device, and reports a fault in any of it.
pub fn synchronize(device: usize) -> Result<(), Error> {
    runtime::device(device)?.synchronize()
}

/// Elements in a GPU's memory, which a launch takes by reference. A program with its own allocator passes a [`Ptr`].
pub struct Buffer<T> {
    device: &'static runtime::Device,
    address: u64,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    /// `len` zeros on a device.
    pub fn zeros(device: usize, len: usize) -> Result<Buffer<T>, Error> {
        let device = runtime::device(device)?;
        let buffer =
            Buffer { device, address: device.allocate(len.saturating_mul(size_of::<T>()))?, len, element: PhantomData };
        // Other streams need not wait for the filling.
        device.synchronize().map(|()| buffer)
    }

    /// A copy of `elements` on a device.
    pub fn from_slice(device: usize, elements: &[T]) -> Result<Buffer<T>, Error> {
        let buffer = Buffer::zeros(device, elements.len())?;
        // SAFETY: an element has no padding, and the buffer is new and as long as the slice.
        unsafe {
            buffer
                .device
                .write(buffer.address, std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)))
        }?;
        buffer.device.synchronize().map(|()| buffer)
    }

    /// Waits for the device, and copies the elements from it.
    pub fn to_vec(&self) -> Result<Vec<T>, Error> {
        self.device.synchronize()?;
        let mut bytes = self.device.read(self.address..self.address + self.bytes())?;
        if T::DTYPE == crate::DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
        // SAFETY: each chunk is one element's bytes, and only a bool has bits that are no value.
        Ok(bytes
            .chunks_exact(size_of::<T>())
            .map(|chunk| unsafe { chunk.as_ptr().cast::<T>().read_unaligned() })
            .collect())
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its address on the device.
    pub fn as_ptr(&self) -> Ptr<T> {
        Ptr::new(self.address)
    }

    fn bytes(&self) -> u64 {
        (self.len * size_of::<T>()) as u64
    }

    fn memory(&self, is_writable: bool) -> Memory {
        Memory { device: Some(self.device.index), bytes: self.bytes(), is_writable }
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        // Queued kernels may still be using it.
        _ = self.device.synchronize();
        // SAFETY: the memory is the buffer's own.
        _ = unsafe { self.device.free(self.address) };
    }
}

impl<'a, T: Element> From<&'a Buffer<T>> for Argument<'a> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        // SAFETY: the argument has the borrow's lifetime.
        unsafe { Argument::borrowing::<T>(buffer.address, buffer.memory(false)) }
    }
}

impl<'a, T: Element> From<&'a mut Buffer<T>> for Argument<'a> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        // SAFETY: the argument has the borrow's lifetime.
        unsafe { Argument::borrowing::<T>(buffer.address, buffer.memory(true)) }
    }
}
