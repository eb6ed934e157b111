//! One thread's share of a tile.

use kernelc_ir::layout::{Layout, compress, subsets_of};
use kernelc_ir::{Scalar, Shape, Value};

/// A value of thread IR for each register of a layout, named by its position.
#[derive(Clone)]
pub(in crate::gpu) struct Registers {
    pub layout: Layout,
    pub elem: Scalar,
    /// Empty where the register would hold padding in every thread.
    slots: Vec<Option<Value>>,
}

impl Registers {
    pub fn empty(layout: Layout, elem: Scalar) -> Registers {
        Registers { slots: vec![None; layout.register_count() as usize], layout, elem }
    }

    /// Fills the registers that hold an element of `shape` in some thread.
    pub fn build(layout: &Layout, shape: Shape, elem: Scalar, mut value: impl FnMut(u32) -> Value) -> Registers {
        let slots = subsets_of(layout.registers).map(|position| shape.holds(position).then(|| value(position)));
        Registers { layout: layout.clone(), elem, slots: slots.collect() }
    }

    /// Bits of `position` that are not register bits are ignored.
    pub fn get(&self, position: u32) -> Option<Value> {
        self.slots[compress(position, self.layout.registers) as usize]
    }

    pub fn at(&self, position: u32) -> Value {
        self.get(position).expect("the register holds an element")
    }

    pub fn set(&mut self, position: u32, value: Value) {
        self.slots[compress(position, self.layout.registers) as usize] = Some(value);
    }

    /// The filled registers, by increasing position.
    pub fn iter(&self) -> impl Iterator<Item = (u32, Value)> {
        subsets_of(self.layout.registers).zip(&self.slots).filter_map(|(position, slot)| Some((position, (*slot)?)))
    }

    pub fn map(&self, elem: Scalar, mut convert: impl FnMut(u32, Value) -> Value) -> Registers {
        let positions = subsets_of(self.layout.registers);
        let slots = positions.zip(&self.slots).map(|(position, slot)| Some(convert(position, (*slot)?))).collect();
        Registers { layout: self.layout.clone(), elem, slots }
    }

    /// Empties the registers that hold only padding of `shape`.
    pub fn trimmed(mut self, shape: Shape) -> Registers {
        for (position, slot) in subsets_of(self.layout.registers).zip(&mut self.slots) {
            *slot = slot.filter(|_| shape.holds(position));
        }
        self
    }
}

/// The positions that `bits` reach from `first`, with the first of `bits` changing fastest.
pub(in crate::gpu) fn group(first: u32, bits: &[u32]) -> impl Iterator<Item = u32> {
    let offset = move |index: u32| bits.iter().zip(0..).map(|(bit, place)| bit * (index >> place & 1)).sum::<u32>();
    (0..1 << bits.len()).map(move |index| first | offset(index))
}
