//! What is known of one integer, pointer or mask, and the algebra that combines such knowledge.

use kernelc_ir::{Interval, MAX_RANK, Shape, Type};

/// A run that covers any axis whole, and the largest divisor that is tracked.
pub const WHOLE: u32 = 1 << 30;

/// The largest power of two that divides `value`, up to [`WHOLE`].
pub fn divisor_of(value: i64) -> u32 {
    1 << value.trailing_zeros().min(WHOLE.ilog2())
}

pub(super) fn product(a: u32, b: u32) -> u32 {
    a.saturating_mul(b).min(WHOLE)
}

/// How a value changes along one axis. The axis splits into aligned runs, and within each the value goes up by
/// `stride` from one element to the next, wrapping in its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AxisFacts {
    /// A power of two. Runs of one element say nothing.
    pub run: u32,
    /// In bytes for pointers.
    pub stride: i64,
    /// A power of two that divides the first element of every run.
    pub start: u32,
    /// The whole tile has one stride along this axis, though it may be known only at run time.
    pub affine: bool,
}

impl AxisFacts {
    pub(super) fn unknown(divisor: u32) -> AxisFacts {
        AxisFacts { run: 1, stride: 0, start: divisor, affine: false }
    }

    pub(super) fn constant(run: u32, divisor: u32) -> AxisFacts {
        AxisFacts { run, stride: 0, start: divisor, affine: run == WHOLE }
    }

    /// A power of two that divides every `length`-th element.
    pub fn divisor_every(&self, length: u32) -> u32 {
        if length >= self.run { self.start } else { self.start.min(product(divisor_of(self.stride), length)) }
    }

    /// The length of the aligned runs of equal values.
    pub fn constancy(&self) -> u32 {
        if self.stride == 0 { self.run } else { 1 }
    }

    /// The longest runs that count up by one from a multiple of their length, and so never cross such a multiple.
    pub fn aligned_run(&self) -> u32 {
        if self.stride == 1 { self.run.min(self.start) } else { 1 }
    }

    /// The same knowledge, over runs of at most `run`.
    pub(super) fn shortened(self, run: u32) -> AxisFacts {
        let run = run.min(self.run);
        AxisFacts { run, stride: if run == 1 { 0 } else { self.stride }, start: self.divisor_every(run), ..self }
    }

    /// Facts of `self + factor × other`.
    pub(super) fn plus(self, other: AxisFacts, factor: i64) -> AxisFacts {
        let (left, right) = (self.shortened(other.run), other.shortened(self.run));
        AxisFacts {
            run: left.run,
            stride: left.stride.wrapping_add(right.stride.wrapping_mul(factor)),
            start: left.start.min(product(right.start, divisor_of(factor))),
            affine: left.affine && right.affine,
        }
    }

    /// What holds of a value that is, over every run of `choice`, either `self` or `other`.
    pub(super) fn either(self, other: AxisFacts, choice: u32) -> AxisFacts {
        let run = if self.stride == other.stride { self.run.min(other.run).min(choice) } else { 1 };
        let (left, right) = (self.shortened(run), other.shortened(run));
        AxisFacts { start: left.start.min(right.start), affine: run == WHOLE, ..left }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    pub range: Interval,
    /// A power of two that divides every element.
    pub divisor: u32,
    /// Entries past the rank are constant.
    pub axes: [AxisFacts; MAX_RANK],
}

impl Facts {
    pub(super) fn unknown(ty: Type) -> Facts {
        Facts::new(ty.shape, Interval::full(ty.elem), 1, |_| AxisFacts::unknown(1))
    }

    /// Brings the axes into a normal form, in which equal knowledge compares equal.
    pub(super) fn new(shape: Shape, range: Interval, divisor: u32, mut axis: impl FnMut(usize) -> AxisFacts) -> Facts {
        let mut axes = [AxisFacts::constant(WHOLE, divisor); MAX_RANK];
        for (index, &extent) in shape.iter().enumerate().filter(|(_, extent)| **extent > 1) {
            let found = axis(index);
            let run = if found.run >= extent { WHOLE } else { found.run };
            let stride = if run == 1 { 0 } else { found.stride };
            axes[index] =
                AxisFacts { run, stride, start: found.start.max(divisor), affine: found.affine || run == WHOLE };
        }
        Facts { range, divisor, axes }
    }

    pub fn is_uniform(&self) -> bool {
        self.axes.iter().all(|axis| axis.constancy() == WHOLE)
    }

    /// What holds of a value that is wholly `self` or wholly `other`.
    pub(super) fn either(&self, other: &Facts, shape: Shape) -> Facts {
        Facts::new(shape, self.range.hull(other.range), self.divisor.min(other.divisor), |axis| AxisFacts {
            affine: self.axes[axis].affine && other.axes[axis].affine,
            ..self.axes[axis].either(other.axes[axis], WHOLE)
        })
    }
}
