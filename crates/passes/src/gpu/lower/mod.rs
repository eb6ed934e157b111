//! Turns each op of tile IR into one thread's part of it, in the layouts that were chosen.

mod accumulators;
mod control;
mod corners;
mod edges;
mod elementwise;
mod fma;
mod in_flight;
mod interior;
mod limits;
mod memory;
mod mma;
mod pairs;
mod ping_pong;
mod pipeline;
mod producer;
mod programs;
mod rearrange;
mod recompute;
mod reduce;
mod relay;
mod rings;
mod staging;
mod tensor_store;
mod wgmma;

use cranelift_entity::SecondaryMap;
use kernelc_ir::layout::Layout;
use kernelc_ir::{Block, Function, Op, OpKind, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

use self::in_flight::InFlight;
use self::relay::Leg;
use self::rings::RingState;
use super::assign::Layouts;
use super::budget::RegisterBudget;
use super::dots::{DotPlans, Instruction};
use super::emit::{Emitter, Registers, SharedTile};
use super::schedule::{Context, Schedule};
use super::views::View;
use crate::analysis::Analysis;
use crate::flow::{Nesting, is_loop};

pub(super) fn emit(
    context: Context,
    schedule: &Schedule,
    layouts: &Layouts,
    budget: &RegisterBudget,
    out: Emitter,
) -> Emitter {
    let Context { f, analysis, nesting, dots, .. } = context;
    let mut lowering = Lowering {
        context,
        f,
        analysis,
        nesting,
        dots,
        schedule,
        layouts,
        uses: f.use_counts(),
        accumulating: accumulators::accumulating_sinks(context),
        early_operands: early_operands(context, schedule),
        out,
        scalars: SecondaryMap::new(),
        tiles: SecondaryMap::new(),
        elements: FxHashMap::default(),
        arrived: FxHashMap::default(),
        read_by_threads: FxHashSet::default(),
        staged_operands: FxHashMap::default(),
        rings: Vec::new(),
        in_flight: Vec::new(),
        combining: Vec::new(),
        turn: None,
        is_real: None,
        leg: None,
        is_first_turn: None,
        program_ids: Values::new(),
    };
    for (index, &param) in f.param_values().iter().enumerate() {
        lowering.bind(param, lowering.out.param_values()[index]);
    }
    if let Some(roles) = &schedule.roles {
        lowering.both_roles(roles, budget);
    } else {
        if dots.values().any(|plan| plan.instruction == Instruction::Wgmma) {
            lowering.out.uniform_warp();
        }
        lowering.each_program(false, Lowering::program);
    }
    lowering.out.history.arrivals = lowering.arrived.iter().map(|(&load, tile)| (load, tile.buffer)).collect();
    lowering.out
}

/// For each tile, the operands that dots in later loops take of it from shared memory.
fn early_operands(
    Context { f, nesting, dots, .. }: Context,
    schedule: &Schedule,
) -> FxHashMap<Value, Vec<(Op, usize)>> {
    let mut early = FxHashMap::<Value, Vec<_>>::default();
    for dot in f
        .ops_within(f.body)
        .into_iter()
        .filter(|op| dots.get(op).is_some_and(|plan| plan.instruction != Instruction::Fma))
    {
        let around = nesting.enclosing(nesting.block_of(dot)).find(|&op| is_loop(&f[op].kind));
        for (side, fragment) in dots[&dot].operands.iter().enumerate() {
            let source = View::of(f, fragment.value).source;
            if around.is_some_and(|around| !nesting.is_inside(f, source, around))
                && !schedule.staged.contains_key(&source)
            {
                early.entry(source).or_default().push((dot, side));
            }
        }
    }
    early
}

struct Lowering<'f> {
    context: Context<'f>,
    f: &'f Function,
    analysis: &'f Analysis,
    nesting: &'f Nesting,
    dots: &'f DotPlans,
    schedule: &'f Schedule,
    layouts: &'f Layouts,
    uses: SecondaryMap<Value, u32>,
    accumulating: FxHashSet<Value>,
    early_operands: FxHashMap<Value, Vec<(Op, usize)>>,
    out: Emitter,
    scalars: SecondaryMap<Value, Option<Value>>,
    /// Each kept tile in its own layout, and then in those that it has been converted to.
    tiles: SecondaryMap<Value, Vec<Registers>>,
    /// Elements of recomputable tiles by their coordinates. They hold while in scope, until a scalar changes.
    elements: FxHashMap<(Value, Values), Value>,
    /// Where the loads that ran ahead are.
    arrived: FxHashMap<Value, SharedTile>,
    /// Those of them that ordinary instructions have read.
    read_by_threads: FxHashSet<Value>,
    /// The `early_operands`, once they are in shared memory.
    staged_operands: FxHashMap<(Op, usize), SharedTile>,
    rings: Vec<RingState>,
    /// Oldest first.
    in_flight: Vec<InFlight>,
    /// Within a combine function, what must all be true for this thread to use its result.
    combining: Vec<Value>,
    /// The dots that the warpgroups take turns at, in the current loop.
    turn: Option<[Op; 2]>,
    program_ids: Values,
    /// False where a block only keeps its partner company, in a copy of the last program that must access nothing.
    is_real: Option<Value>,
    /// These two are set where a block runs programs in turn.
    leg: Option<Leg>,
    is_first_turn: Option<Value>,
}

impl Lowering<'_> {
    fn program(&mut self) {
        let run = |this: &mut Self, ops: &[Op]| {
            ops.iter().for_each(|&op| this.op_between_turns(op, &[]));
            this.wait_through(|_| true);
        };
        self.through_relay(run, Lowering::hand_over);
    }

    fn block(&mut self, block: Block) {
        for &op in &self.f[block].ops {
            self.op_between_turns(op, &[]);
        }
    }

    /// Lowers `op`, first taking the produced tiles that it is the first to use, and then giving back those that it is
    /// the last to use, unless they are `deferred` to the next iteration.
    fn op_between_turns(&mut self, op: Op, deferred: &[Value]) {
        let schedule = self.schedule;
        let bounded = |end: usize| {
            let loads = schedule.roles.iter().flat_map(|roles| &roles.loads);
            loads.filter(move |load| schedule.staged[load].users[end] == op).copied()
        };
        for load in bounded(0) {
            self.acquire(load, self.ring_of(load).expect("it is produced"));
        }
        self.op(op);
        for load in bounded(1) {
            self.finish_with(load, self.ring_of(load).expect("it is produced"), deferred.contains(&load));
        }
    }

    fn op(&mut self, op: Op) {
        let (f, data) = (self.f, &self.f[op]);
        let is_deferred = |&result: &Value| {
            let is_derived = self.analysis.recomputable(result) || View::step(f, result).is_some();
            !f.ty(result).is_scalar() && is_derived || self.schedule.staged.contains_key(&result)
        };
        if data.results.first().is_some_and(is_deferred) {
            return;
        }
        self.out.set_loc(data.loc);
        if let OpKind::If | OpKind::For(_) | OpKind::While = data.kind
            && !self.out.divergent
        {
            self.wait_through(|_| true);
        }
        match data.kind {
            OpKind::If => self.branch(op),
            OpKind::For(_) => self.counted_loop(op),
            OpKind::While => self.conditional_loop(op),
            OpKind::Store(_) if let Some(plan) = self.schedule.tensor_store_of(op) => self.store_by_tensor_copy(plan),
            OpKind::Load(_) | OpKind::Store(_) | OpKind::Atomic { .. } | OpKind::CompareExchange { .. } => {
                self.access(op)
            }
            OpKind::Reduce { axis } => self.reduce(op, axis.into()),
            OpKind::Scan { axis, reverse } => self.scan(op, axis.into(), reverse),
            OpKind::Dot { .. } => match self.dots[&op].instruction {
                Instruction::Fma => self.dot_with_fmas(op),
                Instruction::Mma => self.dot_with_mma(op),
                Instruction::Wgmma => self.dot_with_wgmma(op),
            },
            OpKind::Reshape | OpKind::Slice { .. } | OpKind::Gather { .. } => self.rearrange(op),
            OpKind::Concat { axis } => self.concat(op, axis.into()),
            OpKind::InlineAsm { .. } => self.inline_asm(op),
            OpKind::Assert { .. } if !self.combining.is_empty() => self.assert_while_combining(op),
            OpKind::Print { .. } | OpKind::Assert { .. } => self.report(op),
            OpKind::Hint { .. } => self.rebind(data.results[0], self.scalars[data.operands[0]]),
            OpKind::ProgramId(axis) => self.bind(data.results[0], self.program_ids[usize::from(axis)]),
            OpKind::Assume => {}
            OpKind::Binary(kind) if self.divides_small_scalars(op) => self.divide_in_32_bits(op, kind),
            _ if data.results.iter().all(|&result| f.ty(result).is_scalar()) => {
                let operands: Values = data.operands.iter().map(|&operand| self.scalar(operand)).collect();
                let results = self.out.emit(data.kind.clone(), &operands, &f.types(&data.results), &[]);
                data.results.iter().zip(results).for_each(|(&result, value)| self.bind(result, value));
            }
            _ => self.elementwise(op),
        }
    }

    fn bind(&mut self, value: Value, scalar: Value) {
        self.rebind(value, Some(scalar));
    }

    /// An op is lowered more than once where a loop's addresses are computed ahead, or by the producer.
    fn rebind(&mut self, value: Value, scalar: Option<Value>) {
        if std::mem::replace(&mut self.scalars[value], scalar).is_some() && !self.elements.is_empty() {
            self.elements = FxHashMap::default();
        }
    }

    fn scalar(&self, value: Value) -> Value {
        self.scalars[value].expect("a scalar is lowered before its uses")
    }

    /// The layout in which `value` is kept.
    fn home(&self, value: Value) -> Layout {
        if self.f.ty(value).is_scalar() { self.out.scalar_layout() } else { self.layouts.of_value(value).clone() }
    }

    /// Records what `value` is, converting it to its own layout.
    fn define(&mut self, value: Value, tile: Registers) {
        let (shape, home) = (self.f.shape(value), self.home(value));
        self.out.record_move(value, &tile.layout, Some(&home));
        let tile = self.out.convert(&tile, &home, &|position| shape.holds(position));
        if shape.is_empty() {
            self.bind(value, tile.at(0));
            return;
        }
        self.tiles[value] = vec![tile];
        for layout in self.layouts.wanted_in_loops(value) {
            self.kept(value, layout);
        }
        self.stage_for_loops(value);
    }

    /// Whether defining `value` also prepares it for a later loop.
    fn is_needed_early(&self, value: Value) -> bool {
        !self.layouts.wanted_in_loops(value).is_empty() || self.early_operands.contains_key(&value)
    }

    /// Any value, in any layout.
    fn fetch(&mut self, value: Value, layout: &Layout) -> Registers {
        let ty = self.f.ty(value);
        if self.analysis.recomputable(value) {
            return Registers::build(layout, ty.shape, ty.elem, |position| self.element(value, layout, position));
        }
        let View { source, map, offset } = View::of(self.f, value);
        let source = self.kept(source, &layout.through(&map, self.f.shape(source).position_bits()));
        Registers::build(layout, ty.shape, ty.elem, |position| source.at(map.apply(position) | offset))
    }

    /// A tile that is neither recomputed nor a view.
    fn kept(&mut self, value: Value, layout: &Layout) -> Registers {
        if self.schedule.staged.contains_key(&value) {
            return self.read_arrived(value, layout);
        }
        self.wait_for(value);
        let usable =
            |copy: &&Registers| copy.layout == *layout && copy.iter().all(|(_, value)| self.out.in_scope(value));
        if let Some(copy) = self.tiles[value].iter().find(usable) {
            return copy.clone();
        }
        let shape = self.f.shape(value);
        self.out.record_move(value, &self.tiles[value][0].layout, Some(layout));
        let converted = self.out.convert(&self.tiles[value][0], layout, &|position| shape.holds(position));
        self.tiles[value].push(converted.clone());
        converted
    }
}
