//! What a warp's access of `len` bytes a lane costs the memory system.

use crate::code::{Registers, lanes_in};
use crate::compile::WARP;

const SECTOR_BYTES: u64 = 32;
const BANK_BYTES: u64 = 4;
const BANKS: usize = 32;

/// The distinct units of `unit` bytes that these lanes touch.
fn touched(addresses: &Registers, lanes: u32, len: usize, unit: u64) -> Vec<u64> {
    let span = |address: u64| address / unit..=address.saturating_add(len as u64 - 1) / unit;
    let mut units: Vec<u64> = lanes_in(lanes).flat_map(|lane| span(addresses[lane].get())).collect();
    units.sort_unstable();
    units.dedup();
    units
}

pub fn sectors(addresses: &Registers, lanes: u32, len: usize) -> u64 {
    touched(addresses, lanes, len, SECTOR_BYTES).len() as u64
}

/// Hardware serves 128 bytes' worth of lanes at a time, and repeats that for each further word in one bank.
pub fn bank_conflicts(addresses: &Registers, lanes: u32, len: usize) -> u64 {
    let together = (BANKS * BANK_BYTES as usize / len.next_power_of_two()).clamp(1, WARP);
    let extra_passes = |first: usize| {
        let mut words = [0u64; BANKS];
        let served = lanes & (u32::MAX >> (WARP - together) << first);
        touched(addresses, served, len, BANK_BYTES).into_iter().for_each(|word| words[word as usize % BANKS] += 1);
        words.into_iter().fold(1, u64::max) - 1
    };
    (0..WARP).step_by(together).map(extra_passes).sum()
}
