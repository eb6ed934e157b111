//! The layout algebra: where each element of a tile is, as linear maps over F2.
//!
//! Every extent is padded to a power of two, and an element's *position* is its row-major index in the padded tile.
//! In a 16 × 24 tile, the low five bits of a position are the column and the next four are the row.
//!
//! A [`Layout`] maps the bits of a thread's index to bits of the position. The bits that no thread bit reaches choose
//! one of the thread's registers, and a thread bit that maps to zero makes copies. With lanes
//! `[4, 8, 16, 32, 64]`, a warp holds that tile as four consecutive columns in each lane, four rows at a time.
//! A [`Placement`] maps positions to offsets in shared memory, and its columns may have several bits: a swizzle.
//! Transposes, broadcasts and reductions are maps between positions, so all of these compose.
//!
//! Registers are named by position, so layouts that differ only in the order of registers are equal. A register that
//! holds padding in every thread does not exist: 192 columns cost 192, not 256. Other padding is kept out of memory
//! and of reductions by predicates.

mod linear_map;
mod placement;

pub use linear_map::{LinearMap, bits_of, compress, subsets_of};
pub use placement::{Placement, SharedAccess};

use crate::Shape;

/// The bits of a lane's number.
pub const LANE_BITS: usize = 5;

/// The positions of a shape.
impl Shape {
    pub fn axis_bits(&self, axis: usize) -> u32 {
        self[axis].next_power_of_two().ilog2()
    }

    /// The lowest bit of `axis` in a position.
    pub fn axis_shift(&self, axis: usize) -> u32 {
        (axis + 1..self.rank()).map(|inner| self.axis_bits(inner)).sum()
    }

    pub fn axis_mask(&self, axis: usize) -> u32 {
        ((1 << self.axis_bits(axis)) - 1) << self.axis_shift(axis)
    }

    pub fn position_bits(&self) -> u32 {
        (0..self.rank()).map(|axis| self.axis_bits(axis)).sum()
    }

    pub fn coordinate(&self, position: u32, axis: usize) -> u32 {
        (position & self.axis_mask(axis)) >> self.axis_shift(axis)
    }

    /// The position `coordinate` steps along `axis`, wrapping around the padded extent.
    pub fn position(&self, axis: usize, coordinate: u32) -> u32 {
        (coordinate << self.axis_shift(axis)) & self.axis_mask(axis)
    }

    /// Whether `position` is an element and not padding.
    pub fn holds(&self, position: u32) -> bool {
        (0..self.rank()).all(|axis| self[axis].is_power_of_two() || self.coordinate(position, axis) < self[axis])
    }

    /// The map to positions of `target` that sends each axis to `axes(axis)`, or drops it. Coordinates wrap.
    pub fn map_to(&self, target: Shape, axes: impl Fn(usize) -> Option<usize>) -> LinearMap {
        let columns = |axis: usize| {
            let to = axes(axis);
            (0..self.axis_bits(axis)).map(move |bit| to.map_or(0, |to| target.position(to, 1 << bit)))
        };
        (0..self.rank()).rev().flat_map(columns).collect()
    }

    /// Whether a reshape to `other` keeps every element's position.
    pub fn has_positions_of(&self, other: Shape) -> bool {
        // Padding splits a shape into groups, each ending at an extent that is not a power of two.
        let groups = |shape: &Shape| {
            let mut sizes = vec![1];
            for &extent in shape.iter().rev() {
                *sizes.last_mut().expect("never empty") *= extent;
                sizes.extend((!extent.is_power_of_two()).then_some(1));
            }
            sizes
        };
        groups(self) == groups(&other)
    }
}

/// Which thread holds which position.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// Lanes first, then warps. Each column is zero, or a bit that no other column has.
    pub threads: LinearMap,
    /// The other bits of a position.
    pub registers: u32,
}

impl Layout {
    pub fn new(threads: LinearMap, position_bits: u32) -> Layout {
        let registers = ((1 << position_bits) - 1) & !threads.support();
        Layout { threads, registers }
    }

    /// Runs of `vector` elements along the first axis of `order` in each thread, and threads along the axes in order.
    pub fn blocked(shape: Shape, order: &[usize], vector: u32, thread_bits: u32) -> Layout {
        let bits = order.iter().flat_map(|&axis| bits_of(shape.axis_mask(axis))).skip(vector.ilog2() as usize);
        Layout::new(bits.chain(std::iter::repeat(0)).take(thread_bits as usize).collect(), shape.position_bits())
    }

    /// The layout in which each thread holds the images of its positions, in a space of `position_bits`.
    pub fn through(&self, map: &LinearMap, position_bits: u32) -> Layout {
        Layout::new(self.threads.then(map), position_bits)
    }

    /// Gives register bits among `free`, highest first, to the threads that only hold copies.
    pub fn spread_over(&self, free: u32) -> Layout {
        let idle = self.copies().count_ones() as usize;
        let available = bits_of(free & self.registers);
        let mut taken = available.clone().skip(available.count().saturating_sub(idle));
        let fill = |&column: &u32| if column == 0 { taken.next().unwrap_or(0) } else { column };
        let threads: LinearMap = self.threads.iter().map(fill).collect();
        Layout { registers: self.registers & !threads.support(), threads }
    }

    /// The layout in which each thread's elements along `axis` are neighbours.
    pub fn with_runs_along(&self, shape: Shape, axis: usize) -> Layout {
        let along = shape.axis_mask(axis);
        let highest = bits_of(along).skip((self.registers & along).count_ones() as usize);
        let moves: Vec<(u32, u32)> = bits_of(self.threads.support() & along).zip(highest).collect();
        let moved = |&column: &u32| moves.iter().find(|&&(from, _)| from == column).map_or(column, |&(_, to)| to);
        Layout::new(self.threads.iter().map(moved).collect(), shape.position_bits())
    }

    pub fn lanes(&self) -> &[u32] {
        &self.threads[..LANE_BITS]
    }

    pub fn warps(&self) -> &[u32] {
        &self.threads[LANE_BITS..]
    }

    /// The bits of the thread index that only make copies.
    pub fn copies(&self) -> u32 {
        self.threads.inputs_where(|column| column == 0)
    }

    /// The bit of the thread index that carries this bit of the position.
    pub fn thread_bit(&self, position_bit: u32) -> Option<u32> {
        self.threads.iter().position(|&column| column == position_bit).map(|index| index as u32)
    }

    /// Padding included.
    pub fn register_count(&self) -> u32 {
        1 << self.registers.count_ones()
    }

    /// The length of the aligned runs along `axis` that lie in one thread.
    pub fn run_length(&self, shape: Shape, axis: usize) -> u32 {
        1 << shape.coordinate(self.registers, axis).trailing_ones()
    }
}

#[cfg(test)]
mod tests;
