//! Why a load does not run ahead. The code that decides gives the reason, and `explain` puts it into words.

use kernelc_ir::{Op, Value};

/// The first obstacle that was found. An op or a value in it is the one to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::gpu) enum Refusal {
    // To running ahead at all.
    /// It feeds no dot, and no loop asks for stages.
    NotAsked,
    /// It leaves threads without a vector.
    Small,
    Fill,
    NotGlobal,
    Volatile,
    /// It is carried out of its block.
    Outlives,
    Disturbed(Op),

    // To `cp.async`.
    NotInLoop,
    OneStage,
    /// It is in a branch or a `while` loop.
    Conditional,
    Narrow,
    /// Its addresses or mask need a value that cannot be had early.
    Late(Value),

    // To TMA.
    /// The target, the switches or the variant rule it out.
    Unavailable,
    NoWgmma,
    ManyWarps,
    ShortRows,
    /// No load that could use TMA would get a second buffer.
    NothingRepeats,
    /// Another load is copied by the threads that compute with it.
    BesideUnpacking,
    /// The producer would have to compute tiles, or make loads that cannot move.
    Unproducible,
    NotAffine,
    Mask(Value),
    /// Every element along this axis has the same address.
    Repeats(usize),
    NotContiguous,
    Unaligned,
    /// The base, a stride or a limit differs within a launch.
    Varies(Option<Value>),
    /// No guard can bound an offset.
    Unbounded(Option<Value>),
    Boxes,
    Rank,
}

/// What each refused load was refused.
#[derive(Default)]
pub(in crate::gpu) struct Refusals {
    pub ahead: Vec<(Op, Refusal)>,
    pub tensor_copy: Vec<(Op, Refusal)>,
    pub async_copy: Vec<(Op, Refusal)>,
}

pub(super) fn require(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(refusal) }
}
