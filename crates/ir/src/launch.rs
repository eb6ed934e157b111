//! What lowered code needs its launcher to check and prepare.

use serde::{Deserialize, Serialize};

use crate::{BinaryOp, CastOp, CompareOp, Interval, Scalar, UnaryOp, eval};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchNeeds {
    /// The code is right only where all of these are true. Otherwise a variant compiled without them must run.
    pub guards: Vec<Formula>,
    /// Passed by value after the kernel's own parameters, 128 bytes each.
    pub tensor_maps: Vec<TensorMap>,
    /// Each block runs many programs. Any number of blocks up to the programs' may be launched, along x alone, and the
    /// grid's three extents follow the tensor maps as `u32`s. `ProgramId(0)` is then the block's index.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub persistent: bool,
    /// A persistent kernel's blocks run in clusters of two, so their number is even, and may be one above the programs'.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paired: bool,
    /// A persistent kernel's idle blocks can start the last round's programs. A [`Handover`] follows the grid, as the
    /// address of a workspace and a `u32` of iterations. With zero iterations, each program runs in one block.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relay: Option<Relay>,
}

/// A loop whose first iterations one block can run for another, leaving its variables in a workspace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relay {
    /// The loop's count.
    pub iterations: Formula,
    /// Of one program's variables.
    pub bytes: u32,
    /// The iterations that take as long as writing them does. Reading takes no longer.
    pub cost: u32,
}

/// How one launch uses its [`Relay`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handover {
    /// What is run of each of the last round's programs before it changes blocks.
    pub iterations: u32,
    /// The workspace that this takes. No other launch may use it meanwhile.
    pub bytes: u64,
}

impl Relay {
    /// A workspace starts with a counter for each warp of each program. They are zero before and after a launch.
    pub const COUNTER_BYTES: u32 = Relay::MOST_PROGRAMS * Relay::COUNTERS_EACH * 4;
    pub const COUNTERS_EACH: u32 = 32;
    const MOST_PROGRAMS: u32 = 256;
    /// A launch must get shorter by one part in this many.
    const LEAST_GAIN: u64 = 64;

    /// The split with which all `blocks` end together, if that pays.
    pub fn handover(&self, programs: u32, blocks: u32, arguments: &[u64], grid: [u32; 3]) -> Option<Handover> {
        let (left, cost) = (programs.checked_rem(blocks)?, u64::from(self.cost));
        let rounds = programs.div_ceil(blocks);
        let iterations = u64::from(u32::try_from(self.iterations.evaluate(arguments, grid)).ok()?);
        let starts_each = u64::from(left.div_ceil(blocks - left));
        // An idle block takes `starts_each × (early + cost)` more, and a busy one `iterations - early + cost`.
        let early = (iterations + cost).checked_sub(starts_each * cost)? / (starts_each + 1);
        let pays = early > cost && (early - cost) * Relay::LEAST_GAIN >= u64::from(rounds) * iterations;
        let bytes = u64::from(Relay::COUNTER_BYTES) + u64::from(left) * u64::from(self.bytes);
        (pays && rounds > 1 && (1..=Relay::MOST_PROGRAMS).contains(&left))
            .then_some(Handover { iterations: early as u32, bytes })
    }
}

impl LaunchNeeds {
    /// How many blocks a persistent launch has, on a device that holds `resident` at once.
    pub fn persistent_blocks(&self, grid: [u32; 3], resident: u32) -> u32 {
        let together = 1 + u32::from(self.paired);
        self.persistent_programs(grid).min((resident / together).max(1) * together)
    }

    /// The grid's programs, and one more if it takes that to pair them.
    pub fn persistent_programs(&self, grid: [u32; 3]) -> u32 {
        let programs = grid.into_iter().fold(1, u32::saturating_mul);
        programs.saturating_add(programs & u32::from(self.paired))
    }
}

/// An integer computed from a launch's arguments and grid, with the semantics of the ops of the same names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Formula {
    Const(u64),
    /// The zero-extended bits of a parameter.
    Argument(u32),
    Grid(u8),
    /// `Floor`, `Ceil`, `Log2` or `FAbs` of an `f64`.
    Unary(UnaryOp, Box<Formula>),
    Binary(BinaryOp, Scalar, Box<[Formula; 2]>),
    Compare(CompareOp, Scalar, Box<[Formula; 2]>),
    Cast {
        op: CastOp,
        from: Scalar,
        to: Scalar,
        value: Box<Formula>,
    },
    /// (condition, if true, if false)
    Select(Box<[Formula; 3]>),
    /// Any index below this unsigned count, such as a program's or an iteration's. Only `Always` gives it a meaning.
    Below(Box<Formula>),
    /// Whether interval arithmetic proves this condition for every choice of the indices in it.
    Always(Box<Formula>),
}

impl Formula {
    pub fn evaluate(&self, arguments: &[u64], grid: [u32; 3]) -> u64 {
        let of = |formula: &Formula| formula.evaluate(arguments, grid);
        match self {
            Formula::Const(bits) => *bits,
            Formula::Argument(index) => arguments[*index as usize],
            Formula::Grid(axis) => grid[usize::from(*axis)].into(),
            Formula::Unary(op, value) => {
                let apply = match op {
                    UnaryOp::Floor => f64::floor,
                    UnaryOp::Ceil => f64::ceil,
                    UnaryOp::Log2 => f64::log2,
                    _ => f64::abs,
                };
                apply(f64::from_bits(of(value))).to_bits()
            }
            Formula::Binary(op, ty, sides) => eval::binary(*op, *ty, of(&sides[0]), of(&sides[1])),
            Formula::Compare(op, ty, sides) => eval::compare(*op, *ty, of(&sides[0]), of(&sides[1])).into(),
            Formula::Cast { op, from, to, value } => eval::cast(*op, *from, *to, of(value)),
            Formula::Select(parts) => of(&parts[if of(&parts[0]) == 0 { 2 } else { 1 }]),
            Formula::Below(_) => 0,
            Formula::Always(condition) => (condition.bounds(Scalar::Bool, arguments, grid).high < 0).into(),
        }
    }

    fn bounds(&self, ty: Scalar, arguments: &[u64], grid: [u32; 3]) -> Interval {
        let of = |formula: &Formula, ty: Scalar| formula.bounds(ty, arguments, grid);
        match self {
            Formula::Binary(op, ty, sides) => Interval::binary(*op, *ty, of(&sides[0], *ty), of(&sides[1], *ty)),
            Formula::Compare(op, ty, sides) => Interval::compare(*op, of(&sides[0], *ty), of(&sides[1], *ty)),
            Formula::Cast { op, from, to, value } => of(value, *from).cast(*op, *from, *to),
            Formula::Select(parts) => of(&parts[0], Scalar::Bool).select(of(&parts[1], ty), of(&parts[2], ty)),
            Formula::Below(count) => of(count, ty).indices(ty),
            _ => Interval::point(ty.signed(self.evaluate(arguments, grid))),
        }
    }

    /// The positions of the arguments that it reads, in order.
    pub fn arguments(&self) -> Vec<usize> {
        let (mut pending, mut found) = (vec![self], Vec::new());
        while let Some(formula) = pending.pop() {
            match formula {
                Formula::Argument(position) => found.push(*position as usize),
                Formula::Const(_) | Formula::Grid(_) => {}
                Formula::Binary(.., sides) | Formula::Compare(.., sides) => pending.extend(&sides[..]),
                Formula::Select(parts) => pending.extend(&parts[..]),
                Formula::Cast { value, .. } | Formula::Unary(_, value) => pending.push(value),
                Formula::Below(value) | Formula::Always(value) => pending.push(value),
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    pub fn binary(op: BinaryOp, ty: Scalar, lhs: Formula, rhs: Formula) -> Formula {
        match (op, &lhs, &rhs) {
            (BinaryOp::Add, Formula::Const(0), _) | (BinaryOp::Mul, Formula::Const(1), _) => rhs,
            _ => Formula::Binary(op, ty, Box::new([lhs, rhs])),
        }
    }

    /// Truncates or sign-extends an integer.
    pub fn resized(self, from: Scalar, to: Scalar) -> Formula {
        let op = if to.bits() < from.bits() { CastOp::Trunc } else { CastOp::Sext };
        if from.bits() == to.bits() { self } else { Formula::Cast { op, from, to, value: Box::new(self) } }
    }

    /// A guard that this integer is from `low` to `high` for every choice of indices. The span must fit in `ty`.
    pub fn always_within(self, ty: Scalar, low: i64, high: i64) -> Formula {
        let shifted = Formula::binary(BinaryOp::Add, ty, Formula::Const(low.wrapping_neg() as u64 & ty.mask()), self);
        let span = Formula::Const(high.wrapping_sub(low) as u64 & ty.mask());
        Formula::Always(Box::new(Formula::Compare(CompareOp::LeU, ty, Box::new([shifted, span]))))
    }
}

/// The recipe for a tiled TMA descriptor that moves raw elements and fills with zeros. Axes go innermost first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorMap {
    pub element_bytes: u32,
    pub base: Formula,
    pub extents: Vec<Formula>,
    /// In bytes, for every axis but the innermost, which is contiguous.
    pub strides: Vec<Formula>,
    /// The extents of what one copy moves.
    pub tile: Vec<u32>,
    /// 32, 64 or 128; or 0 for none.
    pub swizzle_bytes: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn early(programs: u32, iterations: u64) -> Option<u32> {
        let relay = Relay { iterations: Formula::Const(iterations), bytes: 1 << 17, cost: 6 };
        relay.handover(programs, 132, &[], [programs, 1, 1]).map(|handover| handover.iterations)
    }

    #[test]
    fn a_handover_evens_out_the_last_round_where_that_pays() {
        assert_eq!(early(192, 64), Some(32));
        assert_eq!(early(480, 33), Some(9), "each idle block starts two programs");
        assert_eq!(early(512, 64), None, "each would start eight");
        assert_eq!(early(192, 12), None, "too short");
        assert_eq!(early(132 * 40 + 1, 64), None, "too small a part of the launch");
        for programs in [0, 1, 132, 264] {
            assert_eq!(early(programs, 64), None, "no block idles beside a last round");
        }
        assert_eq!(early(192, u64::MAX), None);
    }
}
