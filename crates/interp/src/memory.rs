//! Checked access to host memory, and elements as bytes.

use std::ops::Range;

use kernelc_ir::{AtomicOp, Function, OpKind, Scalar, eval};

use crate::Options;

/// No system maps the first page, and user addresses leave the top byte clear.
const MAPPABLE: Range<u64> = 4096..1 << 56;

/// The tensors' memory.
pub struct Global<'a> {
    function: &'a Function,
    tensors: &'a [Range<u64>],
    /// What the launcher provides beside them.
    workspace: Range<u64>,
    /// The range that held the last access.
    recent: Range<u64>,
}

impl<'a> Global<'a> {
    /// # Safety
    ///
    /// As for [`Executable::run`](crate::Executable::run), while the result lives.
    pub unsafe fn new(function: &'a Function, options: &'a Options) -> Global<'a> {
        Global {
            function,
            tensors: options.tensors.as_deref().unwrap_or(std::slice::from_ref(&MAPPABLE)),
            workspace: 0..0,
            recent: 0..0,
        }
    }

    /// Lets the kernel access `workspace` too, and gives its address.
    ///
    /// # Safety
    ///
    /// Nothing else may use or free it until the last access through `self`.
    pub unsafe fn admit(&mut self, workspace: &mut [u8]) -> u64 {
        let Range { start, end } = workspace.as_mut_ptr_range();
        self.workspace = start as u64..end as u64;
        self.workspace.start
    }

    #[inline]
    pub fn read(&mut self, address: u64, len: usize) -> Result<&[u8], String> {
        self.check(address, len)?;
        // SAFETY: the creator vouched for every address that passes the check.
        Ok(unsafe { std::slice::from_raw_parts(address as *const u8, len) })
    }

    #[inline]
    pub fn write(&mut self, address: u64, len: usize) -> Result<&mut [u8], String> {
        self.check(address, len)?;
        // SAFETY: as above, and the borrow of `self` keeps the slice unique.
        Ok(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) })
    }

    /// All of `span`, if it is within one tensor.
    pub fn tensor_bytes(&mut self, span: Range<u64>) -> Option<&mut [u8]> {
        let len = (span.end - span.start) as usize;
        self.tensors.iter().find(|&tensor| *tensor != MAPPABLE && holds(tensor, span.start, len))?;
        self.write(span.start, len).ok()
    }

    #[inline]
    fn check(&mut self, address: u64, len: usize) -> Result<(), String> {
        if !holds(&self.recent, address, len) {
            let found = self.tensors.iter().chain([&self.workspace]).find(|tensor| holds(tensor, address, len));
            self.recent = found.ok_or_else(|| self.outside(address, len))?.clone();
        }
        Ok(())
    }

    #[cold]
    fn outside(&self, address: u64, len: usize) -> String {
        let named = self.tensors.iter().zip(&self.function.params);
        let distance = |tensor: &Range<u64>| tensor.start.abs_diff(address).min(tensor.end.abs_diff(address));
        let candidates = named.filter(|(tensor, _)| !tensor.is_empty() && **tensor != MAPPABLE);
        match candidates.min_by_key(|(tensor, _)| distance(tensor)) {
            Some((tensor, param)) => format!(
                "an access of {len} bytes is outside every tensor: it is at byte {} of `{}`, which has {}",
                address.wrapping_sub(tensor.start) as i64,
                param.name,
                tensor.end - tensor.start
            ),
            None => format!("an access of {len} bytes at {address:#x} is outside every tensor"),
        }
    }
}

#[inline]
fn holds(range: &Range<u64>, address: u64, len: usize) -> bool {
    address >= range.start && address.saturating_add(len as u64) <= range.end
}

/// Where an access starts in a program's own memory, which is `size` bytes from `base`.
#[inline]
pub fn scratch_offset(base: u64, size: usize, address: u64, len: usize) -> Result<usize, String> {
    if holds(&(base..base + size as u64), address, len) {
        return Ok((address - base) as usize);
    }
    let offset = address.wrapping_sub(base) as i64;
    Err(format!("an access of {len} bytes at byte {offset} is outside the program's {size} bytes of shared memory"))
}

/// `align` is a power of two.
#[inline]
pub fn check_alignment(address: u64, align: usize) -> Result<(), String> {
    match address & (align as u64 - 1) {
        0 => Ok(()),
        past => Err(format!("misaligned access: the address is {past} past a multiple of {align}")),
    }
}

/// Fills memory with what is NaN in the usual float types and huge as a wide integer.
pub fn poison(bytes: &mut [u8]) {
    bytes.chunks_mut(2).for_each(|pair| pair.copy_from_slice(&[0xff, 0x7f][..pair.len()]));
}

/// One element, of 1, 2, 4 or 8 bytes.
#[inline]
pub fn from_bytes(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a] => a.into(),
        _ => u64::from_le_bytes(bytes.try_into().expect("no element has another size")),
    }
}

#[inline]
pub fn to_bytes(bytes: &mut [u8], bits: u64) {
    match bytes.len() {
        4 => bytes.copy_from_slice(&(bits as u32).to_le_bytes()),
        2 => bytes.copy_from_slice(&(bits as u16).to_le_bytes()),
        1 => bytes[0] = bits as u8,
        _ => bytes.copy_from_slice(&bits.to_le_bytes()),
    }
}

/// Applies an `Atomic` or `CompareExchange` to the element in `bytes`, and returns its old value. `operand` gives the
/// op's operands by index.
pub fn update(kind: &OpKind, ty: Scalar, bytes: &mut [u8], operand: impl Fn(usize) -> u64) -> u64 {
    let old = from_bytes(bytes);
    let new = match *kind {
        OpKind::Atomic { op, .. } => combine(op, ty, old, operand(1)),
        _ if old == operand(1) => operand(2),
        _ => old,
    };
    to_bytes(bytes, new);
    old
}

pub fn combine(op: AtomicOp, ty: Scalar, old: u64, value: u64) -> u64 {
    op.combiner().map_or(value, |op| eval::binary(op, ty, old, value))
}
