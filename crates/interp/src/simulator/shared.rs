//! A block's shared memory, every access to which is checked for bounds and races.

use kernelc_ir::Function;

use super::clock::WarpClock;
use super::races::{ANY_LANE, Conflict, Event, Kind, Races};
use crate::code::Call;
use crate::compile::WARP;
use crate::memory;

/// The address of scratch. It is not zero, so that code which takes an offset for an address fails.
pub const BASE: u64 = 1024;
/// How far the second block of a pair has its memory from the first's: past what a matrix descriptor holds.
pub const BLOCK_STRIDE: u64 = 1 << 18;

/// The same place as `address`, in block 0 or 1 of the pair.
pub fn in_block(address: u64, block: u64) -> u64 {
    address % BLOCK_STRIDE + block * BLOCK_STRIDE
}

/// Where the byte at `address` is kept in a buffer that is swizzled in rows of `width` bytes. 16 changes nothing.
#[inline]
pub fn swizzle(address: u64, width: u64) -> u64 {
    address ^ (address >> 3 & (width - 16))
}

pub struct Shared<'a> {
    function: &'a Function,
    bytes: Vec<u8>,
    races: Races<'a>,
}

impl<'a> Shared<'a> {
    pub fn new(function: &'a Function) -> Shared<'a> {
        let size = u64::from(function.scratch_bytes) + if function.needs.paired { BLOCK_STRIDE } else { 0 };
        Shared { function, bytes: vec![0; size as usize], races: Races::default() }
    }

    pub fn reset(&mut self) {
        memory::poison(&mut self.bytes);
        self.races.reset(self.bytes.len());
    }

    /// Starts the event that the accesses which follow belong to.
    pub fn begin(&mut self, event: Event<'a>) {
        self.races.begin(event);
    }

    /// Shared addresses have 32 bits.
    #[inline]
    fn offset(&self, address: u64, len: usize) -> Result<usize, String> {
        memory::scratch_offset(BASE, self.bytes.len(), address & u64::from(u32::MAX), len)
    }

    /// The bytes for a read or an atomic.
    #[inline]
    pub fn access(&mut self, clock: &WarpClock, address: u64, len: usize, lane: u8) -> Result<&mut [u8], String> {
        let offset = self.offset(address, len)?;
        self.races.access(clock, offset, len, lane, false).map_err(|conflict| self.explain(conflict, lane))?;
        Ok(&mut self.bytes[offset..][..len])
    }

    #[inline]
    pub fn write(&mut self, clock: &WarpClock, address: u64, data: &[u8], lane: u8) -> Result<(), String> {
        let offset = self.offset(address, data.len())?;
        let redundant = self.bytes[offset..][..data.len()] == *data;
        self.races
            .access(clock, offset, data.len(), lane, redundant)
            .map_err(|conflict| self.explain(conflict, lane))?;
        self.bytes[offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    /// Names an op and its line.
    pub fn describe(&self, call: &Call) -> String {
        match self.function[call.loc].line {
            0 => format!("`{}`", call.kind.name()),
            line => format!("`{}` on line {line}", call.kind.name()),
        }
    }

    #[cold]
    fn explain(&self, Conflict { earlier, lane: earlier_lane, offset, unfenced }: Conflict, lane: u8) -> String {
        let subject = if lane == ANY_LANE { "this op".into() } else { format!("lane {lane}") };
        let deed = if earlier.kind == Kind::Read { "read" } else { "write" };
        let doer = match earlier_lane {
            ANY_LANE => format!("warp {}", earlier.warp),
            lane => format!("thread {}", earlier.warp * WARP + usize::from(lane)),
        };
        let missing = if unfenced { "no proxy fence" } else { "no barrier or wait" };
        let op = self.describe(earlier.call);
        format!("race on shared byte {offset}: {missing} puts {subject} after the {deed} by {doer} ({op})")
    }
}
