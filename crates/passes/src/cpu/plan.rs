//! Which tiles are stored in scratch, and until when each is read.
//!
//! An elementwise tile is stored if computing it at each use would cost more than reading it back. A load is stored
//! also if memory may change before its last use, and a sum of products if its uses might otherwise round it differently.

use cranelift_entity::SecondaryMap;
use kernelc_ir::{BinaryOp, Block, Def, Effect, Function, Op, OpData, OpKind, Scalar, Space, UnaryOp, Value};
use smallvec::SmallVec;

use super::strides::{LONGEST_CHAIN, Strides};
use super::term::{Term, is_view, long_axes};
use crate::analysis::Step;

/// The most work, in simple instructions, that is repeated rather than stored.
const REPEATABLE_COST: u32 = 5;

/// A place in program order. An op reads its operands at its start; its regions and its writes come before its end.
#[derive(Clone, Copy, Default)]
struct Span {
    start: u32,
    end: u32,
}

/// The loop nests that need a tile's elements.
#[derive(Clone, Default)]
struct Readers {
    /// Up to two distinct ways in which it is read: a nest, and the views on the way there.
    ways: SmallVec<[u64; 2]>,
    /// Some nest reads each element more than once, or singly.
    repeated: bool,
    /// Some nest is in a loop that does not hold the tile's definition.
    in_inner_loop: bool,
    /// The last read, counted as the end of the op if it is in a region.
    last: u32,
}

impl Readers {
    /// All uses as an address count as one, since most need only a vector's first lane.
    fn for_operand(&self, op: &OpData, index: usize) -> Readers {
        match (&op.kind, index) {
            (OpKind::Load(_) | OpKind::Store(_), 0) => Readers { ways: [0].into_iter().collect(), ..*self },
            _ => self.clone(),
        }
    }
}

pub(super) struct Plan {
    spans: SecondaryMap<Op, Span>,
    stored: SecondaryMap<Value, bool>,
    /// The right operands of dots, which are read along their last axis unless they are to be packed into words.
    row_major: SecondaryMap<Value, bool>,
    /// The operands of reshapes that merge or split axes.
    reshaped: SecondaryMap<Value, bool>,
    readers: SecondaryMap<Value, Readers>,
}

struct Planner<'f> {
    f: &'f Function,
    strides: &'f Strides,
    plan: Plan,
    clock: u32,
    /// When each block's yields are read.
    exits: SecondaryMap<Block, u32>,
    /// The op that holds each region, and that op's block.
    parents: SecondaryMap<Block, Option<(Op, Block)>>,
    homes: SecondaryMap<Value, Option<Block>>,
    /// The work of computing one element with nothing stored.
    costs: SecondaryMap<Value, u32>,
    chains: SecondaryMap<Value, u32>,
    /// The tiles that are computed from a product of floats, with nothing stored.
    has_product: SecondaryMap<Value, bool>,
    /// When each space may change.
    writes: Vec<(u32, Option<Space>)>,
}

impl Plan {
    pub fn of(f: &Function, strides: &Strides) -> Plan {
        let plan = Plan {
            spans: SecondaryMap::new(),
            stored: SecondaryMap::new(),
            row_major: SecondaryMap::new(),
            reshaped: SecondaryMap::new(),
            readers: SecondaryMap::new(),
        };
        let mut planner = Planner {
            f,
            strides,
            plan,
            clock: 0,
            exits: SecondaryMap::new(),
            parents: SecondaryMap::new(),
            homes: SecondaryMap::new(),
            costs: SecondaryMap::new(),
            chains: SecondaryMap::new(),
            has_product: SecondaryMap::new(),
            writes: Vec::new(),
        };
        planner.survey(f.body);
        planner.decide(f.body);
        planner.plan
    }

    /// Whether a tile that could be lazy is stored where it is defined.
    pub fn is_stored(&self, value: Value) -> bool {
        self.stored[value]
    }

    pub fn is_read(&self, value: Value) -> bool {
        self.readers[value].last != 0
    }

    pub fn wants_row_major(&self, value: Value) -> bool {
        self.row_major[value]
    }

    pub fn is_reshaped(&self, value: Value) -> bool {
        self.reshaped[value]
    }

    /// Whether nothing reads `value` after `op`, in this or a later iteration.
    pub fn dies_at(&self, value: Value, op: Op) -> bool {
        self.readers[value].last == self.spans[op].start
    }

    /// Whether `value` comes from before `op`, and is last read in its regions.
    pub fn dies_within(&self, value: Value, op: Op) -> bool {
        self.readers[value].last == self.spans[op].end
    }
}

/// Whether any one element of the op's result can be computed alone, from one element of each operand.
pub(super) fn can_be_lazy(f: &Function, op: &OpData) -> bool {
    let by_element = op.kind.is_elementwise()
        || is_view(f, op)
        || matches!(op.kind, OpKind::Iota | OpKind::Hint { .. } | OpKind::Load(_));
    by_element && !f.ty(op.results[0]).is_scalar()
}

/// Roughly how many simple instructions one vector of a lazy op takes.
pub(super) fn cost_of(kind: &OpKind) -> u32 {
    use {BinaryOp::*, UnaryOp::*};
    match kind {
        OpKind::Binary(DivS | DivU | RemS | RemU | FloorDiv | FloorMod | FDiv | FDivApprox) => 8,
        OpKind::Unary(Sqrt | SqrtApprox | Rsqrt) => 8,
        OpKind::Unary(Exp | Exp2 | Log | Log2) => 16,
        OpKind::Unary(Sin | Cos | Tanh | Erf) | OpKind::Binary(FRem) | OpKind::Libdevice { .. } => 32,
        OpKind::Load(_) => 1,
        _ => u32::from(kind.is_elementwise()),
    }
}

impl Planner<'_> {
    fn tick(&mut self) -> u32 {
        self.clock += 1;
        self.clock
    }

    /// Numbers the ops and prices the tiles, in program order.
    fn survey(&mut self, block: Block) {
        let f = self.f;
        for &param in &f[block].params {
            (self.homes[param], self.costs[param]) = (Some(block), u32::from(!f.ty(param).is_scalar()));
        }
        for &op in &f[block].ops {
            let (data, start) = (&f[op], self.tick());
            let harmless = matches!(data.kind, OpKind::Assume | OpKind::Assert { .. } | OpKind::Print { .. });
            if data.kind.effect() == Effect::Write && !harmless {
                let space = match data.kind {
                    OpKind::Store(_) => Some(space_of(f, data.operands[0])),
                    _ => None,
                };
                self.writes.push((start, space));
            }
            for &region in &data.regions {
                self.parents[region] = Some((op, block));
                self.survey(region);
            }
            self.plan.spans[op] = Span { start, end: self.tick() };
            for &result in &data.results {
                (self.homes[result], self.costs[result]) = (Some(block), u32::from(!f.ty(result).is_scalar()));
            }
            if can_be_lazy(f, data) {
                self.price(data);
            }
        }
        self.exits[block] = self.tick();
    }

    fn price(&mut self, op: &OpData) {
        let (f, result) = (self.f, op.results[0]);
        let takes_product = op.operands.iter().any(|&operand| self.has_product[operand]);
        self.has_product[result] = takes_product || op.kind == OpKind::Binary(BinaryOp::FMul);
        let own = match op.kind {
            // It is never repeated: LLVM may fuse the two in one loop and not in another.
            OpKind::Binary(BinaryOp::FAdd | BinaryOp::FSub) if takes_product => REPEATABLE_COST + 1,
            OpKind::Load(_) => {
                let pointers = op.operands[0];
                let mut steps = long_axes(f.shape(pointers))
                    .map(|axis| self.strides.unclamped_step(Term::whole(f, pointers), axis));
                let bytes = Step::Const(f.elem(result).bytes().into());
                if steps.any(|step| step == bytes || step == Step::Uniform) { 1 } else { 16 }
            }
            _ => cost_of(&op.kind),
        };
        let inputs = op.operands.iter().fold(0, |sum: u32, &operand| sum.saturating_add(self.costs[operand]));
        let is_index = self.strides.is_affine_unclamped(f, result) && self.strides.clamp(result).is_none();
        let is_bounds_mask = f.elem(result) == Scalar::Bool && inputs == 0 && op.kind == OpKind::Binary(BinaryOp::And);
        self.costs[result] = match op.kind {
            _ if self.strides.is_closed(f, result) || is_index || is_bounds_mask => 0,
            OpKind::Broadcast => inputs.min(1),
            _ => inputs.saturating_add(own),
        };
        self.chains[result] = 1 + op.operands.iter().map(|&operand| self.chains[operand]).max().unwrap_or(0);
        if self.chains[result] > LONGEST_CHAIN && !is_view(f, op) && !self.strides.is_closed(f, result) {
            (self.plan.stored[result], self.chains[result]) = (true, 0);
        }
    }

    /// Goes against program order, so that every reader of a tile is known when its turn comes.
    fn decide(&mut self, block: Block) {
        let f = self.f;
        let nest = |time: u32, part: usize| Readers {
            ways: [u64::from(time) << 32 | part as u64].into_iter().collect(),
            last: time,
            ..Readers::default()
        };
        for (index, &value) in f[block].yields.iter().enumerate() {
            self.read(value, block, &nest(self.exits[block], index));
        }
        for &op in f[block].ops.iter().rev() {
            let (data, span) = (&f[op], self.plan.spans[op]);
            data.regions.iter().rev().for_each(|&region| self.decide(region));
            if can_be_lazy(f, data) && !self.must_store(op) {
                let mut readers = self.plan.readers[data.results[0]].clone();
                if is_view(f, data) {
                    readers.repeated |= data.kind == OpKind::Broadcast;
                    readers.ways.iter_mut().for_each(|way| *way = way.rotate_left(7).wrapping_add(span.end.into()));
                }
                for (index, &operand) in data.operands.iter().enumerate() {
                    self.read(operand, block, &readers.for_operand(data, index));
                }
                continue;
            }
            if can_be_lazy(f, data) {
                self.plan.stored[data.results[0]] = true;
            } else if data.kind == OpKind::Reshape {
                self.plan.reshaped[data.operands[0]] = true;
            }
            for (index, &operand) in data.operands.iter().enumerate() {
                let readers = match data.kind {
                    OpKind::Dot { .. } if index < 2 => {
                        // Packed where it is defined, and so outside the loops that it does not depend on. The dot
                        // itself decides whether to pack a left operand that was only just loaded.
                        let source = f.producer(Term::whole(f, operand).unhinted(f).value);
                        let is_loaded = source.is_some_and(|op| matches!(op.kind, OpKind::Load(_)));
                        self.plan.stored[operand] |= index == 1 || !is_loaded || self.homes[operand] != Some(block);
                        self.plan.row_major[operand] |= index == 1 && f.elem(operand) != Scalar::I8;
                        nest(span.start, index)
                    }
                    // A store checks at run time that it does not change the values that it is still to load.
                    OpKind::Store(_) if index == 1 => nest(span.start, 0),
                    OpKind::Store(_) => Readers { last: span.end, ..nest(span.start, 0) },
                    OpKind::Atomic { .. } | OpKind::CompareExchange { .. } => {
                        Readers { last: span.end, repeated: true, ..nest(span.start, 0) }
                    }
                    // The combining region runs while the operands are still being read.
                    OpKind::Reduce { .. } | OpKind::Scan { .. } => Readers { last: span.end, ..nest(span.start, 0) },
                    _ if can_be_lazy(f, data) => nest(span.start, 0),
                    _ => nest(span.start, index),
                };
                self.read(operand, block, &readers.for_operand(data, index));
            }
        }
    }

    fn must_store(&self, op: Op) -> bool {
        let (f, data) = (self.f, &self.f[op]);
        let (result, start) = (data.results[0], self.plan.spans[op].start);
        let readers = &self.plan.readers[result];
        if self.plan.stored[result] {
            return true;
        }
        if let OpKind::Load(access) = data.kind {
            let space = space_of(f, data.operands[0]);
            let later = &self.writes[self.writes.partition_point(|&(time, _)| time < start)..];
            let mut before_last_read = later.iter().take_while(|&&(time, _)| time < readers.last);
            if access.volatile || before_last_read.any(|&(_, written)| written.is_none_or(|written| written == space)) {
                return true;
            }
        }
        let is_shared = readers.ways.len() > 1 || readers.repeated || readers.in_inner_loop;
        is_shared && self.costs[result] > REPEATABLE_COST && !is_view(f, data)
    }

    /// Records that `readers`, which are in `block`, need `value`.
    fn read(&mut self, value: Value, mut block: Block, readers: &Readers) {
        if self.f.ty(value).is_scalar() {
            return;
        }
        let known = &mut self.plan.readers[value];
        let mut last = readers.last;
        while Some(block) != self.homes[value] {
            let (holder, outer) = self.parents[block].expect("a value is defined around its uses");
            known.in_inner_loop |= self.f[holder].kind != OpKind::If;
            (last, block) = (self.plan.spans[holder].end, outer);
        }
        // What a `While` tests is still needed by its body, or as its results.
        if let (Def::Param(..), Some((holder, _))) = (self.f.def(value), self.parents[block])
            && self.f[holder].kind == OpKind::While
            && self.f[holder].regions[0] == block
        {
            last = self.plan.spans[holder].end;
        }
        known.last = known.last.max(last);
        known.repeated |= readers.repeated;
        known.in_inner_loop |= readers.in_inner_loop;
        for way in &readers.ways {
            if known.ways.len() < 2 && !known.ways.contains(way) {
                known.ways.push(*way);
            }
        }
    }
}

pub(super) fn space_of(f: &Function, pointers: Value) -> Space {
    match f.elem(pointers) {
        Scalar::Ptr(space) => space,
        other => unreachable!("{other} is not a pointer"),
    }
}
