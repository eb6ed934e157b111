//! Turns each op of tile IR into one thread's part of it, in the layouts that were chosen.

mod control;
mod elementwise;
mod fma;
mod memory;
mod rearrange;
mod recompute;
mod reduce;

use cranelift_entity::SecondaryMap;
use kernelc_ir::layout::Layout;
use kernelc_ir::{Block, Function, Op, OpKind, Value, Values};
use rustc_hash::FxHashMap;

use super::assign::Layouts;
use super::dot_plan::DotPlans;
use super::emit::{Emitter, Registers};
use super::views::View;
use crate::analysis::Analysis;
use crate::flow::Nesting;

/// All that was decided before any code is written.
pub(super) struct Decisions<'f> {
    pub f: &'f Function,
    pub analysis: &'f Analysis,
    pub nesting: &'f Nesting,
    pub layouts: &'f Layouts,
    pub dots: &'f DotPlans,
}

pub(super) fn emit(decisions: &Decisions, out: Emitter) -> Emitter {
    let Decisions { f, analysis, nesting, layouts, dots } = *decisions;
    let (scalars, tiles, elements) = Default::default();
    let mut lowering =
        Lowering { f, analysis, nesting, layouts, dots, uses: f.use_counts(), out, scalars, tiles, elements };
    for (index, &param) in f.param_values().iter().enumerate() {
        lowering.scalars[param] = Some(lowering.out.param_values()[index]);
    }
    lowering.block(f.body);
    lowering.out
}

struct Lowering<'f> {
    f: &'f Function,
    analysis: &'f Analysis,
    nesting: &'f Nesting,
    layouts: &'f Layouts,
    dots: &'f DotPlans,
    uses: SecondaryMap<Value, u32>,
    out: Emitter,
    scalars: SecondaryMap<Value, Option<Value>>,
    /// Each kept tile in its own layout, and then in those that it has been converted to.
    tiles: SecondaryMap<Value, Vec<Registers>>,
    /// Elements of recomputable tiles by their coordinates, for the op being lowered.
    elements: FxHashMap<(Value, Values), Value>,
}

impl Lowering<'_> {
    fn block(&mut self, block: Block) {
        for &op in &self.f[block].ops {
            self.op(op);
        }
    }

    fn op(&mut self, op: Op) {
        let (f, data) = (self.f, &self.f[op]);
        let is_deferred = |&result: &Value| {
            !f.ty(result).is_scalar() && (self.analysis.recomputable(result) || View::step(f, result).is_some())
        };
        if data.results.first().is_some_and(is_deferred) {
            return;
        }
        self.out.set_loc(data.loc);
        self.elements.clear();
        match data.kind {
            OpKind::If => self.branch(op),
            OpKind::For(_) => self.counted_loop(op),
            OpKind::While => self.conditional_loop(op),
            OpKind::Load(_) | OpKind::Store(_) | OpKind::Atomic { .. } | OpKind::CompareExchange { .. } => {
                self.access(op)
            }
            OpKind::Reduce { axis } => self.reduce(op, axis.into()),
            OpKind::Scan { axis, reverse } => self.scan(op, axis.into(), reverse),
            OpKind::Dot { .. } => self.dot_with_fmas(op),
            OpKind::Reshape | OpKind::Slice { .. } | OpKind::Gather { .. } => self.rearrange(op),
            OpKind::Concat { axis } => self.concat(op, axis.into()),
            OpKind::InlineAsm { .. } => self.inline_asm(op),
            OpKind::Print { .. } | OpKind::Assert { .. } => self.report(op),
            OpKind::Hint { .. } => self.scalars[data.results[0]] = self.scalars[data.operands[0]],
            OpKind::Assume => {}
            _ if data.results.iter().all(|&result| f.ty(result).is_scalar()) => {
                let operands: Values = data.operands.iter().map(|&operand| self.scalar(operand)).collect();
                let results = self.out.emit(data.kind.clone(), &operands, &f.types(&data.results), &[]);
                data.results.iter().zip(results).for_each(|(&result, value)| self.scalars[result] = Some(value));
            }
            _ => self.elementwise(op),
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
        let tile = self.out.convert(&tile, &home, &|position| shape.holds(position));
        if shape.is_empty() {
            self.scalars[value] = Some(tile.at(0));
            return;
        }
        self.tiles[value] = vec![tile];
        for layout in self.layouts.wanted_in_loops(value) {
            self.kept(value, layout);
        }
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

    /// A tile that has registers of its own.
    fn kept(&mut self, value: Value, layout: &Layout) -> Registers {
        let usable =
            |copy: &&Registers| copy.layout == *layout && copy.iter().all(|(_, value)| self.out.in_scope(value));
        if let Some(copy) = self.tiles[value].iter().find(usable) {
            return copy.clone();
        }
        let shape = self.f.shape(value);
        let converted = self.out.convert(&self.tiles[value][0], layout, &|position| shape.holds(position));
        self.tiles[value].push(converted.clone());
        converted
    }
}
