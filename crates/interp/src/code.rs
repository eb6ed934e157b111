//! A function as a flat list of steps, and the state of something that walks through them.
//!
//! Code runs in a number of lanes at once: 32 for a warp, 1 for a tile program. A register holds the zero-extended
//! bits of one element in one lane. Pure steps compute in every lane, active or not, since none of them can trap.

use std::cell::Cell;

use kernelc_ir::{Loc, OpKind, Type};

use crate::in_flight::GROUP_SHIFT;

pub type Registers = [Cell<u64>];

/// The registers of one value: element after element, with an element's lanes side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub start: usize,
    pub len: usize,
}

impl Slot {
    #[inline]
    pub fn of(self, registers: &Registers) -> &Registers {
        &registers[self.start..][..self.len]
    }

    /// The value of a scalar in the first lane.
    #[inline]
    pub fn first(self, registers: &Registers) -> u64 {
        registers[self.start].get()
    }

    #[inline]
    pub fn fill(self, registers: &Registers, bits: u64) {
        fill(self.of(registers), bits);
    }

    /// The lanes in which this scalar bool is true.
    #[inline]
    pub fn true_lanes(self, registers: &Registers) -> u32 {
        self.of(registers).iter().rev().fold(0, |lanes, register| lanes << 1 | register.get() as u32)
    }

    pub fn part(self, start: usize, len: usize) -> Slot {
        Slot { start: self.start + start, len }
    }
}

#[inline]
pub fn copy(to: &Registers, from: &Registers) {
    // SAFETY: both hold this many registers, and cells may be written through a shared reference.
    unsafe { std::ptr::copy(from.as_ptr(), to.as_ptr().cast_mut(), to.len().min(from.len())) }
}

#[inline]
pub fn fill(to: &Registers, bits: u64) {
    to.iter().for_each(|register| register.set(bits));
}

/// The numbers of the lanes in a mask.
#[inline]
pub fn lanes_in(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// A pure op, bound to its registers.
pub type Compute = Box<dyn Fn(&Registers) + Send + Sync>;

pub enum Step {
    Compute(Compute),
    /// Copies each second slot to the first, in the active lanes.
    Move(Box<[(Slot, Slot)]>),
    /// Remembers the active lanes.
    Enter,
    /// Keeps the active lanes whose condition is true, and jumps if none is left.
    Keep {
        condition: Slot,
        otherwise: usize,
    },
    /// Activates the remembered lanes whose condition is false, and jumps if there is none.
    Else {
        condition: Slot,
        otherwise: usize,
    },
    /// Returns to the remembered lanes.
    Leave,
    Repeat {
        start: usize,
        loc: Loc,
        may_spin: bool,
    },
    /// Checks that no wgmma is still writing these.
    Settled(Box<[Slot]>, Loc),
    Call(Box<Call>),
}

/// An op that needs more than registers, which is left to the machine that runs the code.
pub struct Call {
    pub kind: OpKind,
    pub loc: Loc,
    pub operands: Vec<Operand>,
    pub results: Vec<Operand>,
    /// The region of a reduction or scan, whose last inputs are the last operands.
    pub region: Option<Code>,
    /// Where the memory of an `Alloc` starts in scratch.
    pub offset: usize,
    /// Whether its integers and pointers have shadows.
    pub shadowed: bool,
    /// Whether it reads global memory in a way that shows what other programs write meanwhile.
    pub polls: bool,
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub slot: Slot,
    pub ty: Type,
}

impl Operand {
    /// In checked mode, an integer's or pointer's registers are followed by as many again.
    #[inline]
    pub fn shadow(self) -> Slot {
        self.slot.part(self.slot.len, self.slot.len)
    }

    pub fn as_shadow(self) -> Operand {
        Operand { slot: self.shadow(), ..self }
    }
}

impl Call {
    #[inline]
    pub fn operand<'r>(&self, index: usize, registers: &'r Registers) -> &'r Registers {
        self.operands[index].slot.of(registers)
    }

    #[inline]
    pub fn result<'r>(&self, index: usize, registers: &'r Registers) -> &'r Registers {
        self.results[index].slot.of(registers)
    }
}

pub struct Code {
    pub steps: Vec<Step>,
    pub lanes: usize,
    pub register_count: usize,
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
}

impl Code {
    pub fn new_registers(&self) -> Vec<Cell<u64>> {
        vec![Cell::new(0); self.register_count]
    }

    fn all_lanes(&self) -> u32 {
        u32::MAX >> (32 - self.lanes)
    }
}

/// Why a [`Strand`] stopped.
pub enum Pause<'c> {
    /// The machine must run this before the strand goes on.
    Call(&'c Call),
    /// A loop is about to iterate again. One that may spin could be waiting for another warp or program.
    Repeat {
        loc: Loc,
        may_spin: bool,
    },
    /// The op here uses an accumulator too early.
    InFlight(Loc),
    Done,
}

/// A place in the code, and the lanes that are there.
#[derive(Clone, PartialEq, Eq)]
pub struct Strand {
    next: usize,
    pub active: u32,
    remembered: Vec<u32>,
}

impl Strand {
    pub fn new(code: &Code) -> Strand {
        Strand { next: 0, active: code.all_lanes(), remembered: Vec::new() }
    }

    pub fn advance<'c>(&mut self, code: &'c Code, registers: &Registers) -> Pause<'c> {
        while let Some(step) = code.steps.get(self.next) {
            self.next += 1;
            match *step {
                Step::Compute(ref compute) => compute(registers),
                Step::Move(ref moves) => self.copy_active(code, moves, registers),
                Step::Enter => self.remembered.push(self.active),
                Step::Keep { condition, otherwise } => {
                    self.activate(self.active & condition.true_lanes(registers), otherwise);
                }
                Step::Else { condition, otherwise } => {
                    let entered = self.remembered[self.remembered.len() - 1];
                    self.activate(entered & !condition.true_lanes(registers), otherwise);
                }
                Step::Leave => self.active = self.remembered.pop().expect("every `Leave` has its `Enter`"),
                Step::Repeat { start, loc, may_spin } => {
                    self.next = start;
                    return Pause::Repeat { loc, may_spin };
                }
                Step::Settled(ref slots, loc) => {
                    let lane = self.active.trailing_zeros() as usize;
                    if slots.iter().any(|slot| slot.of(registers)[lane].get() >> GROUP_SHIFT != 0) {
                        return Pause::InFlight(loc);
                    }
                }
                Step::Call(ref call) => {
                    return Pause::Call(call);
                }
            }
        }
        Pause::Done
    }

    fn activate(&mut self, lanes: u32, otherwise: usize) {
        self.active = lanes;
        if lanes == 0 {
            self.next = otherwise;
        }
    }

    fn copy_active(&self, code: &Code, moves: &[(Slot, Slot)], registers: &Registers) {
        for &(to, from) in moves {
            let (to, from) = (to.of(registers), from.of(registers));
            if self.active == code.all_lanes() {
                copy(to, from);
                continue;
            }
            for (to, from) in to.chunks(code.lanes).zip(from.chunks(code.lanes)) {
                lanes_in(self.active).for_each(|lane| to[lane].set(from[lane].get()));
            }
        }
    }
}
