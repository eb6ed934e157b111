//! The walk over the program, and the filling of buffers.

use cranelift_entity::SecondaryMap;
use kernelc_ir::{Block, Builder, CpuTarget, Function, Op, OpData, OpKind, Scalar, Shape, Stage};
use kernelc_ir::{Type, Value, Values};
use rustc_hash::FxHashSet;

use super::buffer::Buffer;
use super::forecast::{Forecast, OpenLoop};
use super::limits::MemoryAccess;
use super::nest::{Nest, Staged};
use super::overview::Overview;
use super::pending::Pending;
use super::plan::{Plan, can_be_lazy};
use super::strides::Strides;
use super::term::Term;
use super::waiting::waiting_loops;

/// What a value of the tile program has become.
#[derive(Clone, Copy, Default)]
pub(super) enum Home {
    /// It is computed wherever it is needed.
    #[default]
    Lazy,
    Scalar(Value),
    Buffer(Buffer),
}

pub(super) struct Lowering<'f> {
    pub f: &'f Function,
    pub target: &'f CpuTarget,
    pub strides: &'f Strides,
    pub plan: &'f Plan,
    pub overview: &'f Overview,
    pub b: Builder,
    pub homes: SecondaryMap<Value, Home>,
    /// Outermost first.
    pub loops: Vec<OpenLoop>,
    /// What the present op is still to prefetch.
    pub to_prefetch: Vec<Forecast>,
    /// The atomics that can wait.
    pub pending: Vec<Pending>,
    pub waiting_loops: FxHashSet<Op>,
}

/// Loop IR in which each buffer is still an `Alloc`.
pub(super) fn lower(f: &Function, target: &CpuTarget) -> Function {
    let strides = &Strides::of(f);
    let (plan, b) = (&Plan::of(f, strides), Builder::like(f, Stage::Loop));
    let mut lowering = Lowering {
        f,
        target,
        strides,
        plan,
        overview: &Overview::of(f),
        b,
        homes: SecondaryMap::new(),
        loops: Vec::new(),
        to_prefetch: Vec::new(),
        pending: Vec::new(),
        waiting_loops: waiting_loops(f),
    };
    let params = Values::from(lowering.b.param_values());
    lowering.bind_scalars(f.param_values(), &params);
    lowering.open_tables();
    lowering.block(f.body);
    lowering.close_tables();
    lowering.b.finish()
}

impl Lowering<'_> {
    pub fn scalar(&self, value: Value) -> Value {
        match self.homes[value] {
            Home::Scalar(scalar) => scalar,
            _ => unreachable!("a scalar is lowered before its uses"),
        }
    }

    pub fn bind_scalars(&mut self, values: &[Value], scalars: &[Value]) {
        values.iter().zip(scalars).for_each(|(&value, &scalar)| self.homes[value] = Home::Scalar(scalar));
    }

    /// A loop index or count.
    pub fn index(&mut self, value: u32) -> Value {
        self.b.int(Scalar::I64, value.into())
    }

    /// The lanes of a vector along an axis of `extent` elements, whatever their type.
    pub fn lanes(&self, extent: u32) -> u32 {
        (self.target.vector_bytes / 4).min(extent.next_power_of_two())
    }

    pub fn new_buffer(&mut self, ty: Type, axis: usize) -> Buffer {
        let lanes = self.lanes(ty.shape[axis]);
        Buffer::with_rows(&mut self.b, ty, axis, lanes)
    }

    pub fn block(&mut self, block: Block) {
        let (mut forecasts, mut done) = (self.forecasts(block), FxHashSet::default());
        for &op in &self.f[block].ops {
            self.b.set_loc(self.f[op].loc);
            self.to_prefetch = forecasts.remove(&Some(op)).unwrap_or_default();
            if can_be_lazy(self.f, &self.f[op]) {
                self.homes[self.f[op].results[0]] = Home::Lazy;
                if self.plan.is_stored(self.f[op].results[0]) {
                    done.extend(self.keep(op));
                }
            } else if !done.contains(&op) {
                self.op(op);
            }
        }
        self.to_prefetch = forecasts.remove(&None).unwrap_or_default();
    }

    fn op(&mut self, op: Op) {
        let (f, data) = (self.f, &self.f[op]);
        let on_tiles = data.operands.iter().any(|&operand| !f.ty(operand).is_scalar());
        match data.kind {
            OpKind::Assume => {}
            OpKind::Hint { .. } => self.homes[data.results[0]] = self.homes[data.operands[0]],
            OpKind::For(_) => self.for_loop(op),
            OpKind::While => self.while_loop(op),
            OpKind::If => self.if_else(op),
            OpKind::Atomic { .. } if let Some(tables) = self.tables_of(op) => self.postpone(tables),
            _ if !on_tiles => {
                let operands: Values = data.operands.iter().map(|&operand| self.scalar(operand)).collect();
                if let (OpKind::Reshape, &[scalar]) = (&data.kind, &operands[..]) {
                    return self.bind_scalars(&data.results, &[scalar]);
                }
                let results = self.b.emit(data.kind.clone(), &operands, &f.types(&data.results), &[]);
                self.bind_scalars(&data.results, &results);
            }
            OpKind::Store(_) => self.store(data),
            OpKind::Reduce { .. } => self.reduce(data, None),
            OpKind::Scan { .. } => self.scan(data),
            OpKind::Dot { .. } => self.dot(op),
            OpKind::Reshape => self.reshape(data),
            OpKind::Concat { axis } => self.concat(data, axis.into()),
            OpKind::Gather { axis } => self.gather(data, axis.into()),
            _ => self.one_by_one(data),
        }
    }

    /// Stores the result of a lazy op. Returns the later op that was done in the same pass, if any.
    fn keep(&mut self, op: Op) -> Option<Op> {
        let value = self.f[op].results[0];
        let (term, shape) = (Term::whole(self.f, value).unhinted(self.f), self.f.shape(value));
        let axis = if self.plan.wants_row_major(value) { shape.rank() - 1 } else { self.best_axis(shape, &[term]) };
        let buffer = self.buffer_for(op, term, self.f.ty(value), axis);
        let reduction = self.reduction_of(op);
        match reduction {
            Some(reduction) => self.reduce(&self.f[reduction], Some((buffer, axis))),
            None => self.fill(buffer, term),
        }
        self.homes[value] = Home::Buffer(buffer);
        reduction
    }

    /// Where `op` can put `term`: over a tile that it reads for the last time, element by element, or somewhere new.
    pub fn buffer_for(&mut self, op: Op, term: Term, ty: Type, axis: usize) -> Buffer {
        let leaves = self.leaves(&[term], &Staged::default());
        let reads: Vec<Buffer> = leaves.iter().filter_map(|&leaf| self.in_buffer(leaf, ty.shape)).collect();
        let reusable = leaves.iter().find_map(|leaf| {
            let buffer = self.overwritable(leaf.value, ty, axis)?;
            let in_step = reads.iter().all(|read| read.base != buffer.base || read.coincides(&buffer));
            (in_step && self.plan.dies_at(leaf.value, op)).then_some(buffer)
        });
        reusable.unwrap_or_else(|| self.new_buffer(ty, axis))
    }

    /// The buffer of `value`, if it could hold another tile of type `ty` with rows along `axis`.
    pub fn overwritable(&self, value: Value, ty: Type, axis: usize) -> Option<Buffer> {
        let Home::Buffer(buffer) = self.homes[value] else { return None };
        (self.f.ty(value) == ty && buffer.padded && buffer.row_axis() == Some(axis)).then_some(buffer)
    }

    /// The buffer that holds `term`, indexed by the axes of a nest of this shape.
    pub fn in_buffer(&self, term: Term, nest: Shape) -> Option<Buffer> {
        match self.homes[term.value] {
            Home::Buffer(buffer) => Some(buffer.viewed(term, nest)),
            _ => None,
        }
    }

    /// `term` in a new buffer with rows along `axis`.
    pub fn copy_of(&mut self, term: Term, shape: Shape, axis: usize) -> Buffer {
        let buffer = self.new_buffer(Type { elem: self.f.elem(term.value), shape }, axis);
        self.fill(buffer, term);
        buffer
    }

    /// `term` in a buffer of any layout, copied only if it is lazy.
    pub fn in_memory(&mut self, term: Term, shape: Shape) -> Buffer {
        self.in_buffer(term, shape).unwrap_or_else(|| {
            let footprint = term.footprint(shape);
            Buffer { shape, ..self.copy_of(term, footprint, self.best_axis(footprint, &[term])) }
        })
    }

    /// Writes every element of `term`, which may read `buffer` only where it is about to write.
    pub fn fill(&mut self, buffer: Buffer, term: Term) {
        if self.in_buffer(term, buffer.shape).is_some_and(|source| source.coincides(&buffer)) {
            return;
        }
        let is_worth_vectors = |&axis: &usize| buffer.padded || buffer.shape[axis] >= Nest::SHORTEST_ROW;
        let axis = buffer.row_axis().filter(is_worth_vectors).unwrap_or_else(|| self.best_axis(buffer.shape, &[term]));
        if !self.fill_by_transposing(buffer, term, axis) {
            let nest = self.nest(buffer.shape, axis, &[term]);
            self.each_vector(&nest, &mut |this, point| {
                let value = this.evaluate(term, point);
                buffer.write(&mut this.b, &point.place, value);
            });
        }
    }

    /// Sets every element of a buffer, whose rows lie along `axis`, to these bits.
    pub fn fill_with(&mut self, buffer: Buffer, axis: usize, bits: u64) {
        let nest = self.nest_over(buffer.shape, axis, self.lanes(buffer.shape[axis]), &[], Staged::default(), None);
        self.each_vector(&nest, &mut |this, point| {
            let value = this.b.bits(buffer.elem, bits);
            buffer.write(&mut this.b, &point.place, value);
        });
    }

    /// Runs an atomic, a print or an assertion on each element in row-major order.
    fn one_by_one(&mut self, op: &OpData) {
        let shape = self.f.shape(op.operands[0]);
        let axis = shape.rank() - 1;
        let terms: Vec<Term> = op.operands.iter().map(|&operand| Term::whole(self.f, operand)).collect();
        let read = op.results.iter().filter(|&&result| self.plan.is_read(result));
        let results: Vec<Buffer> = read.map(|&result| self.new_buffer(self.f.ty(result), axis)).collect();
        let is_shared = matches!(op.kind, OpKind::Atomic { .. }) && self.f.elem(op.operands[0]) == Scalar::PTR;
        let nest = match terms[..] {
            // The lanes of one vector take effect in order too.
            [pointers, values, mask] if is_shared && shape[axis] >= Nest::SHORTEST_ROW => {
                let access = MemoryAccess { pointers, mask, bytes: self.f.elem(values.value).bytes() };
                let (lanes, only_effect) = (self.lanes(shape[axis]), results.is_empty().then_some(access));
                let mut nest = self.nest_over(shape, axis, lanes, &terms, Staged::default(), only_effect);
                nest.detour = Some(self.b.bool(true));
                nest
            }
            _ => self.scalar_nest(shape, axis, &terms),
        };
        let types: Vec<Type> = op.results.iter().map(|&result| Type::vector(self.f.elem(result), nest.lanes)).collect();
        self.each_vector(&nest, &mut |this, point| {
            let mut operands: Values = terms.iter().map(|&term| this.evaluate_wide(term, point)).collect();
            if let (Some(in_tile), Some(mask)) = (point.place.in_tile(&mut this.b), operands.last_mut()) {
                *mask = this.b.and(*mask, in_tile);
            }
            for (buffer, value) in results.iter().zip(this.b.emit(op.kind.clone(), &operands, &types, &[])) {
                buffer.write(&mut this.b, &point.place, value);
            }
        });
        op.results.iter().zip(results).for_each(|(&result, buffer)| self.homes[result] = Home::Buffer(buffer));
    }
}
