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
    pub fn new(tensor: &Tensor, contents: &[u8]) -> Buffer {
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
        buffer.bytes()[elements].copy_from_slice(contents);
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

/// Memory on the current GPU that every case uses in turn, since allocating waits for the whole device.
#[derive(Default)]
pub struct DeviceMemory {
    allocation: u64,
    capacity: usize,
}

impl DeviceMemory {
    /// Copies the buffers, each with the alignment that it has here, and gives their addresses.
    pub fn upload(&mut self, buffers: &mut [Buffer]) -> Result<Vec<u64>, DriverError> {
        let (mut image, mut offsets) = (Vec::new(), Vec::new());
        for buffer in buffers {
            image.resize(image.len().next_multiple_of(256) + buffer.address() as usize % 256, CANARY);
            offsets.push(image.len() as u64);
            image.extend_from_slice(buffer.bytes());
        }
        // SAFETY: the allocation is ours, no kernel is running, and it has room for the image.
        unsafe {
            if image.len() > self.capacity {
                if self.capacity > 0 {
                    result::free_sync(self.allocation)?;
                }
                self.capacity = image.len().next_power_of_two().max(1 << 24);
                self.allocation = result::malloc_sync(self.capacity)?;
            }
            result::memcpy_htod_sync(self.allocation, &image)?;
        }
        Ok(offsets.into_iter().map(|offset| self.allocation + offset).collect())
    }

    /// Copies back the buffers that `upload` put at these addresses.
    pub fn download(&self, buffers: &mut [Buffer], addresses: &[u64]) -> Result<(), DriverError> {
        let place = |(buffer, address): (&Buffer, &u64)| {
            let start = (address - self.allocation) as usize;
            start..start + buffer.used.len()
        };
        let places: Vec<Range<usize>> = buffers.iter().zip(addresses).map(place).collect();
        let mut image = vec![0u8; places.last().map_or(0, |last| last.end)];
        // SAFETY: this much was uploaded.
        unsafe { result::memcpy_dtoh_sync(&mut image, self.allocation) }?;
        buffers.iter_mut().zip(places).for_each(|(buffer, place)| buffer.bytes().copy_from_slice(&image[place]));
        Ok(())
    }
}
