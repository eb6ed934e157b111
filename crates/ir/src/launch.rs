//! What lowered code needs its launcher to check and prepare.

use serde::{Deserialize, Serialize};

use crate::{BinaryOp, CastOp, CompareOp, Scalar, eval};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchNeeds {
    /// The code is right only where all of these are true. Otherwise a variant compiled without them must run.
    pub guards: Vec<Formula>,
    /// Passed by value after the kernel's own parameters, 128 bytes each.
    pub tensor_maps: Vec<TensorMap>,
}

/// An integer computed from a launch's arguments and grid, with the semantics of the ops of the same names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Formula {
    Const(u64),
    /// The zero-extended bits of a parameter.
    Argument(u32),
    Grid(u8),
    Binary(BinaryOp, Scalar, Box<[Formula; 2]>),
    Compare(CompareOp, Scalar, Box<[Formula; 2]>),
    Cast {
        op: CastOp,
        from: Scalar,
        to: Scalar,
        value: Box<Formula>,
    },
}

impl Formula {
    pub fn evaluate(&self, arguments: &[u64], grid: [u32; 3]) -> u64 {
        let of = |formula: &Formula| formula.evaluate(arguments, grid);
        match self {
            Formula::Const(bits) => *bits,
            Formula::Argument(index) => arguments[*index as usize],
            Formula::Grid(axis) => grid[usize::from(*axis)].into(),
            Formula::Binary(op, ty, sides) => eval::binary(*op, *ty, of(&sides[0]), of(&sides[1])),
            Formula::Compare(op, ty, sides) => eval::compare(*op, *ty, of(&sides[0]), of(&sides[1])).into(),
            Formula::Cast { op, from, to, value } => eval::cast(*op, *from, *to, of(value)),
        }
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
