//! A kernel: arenas of ops, values and blocks.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use smallvec::SmallVec;

use crate::launch::LaunchNeeds;
use crate::{CachePolicy, Diagnostic, Effect, Loc, Location, OpKind, Scalar, Shape, Type};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
entity_impl!(Value, "%");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Op(u32);
entity_impl!(Op, "op");

/// The body of the kernel, or one region of an op.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Block(u32);
entity_impl!(Block, "block");

pub type Values = SmallVec<[Value; 4]>;

/// How far a function has been lowered, which decides its legal ops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// One program works on whole tiles.
    Tile,
    /// Each of a GPU block's threads runs the body.
    Thread { threads: u32 },
    /// One CPU thread runs the body, on native vectors.
    Loop,
}

#[derive(Clone, Debug)]
pub struct OpData {
    pub kind: OpKind,
    pub operands: Values,
    pub results: Values,
    pub regions: SmallVec<[Block; 2]>,
    pub loc: Loc,
}

#[derive(Clone, Debug, Default)]
pub struct BlockData {
    pub params: Values,
    pub ops: Vec<Op>,
    pub yields: Values,
}

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Def {
    Result(Op, usize),
    Param(Block, usize),
}

#[derive(Clone, Debug)]
pub(crate) struct ValueData {
    pub ty: Type,
    pub def: Def,
}

/// A kernel's argument: a scalar or a global pointer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Param {
    pub name: Arc<str>,
    /// A power of two that the caller guarantees to divide the integer or address.
    pub divisor: u32,
}

/// One kernel. The arenas may hold entries that no block lists any more: walk from [`body`](Self::body).
#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub stage: Stage,
    /// One for each parameter of the body.
    pub params: Vec<Param>,
    pub body: Block,
    /// The size of [`OpKind::Scratch`].
    pub scratch_bytes: u32,
    pub needs: LaunchNeeds,
    pub(crate) ops: PrimaryMap<Op, OpData>,
    pub(crate) values: PrimaryMap<Value, ValueData>,
    pub(crate) blocks: PrimaryMap<Block, BlockData>,
    /// Shared with the functions that passes make from this one, so that a `Loc` means the same in all.
    pub(crate) locations: Arc<PrimaryMap<Loc, Location>>,
}

impl Function {
    pub fn param_values(&self) -> &[Value] {
        &self[self.body].params
    }

    pub fn ty(&self, value: Value) -> Type {
        self.values[value].ty
    }

    pub fn elem(&self, value: Value) -> Scalar {
        self.values[value].ty.elem
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.values[value].ty.shape
    }

    pub fn types(&self, values: &[Value]) -> SmallVec<[Type; 2]> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    pub fn def(&self, value: Value) -> Def {
        self.values[value].def
    }

    /// The op that computes `value`, unless it is a block's parameter.
    pub fn producer(&self, value: Value) -> Option<&OpData> {
        match self.def(value) {
            Def::Result(op, _) => Some(&self[op]),
            Def::Param(..) => None,
        }
    }

    /// The scalar that is in every element of `value`, if it is a scalar or a splat.
    pub fn uniform(&self, value: Value) -> Option<Value> {
        if self.values[value].ty.is_scalar() {
            return Some(value);
        }
        self.producer(value).filter(|op| op.kind == OpKind::Splat).map(|op| op.operands[0])
    }

    /// The bits of a constant, or of a splat of one.
    pub fn constant(&self, value: Value) -> Option<u64> {
        match self.producer(self.uniform(value)?)?.kind {
            OpKind::Const(bits) => Some(bits),
            _ => None,
        }
    }

    /// [`constant`](Self::constant), read as a signed integer.
    pub fn signed_constant(&self, value: Value) -> Option<i64> {
        self.constant(value).map(|bits| self.elem(value).signed(bits))
    }

    /// An upper bound on the index of any value, for sizing side tables.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// Visits the ops of `block` in program order, each before the ops of its regions.
    pub fn walk(&self, block: Block, visit: &mut impl FnMut(Op)) {
        for &op in &self[block].ops {
            visit(op);
            for &region in &self[op].regions {
                self.walk(region, visit);
            }
        }
    }

    /// The ops that [`walk`](Self::walk) visits.
    pub fn ops_within(&self, block: Block) -> Vec<Op> {
        let mut ops = Vec::new();
        self.walk(block, &mut |op| ops.push(op));
        ops
    }

    /// The strongest effect of `op` and of everything in its regions.
    pub fn effect(&self, op: Op) -> Effect {
        let inner = self[op].regions.iter().flat_map(|&region| &self[region].ops);
        inner.map(|&op| self.effect(op)).fold(self[op].kind.effect(), Effect::max)
    }

    /// How many operands and yields name each value.
    pub fn use_counts(&self) -> SecondaryMap<Value, u32> {
        let mut counts = SecondaryMap::new();
        self.walk(self.body, &mut |op| {
            let yields = self[op].regions.iter().flat_map(|&region| &self[region].yields);
            for &value in self[op].operands.iter().chain(yields) {
                counts[value] += 1;
            }
        });
        counts
    }

    /// Whether `op` shows what other programs write to global memory meanwhile, so that a loop can wait with it.
    pub fn polls(&self, op: Op, is_used: impl FnOnce(Value) -> bool) -> bool {
        let is_fresh = match self[op].kind {
            OpKind::Load(access) | OpKind::VecLoad { access, .. } => access.volatile || access.cache == CachePolicy::Cv,
            OpKind::Atomic { .. } | OpKind::CompareExchange { .. } => is_used(self[op].results[0]),
            _ => false,
        };
        is_fresh && self.elem(self[op].operands[0]) == Scalar::PTR
    }

    /// Adds an op without results to the arena. The caller lists it in a block.
    pub fn detached_op(&mut self, kind: OpKind, operands: &[Value], loc: Loc) -> Op {
        self.ops.push(OpData { kind, operands: operands.into(), results: Values::new(), regions: SmallVec::new(), loc })
    }

    /// Brings [`def`](Self::def) up to date after some of `op`'s results or region parameters were removed.
    pub fn renumber(&mut self, op: Op) {
        for (index, &result) in self.ops[op].results.iter().enumerate() {
            self.values[result].def = Def::Result(op, index);
        }
        for &region in &self.ops[op].regions {
            for (index, &param) in self.blocks[region].params.iter().enumerate() {
                self.values[param].def = Def::Param(region, index);
            }
        }
    }

    pub fn locations(&self) -> impl Iterator<Item = (Loc, &Location)> {
        self.locations.iter()
    }

    /// An error at `loc`, with its chain of calls.
    pub fn diagnostic(&self, loc: Loc, message: impl Into<String>) -> Diagnostic {
        let chain = std::iter::successors(Some(&self[loc]), |place| place.caller.map(|caller| &self[caller]));
        let mut trace: Vec<Location> = chain.filter(|place| place.line != 0).cloned().collect();
        trace.reverse();
        Diagnostic { message: message.into(), trace }
    }
}

impl Index<Op> for Function {
    type Output = OpData;

    fn index(&self, op: Op) -> &OpData {
        &self.ops[op]
    }
}

impl IndexMut<Op> for Function {
    fn index_mut(&mut self, op: Op) -> &mut OpData {
        &mut self.ops[op]
    }
}

impl Index<Block> for Function {
    type Output = BlockData;

    fn index(&self, block: Block) -> &BlockData {
        &self.blocks[block]
    }
}

impl IndexMut<Block> for Function {
    fn index_mut(&mut self, block: Block) -> &mut BlockData {
        &mut self.blocks[block]
    }
}

impl Index<Loc> for Function {
    type Output = Location;

    fn index(&self, loc: Loc) -> &Location {
        &self.locations[loc]
    }
}
