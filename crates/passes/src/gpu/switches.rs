//! The transformations that can be turned off one by one, to measure them or to narrow down a fault.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transformation {
    /// TMA loads, and the producer warp that starts them.
    TensorMaps,
    /// One block runs many programs.
    Persistence,
    /// Pairs of persistent blocks share their loads.
    Multicast,
    /// Blocks that the last round would leave idle run the first iterations of its programs.
    Relay,
    /// Programs with more iterations start first.
    LongestFirst,
    /// A loop's second dot runs during the next iteration's elementwise work.
    Overlap,
    /// Two warpgroups take turns at the tensor cores.
    PingPong,
    /// Loops without a dot ask the cache for what they will load.
    Prefetch,
    /// A load whose mask is all true takes a path that does not test it.
    Unmask,
    /// A program whose tiles would spill, or whose one warpgroup would be alone, gets more warps.
    MoreWarps,
    /// Tiny programs get a warp each, which runs many of them.
    WarpPrograms,
    /// Repeated addresses are loaded once.
    LoadOnce,
    /// A loop's small loads are made one iteration early.
    LoadEarly,
    /// A loop of dots is written a second time, for loaded pointers and strides that turn out to be aligned.
    Versions,
    /// A ring has one buffer fewer, so that more blocks fit.
    LeanRings,
    /// Rows that would spill wait in shared memory.
    LongRows,
    /// A dot whose second operand is in registers is computed transposed.
    SwapOperands,
    /// A dot starts beside an earlier one that it does not need.
    HoistDots,
    /// Integers that share a run-time divisor share its reciprocal, and indices are divided as unsigned 32-bit numbers.
    Divisions,
    /// A loop's first iteration, and those whose masks are all true, run in copies that do not test for that.
    SplitLoops,
    /// A repeated epilogue stores by TMA.
    TensorStores,
    /// A loop that only reads gets stages, though it asks for none.
    CopyAhead,
    /// Rows that start unaligned or end inside a vector move as vectors, but for their edges.
    RowEdges,
}

impl Transformation {
    const NAMES: [(&'static str, Transformation); 23] = [
        ("tensor-maps", Transformation::TensorMaps),
        ("tensor-stores", Transformation::TensorStores),
        ("persistence", Transformation::Persistence),
        ("multicast", Transformation::Multicast),
        ("relay", Transformation::Relay),
        ("longest-first", Transformation::LongestFirst),
        ("overlap", Transformation::Overlap),
        ("ping-pong", Transformation::PingPong),
        ("copy-ahead", Transformation::CopyAhead),
        ("prefetch", Transformation::Prefetch),
        ("row-edges", Transformation::RowEdges),
        ("unmask", Transformation::Unmask),
        ("more-warps", Transformation::MoreWarps),
        ("warp-programs", Transformation::WarpPrograms),
        ("load-once", Transformation::LoadOnce),
        ("load-early", Transformation::LoadEarly),
        ("versions", Transformation::Versions),
        ("lean-rings", Transformation::LeanRings),
        ("long-rows", Transformation::LongRows),
        ("swap-operands", Transformation::SwapOperands),
        ("hoist-dots", Transformation::HoistDots),
        ("divisions", Transformation::Divisions),
        ("split-loops", Transformation::SplitLoops),
    ];
}

/// Every transformation, with its name.
pub fn transformations() -> &'static [(&'static str, Transformation)] {
    &Transformation::NAMES
}

impl FromStr for Transformation {
    type Err = String;

    fn from_str(name: &str) -> Result<Transformation, String> {
        let names = Transformation::NAMES;
        let unknown =
            || format!("no transformation is called {name:?}: choose from {}", names.map(|(name, _)| name).join(", "));
        names.into_iter().find(|(known, _)| *known == name).map(|(_, found)| found).ok_or_else(unknown)
    }
}
