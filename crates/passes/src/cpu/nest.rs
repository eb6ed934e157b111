//! Loop nests: scalar loops over all axes of a tile but one, around a sweep of vectors along that one.
//!
//! A sweep has up to three zones. In the *clear* zone every bounds mask is true and every access consecutive, so none
//! is tested. The *general* zone assumes nothing. In the *dead* zone every bounds mask is false, and nothing is loaded.

use std::rc::Rc;

use kernelc_ir::{BinaryOp, Builder, CompareOp, OpKind, Scalar, Shape, Type, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

use super::buffer::Buffer;
use super::forecast::{Forecast, Row};
use super::limits::{Limits, MemoryAccess};
use super::lowering::{Home, Lowering};
use super::plan::cost_of;
use super::term::{Term, long_axes};

/// Terms that one nest reads from a copy. The buffers are indexed by the nest's axes.
pub(super) type Staged = FxHashMap<Term, Buffer>;

/// Unrolling stops before a loop's body has more ops than this.
const UNROLLED_OPS: u32 = 48;

const MOST_COPIES: u32 = 4;

pub(super) struct Nest {
    pub shape: Shape,
    /// The axis that vectors lie along.
    pub axis: usize,
    pub lanes: u32,
    /// An axis that is walked from its end.
    pub reversed: Option<usize>,
    /// A scalar that, when true, leaves no row a clear zone.
    pub detour: Option<Value>,
    /// A scalar that says whether the store should bypass the caches, if it ever should.
    pub streams: Option<Value>,
    pub staged: Staged,
    pub limits: Limits,
    /// The terms that are the same all along a row.
    per_row: Vec<Term>,
    /// The cost of the others.
    pub size: u32,
    forecasts: Vec<Forecast>,
}

/// The elements of one vector.
#[derive(Clone)]
pub(super) struct Place {
    /// The i64 coordinates of the first lane.
    pub index: Values,
    pub axis: usize,
    pub lanes: u32,
    /// The tile's extent along `axis`, if some lanes may lie past it.
    pub end: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Zone {
    Clear,
    General,
    Dead,
}

/// A place in a nest, and what has been computed for it.
#[derive(Clone)]
pub(super) struct Point<'n> {
    pub nest: &'n Nest,
    pub place: Place,
    pub zone: Zone,
    /// Scalars that hold for all of this zone of the row.
    pub given: Rc<FxHashMap<Term, Value>>,
    pub known: FxHashMap<Term, Value>,
}

/// What a sweep does with each vector, and the state that it carries from one to the next.
pub(super) trait Sweep<'f> {
    fn step(&mut self, lowering: &mut Lowering<'f>, point: &mut Point, state: &[Value]) -> Values;

    /// Whether the state may be split into copies that start alike, and then merged.
    fn can_split(&self) -> bool {
        false
    }

    fn merge(&mut self, _lowering: &mut Lowering<'f>, first: &[Value], _second: &[Value]) -> Values {
        first.into()
    }

    /// Whether one step in the dead zone does as much as all of them.
    fn settles(&mut self, _lowering: &mut Lowering<'f>, _point: &mut Point) -> bool {
        false
    }
}

struct Stateless<'a, 'f>(&'a mut dyn FnMut(&mut Lowering<'f>, &mut Point));

impl<'f> Sweep<'f> for Stateless<'_, 'f> {
    fn step(&mut self, lowering: &mut Lowering<'f>, point: &mut Point, _: &[Value]) -> Values {
        (self.0)(lowering, point);
        Values::new()
    }

    fn can_split(&self) -> bool {
        true
    }
}

impl Nest {
    /// Along a shorter axis, vectors are slower than gathers along a long one.
    pub const SHORTEST_ROW: u32 = 4;

    /// The last axis that is long enough for vectors, or else the longest.
    pub fn default_axis(shape: Shape) -> usize {
        let longest = (0..shape.rank()).max_by_key(|&axis| shape[axis]).expect("a tile has an axis");
        long_axes(shape).rev().find(|&axis| shape[axis] >= Nest::SHORTEST_ROW).unwrap_or(longest)
    }

    pub fn extent(&self) -> u32 {
        self.shape[self.axis]
    }
}

impl Place {
    /// A vector for `value`, which may be one already.
    pub fn widen(&self, b: &mut Builder, value: Value) -> Value {
        if b.ty(value).is_scalar() { b.splat(value, Type::vector(Scalar::I32, self.lanes).shape) } else { value }
    }

    pub fn lane_numbers(&self, b: &mut Builder) -> Value {
        if self.lanes == 1 { b.i32(0) } else { b.iota(self.lanes) }
    }

    /// Each lane's i32 coordinate along the place's axis, plus `offset`.
    pub fn coordinates(&self, b: &mut Builder, offset: u32) -> Value {
        let first = b.resize(self.index[self.axis], Scalar::I32, false);
        let (first, lanes) = (self.widen(b, first), self.lane_numbers(b));
        let lanes = b.binary_imm(BinaryOp::Add, lanes, offset.into());
        b.add(first, lanes)
    }

    /// Which lanes are in the tile, unless all are.
    pub fn in_tile(&self, b: &mut Builder) -> Option<Value> {
        let end = self.end?;
        let coordinates = self.coordinates(b, 0);
        Some(b.compare_imm(CompareOp::LtU, coordinates, end.into()))
    }
}

impl<'n> Point<'n> {
    /// The single element of this row at `index`.
    pub fn element(&self, index: Value) -> Point<'n> {
        self.moved(self.place.axis, index, 1)
    }

    pub fn moved(&self, axis: usize, index: Value, lanes: u32) -> Point<'n> {
        let mut place = Place { lanes, end: None, ..self.place.clone() };
        place.index[axis] = index;
        Point { nest: self.nest, place, zone: self.zone, given: self.given.clone(), known: FxHashMap::default() }
    }

    fn assuming(&self, zone: Zone, terms: &[Term], value: Value) -> Point<'n> {
        let mut given = (*self.given).clone();
        given.extend(terms.iter().map(|&term| (term, value)));
        Point { zone, given: Rc::new(given), ..self.clone() }
    }
}

impl<'f> Lowering<'f> {
    /// Visits each term under `roots` once. `visit` says whether to go on to the operands of a lazy one.
    pub fn explore(&self, roots: &[Term], staged: &Staged, mut visit: impl FnMut(Term) -> bool) {
        let (mut pending, mut seen): (Vec<Term>, _) = (roots.iter().rev().copied().collect(), FxHashSet::default());
        while let Some(term) = pending.pop() {
            if seen.insert(term) && visit(term) && self.is_lazy(term, staged) {
                pending.extend(term.operands(self.f));
            }
        }
    }

    pub fn is_lazy(&self, term: Term, staged: &Staged) -> bool {
        matches!(self.homes[term.value], Home::Lazy) && !staged.contains_key(&term)
    }

    /// The access that a lazy load makes.
    pub fn lazy_load(&self, term: Term, staged: &Staged) -> Option<MemoryAccess> {
        let is_load = matches!(self.f.producer(term.value)?.kind, OpKind::Load(_)) && self.is_lazy(term, staged);
        let bytes = self.f.elem(term.value).bytes();
        is_load.then(|| MemoryAccess { pointers: term.operand(self.f, 0), mask: term.operand(self.f, 1), bytes })
    }

    /// The terms under `roots` that come from memory: stored tiles and lazy loads.
    pub fn leaves(&self, roots: &[Term], staged: &Staged) -> Vec<Term> {
        let mut leaves = Vec::new();
        self.explore(roots, staged, |term| {
            if matches!(self.homes[term.value], Home::Buffer(_)) || self.lazy_load(term, staged).is_some() {
                leaves.push(term);
            }
            true
        });
        leaves
    }

    /// The axis of a nest along which a leaf's elements are neighbours in memory, if it is long enough for vectors.
    pub fn natural_axis(&self, leaf: Term, shape: Shape) -> Option<usize> {
        let axis = match self.lazy_load(leaf, &Staged::default()) {
            Some(access) => self.consecutive_axis(access, shape),
            None => self.in_buffer(leaf, shape)?.row_axis(),
        };
        axis.filter(|&axis| shape[axis] >= Nest::SHORTEST_ROW)
    }

    /// The axis that suits most of the memory that `roots` read.
    pub fn best_axis(&self, shape: Shape, roots: &[Term]) -> usize {
        let mut votes = vec![0u64; shape.rank()];
        votes[Nest::default_axis(shape)] = 1;
        for leaf in self.leaves(roots, &Staged::default()) {
            // A tile with one axis is as easily repeated across the lanes.
            let footprint = leaf.footprint(shape);
            if let Some(axis) = self.natural_axis(leaf, shape).filter(|_| long_axes(footprint).count() > 1) {
                votes[axis] += footprint.count();
            }
        }
        (0..shape.rank()).max_by_key(|&axis| votes[axis]).expect("a tile has an axis")
    }

    /// A nest that can compute `roots`. What lies across its vectors is transposed first.
    pub fn nest(&mut self, shape: Shape, axis: usize, roots: &[Term]) -> Nest {
        let staged = self.stage_crossing(shape, axis, roots);
        self.nest_over(shape, axis, self.lanes(shape[axis]), roots, staged, None)
    }

    /// A nest that takes one element at a time.
    pub fn scalar_nest(&mut self, shape: Shape, axis: usize, roots: &[Term]) -> Nest {
        self.nest_over(shape, axis, 1, roots, Staged::default(), None)
    }

    /// If the nest's only effect is `store`, it ends where that store's mask does.
    pub fn nest_over(
        &mut self,
        shape: Shape,
        axis: usize,
        lanes: u32,
        roots: &[Term],
        staged: Staged,
        store: Option<MemoryAccess>,
    ) -> Nest {
        let (mut per_row, mut loads, mut size) = (Vec::new(), Vec::new(), 0);
        self.explore(roots, &staged, |term| {
            if term.varies(axis) {
                loads.extend(self.lazy_load(term, &staged));
                size += match self.f.producer(term.value).filter(|_| self.is_lazy(term, &staged)) {
                    _ if self.strides.is_closed(self.f, term.value) => 0,
                    Some(op) => cost_of(&op.kind),
                    None => 1,
                };
            } else {
                per_row.push(term);
            }
            term.varies(axis)
        });
        let limits = if lanes == 1 { Limits::default() } else { self.limits(axis, &loads, store, &staged) };
        let suits = |load: &mut Forecast| load.shape == shape && load.axis == axis && lanes > 1;
        let forecasts = self.to_prefetch.extract_if(.., suits).collect();
        Nest {
            shape,
            axis,
            lanes,
            reversed: None,
            detour: None,
            streams: None,
            staged,
            limits,
            per_row,
            size,
            forecasts,
        }
    }

    /// The first element of the nest.
    pub fn origin<'n>(&mut self, nest: &'n Nest) -> Point<'n> {
        let index = Values::from_elem(self.index(0), nest.shape.rank());
        let place = Place { index, axis: nest.axis, lanes: 1, end: None };
        Point { nest, place, zone: Zone::General, given: Rc::default(), known: FxHashMap::default() }
    }

    pub fn each_vector(&mut self, nest: &Nest, body: &mut dyn FnMut(&mut Self, &mut Point)) {
        self.each_row(nest, &mut |this, row| {
            this.sweep(row, &[], &mut Stateless(body));
        });
    }

    /// Runs `body` on the first element of each row.
    pub fn each_row(&mut self, nest: &Nest, body: &mut dyn FnMut(&mut Self, &Point)) {
        let origin = self.origin(nest);
        self.rows_from(0, origin, body);
    }

    fn rows_from(&mut self, axis: usize, mut row: Point, body: &mut dyn FnMut(&mut Self, &Point)) {
        let nest = row.nest;
        let Some(axis) = long_axes(nest.shape).find(|&outer| outer >= axis && outer != nest.axis) else {
            for &term in &nest.per_row {
                self.evaluate(term, &mut row);
            }
            row.given = Rc::new(std::mem::take(&mut row.known));
            return body(self, &row);
        };
        self.count_to(nest.shape[axis], &mut |this, mut index| {
            if nest.reversed == Some(axis) {
                let last = this.index(nest.shape[axis] - 1);
                index = this.b.sub(last, index);
            }
            this.rows_from(axis + 1, row.moved(axis, index, 1), body);
        });
    }

    /// Takes `sweep` along one row, and returns its last state.
    pub fn sweep(&mut self, row: &Point, initial: &[Value], sweep: &mut dyn Sweep<'f>) -> Values {
        let nest = row.nest;
        let (extent, lanes) = (nest.extent(), nest.lanes);
        let (zero, total) = (self.index(0), self.index(extent.div_ceil(lanes)));
        let upcoming: Vec<Row> = nest.forecasts.iter().filter_map(|&access| self.next_row(access, row)).collect();
        if nest.reversed == Some(nest.axis) || extent <= lanes && !nest.limits.has_clamps() {
            upcoming.iter().for_each(|&next| self.prefetch_row(next, zero, extent.min(lanes)));
            return self.vectors(row, zero, total, initial, sweep);
        }

        let (clear, live) = self.zone_ends(row);
        let whole = self.b.binary_imm(BinaryOp::DivU, clear, lanes.into());
        let mut copies = if sweep.can_split() && lanes > 1 { MOST_COPIES } else { 1 };
        let has_remainder = |copies: u32| self.b.constant(whole).is_some_and(|whole| whole % u64::from(copies) != 0);
        while copies > 1 && (copies * nest.size > UNROLLED_OPS || copies * lanes > extent || has_remainder(copies)) {
            copies /= 2;
        }
        let (trips, all) = (self.b.binary_imm(BinaryOp::DivU, whole, copies.into()), self.b.bool(true));
        let clear_row = row.assuming(Zone::Clear, &nest.limits.true_when_clear, all);
        let split: Values = (0..copies).flat_map(|_| initial).copied().collect();
        let copy = |state: &[Value], copy: u32| Values::from(&state[copy as usize * initial.len()..][..initial.len()]);
        let split = self.repeat(trips, &split, &mut |this, trip, state| {
            let first = this.b.binary_imm(BinaryOp::Mul, trip, (copies * lanes).into());
            upcoming.iter().for_each(|&next| this.prefetch_row(next, first, copies * lanes));
            let mut next = Values::new();
            for number in 0..copies {
                let index = this.b.binary_imm(BinaryOp::Add, first, (number * lanes).into());
                next.extend(sweep.step(this, &mut clear_row.moved(nest.axis, index, lanes), &copy(state, number)));
            }
            next
        });
        let mut states: Vec<Values> = (0..copies).map(|number| copy(&split, number)).collect();
        while states.len() > 1 {
            states = states.chunks(2).map(|pair| sweep.merge(self, &pair[0], &pair[1])).collect();
        }

        let done = self.b.binary_imm(BinaryOp::Mul, trips, copies.into());
        let unfinished = self.b.compare(CompareOp::Ne, done, total);
        self.branch(unfinished, &mut |this, unfinished| {
            if unfinished { this.finish_row(row, done, live, &states[0], sweep) } else { states[0].clone() }
        })
    }

    /// The general and dead zones, from vector number `done` on.
    fn finish_row(
        &mut self,
        row: &Point,
        done: Value,
        live: Value,
        state: &[Value],
        sweep: &mut dyn Sweep<'f>,
    ) -> Values {
        let nest = row.nest;
        let live = self.count_groups(live, nest.lanes);
        let state = self.vectors(row, done, live, state, sweep);
        if nest.limits.false_when_dead.is_empty() {
            return state;
        }
        let none = self.b.bool(false);
        let dead_row = row.assuming(Zone::Dead, &nest.limits.false_when_dead, none);
        let mut end = self.index(nest.extent().div_ceil(nest.lanes));
        if sweep.settles(self, &mut dead_row.moved(nest.axis, row.place.index[nest.axis], nest.lanes)) {
            let next = self.b.binary_imm(BinaryOp::Add, live, 1);
            end = self.b.binary(BinaryOp::MinU, next, end);
        }
        self.vectors(&dead_row, live, end, &state, sweep)
    }

    /// Steps through the vectors of a row whose numbers are from `first` up to `end`.
    fn vectors(&mut self, row: &Point, first: Value, end: Value, state: &[Value], sweep: &mut dyn Sweep<'f>) -> Values {
        let nest = row.nest;
        let count = self.b.sub(end, first);
        self.repeat(count, state, &mut |this, trip, state| {
            let number = if nest.reversed == Some(nest.axis) {
                let last = this.b.binary_imm(BinaryOp::Add, end, -1);
                this.b.sub(last, trip)
            } else {
                this.b.add(first, trip)
            };
            let index = this.b.binary_imm(BinaryOp::Mul, number, nest.lanes.into());
            let mut point = row.moved(nest.axis, index, nest.lanes);
            point.place.end = Some(nest.extent()).filter(|extent| !extent.is_multiple_of(nest.lanes));
            sweep.step(this, &mut point, state)
        })
    }
}
