//! Places the barriers between a block's threads.
//!
//! The lowering puts a barrier before every group of accesses and says what the group touches. This pass keeps those
//! that separate a write from another access to the same memory, and removes the others.

use std::ops::Range;

use kernelc_ir::layout::Layout;
use kernelc_ir::{Block, Function, Op, OpKind, Shape, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::access::AccessPattern;
use crate::analysis::polynomial::{AxisMap, Expander, Polynomial};
use crate::analysis::{Analysis, Step};

pub(super) type Candidates = FxHashMap<Op, Candidate>;

/// A barrier that may turn out to be needless.
pub(super) struct Candidate {
    /// What it stands before. One with nothing stands before a loop.
    pub touches: Vec<Touch>,
    /// It is known to be needless, and only says what is touched.
    pub needless: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Touch {
    pub memory: Memory,
    pub kind: TouchKind,
    /// Two touches with the same owners need no barrier: a thread's own accesses stay in order.
    pub owners: Option<Owners>,
}

/// Says which thread accesses each address.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Owners {
    FirstThread,
    /// Each warp has a part of this buffer to itself, and orders its own lanes.
    Warps(Value),
    /// A tile of pointers, in a layout.
    Spread(Value, Layout),
    /// One of several tiles that lie side by side without overlapping, such as the halves of rows. See [`side_by_side`].
    SideBySide(Polynomial, Shape, Layout),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Memory {
    /// The result of an `Alloc`.
    Shared(Value),
    /// What this parameter points to. Different parameters are taken not to overlap.
    Argument(usize),
    AnyGlobal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum TouchKind {
    Read,
    Write,
    Atomic,
    /// It waits for all that came before, but nothing need wait for it.
    Release,
}

impl Touch {
    pub fn shared(buffer: Value, kind: TouchKind) -> Touch {
        Touch { memory: Memory::Shared(buffer), kind, owners: None }
    }
}

/// The addresses of `pattern`, moved back by whole runs of its contiguous axis to the first place in their rows. Tiles
/// of one shape that agree on this are the same or do not meet, as long as their scalars have the same values.
pub(super) fn side_by_side(f: &Function, analysis: &Analysis, pattern: &AccessPattern) -> Option<Polynomial> {
    let AccessPattern { pointers, shape, axis, element_bytes, .. } = *pattern;
    let run = i64::from(shape.get(axis)?.next_power_of_two()) * i64::from(element_bytes);
    // Powers of two, so that offsets which wrap change nothing.
    let mut period = 1i64 << 30;
    for other in shape.long_axes() {
        match analysis.step(pointers, other) {
            Step::Const(step) if other == axis && step == i64::from(element_bytes) => {}
            Step::Const(step) if other != axis && step != 0 => period = period.min(1 << step.trailing_zeros().min(30)),
            _ => return None,
        }
    }
    let axes: AxisMap = (0..shape.rank()).map(|axis| (shape[axis] > 1).then_some(axis)).collect();
    let address = (period > run).then(|| Expander::new(f, false).expand(pointers, &axes))??;
    let offset = address.partition(|_| false).0.as_constant()?;
    Some(address.plus(&Polynomial::constant(offset.rem_euclid(period) / run * run), -1))
}

pub(super) fn place_barriers(f: &mut Function, candidates: &Candidates, extents: &FxHashMap<Value, Range<u32>>) {
    let mut placer = Placer { candidates, extents, needed: FxHashSet::default(), entering: FxHashMap::default() };
    placer.visit(f, f.body, &mut Unordered::default());
    let regions = f.ops_within(f.body).into_iter().flat_map(|op| f[op].regions.clone());
    for block in regions.chain([f.body]).collect::<Vec<_>>() {
        f[block].ops.retain(|op| !candidates.contains_key(op) || placer.needed.contains(op));
    }
}

struct Placer<'a> {
    candidates: &'a Candidates,
    extents: &'a FxHashMap<Value, Range<u32>>,
    needed: FxHashSet<Op>,
    /// What reached each loop's body when it was last visited. Starting from it keeps deep nests from taking
    /// exponential time.
    entering: FxHashMap<Op, Unordered<'a>>,
}

/// What may have been touched since the last barrier, and by whom. Touches with different owners leave none, as a
/// later touch must then differ from one of them.
type Unordered<'a> = FxHashMap<(Memory, TouchKind), Option<&'a Owners>>;

/// Adds what is missing, and says whether anything was.
fn merge<'a>(
    into: &mut Unordered<'a>,
    from: impl IntoIterator<Item = ((Memory, TouchKind), Option<&'a Owners>)>,
) -> bool {
    let (before, mut lost_owners) = (into.len(), false);
    for (place, owners) in from {
        let known = into.entry(place).or_insert(owners);
        lost_owners |= known.take_if(|known| Some(*known) != owners).is_some();
    }
    lost_owners || into.len() > before
}

impl<'a> Placer<'a> {
    fn visit(&mut self, f: &Function, block: Block, state: &mut Unordered<'a>) {
        for (index, &op) in f[block].ops.iter().enumerate() {
            match f[op].kind {
                OpKind::Barrier if self.candidates.get(&op).is_some_and(|candidate| candidate.touches.is_empty()) => {
                    let next = f[block].ops.get(index + 1).into_iter().flat_map(|&next| &f[next].regions);
                    if self.needed.contains(&op)
                        || next.into_iter().any(|&body| self.meets_in_arguments(f, body, state))
                    {
                        self.needed.insert(op);
                        state.clear();
                    }
                }
                OpKind::Barrier if let Some(Candidate { touches, needless }) = self.candidates.get(&op) => {
                    if !needless && touches.iter().any(|later| self.must_wait(later, state)) {
                        self.needed.insert(op);
                    }
                    if self.needed.contains(&op) {
                        state.clear();
                    }
                    merge(state, touches.iter().map(|touch| ((touch.memory, touch.kind), touch.owners.as_ref())));
                }
                OpKind::Barrier => state.clear(),
                OpKind::If => {
                    let mut otherwise = state.clone();
                    self.visit(f, f[op].regions[0], state);
                    self.visit(f, f[op].regions[1], &mut otherwise);
                    merge(state, otherwise);
                }
                OpKind::For(_) | OpKind::While => loop {
                    merge(state, self.entering.remove(&op).unwrap_or_default());
                    let (mut inside, mut grew) = (state.clone(), false);
                    for &region in &f[op].regions {
                        self.visit(f, region, &mut inside);
                        grew |= merge(state, inside.clone());
                    }
                    if !grew {
                        self.entering.insert(op, state.clone());
                        break;
                    }
                },
                _ => {}
            }
        }
    }

    /// Whether the accesses of `body` to global memory must wait for `state`. One barrier before the loop then does it.
    fn meets_in_arguments(&self, f: &Function, body: Block, state: &Unordered) -> bool {
        let is_global = |touch: &&Touch| !matches!(touch.memory, Memory::Shared(_));
        let inside =
            f[body].ops.iter().filter_map(|op| self.candidates.get(op)).flat_map(|candidate| &candidate.touches);
        inside.filter(is_global).any(|later| self.must_wait(later, state))
    }

    fn must_wait(&self, later: &Touch, state: &Unordered) -> bool {
        let has_other_owners = |owners: Option<&Owners>| owners.is_none() || owners != later.owners.as_ref();
        state.iter().any(|(&(memory, kind), &owners)| self.conflict(memory, kind, later) && has_other_owners(owners))
    }

    fn conflict(&self, memory: Memory, kind: TouchKind, later: &Touch) -> bool {
        let overlap = match (memory, later.memory) {
            (Memory::Shared(first), Memory::Shared(second)) => {
                let (first, second) = (&self.extents[&first], &self.extents[&second]);
                first.start < second.end && second.start < first.end
            }
            (Memory::Shared(_), _) | (_, Memory::Shared(_)) => false,
            (Memory::Argument(first), Memory::Argument(second)) => first == second,
            _ => true,
        };
        let commute = match kind {
            TouchKind::Read => later.kind == TouchKind::Read,
            TouchKind::Atomic => later.kind == TouchKind::Atomic && !matches!(later.memory, Memory::Shared(_)),
            TouchKind::Write => false,
            TouchKind::Release => true,
        };
        overlap && !commute
    }
}
