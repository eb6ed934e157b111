//! The warp-wide matrix instructions, and the fragments that wgmma shares with them.
//!
//! Products are summed in f64 and rounded once an instruction, which is a little more exact than hardware.

use std::sync::OnceLock;

use kernelc_ir::{MatrixTypes, Scalar, float};

use super::races::{ANY_LANE, Kind};
use super::{Issue, Simulator};
use crate::compile::WARP;
use crate::memory::check_alignment;
use crate::vectors::multiply_add;

/// The bytes of K that one instruction covers.
pub const DEPTH_BYTES: usize = 32;
const TF32_MASK: u32 = !0x1fff;

/// Reads the packed inputs of one type.
#[derive(Clone, Copy)]
pub struct Decoder {
    pub per_word: usize,
    /// The value of every pattern; empty for tf32.
    table: &'static [f32],
}

impl Decoder {
    pub fn new(ty: Scalar) -> Decoder {
        const TABULATED: [Scalar; 5] = [Scalar::F16, Scalar::BF16, Scalar::F8E4M3, Scalar::F8E5M2, Scalar::I8];
        static TABLES: [OnceLock<Vec<f32>>; 5] = [const { OnceLock::new() }; 5];
        let value = |bits| if ty.is_float() { float::decode(ty, bits) as f32 } else { ty.signed(bits) as f32 };
        let table = TABULATED.iter().position(|&known| known == ty).map(|index| &TABLES[index]);
        let table = table.map_or(&[][..], |table| table.get_or_init(|| (0..=ty.mask()).map(value).collect()));
        Decoder { per_word: 4 / ty.bytes() as usize, table }
    }

    /// Writes the elements of `word` to every `stride`-th place of `to`.
    #[inline]
    pub fn unpack(self, word: u32, to: &mut [f64], stride: usize) {
        let mut put = |index: usize, bits: u32| to[index * stride] = self.table[bits as usize].into();
        match self.per_word {
            2 => (0..2).for_each(|index| put(index, word >> (16 * index) & 0xffff)),
            4 => (0..4).for_each(|index| put(index, word >> (8 * index) & 0xff)),
            _ => to[0] = f32::from_bits(word & TF32_MASK).into(),
        }
    }

    pub fn depth(self) -> usize {
        self.per_word * DEPTH_BYTES / 4
    }
}

/// Fills the 16 rows of `a` from the first four operands.
pub fn read_a(issue: Issue, decoder: Decoder, a: &mut [f64]) {
    for register in 0..4 {
        for (lane, word) in issue.operand(register).iter().enumerate() {
            let (row, column) = (lane / 4 + 8 * (register & 1), decoder.per_word * (lane % 4 + 4 * (register >> 1)));
            decoder.unpack(word.get() as u32, &mut a[row * decoder.depth() + column..], 1);
        }
    }
}

/// Where a lane's accumulator is in a row-major matrix of 16 rows.
#[inline]
fn accumulator_position(lane: usize, index: usize, columns: usize) -> usize {
    (lane / 4 + 8 * (index >> 1 & 1)) * columns + 8 * (index >> 2) + 2 * (lane % 4) + (index & 1)
}

/// Fills the 16 rows of `sums` from the last operands.
pub fn read_accumulators(issue: Issue, ty: Scalar, sums: &mut [f64]) {
    let (count, columns) = (issue.call.results.len(), sums.len() / 16);
    let half = Decoder::new(Scalar::F16);
    for register in 0..count {
        for (lane, word) in issue.operand(issue.call.operands.len() - count + register).iter().enumerate() {
            let (word, place) = (word.get() as u32, |index| accumulator_position(lane, index, columns));
            match ty {
                Scalar::F16 => half.unpack(word, &mut sums[place(2 * register)..], 1),
                Scalar::F32 => sums[place(register)] = f32::from_bits(word).into(),
                _ => sums[place(register)] = (word as i32).into(),
            }
        }
    }
}

/// Fills the results from the 16 rows of `sums`, with `tag` set in each.
pub fn write_accumulators(issue: Issue, ty: Scalar, sums: &[f64], tag: u64) {
    for register in 0..issue.call.results.len() {
        for (lane, word) in issue.result(register).iter().enumerate() {
            let sum = |index| sums[accumulator_position(lane, index, sums.len() / 16)];
            let half = |index| float::encode(Scalar::F16, sum(index));
            word.set(
                tag | match ty {
                    Scalar::F16 => half(2 * register) | half(2 * register + 1) << 16,
                    Scalar::F32 => (sum(register) as f32).to_bits().into(),
                    _ => (sum(register) as i64 as u32).into(),
                },
            );
        }
    }
}

pub fn mma(issue: Issue, types: MatrixTypes) {
    if types.a == Scalar::F64 {
        let value = |operand: usize, lane: usize| f64::from_bits(issue.operand(operand)[lane].get());
        for (index, lane) in (0..2).flat_map(|index| (0..WARP).map(move |lane| (index, lane))) {
            let (row, column) = (lane / 4, 2 * (lane % 4) + index);
            let add = |sum, k| value(0, 4 * row + k).mul_add(value(1, 4 * column + k), sum);
            issue.result(index)[lane].set((0..4).fold(value(2 + index, lane), add).to_bits());
        }
        return;
    }
    let (mut a, mut b, mut sums) = ([0.0; 16 * DEPTH_BYTES], [0.0; DEPTH_BYTES * 8], [0.0; 16 * 8]);
    let decoder = Decoder::new(types.b);
    read_a(issue, Decoder::new(types.a), &mut a);
    for register in 0..2 {
        for (lane, word) in issue.operand(4 + register).iter().enumerate() {
            decoder.unpack(word.get() as u32, &mut b[decoder.per_word * (lane % 4 + 4 * register) * 8 + lane / 4..], 8);
        }
    }
    read_accumulators(issue, types.accumulator, &mut sums);
    multiply_add(&mut sums, &a[..16 * decoder.depth()], &b[..decoder.depth() * 8], 8);
    write_accumulators(issue, types.accumulator, &sums, 0);
}

/// The row and column of an 8 × 8 matrix that are in one half of a lane's register.
#[inline]
fn matrix_position(lane: usize, half: usize, transpose: bool) -> (usize, usize) {
    let (across, along) = (lane / 4, 2 * (lane % 4) + half);
    if transpose { (along, across) } else { (across, along) }
}

impl<'a> Simulator<'a> {
    pub(super) fn load_matrix(&mut self, issue: Issue<'a>, count: usize, transpose: bool) -> Result<(), String> {
        self.begin_access(issue, Kind::Read, u32::MAX >> (WARP - 8 * count), 16);
        for (index, addresses) in issue.operand(0).chunks(8).take(count).enumerate() {
            let mut rows = [[0; 16]; 8];
            for (row, address) in rows.iter_mut().zip(addresses) {
                check_alignment(address.get(), 16)?;
                row.copy_from_slice(self.shared.access(&self.warps[issue.warp].clock, address.get(), 16, ANY_LANE)?);
            }
            for (lane, word) in issue.result(index).iter().enumerate() {
                let element = |half| {
                    let (row, column) = matrix_position(lane, half, transpose);
                    u64::from(u16::from_le_bytes(rows[row].as_chunks().0[column]))
                };
                word.set(element(0) | element(1) << 16);
            }
        }
        Ok(())
    }

    pub(super) fn store_matrix(&mut self, issue: Issue<'a>, count: usize, transpose: bool) -> Result<(), String> {
        self.begin_access(issue, Kind::Write, u32::MAX >> (WARP - 8 * count), 16);
        for (index, addresses) in issue.operand(0).chunks(8).take(count).enumerate() {
            let mut rows = [[0; 16]; 8];
            for (lane, word) in issue.operand(1 + index).iter().enumerate() {
                for half in 0..2 {
                    let (row, column) = matrix_position(lane, half, transpose);
                    rows[row].as_chunks_mut().0[column] = ((word.get() >> (16 * half)) as u16).to_le_bytes();
                }
            }
            for (row, address) in rows.iter().zip(addresses) {
                check_alignment(address.get(), 16)?;
                self.shared.write(&self.warps[issue.warp].clock, address.get(), row, ANY_LANE)?;
            }
        }
        Ok(())
    }
}
