//! A tensor's memory, laid out so that stray accesses show.

use std::ops::Range;

use cudarc::driver::{DriverError, result};

use crate::case::Tensor;

/// Larger than any system's page.
const GUARD: usize = 1 << 16;
/// The bytes before a tensor that are compared too.
const MARGIN: usize = 256;
const CANARY: u8 = 0xa5;

/// A margin, the tensor, and less than 16 bytes more, which end where an unmapped page starts.
pub struct Buffer {
    mapping: *mut u8,
    mapped: usize,
    /// Within the mapping.
    used: Range<usize>,
    /// Within `used`.
    pub elements: Range<usize>,
}

impl Buffer {
    pub fn new(tensor: &Tensor) -> Buffer {
        let contents = tensor.bytes();
        let start = MARGIN + tensor.misalignment * tensor.elem.bytes() as usize % 16;
        let elements = start..start + contents.len();
        let len = elements.end.next_multiple_of(16);
        let end = len.next_multiple_of(GUARD);
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and the guard is its last part.
        let mapping = unsafe {
            let mapping = libc::mmap(std::ptr::null_mut(), end + GUARD, protection, flags, -1, 0);
            assert!(mapping != libc::MAP_FAILED && libc::mprotect(mapping.add(end), GUARD, libc::PROT_NONE) == 0);
            mapping.cast()
        };
        let mut buffer = Buffer { mapping, mapped: end + GUARD, used: end - len..end, elements: elements.clone() };
        buffer.bytes().fill(CANARY);
        buffer.bytes()[elements].copy_from_slice(&contents);
        buffer
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: this part of the mapping is writable, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.add(self.used.start), self.used.len()) }
    }

    pub fn address(&self) -> u64 {
        self.mapping as u64 + self.used.start as u64
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the mapping is this buffer's alone.
        unsafe { libc::munmap(self.mapping.cast(), self.mapped) };
    }
}

/// A copy of a buffer on the current GPU, with the same alignment.
pub struct DeviceBuffer {
    allocation: u64,
    pub address: u64,
}

impl DeviceBuffer {
    pub fn upload(buffer: &mut Buffer) -> Result<DeviceBuffer, DriverError> {
        let skipped = buffer.address() % 256;
        // SAFETY: the allocation has room for the bytes after those skipped.
        unsafe {
            let allocation = result::malloc_sync(skipped as usize + buffer.used.len())?;
            let copy = DeviceBuffer { allocation, address: allocation + skipped };
            result::memcpy_htod_sync(copy.address, buffer.bytes())?;
            Ok(copy)
        }
    }

    pub fn download(&self, buffer: &mut Buffer) -> Result<(), DriverError> {
        // SAFETY: this was uploaded from a buffer of the same size.
        unsafe { result::memcpy_dtoh_sync(buffer.bytes(), self.address) }
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: the allocation is this buffer's alone. After a fault the context is gone, and so is the memory.
        _ = unsafe { result::free_sync(self.allocation) };
    }
}
