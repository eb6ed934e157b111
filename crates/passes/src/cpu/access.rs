//! Loads and stores of the program's own, and the check that lets one loop do both.

use kernelc_ir::{Access, BinaryOp, Builder, CastOp, CompareOp, OpData, OpKind, Scalar, Shape, Type, Value, Values};

use super::buffer::load_cells;
use super::limits::MemoryAccess;
use super::lowering::Lowering;
use super::nest::{Nest, Point, Staged, Zone};
use super::plan::space_of;
use super::slope::Incline;
use super::spaced::{Spaced, WIDEST_SPACING};
use super::term::{Term, long_axes};
use crate::analysis::Step;

/// Where the elements of one vector are.
enum Addresses {
    From(Value, Pattern),
    /// One pointer for each lane.
    Each(Value),
}

/// How they follow the first.
#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    /// This many elements apart.
    Spaced(i32),
    /// Neighbours, each in this many lanes.
    Repeated(u32),
}

const CONSECUTIVE: Pattern = Pattern::Spaced(1);

/// The addresses of an affine tile, as i64 scalars.
struct Extent {
    origin: Value,
    /// In bytes, for each long axis of the nest, the vectors' first and then from the last.
    strides: Vec<(Value, u32)>,
    low: Value,
    high: Value,
}

impl Lowering<'_> {
    /// The axis of a nest along which the access is consecutive, or may prove to be at run time.
    pub fn consecutive_axis(&self, access: MemoryAccess, shape: Shape) -> Option<usize> {
        let with_step = |wanted: Step| {
            long_axes(shape).rev().find(|&axis| self.strides.unclamped_step(access.pointers, axis) == wanted)
        };
        // A stride that is an argument would have been specialised if it were 1, so a split index is the better guess.
        let split = || {
            let has_choice = long_axes(access.pointers.footprint(shape)).count() > 1;
            long_axes(shape).rev().find(|&axis| has_choice && self.ends_in_remainder(access.pointers, axis))
        };
        with_step(Step::Const(access.bytes.into())).or_else(split).or_else(|| with_step(Step::Uniform))
    }

    pub fn load(&mut self, term: Term, access: Access, point: &mut Point) -> Value {
        if point.place.lanes > 1 && !term.varies(point.place.axis) {
            let mut first = point.element(point.place.index[point.place.axis]);
            return self.load(term, access, &mut first);
        }
        let memory = self.lazy_load(term, &Staged::default()).expect("it is a load");
        let (mask, other) = (self.mask(memory, point), self.evaluate(term.operand(self.f, 2), point));
        if self.b.constant(mask) == Some(0) {
            return other;
        }
        let (ty, other) =
            (Type::vector(self.f.elem(term.value), point.place.lanes), point.place.widen(&mut self.b, other));
        let is_whole = self.b.constant(mask) == Some(1) && !access.volatile;
        let admits = |pattern| is_whole || matches!(pattern, Pattern::Spaced(_));
        self.with_addresses(memory, &admits, point, &mut |this, addresses| {
            let loaded = match addresses {
                Addresses::From(first, Pattern::Repeated(times)) => {
                    let lanes = ty.shape[0];
                    let few = load_cells(&mut this.b, first, ty.elem, lanes / times);
                    this.b.op(OpKind::Permute((0..lanes).map(|lane| lane / times).collect()), &[few, few], ty)
                }
                Addresses::From(only, Pattern::Spaced(0)) => load_once(&mut this.b, only, access, mask, other),
                Addresses::From(first, Pattern::Spaced(spacing)) => {
                    Spaced { first, spacing, access }.load(&mut this.b, Some(mask), other)
                }
                Addresses::Each(pointers) => {
                    let mask = this.b.broadcast(mask, ty.shape);
                    this.b.op(OpKind::Load(access), &[pointers, mask, other], ty)
                }
            };
            Values::from_slice(&[loaded])
        })[0]
    }

    /// The access's mask, false also in the lanes past the tile's end. It is a scalar only if it is a constant.
    fn mask(&mut self, access: MemoryAccess, point: &mut Point) -> Value {
        let mask = self.evaluate_wide(access.mask, point);
        let mask = point.place.in_tile(&mut self.b).map_or(mask, |in_tile| self.b.and(mask, in_tile));
        self.b.constant(mask).map_or(mask, |all| self.b.bool(all == 1))
    }

    /// Builds `access` with `body`, twice if only the run time can tell how its elements lie.
    fn with_addresses(
        &mut self,
        access: MemoryAccess,
        admits: &dyn Fn(Pattern) -> bool,
        point: &Point,
        body: &mut dyn FnMut(&mut Self, Addresses) -> Values,
    ) -> Values {
        let (nest, axis, lanes) = (point.nest, point.place.axis, point.place.lanes);
        let index = point.place.index[axis];
        if point.zone == Zone::Clear && lanes > 1 && nest.limits.consecutive.contains(&access.pointers) {
            let zero = self.index(0);
            let row = self.evaluate(access.pointers, &mut point.element(zero));
            let first = self.b.ptr_add(row, index, access.bytes);
            return body(self, Addresses::From(first, CONSECUTIVE));
        }
        let (pattern, holds) = self.pattern(access, point);
        let holds = if admits(pattern) { holds } else { self.b.bool(false) };
        self.branch(holds, &mut |this, holds| {
            let addresses = match holds {
                true => Addresses::From(this.evaluate(access.pointers, &mut point.element(index)), pattern),
                false => Addresses::Each(this.evaluate_wide(access.pointers, &mut point.clone())),
            };
            body(this, addresses)
        })
    }

    /// The likely pattern of the lanes' addresses, and a scalar that says whether they keep to it.
    fn pattern(&mut self, access: MemoryAccess, point: &Point) -> (Pattern, Value) {
        let (axis, lanes, bytes) = (point.place.axis, point.place.lanes, i64::from(access.bytes));
        let (always, never) = (self.b.bool(true), self.b.bool(false));
        if lanes == 1 {
            return (CONSECUTIVE, never);
        } else if self.strides.is_consecutive(access.pointers, axis, lanes, access.bytes) {
            return (CONSECUTIVE, always);
        } else if self.strides.step(access.pointers, axis) == Step::Uniform {
            return (CONSECUTIVE, self.has_unit_stride(access, point.nest, Zone::General));
        }
        let Some(Incline { slope, holds, tread }) = self.incline(access.pointers, point) else {
            return (CONSECUTIVE, never);
        };
        let is_close =
            |&step: &i64| step % bytes == 0 && (step / bytes).unsigned_abs() <= WIDEST_SPACING.min(lanes).into();
        let spacing = self.b.signed_constant(slope.per_lane).filter(is_close).map_or(1, |step| step / bytes);
        let (pattern, per_lane, per_tread) = match tread {
            Some(tread) => (Pattern::Repeated(tread), 0, bytes),
            None => (Pattern::Spaced(spacing as i32), spacing * bytes, 0),
        };
        let matches = [(slope.per_lane, per_lane), (slope.per_tread, per_tread)]
            .map(|(found, wanted)| self.b.compare_imm(CompareOp::Eq, found, wanted));
        (pattern, matches.into_iter().fold(holds, |all, one| self.b.and(all, one)))
    }

    pub fn has_unit_stride(&mut self, access: MemoryAccess, nest: &Nest, zone: Zone) -> Value {
        let origin = Point { zone, ..self.origin(nest) };
        let stride = self.stride(access.pointers, &origin, nest.axis);
        self.b.compare_imm(CompareOp::Eq, stride, access.bytes.into())
    }

    pub fn address(&mut self, pointers: Term, mut point: Point) -> Value {
        let pointer = self.evaluate(pointers, &mut point);
        self.b.cast(CastOp::PtrToInt, pointer, Scalar::I64)
    }

    /// The bytes between neighbours along an axis on which the pointers are affine.
    fn stride(&mut self, pointers: Term, origin: &Point, axis: usize) -> Value {
        if let Step::Const(step) = self.strides.step(pointers, axis) {
            return self.b.int(Scalar::I64, step);
        }
        let one = self.index(1);
        let (first, second) =
            (self.address(pointers, origin.clone()), self.address(pointers, origin.moved(axis, one, 1)));
        self.b.sub(second, first)
    }

    /// Loads that are still lazy run in the store's own loop. If it may change what they are yet to read, its values
    /// take a detour through a buffer.
    pub fn store(&mut self, op: &OpData) {
        let (f, shape) = (self.f, self.f.shape(op.operands[0]));
        let OpKind::Store(Access { volatile, .. }) = op.kind else { unreachable!("it is a store") };
        let access = Access { volatile, ..Access::default() };
        let roots = [0, 1, 2].map(|index| Term::whole(f, op.operands[index]));
        let [pointers, values, mask] = roots;
        let store = MemoryAccess { pointers, mask, bytes: f.elem(values.value).bytes() };
        let axis = self.consecutive_axis(store, shape).filter(|&axis| shape[axis] >= Nest::SHORTEST_ROW);
        let axis = axis.unwrap_or_else(|| self.best_axis(shape, &roots));
        let (ty, lanes) = (Type { elem: f.elem(values.value), shape }, self.lanes(shape[axis]));

        let mut staged = self.stage_crossing(shape, axis, &roots);
        let mut loads: Vec<MemoryAccess> =
            self.leaves(&[values], &staged).into_iter().filter_map(|leaf| self.lazy_load(leaf, &staged)).collect();
        let is_one_vector = shape.count() == shape[axis].into() && shape[axis] <= lanes;
        loads.retain(|load| !is_one_vector && space_of(f, load.pointers.value) == space_of(f, pointers.value));
        let is_affine = |access: &MemoryAccess| self.strides.is_affine(f, access.pointers.value);
        if !loads.is_empty() && !loads.iter().chain([&store]).all(is_affine) {
            staged.insert(values, self.copy_of(values, values.footprint(shape), axis));
            loads.clear();
        }

        let mut nest = self.nest_over(shape, axis, lanes, &roots, staged, Some(store));
        nest.streams = self.should_stream(op, axis).map(|streams| self.unless_shadowing(streams, store, &loads, &nest));
        if loads.is_empty() {
            return self.each_vector(&nest, &mut |this, point| {
                let values = this.evaluate_wide(values, point);
                this.store_vector(store, access, values, point);
            });
        }
        let (collides, buffer) = (self.collides(store, &loads, &nest), self.new_buffer(ty, axis));
        nest.detour = Some(collides);
        self.each_vector(&nest, &mut |this, point| {
            let values = this.evaluate_wide(values, point);
            let detour = if point.zone == Zone::Clear { this.b.bool(false) } else { collides };
            this.branch(detour, &mut |this, detour| {
                match detour {
                    true => buffer.write(&mut this.b, &point.place, values),
                    false => this.store_vector(store, access, values, &mut point.clone()),
                }
                Values::new()
            });
        });
        let mut rest = self.nest_over(shape, axis, lanes, &[pointers, mask], nest.staged, Some(store));
        rest.detour = Some(self.b.bool(true));
        self.when(collides, &mut |this| {
            this.each_vector(&rest, &mut |this, point| {
                let values = buffer.read(&mut this.b, &point.place);
                let values = point.place.widen(&mut this.b, values);
                this.store_vector(store, access, values, point);
            });
        });
    }

    fn store_vector(&mut self, store: MemoryAccess, access: Access, values: Value, point: &mut Point) {
        let mask = self.mask(store, point);
        let is_whole = point.zone == Zone::Clear && self.b.constant(mask) == Some(1);
        let streams =
            point.nest.streams.filter(|_| is_whole && point.nest.limits.consecutive.contains(&store.pointers));
        let admits = |pattern| matches!(pattern, Pattern::Spaced(spacing) if spacing != 0);
        self.with_addresses(store, &admits, point, &mut |this, addresses| {
            match addresses {
                Addresses::From(first, _) if let Some(streams) = streams => {
                    this.store_streaming(store, first, values, streams, point);
                }
                Addresses::From(first, Pattern::Spaced(spacing)) => {
                    Spaced { first, spacing, access }.store(&mut this.b, values, mask)
                }
                Addresses::From(_, Pattern::Repeated(_)) => unreachable!("a store admits no repeats"),
                Addresses::Each(pointers) => {
                    let mask = this.b.broadcast(mask, this.b.shape(values));
                    this.b.effect(OpKind::Store(access), &[pointers, values, mask]);
                }
            }
            Values::new()
        });
    }

    /// Whether the store may write where one of the loads reads for another element.
    fn collides(&mut self, store: MemoryAccess, loads: &[MemoryAccess], nest: &Nest) -> Value {
        let written = self.extent(store, nest);
        let (mut distinct, mut span) = (self.b.bool(true), self.index(store.bytes));
        for &(stride, count) in &written.strides {
            let b = &mut self.b;
            let distance = b.unary(kernelc_ir::UnaryOp::Abs, stride);
            let clears = b.compare(CompareOp::LeU, span, distance);
            let further = b.binary_imm(BinaryOp::Mul, distance, (count - 1).into());
            (distinct, span) = (b.and(distinct, clears), b.add(span, further));
        }
        let mut safe = self.b.bool(true);
        for &load in loads {
            let (read, b) = (self.extent(load, nest), &mut self.b);
            let (below, above) =
                (b.compare(CompareOp::LeS, read.high, written.low), b.compare(CompareOp::LeS, written.high, read.low));
            let mut in_step = if load.bytes == store.bytes { distinct } else { b.bool(false) };
            let strides = read.strides.iter().zip(&written.strides).map(|(read, written)| (read.0, written.0));
            for (read, written) in strides.chain([(read.origin, written.origin)]) {
                let equal = b.compare(CompareOp::Eq, read, written);
                in_step = b.and(in_step, equal);
            }
            let apart = b.binary(BinaryOp::Or, below, above);
            let either = b.binary(BinaryOp::Or, apart, in_step);
            safe = b.and(safe, either);
        }
        self.b.not(safe)
    }

    fn extent(&mut self, access: MemoryAccess, nest: &Nest) -> Extent {
        let (start, zero) = (self.origin(nest), self.index(0));
        let origin = self.address(access.pointers, start.clone());
        let high = self.b.binary_imm(BinaryOp::Add, origin, access.bytes.into());
        let mut extent = Extent { origin, strides: Vec::new(), low: origin, high };
        let outer = long_axes(nest.shape).rev().filter(|&axis| axis != nest.axis);
        for axis in [nest.axis].into_iter().chain(outer) {
            let (stride, b) = (self.stride(access.pointers, &start, axis), &mut self.b);
            let reach = b.binary_imm(BinaryOp::Mul, stride, (nest.shape[axis] - 1).into());
            let (back, forward) = (b.binary(BinaryOp::MinS, reach, zero), b.binary(BinaryOp::MaxS, reach, zero));
            (extent.low, extent.high) = (b.add(extent.low, back), b.add(extent.high, forward));
            extent.strides.push((stride, nest.shape[axis]));
        }
        extent
    }
}

/// A load whose lanes all have one address, which is read only if some lane wants it.
fn load_once(b: &mut Builder, address: Value, access: Access, mask: Value, other: Value) -> Value {
    let (ty, mut wanted) = (b.ty(other), mask);
    while let [lanes] = *b.shape(wanted) {
        let [low, high] = [0, lanes / 2].map(|start| match lanes {
            2 => b.extract(wanted, start),
            _ => b.op(OpKind::Slice { axis: 0, start }, &[wanted], Type::vector(Scalar::Bool, lanes / 2)),
        });
        wanted = b.binary(BinaryOp::Or, low, high);
    }
    let zero = b.bits(ty.elem, 0);
    let element = b.op(OpKind::Load(access), &[address, wanted, zero], ty.elem);
    let elements = b.splat(element, ty.shape);
    b.select(mask, elements, other)
}
