//! Appends ops to a function, simplifying as it goes.
//!
//! Every pure op is folded, shared with an equal one that is in scope, and placed outside the loops that it does not
//! depend on. A pass therefore cleans up after itself just by building its output. Operand types are not checked
//! here: that is the verifier's job.

use std::ops::Deref;
use std::sync::Arc;

use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;

use crate::function::ValueData;
use crate::launch::LaunchNeeds;
use crate::{Block, BlockData, Def, Effect, Function, Loc, Location, OpData, OpKind, Param, Scalar, Stage, Type};
use crate::{Value, Values, fold};

/// Builds one [`Function`], and dereferences to what it has built so far.
pub struct Builder {
    function: Function,
    /// The blocks being filled, outermost first.
    open: Vec<OpenBlock>,
    /// The block that holds each value, and that block's index in `open`.
    homes: SecondaryMap<Value, Option<(Block, usize)>>,
    known: FxHashMap<(OpKind, Values, Type), Value>,
    interned: FxHashMap<Location, Loc>,
    loc: Loc,
    hoisting: bool,
}

struct OpenBlock {
    block: Block,
    repeats: bool,
    /// Nothing that is built inside it moves out.
    sealed: bool,
    /// The current location when the block was opened.
    loc: Loc,
}

impl Builder {
    pub fn new(name: &str, stage: Stage) -> Builder {
        Builder::with_locations(name, stage, Arc::new([Location::default()].into_iter().collect()))
    }

    /// Starts an empty function with the name, parameters and location table of `source`.
    pub fn like(source: &Function, stage: Stage) -> Builder {
        let mut builder = Builder::with_locations(&source.name, stage, source.locations.clone());
        builder.function.scratch_bytes = source.scratch_bytes;
        builder.function.needs = source.needs.clone();
        for (param, &value) in source.params.iter().zip(source.param_values()) {
            builder.param(param.clone(), source.elem(value));
        }
        builder
    }

    fn with_locations(name: &str, stage: Stage, locations: Arc<PrimaryMap<Loc, Location>>) -> Builder {
        let mut blocks = PrimaryMap::new();
        let body = blocks.push(BlockData::default());
        let (ops, values) = (PrimaryMap::new(), PrimaryMap::new());
        let (name, params, needs) = (name.to_owned(), Vec::new(), LaunchNeeds::default());
        Builder {
            function: Function { name, stage, params, body, scratch_bytes: 0, needs, ops, values, blocks, locations },
            open: vec![OpenBlock { block: body, repeats: false, sealed: false, loc: Loc::UNKNOWN }],
            homes: SecondaryMap::new(),
            known: FxHashMap::default(),
            interned: FxHashMap::default(),
            loc: Loc::UNKNOWN,
            hoisting: true,
        }
    }

    pub fn finish(self) -> Function {
        self.function
    }

    /// Adds a kernel argument.
    pub fn param(&mut self, param: Param, elem: Scalar) -> Value {
        self.function.params.push(param);
        self.block_param(0, elem.into())
    }

    pub fn intern(&mut self, location: Location) -> Loc {
        let table = &mut self.function.locations;
        *self.interned.entry(location).or_insert_with_key(|location| Arc::make_mut(table).push(location.clone()))
    }

    pub fn loc(&self) -> Loc {
        self.loc
    }

    /// Sets the location of the ops that follow.
    pub fn set_loc(&mut self, loc: Loc) {
        self.loc = loc;
    }

    /// Says whether ops may move out of loops, which costs registers. Returns the previous setting.
    pub fn set_hoisting(&mut self, hoisting: bool) -> bool {
        std::mem::replace(&mut self.hoisting, hoisting)
    }

    /// Keeps ops from moving out of the innermost open region, into code that may never need them.
    pub fn seal_region(&mut self) {
        self.open.last_mut().expect("the body is open").sealed = true;
    }

    /// Whether the next op may use `value`.
    pub fn in_scope(&self, value: Value) -> bool {
        self.homes[value].is_some_and(|(block, depth)| self.open.get(depth).is_some_and(|open| open.block == block))
    }

    /// The block that ops are being appended to.
    pub fn current_block(&self) -> Block {
        self.open[self.open.len() - 1].block
    }

    /// An op with one result and no region.
    pub fn op(&mut self, kind: OpKind, operands: &[Value], ty: impl Into<Type>) -> Value {
        let ty = ty.into();
        if kind.effect() != Effect::Pure {
            return self.verbatim(kind, operands, &[ty], &[])[0];
        }
        if let Some(simpler) = fold::simplify(self, &kind, operands, ty) {
            return simpler;
        }
        let key = (kind, Values::from(operands), ty);
        if let Some(&earlier) = self.known.get(&key).filter(|&&earlier| self.in_scope(earlier)) {
            return earlier;
        }
        let value = self.append(self.depth_for(operands), key.0.clone(), operands, &[ty], &[])[0];
        self.known.insert(key, value);
        value
    }

    /// An op with no result and no region.
    pub fn effect(&mut self, kind: OpKind, operands: &[Value]) {
        self.emit(kind, operands, &[], &[]);
    }

    /// Any op. Its regions must have been closed already.
    pub fn emit(&mut self, kind: OpKind, operands: &[Value], types: &[Type], regions: &[Block]) -> Values {
        match (types, regions) {
            _ if let Some(results) = fold::skip_masked(self, &kind, operands) => results,
            (&[ty], []) => Values::from_slice(&[self.op(kind, operands, ty)]),
            _ => self.verbatim(kind, operands, types, regions),
        }
    }

    /// Appends exactly this op, here, with no simplification.
    pub fn verbatim(&mut self, kind: OpKind, operands: &[Value], types: &[Type], regions: &[Block]) -> Values {
        self.append(self.open.len() - 1, kind, operands, types, regions)
    }

    /// Starts a region with parameters of these types, and returns them. `repeats` is true for a loop's regions.
    pub fn open_region(&mut self, types: &[Type], repeats: bool) -> Values {
        let block = self.function.blocks.push(BlockData::default());
        self.open.push(OpenBlock { block, repeats, sealed: false, loc: self.loc });
        types.iter().map(|&ty| self.region_param(ty)).collect()
    }

    /// Adds a parameter to the innermost open region.
    pub fn region_param(&mut self, ty: Type) -> Value {
        self.block_param(self.open.len() - 1, ty)
    }

    /// Ends the innermost region and restores the location from before it. A region that no op takes is dropped.
    pub fn close_region(&mut self, yields: &[Value]) -> Block {
        assert!(self.open.len() > 1, "no region is open");
        let OpenBlock { block, loc, .. } = self.open.pop().expect("just checked");
        self.function[block].yields = yields.into();
        self.loc = loc;
        block
    }

    /// Appends to a closed region that no op has taken yet, under the block that it was first opened in. It serves
    /// branches whose yields are known only once both have been built.
    pub fn reopen_region(&mut self, block: Block, repeats: bool) {
        self.open.push(OpenBlock { block, repeats, sealed: false, loc: self.loc });
    }

    /// Where a pure op belongs: just outside the outermost loop that defines none of its operands.
    fn depth_for(&self, operands: &[Value]) -> usize {
        let current = self.open.len() - 1;
        let needed = operands.iter().filter_map(|&operand| self.homes[operand]).map(|(_, depth)| depth).max();
        match needed {
            None => 0,
            Some(needed) if self.hoisting => {
                let floor = self.open.iter().rposition(|open| open.sealed).unwrap_or(0);
                (needed.max(floor)..current).find(|&depth| self.open[depth + 1].repeats).unwrap_or(current)
            }
            Some(_) => current,
        }
    }

    fn append(&mut self, depth: usize, kind: OpKind, operands: &[Value], types: &[Type], regions: &[Block]) -> Values {
        let op = self.function.ops.next_key();
        let results: Values =
            types.iter().enumerate().map(|(index, &ty)| self.new_value(depth, ty, Def::Result(op, index))).collect();
        let (operands, regions) = (operands.into(), regions.into());
        self.function.ops.push(OpData { kind, operands, results: results.clone(), regions, loc: self.loc });
        self.function[self.open[depth].block].ops.push(op);
        results
    }

    fn block_param(&mut self, depth: usize, ty: Type) -> Value {
        let block = self.open[depth].block;
        let value = self.new_value(depth, ty, Def::Param(block, self.function[block].params.len()));
        self.function[block].params.push(value);
        value
    }

    fn new_value(&mut self, depth: usize, ty: Type, def: Def) -> Value {
        let value = self.function.values.push(ValueData { ty, def });
        self.homes[value] = Some((self.open[depth].block, depth));
        value
    }
}

impl Deref for Builder {
    type Target = Function;

    fn deref(&self) -> &Function {
        &self.function
    }
}
