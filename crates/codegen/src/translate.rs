//! The walk that both machines share: it keeps the table of values and turns regions into basic blocks.

use std::ops::Index;

use cranelift_entity::SecondaryMap;
use kernelc_ir::{Block, Diagnostic, Function, Op, OpData, OpKind, Value};
use smallvec::SmallVec;

use crate::llvm::{Int, Label, Lines, Llvm, Opcode, Val};

/// The LLVM values that hold one value of the IR.
pub(crate) type Parts = SmallVec<[Val; 2]>;

/// What each value has become.
#[derive(Default)]
pub(crate) struct Table(SecondaryMap<Value, Parts>);

impl Table {
    pub fn bind(&mut self, value: Value, parts: Parts) {
        self.0[value] = parts;
    }

    /// A value that has one part.
    pub fn single(&self, value: Value) -> Val {
        self.0[value][0]
    }

    pub fn singles(&self, values: &[Value]) -> SmallVec<[Val; 4]> {
        values.iter().map(|&value| self.single(value)).collect()
    }

    fn all(&self, values: &[Value]) -> Vec<Parts> {
        values.iter().map(|&value| self.0[value].clone()).collect()
    }

    fn bind_all(&mut self, values: &[Value], parts: Vec<Parts>) {
        values.iter().zip(parts).for_each(|(&value, parts)| self.bind(value, parts));
    }
}

impl Index<Value> for Table {
    type Output = Parts;

    fn index(&self, value: Value) -> &Parts {
        &self.0[value]
    }
}

/// The part of the translation that differs between machines.
pub(crate) trait Machine: Sized {
    /// Builds the ops of a block.
    fn block(translator: &mut Translator<Self>, block: Block) -> Result<(), Diagnostic> {
        translator.ops(&translator.function[block].ops)
    }

    /// Builds an op that has no regions and gives its results, or says why it cannot.
    fn op(&mut self, op: &OpData, values: &Table) -> Result<Vec<Parts>, String>;

    /// What a branch or loop tests, given its condition or trip count.
    fn guard(&self, _op: &OpData, guard: Val) -> Val {
        guard
    }

    /// Builds what runs after a counted loop's last iteration, and not if it has none.
    fn loop_exit(&self, _op: &OpData) -> Option<impl FnOnce()> {
        None::<fn()>
    }
}

/// The refusal of an op that the machine has no code for.
pub(crate) fn unsupported(function: &Function, op: &OpData, machine: &str) -> String {
    let (operands, results) = (function.types(&op.operands), function.types(&op.results));
    format!("{:?} from {operands:?} to {results:?} is not supported on {machine}", op.kind)
}

pub(crate) struct Translator<'a, M> {
    pub ll: &'a Llvm,
    pub function: &'a Function,
    pub machine: M,
    pub values: Table,
    pub lines: Option<Lines<'a>>,
}

impl<M: Machine> Translator<'_, M> {
    /// Appends the function's body at the current place.
    pub fn body(&mut self, arguments: Vec<Parts>) -> Result<(), Diagnostic> {
        self.block(self.function.body, arguments).map(drop)
    }

    fn block(&mut self, block: Block, arguments: Vec<Parts>) -> Result<Vec<Parts>, Diagnostic> {
        self.values.bind_all(&self.function[block].params, arguments);
        M::block(self, block)?;
        Ok(self.values.all(&self.function[block].yields))
    }

    pub fn ops(&mut self, ops: &[Op]) -> Result<(), Diagnostic> {
        for &op in ops {
            let results = self.op(op)?;
            self.values.bind_all(&self.function[op].results, results);
        }
        Ok(())
    }

    fn locate(&mut self, op: &OpData) {
        if let Some(lines) = &mut self.lines {
            lines.set(&self.function[op.loc]);
        }
    }

    fn op(&mut self, op: Op) -> Result<Vec<Parts>, Diagnostic> {
        let op = &self.function[op];
        self.locate(op);
        match op.kind {
            OpKind::If => self.branch(op),
            OpKind::For(_) => self.counted_loop(op),
            OpKind::While => self.while_loop(op),
            OpKind::Hint { .. } => Ok(self.values.all(&op.operands)),
            OpKind::Assume => Ok(Vec::new()),
            _ => self.machine.op(op, &self.values).map_err(|message| self.function.diagnostic(op.loc, message)),
        }
    }

    fn branch(&mut self, op: &OpData) -> Result<Vec<Parts>, Diagnostic> {
        let ll = self.ll;
        let (first, second, after) = (ll.label(), ll.label(), ll.label());
        ll.branch(self.machine.guard(op, self.values.single(op.operands[0])), first, second);
        ll.enter(first);
        let if_true = self.block(op.regions[0], Vec::new())?;
        let first_end = ll.jump(after);
        ll.enter(second);
        let if_false = self.block(op.regions[1], Vec::new())?;
        let second_end = ll.jump(after);
        ll.enter(after);
        let results = phis(ll, &if_true, first_end);
        add_incoming(&results, &if_false, second_end);
        Ok(results)
    }

    /// Tests once on entry, then at the bottom.
    fn counted_loop(&mut self, op: &OpData) -> Result<Vec<Parts>, Diagnostic> {
        let ll = self.ll;
        let count = self.machine.guard(op, self.values.single(op.operands[0]));
        let initial = self.values.all(&op.operands[1..]);
        let (body, after) = (ll.label(), ll.label());
        let runs = ll.icmp_imm(Int::LLVMIntNE, count, 0);
        let before = if runs.is_all_ones() { ll.jump(body) } else { ll.branch(runs, body, after) };
        ll.enter(body);
        let index = ll.phi(count.ty().zero(), before);
        let carried = phis(ll, &initial, before);
        let arguments = std::iter::once(Parts::from_slice(&[index])).chain(carried.iter().cloned()).collect();
        let next = self.block(op.regions[0], arguments)?;
        self.locate(op);
        let next_index = ll.op_imm(Opcode::LLVMAdd, index, 1);
        let exit = self.machine.loop_exit(op).map(|build| (ll.label(), build));
        let leaves_for = exit.as_ref().map_or(after, |(label, _)| *label);
        let mut end = ll.branch(ll.icmp(Int::LLVMIntNE, next_index, count), body, leaves_for);
        index.add_incoming(next_index, end);
        add_incoming(&carried, &next, end);
        if let Some((label, build)) = exit {
            ll.enter(label);
            build();
            end = ll.jump(after);
        }
        ll.enter(after);
        if runs.is_all_ones() {
            return Ok(next);
        }
        let results = phis(ll, &initial, before);
        add_incoming(&results, &next, end);
        Ok(results)
    }

    fn while_loop(&mut self, op: &OpData) -> Result<Vec<Parts>, Diagnostic> {
        let ll = self.ll;
        let (test, body, after) = (ll.label(), ll.label(), ll.label());
        let before = ll.jump(test);
        ll.enter(test);
        let carried = phis(ll, &self.values.all(&op.operands), before);
        let condition = self.block(op.regions[0], carried.clone())?[0][0];
        ll.branch(self.machine.guard(op, condition), body, after);
        ll.enter(body);
        let next = self.block(op.regions[1], carried.clone())?;
        add_incoming(&carried, &next, ll.jump(test));
        ll.enter(after);
        Ok(carried)
    }
}

fn phis(ll: &Llvm, values: &[Parts], from: Label) -> Vec<Parts> {
    values.iter().map(|parts| parts.iter().map(|&part| ll.phi(part, from)).collect()).collect()
}

fn add_incoming(phis: &[Parts], values: &[Parts], from: Label) {
    for (phi, &value) in phis.iter().flatten().zip(values.iter().flatten()) {
        phi.add_incoming(value, from);
    }
}
