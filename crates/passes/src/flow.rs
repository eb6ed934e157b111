//! How values flow through loops and branches.

use cranelift_entity::SecondaryMap;
use kernelc_ir::{Block, Def, Function, Op, OpKind, Value, Values};
use rustc_hash::FxHashSet;

/// The values that stand for one carried variable of a loop, or for one result of a branch.
pub(crate) struct Channel {
    /// Initial values and yields.
    pub sources: Values,
    /// Region parameters and the result.
    pub sinks: Values,
}

/// The channel that ends in result `index` of `op`, if that is a loop or a branch.
pub(crate) fn channel(f: &Function, op: Op, index: usize) -> Option<Channel> {
    let data = &f[op];
    let region = |which: usize| &f[data.regions[which]];
    let (sources, params): (&[Value], &[Value]) = match data.kind {
        OpKind::If => (&[region(0).yields[index], region(1).yields[index]], &[]),
        OpKind::For(_) => (&[data.operands[index + 1], region(0).yields[index]], &[region(0).params[index + 1]]),
        OpKind::While => {
            (&[data.operands[index], region(1).yields[index]], &[region(0).params[index], region(1).params[index]])
        }
        _ => return None,
    };
    Some(Channel { sources: sources.into(), sinks: params.iter().copied().chain([data.results[index]]).collect() })
}

/// All the channels of `op`.
pub(crate) fn channels(f: &Function, op: Op) -> impl Iterator<Item = Channel> {
    (0..f[op].results.len()).map_while(move |index| channel(f, op, index))
}

pub(crate) fn is_loop(kind: &OpKind) -> bool {
    matches!(kind, OpKind::For(_) | OpKind::While)
}

/// Whether this is a loop whose loads may be made or announced before their iteration.
pub(crate) fn may_run_ahead(kind: &OpKind) -> bool {
    matches!(kind, OpKind::For(hints) if hints.stages != Some(1))
}

/// The operands of `op` and of the ops in its regions, and what those regions yield.
pub(crate) fn operands_within(f: &Function, op: Op) -> Vec<Value> {
    let ops: Vec<Op> = [op].into_iter().chain(f[op].regions.iter().flat_map(|&region| f.ops_within(region))).collect();
    let yields = ops.iter().flat_map(|&op| &f[op].regions).flat_map(|&region| &f[region].yields);
    ops.iter().flat_map(|&op| &f[op].operands).chain(yields).copied().collect()
}

/// Which block holds each op, and which op owns each region.
pub(crate) struct Nesting {
    blocks: SecondaryMap<Op, Option<Block>>,
    owners: SecondaryMap<Block, Option<Op>>,
}

impl Nesting {
    pub fn of(f: &Function) -> Nesting {
        let mut nesting = Nesting { blocks: SecondaryMap::new(), owners: SecondaryMap::new() };
        let mut pending = vec![f.body];
        while let Some(block) = pending.pop() {
            for &op in &f[block].ops {
                nesting.blocks[op] = Some(block);
                for &region in &f[op].regions {
                    nesting.owners[region] = Some(op);
                    pending.push(region);
                }
            }
        }
        nesting
    }

    pub fn block_of(&self, op: Op) -> Block {
        self.blocks[op].expect("the op is in the function")
    }

    pub fn owner(&self, block: Block) -> Option<Op> {
        self.owners[block]
    }

    /// The block that defines `value`.
    pub fn home(&self, f: &Function, value: Value) -> Block {
        match f.def(value) {
            Def::Result(op, _) => self.block_of(op),
            Def::Param(block, _) => block,
        }
    }

    /// The ops around `block`, innermost first.
    pub fn enclosing(&self, block: Block) -> impl Iterator<Item = Op> {
        std::iter::successors(self.owner(block), |&op| self.owner(self.block_of(op)))
    }

    pub fn is_inside(&self, f: &Function, value: Value, op: Op) -> bool {
        self.enclosing(self.home(f, value)).any(|around| around == op)
    }

    /// The channel that `value` is a sink of.
    pub fn channel_into(&self, f: &Function, value: Value) -> Option<Channel> {
        match f.def(value) {
            Def::Result(op, index) => channel(f, op, index),
            Def::Param(block, index) => {
                let op = self.owner(block)?;
                channel(f, op, index.checked_sub(matches!(f[op].kind, OpKind::For(_)).into())?)
            }
        }
    }
}

/// What a pointer is derived from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Root {
    Param(usize),
    /// The result of an `Alloc`.
    Alloc(Value),
    /// An integer.
    Unknown,
}

/// Everything that `pointer` may be derived from.
pub(crate) fn roots(f: &Function, nesting: &Nesting, pointer: Value) -> Vec<Root> {
    let (mut pending, mut seen, mut found) = (vec![pointer], FxHashSet::default(), Vec::new());
    while let Some(value) = pending.pop() {
        if !seen.insert(value) {
            continue;
        }
        let sources = match (nesting.channel_into(f, value), f.producer(value)) {
            (Some(channel), _) => channel.sources,
            (None, Some(op)) => op.operands.iter().copied().filter(|&operand| f.elem(operand).is_ptr()).collect(),
            (None, None) => Values::new(),
        };
        match (f.def(value), f.producer(value).map(|op| &op.kind)) {
            (Def::Param(block, index), _) if block == f.body => found.push(Root::Param(index)),
            (_, Some(OpKind::Alloc { .. })) => found.push(Root::Alloc(value)),
            // A constant pointer stands for a variable that has no value yet.
            (_, Some(OpKind::Const(_))) => {}
            _ if sources.is_empty() => found.push(Root::Unknown),
            _ => pending.extend(sources),
        }
    }
    found
}
