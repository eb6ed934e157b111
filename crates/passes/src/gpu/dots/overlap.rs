//! Delays a loop's second dot by one iteration, so that it runs while the next softmax does.
//!
//! `s = dot(q, k); p = f(s); acc = dot(p, load(v), g(acc))` becomes
//! `s = dot(q, k); acc = dot(earlier p, load(earlier v), earlier g); p = f(s); g(acc)`, with one more dot after the
//! loop. The first iteration multiplies zeros by a masked-off tile. Every sum keeps its order.
//!
//! Legal where: the body has two dots, no regions but reductions, and writes nothing; the second dot's result is only
//! carried, and reaches nothing that the first needs; and its second operand is a zero-filled load that nothing else
//! uses, addressed by the index and by numbers that are carried or loaded, which the loop then remembers for one
//! iteration. It pays where both dots are `wgmma` and their tiles fit in registers together.

use kernelc_ir::{BinaryOp, Block, CompareOp, Def, Effect, Function, Op, OpKind, Rewrite, Rewriter, Value, Values};
use rustc_hash::FxHashSet;

use super::Instruction;
use crate::flow::operands_within;
use crate::gpu::schedule::Context;
use crate::gpu::views::View;

/// Of a thread's registers, those that the three tiles may take.
const TILE_REGISTERS: u32 = 176;
/// A shorter loop would spend too much of its time on the added dot.
const LEAST_ITERATIONS: i64 = 4;

/// The function with its loops rotated, if any can be.
pub(in crate::gpu) fn overlap_dots(context: Context) -> Option<Function> {
    let (f, uses) = (context.f, context.f.use_counts());
    let plans: Vec<Rotation> =
        f.ops_within(f.body).into_iter().filter_map(|op| Rotation::of(context, &uses, op)).collect();
    if plans.is_empty() {
        return None;
    }
    let mut pass = Rotator { rewriter: Rewriter::new(f), plans: &plans };
    pass.rewrite_body();
    Some(pass.rewriter.builder.finish())
}

struct Rotation {
    around: Op,
    second: Op,
    /// Which variable carries the second dot's result.
    carried: usize,
    /// What the load's addresses need, the load, and the views of it.
    loading: Vec<Op>,
    load: Op,
    /// The scalars that those ops take from the rest of the body.
    remembered: Vec<Value>,
    /// The rest of the body: up to the first dot, and after it.
    parts: [Vec<Op>; 2],
}

/// The ops of `block` that `value` depends on, in order, as far back as carried variables and loaded scalars; and those.
fn slice(f: &Function, block: Block, value: Value) -> (Vec<Op>, Vec<Value>) {
    let mut needed: FxHashSet<Value> = [value].into_iter().collect();
    let (mut ops, mut inputs) = (Vec::new(), Vec::new());
    for &op in f[block].ops.iter().rev() {
        let Some(&result) = f[op].results.iter().find(|result| needed.contains(result)) else { continue };
        if matches!(f[op].kind, OpKind::Load(_)) && f.ty(result).is_scalar() {
            inputs.push(result);
        } else {
            needed.extend(operands_within(f, op));
            ops.insert(0, op);
        }
    }
    inputs.extend(f[block].params[1..].iter().filter(|param| needed.contains(param)));
    (ops, inputs)
}

impl Rotation {
    fn of(context: Context, uses: &cranelift_entity::SecondaryMap<Value, u32>, around: Op) -> Option<Rotation> {
        let Context { f, analysis, dots, .. } = context;
        let OpKind::For(hints) = f[around].kind else { return None };
        let (block, body) = (f[around].regions[0], &f[f[around].regions[0]]);
        let &[first, second] = &body.ops.iter().copied().filter(|op| dots.contains_key(op)).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let is_plain = |&op: &Op| f.effect(op) < Effect::Write && !matches!(f[op].kind, OpKind::If | OpKind::For(_));
        let (result, weights) = (f[second].results[0], &dots[&second].operands[0]);
        let registers = dots[&first].layout.register_count()
            + dots[&second].layout.register_count()
            + weights.layout.register_count() * f.elem(weights.value).bytes() / 4;
        let pays = [first, second].iter().all(|dot| dots[dot].instruction == Instruction::Wgmma)
            && dots[&second].after == [first]
            && f.producer(weights.value).is_some_and(|op| matches!(op.kind, OpKind::Cast(_)))
            && dots[&first].layout == weights.layout
            && registers <= TILE_REGISTERS >> (context.thread_bits > 8) as u32
            && hints.stages != Some(1)
            && !(0..LEAST_ITERATIONS).contains(&analysis.range(f[around].operands[0]).high);
        if !pays || uses[result] != 1 || uses[weights.value] != 1 || !body.ops.iter().all(is_plain) {
            return None;
        }
        let carried = body.yields.iter().position(|&next| next == result)?;

        let loaded = View::of(f, f[second].operands[1]).source;
        let Def::Result(load, _) = f.def(loaded) else { return None };
        let (loading, remembered) = slice(f, block, f[second].operands[1]);
        let is_addressing =
            |&op: &Op| op == load || f.effect(op) == Effect::Pure && f[op].regions.is_empty() && op != first;
        let zero_filled = matches!(f[load].kind, OpKind::Load(_)) && f.constant(f[load].operands[2]) == Some(0);
        let tail = &loading[loading.iter().position(|&op| op == load)?..];
        let private = tail.iter().all(|&op| uses[f[op].results[0]] == 1);
        let is_index = |&value: &Value| f.ty(value).is_scalar() && !f.elem(value).is_ptr();
        if !remembered.iter().all(is_index) || !zero_filled || !private || !loading.iter().all(is_addressing) {
            return None;
        }

        // What needs the delayed dot's result goes late, and writing the registers that it reads goes last.
        let Def::Result(cast, _) = f.def(weights.value) else { return None };
        let mut late: FxHashSet<Value> = [body.params[carried + 1]].into_iter().collect();
        let [mut before, mut after, mut last] = [const { Vec::new() }; 3];
        for &op in body.ops.iter().filter(|op| ![second, cast].contains(op) && !tail.contains(op)) {
            if operands_within(f, op).iter().any(|operand| late.contains(operand)) {
                late.extend(&f[op].results);
                last.push(op);
            } else if before.last() == Some(&first) {
                after.push(op);
            } else {
                before.push(op);
            }
        }
        after.extend(last.into_iter().chain([cast]));
        (before.last() == Some(&first)).then_some(Rotation {
            around,
            second,
            carried,
            loading,
            load,
            remembered,
            parts: [before, after],
        })
    }
}

struct Rotator<'f> {
    rewriter: Rewriter<'f>,
    plans: &'f [Rotation],
}

impl Rotator<'_> {
    /// The second dot of the iteration before `done`, which adds nothing if there was none. That iteration `left` its
    /// weights and the remembered scalars.
    fn delayed_dot(&mut self, plan: &Rotation, done: Value, left: &[Value], sum: Value) -> Value {
        let (f, b) = (self.rewriter.source, &mut self.rewriter.builder);
        let exists = b.compare_imm(CompareOp::Ne, done, 0);
        let at_least_one = b.binary_imm(BinaryOp::MaxU, done, 1);
        let earlier = b.binary_imm(BinaryOp::Sub, at_least_one, 1);
        let index = f[f[plan.around].regions[0]].params[0];
        let own: Vec<Value> = plan
            .loading
            .iter()
            .flat_map(|&op| f[op].results.iter().copied())
            .chain([index])
            .chain(plan.remembered.clone())
            .collect();
        let saved = self.rewriter.save(&own);
        self.rewriter.bind(&[index], &[earlier]);
        self.rewriter.bind(&plan.remembered, &left[1..]);

        let split = plan.loading.iter().position(|&op| op == plan.load).expect("it is among them");
        self.copy_ops(&plan.loading[..split]);
        let (load, mut operands) = (&f[plan.load], self.rewriter.get_all(&f[plan.load].operands));
        let b = &mut self.rewriter.builder;
        b.set_loc(load.loc);
        let exists = b.splat(exists, b.shape(operands[1]));
        operands[1] = b.and(operands[1], exists);
        let tile = b.emit(load.kind.clone(), &operands, &f.types(&load.results), &[]);
        self.rewriter.bind(&load.results, &tile);
        self.copy_ops(&plan.loading[split + 1..]);

        let (dot, values) = (&f[plan.second], self.rewriter.get(f[plan.second].operands[1]));
        self.rewriter.restore(saved);
        self.rewriter.builder.set_loc(dot.loc);
        self.rewriter.builder.op(dot.kind.clone(), &[left[0], values, sum], f.ty(dot.results[0]))
    }
}

impl<'f> Rewrite<'f> for Rotator<'f> {
    fn rewriter(&mut self) -> &mut Rewriter<'f> {
        &mut self.rewriter
    }

    fn rewrite_op(&mut self, op: Op) -> Values {
        let Some(plan) = self.plans.iter().find(|plan| plan.around == op) else { return self.copy_op(op) };
        let f = self.rewriter.source;
        let (body, dot) = (&f[f[op].regions[0]], &f[plan.second]);
        let mut operands = self.rewriter.get_all(&f[op].operands);
        let left = [&[dot.operands[0]], &plan.remembered[..]].concat();
        operands.extend(left.iter().map(|&value| self.rewriter.builder.bits(f.ty(value), 0)));
        let (types, own) = (self.rewriter.builder.types(&operands), body.params.len());

        let params = self.rewriter.builder.open_region(&types, true);
        self.rewriter.bind(&body.params, &params[..own]);
        self.copy_ops(&plan.parts[0]);
        let sum = self.delayed_dot(plan, params[0], &params[own..], params[plan.carried + 1]);
        self.rewriter.bind(&[body.params[plan.carried + 1]], &[sum]);
        self.copy_ops(&plan.parts[1]);
        let mut next = body.yields.clone();
        next[plan.carried] = dot.operands[2];
        next.extend(left);
        let yields = self.rewriter.get_all(&next);
        let region = self.rewriter.builder.close_region(&yields);

        let mut results = self.rewriter.builder.emit(f[op].kind.clone(), &operands, &types[1..], &[region]);
        let left: Values = results.drain(own - 1..).collect();
        results[plan.carried] = self.delayed_dot(plan, operands[0], &left, results[plan.carried]);
        results
    }
}
