//! Flattens a function into [`Code`]. Registers are reused as values die, which keeps a warp's file in cache.

use cranelift_entity::SecondaryMap;
use kernelc_ir::{Block, CastOp, Diagnostic, Function, Op, OpKind, Stage, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::checked::shadow;
use crate::code::{Call, Code, Operand, Slot, Step};
use crate::{elementwise, in_flight, shapes};

pub const WARP: usize = 32;

/// The code of the body, and the bytes of scratch that it needs.
pub fn compile(function: &Function, shadowed: bool) -> Result<(Code, usize), Diagnostic> {
    let lanes = if matches!(function.stage, Stage::Thread { .. }) { WARP } else { 1 };
    let mut scratch_bytes = function.scratch_bytes as usize;
    let code = compile_block(function, function.body, &[], lanes, shadowed, &mut scratch_bytes)?;
    Ok((code, scratch_bytes))
}

/// The inputs are the block's parameters, then `captured`.
fn compile_block(
    function: &Function,
    block: Block,
    captured: &[Value],
    lanes: usize,
    shadowed: bool,
    scratch_bytes: &mut usize,
) -> Result<Code, Diagnostic> {
    let mut compiler = Compiler {
        function,
        code: Code { steps: Vec::new(), lanes, register_count: 0, inputs: Vec::new(), outputs: Vec::new() },
        slots: SecondaryMap::with_default(Slot { start: 0, len: 0 }),
        free: FxHashMap::default(),
        deaths: deaths(function, block),
        maybe_in_flight: if function.stage == Stage::Tile {
            FxHashSet::default()
        } else {
            in_flight::candidates(function)
        },
        shadowed,
        scratch_bytes,
    };
    compiler.code.inputs = function[block].params.iter().chain(captured).map(|&value| compiler.define(value)).collect();
    compiler.ops(block)?;
    compiler.code.outputs = compiler.slots_of(&function[block].yields);
    Ok(compiler.code)
}

/// For each op, the results of its own block's ops that nothing needs after it.
fn deaths(function: &Function, root: Block) -> FxHashMap<Op, Vec<Value>> {
    /// Each result's depth, and the last op at that depth that holds a use of it; `None` if its block yields it.
    type LastUses = SecondaryMap<Value, Option<(usize, Option<Op>)>>;

    fn note(values: &[Value], enclosing: &[Op], last_uses: &mut LastUses) {
        for &value in values {
            if let Some((depth, user)) = &mut last_uses[value] {
                *user = enclosing.get(*depth).copied();
            }
        }
    }

    fn visit(function: &Function, block: Block, enclosing: &mut Vec<Op>, last_uses: &mut LastUses) {
        for &op in &function[block].ops {
            enclosing.push(op);
            note(&function[op].operands, enclosing, last_uses);
            function[op].regions.iter().for_each(|&region| visit(function, region, enclosing, last_uses));
            enclosing.pop();
            function[op].results.iter().for_each(|&result| last_uses[result] = Some((enclosing.len(), Some(op))));
        }
        note(&function[block].yields, enclosing, last_uses);
    }

    let mut last_uses = LastUses::new();
    visit(function, root, &mut Vec::new(), &mut last_uses);
    let mut deaths: FxHashMap<Op, Vec<Value>> = FxHashMap::default();
    for (value, last_use) in last_uses.iter() {
        if let Some((_, Some(op))) = *last_use {
            deaths.entry(op).or_default().push(value);
        }
    }
    deaths
}

struct Compiler<'a> {
    function: &'a Function,
    code: Code,
    slots: SecondaryMap<Value, Slot>,
    /// The starts of unused slots, by length.
    free: FxHashMap<usize, Vec<usize>>,
    deaths: FxHashMap<Op, Vec<Value>>,
    maybe_in_flight: FxHashSet<Value>,
    /// Whether integers and pointers have shadows, which then move with them as part of their slots.
    shadowed: bool,
    scratch_bytes: &'a mut usize,
}

impl Compiler<'_> {
    fn allocate(&mut self, len: usize) -> Slot {
        let start = self.free.get_mut(&len).and_then(Vec::pop).unwrap_or_else(|| {
            self.code.register_count += len;
            self.code.register_count - len
        });
        Slot { start, len }
    }

    fn release(&mut self, slot: Slot) {
        self.free.entry(slot.len).or_default().push(slot.start);
    }

    fn parts(&self, value: Value) -> usize {
        1 + usize::from(self.shadowed && shadow::is_shadowed(self.function.ty(value)))
    }

    fn define(&mut self, value: Value) -> Slot {
        self.slots[value] =
            self.allocate(self.parts(value) * self.function.shape(value).count() as usize * self.code.lanes);
        self.slots[value]
    }

    fn slots_of(&self, values: &[Value]) -> Vec<Slot> {
        values.iter().map(|&value| self.slots[value]).collect()
    }

    fn operands(&self, values: &[Value]) -> Vec<Operand> {
        let own = |value: Value| self.slots[value].part(0, self.slots[value].len / self.parts(value));
        values.iter().map(|&value| Operand { slot: own(value), ty: self.function.ty(value) }).collect()
    }

    /// Adds a step and returns its index.
    fn push(&mut self, step: Step) -> usize {
        self.code.steps.push(step);
        self.code.steps.len() - 1
    }

    /// Makes the branch at `index` jump to the next step.
    fn land(&mut self, index: usize) {
        let here = self.code.steps.len();
        if let Step::Keep { otherwise, .. } | Step::Else { otherwise, .. } = &mut self.code.steps[index] {
            *otherwise = here;
        }
    }

    fn ops(&mut self, block: Block) -> Result<(), Diagnostic> {
        let function = self.function;
        for &op in &function[block].ops {
            let results: Vec<Slot> = function[op].results.iter().map(|&result| self.define(result)).collect();
            match function[op].kind {
                OpKind::If => self.branch(op, &results)?,
                OpKind::For(_) => self.counted_loop(op, &results)?,
                OpKind::While => self.while_loop(op, &results)?,
                OpKind::Reduce { .. } | OpKind::Scan { .. } => self.combination(op)?,
                _ => self.plain(op).map_err(|message| function.diagnostic(function[op].loc, message))?,
            }
            for value in self.deaths.remove(&op).unwrap_or_default() {
                self.release(self.slots[value]);
            }
        }
        Ok(())
    }

    /// Compiles a region whose parameters are in `params`, and moves its yields to `results`.
    fn region(&mut self, block: Block, params: &[Slot], results: &[Slot]) -> Result<(), Diagnostic> {
        let function = self.function;
        function[block].params.iter().zip(params).for_each(|(&param, &slot)| self.slots[param] = slot);
        self.ops(block)?;
        self.assign(results, &self.slots_of(&function[block].yields));
        let yielded: FxHashSet<Value> = function[block].yields.iter().copied().collect();
        for &value in function[block].ops.iter().flat_map(|&op| &function[op].results) {
            if yielded.contains(&value) {
                self.release(self.slots[value]);
            }
        }
        Ok(())
    }

    /// Moves all at once: a source that is also a target is set aside first.
    fn assign(&mut self, targets: &[Slot], sources: &[Slot]) {
        let overwritten: FxHashSet<usize> = targets.iter().map(|slot| slot.start).collect();
        let (mut saves, mut moves) = (Vec::new(), Vec::new());
        for (&to, &from) in targets.iter().zip(sources).filter(|(to, from)| to != from) {
            if overwritten.contains(&from.start) {
                let aside = self.allocate(from.len);
                saves.push((aside, from));
                moves.push((to, aside));
            } else {
                moves.push((to, from));
            }
        }
        saves.iter().for_each(|&(aside, _)| self.release(aside));
        if !moves.is_empty() {
            self.push(Step::Move(saves.into_iter().chain(moves).collect()));
        }
    }

    fn branch(&mut self, op: Op, results: &[Slot]) -> Result<(), Diagnostic> {
        let data = &self.function[op];
        let condition = self.slots[data.operands[0]];
        self.push(Step::Enter);
        let first = self.push(Step::Keep { condition, otherwise: 0 });
        self.region(data.regions[0], &[], results)?;
        self.land(first);
        let second = self.push(Step::Else { condition, otherwise: 0 });
        self.region(data.regions[1], &[], results)?;
        self.land(second);
        self.push(Step::Leave);
        Ok(())
    }

    /// The carried values live in the results' slots throughout.
    fn counted_loop(&mut self, op: Op, results: &[Slot]) -> Result<(), Diagnostic> {
        let data = &self.function[op];
        let (count, lanes) = (self.slots[data.operands[0]], self.code.lanes);
        let (index, condition) = (self.allocate(count.len), self.allocate(lanes));
        self.assign(results, &self.slots_of(&data.operands[1..]));
        self.push(Step::Compute(Box::new(move |registers| index.fill(registers, 0))));
        self.push(Step::Enter);
        let start = self.push(Step::Compute(elementwise::map2(condition, index, count, |i, n| (i < n).into())));
        let test = self.push(Step::Keep { condition, otherwise: 0 });
        self.region(data.regions[0], &[&[index], results].concat(), results)?;
        self.push(Step::Compute(elementwise::map1(index.part(0, lanes), index, |i| i + 1)));
        self.push(Step::Repeat { start, loc: data.loc, may_spin: false });
        self.land(test);
        self.push(Step::Leave);
        self.release(index);
        self.release(condition);
        Ok(())
    }

    fn while_loop(&mut self, op: Op, results: &[Slot]) -> Result<(), Diagnostic> {
        let data = &self.function[op];
        let condition = self.allocate(self.code.lanes);
        self.assign(results, &self.slots_of(&data.operands));
        let start = self.push(Step::Enter) + 1;
        self.region(data.regions[0], results, &[condition])?;
        let test = self.push(Step::Keep { condition, otherwise: 0 });
        self.region(data.regions[1], results, results)?;
        self.push(Step::Repeat { start, loc: data.loc, may_spin: true });
        self.land(test);
        self.push(Step::Leave);
        self.release(condition);
        Ok(())
    }

    /// A reduction or scan. Its region becomes code of its own, which combines many pairs at once if it can.
    fn combination(&mut self, op: Op) -> Result<(), Diagnostic> {
        let function = self.function;
        let region = function[op].regions[0];
        let inner = function.ops_within(region);
        let blocks = || inner.iter().flat_map(|&op| &function[op].regions).chain([&region]).map(|&b| &function[b]);
        let mut known: FxHashSet<Value> = inner.iter().flat_map(|&op| function[op].results.iter().copied()).collect();
        known.extend(blocks().flat_map(|block| block.params.iter().copied()));
        let used = inner.iter().flat_map(|&op| &function[op].operands).chain(blocks().flat_map(|block| &block.yields));
        let captured: Vec<Value> = used.copied().filter(|&value| known.insert(value)).collect();

        let lane_wise = |kind: &OpKind| kind.is_elementwise() || matches!(kind, OpKind::Const(_) | OpKind::If);
        let wide = inner.iter().all(|&op| lane_wise(&function[op].kind))
            && known.iter().all(|&value| function.ty(value).is_scalar());
        let mut call = self.call(op);
        call.operands.extend(self.operands(&captured));
        call.region =
            Some(compile_block(function, region, &captured, if wide { WARP } else { 1 }, false, self.scratch_bytes)?);
        self.track_shadows(&call);
        self.push(Step::Call(call));
        Ok(())
    }

    fn call(&self, op: Op) -> Box<Call> {
        let data = &self.function[op];
        let (operands, results) = (self.operands(&data.operands), self.operands(&data.results));
        Box::new(Call {
            kind: data.kind.clone(),
            loc: data.loc,
            operands,
            results,
            region: None,
            offset: 0,
            shadowed: self.shadowed,
            polls: self.function.polls(op, |result| !self.deaths.get(&op).is_some_and(|dead| dead.contains(&result))),
        })
    }

    fn track_shadows(&mut self, call: &Call) {
        self.code.steps.extend(self.shadowed.then(|| shadow::compile(call)).flatten().map(Step::Compute));
    }

    /// An op without regions.
    fn plain(&mut self, op: Op) -> Result<(), String> {
        let mut call = self.call(op);
        let suspects =
            in_flight::consumed(&self.function[op]).iter().filter(|value| self.maybe_in_flight.contains(value));
        let suspects: Box<[Slot]> = suspects.map(|&value| self.slots[value]).collect();
        if !suspects.is_empty() {
            self.push(Step::Settled(suspects, call.loc));
        }
        self.track_shadows(&call);
        let regroups = |from: Type, to: Type| from.shape != to.shape;
        let compute = match call.kind {
            OpKind::Cast(_) if regroups(call.operands[0].ty, call.results[0].ty) => {
                Some(shapes::regroup_bits(call.results[0], call.operands[0], self.code.lanes))
            }
            ref kind if kind.is_elementwise() => Some(elementwise::compile(kind, &call.operands, call.results[0])?),
            // With no operand and no result, it can only be some fence or hint.
            OpKind::InlineAsm { .. } if call.operands.is_empty() && call.results.is_empty() => return Ok(()),
            OpKind::InlineAsm { .. } => return Err("inline PTX runs only on a real GPU".into()),
            OpKind::Alloc { bytes } => {
                call.offset = self.scratch_bytes.next_multiple_of(16);
                *self.scratch_bytes = call.offset + bytes as usize;
                None
            }
            ref kind => call.results.first().and_then(|&to| shapes::compile(kind, &call.operands, to, self.code.lanes)),
        };
        let checked = self.shadowed && matches!(call.kind, OpKind::Hint { .. } | OpKind::Cast(CastOp::IntToPtr));
        let call = (checked || compute.is_none()).then_some(Step::Call(call));
        self.code.steps.extend(compute.map(Step::Compute).into_iter().chain(call));
        Ok(())
    }
}
