//! A new tensor for each access, and the many ways to spell its addresses and masks.
//!
//! The generator knows the value of every argument, so it can make a tensor exactly as large as the access needs.

use kernelc_ir::{BinaryOp, CastOp, CompareOp, HintKind, Scalar, Shape, Type, Value};

use super::{Counter, Generator};
use crate::case::{Argument, Contents, Tensor};

/// What is asked of a view.
#[derive(Clone, Copy)]
pub struct Request {
    pub ty: Type,
    pub contents: Contents,
    /// No two elements or programs may share an address.
    pub distinct: bool,
    /// A loop will move this many times by one tile along this axis.
    pub moving: Option<(usize, u32)>,
    /// It must suit a block access.
    pub block: bool,
    pub any_zero: bool,
}

impl Request {
    pub fn new(ty: Type, contents: Contents) -> Request {
        Request { ty, contents, distinct: false, moving: None, block: false, any_zero: false }
    }
}

#[derive(Clone)]
pub struct View {
    pub request: Request,
    pub base: Value,
    /// The tile's axes, then any that have only a start.
    pub axes: Vec<Axis>,
    /// Added to the whole offset, which then counts as unsigned.
    bias: Option<i64>,
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub start: Value,
    /// Each element's distance from the start; `None` beyond the tile's axes.
    steps: Option<Value>,
    pub guard: Guard,
    pub extent: Value,
    pub stride: Value,
    /// The index is taken apart into rows of this many, which are this far apart, before it meets the stride.
    rows: Option<(Value, Value)>,
    /// Aligned runs of this many elements are neighbours in memory.
    run: u32,
}

/// What keeps an index inside the extent.
#[derive(Clone, Copy, PartialEq)]
pub enum Guard {
    Nothing,
    Below,
    /// The index may also be negative.
    Between,
    Wrap(BinaryOp),
    Clamp,
}

/// Indices and their extent, which several views may share as a kernel's loads and stores do.
#[derive(Clone, Copy)]
pub struct Dimension {
    start: Value,
    steps: Value,
    extent: Value,
    counter: Option<Value>,
    trips: Option<u32>,
    /// The least index, the one past the greatest, and the extent.
    least: i64,
    reach: i64,
    size: i64,
    linear: bool,
    distinct: bool,
}

/// An axis before its stride is known, with its size in strides.
type Planned = (Axis, i64);

impl Generator {
    pub(super) fn counter(&mut self) -> Counter {
        let counters = [&self.programs[..], &self.loops].concat();
        self.pick(&counters)
    }

    pub(super) fn view(&mut self, request: Request) -> View {
        let (rank, index) = (request.ty.shape.rank(), if self.oddity(5) { Scalar::I64 } else { self.index });
        // Each counter moves along one axis. Programs must all move if they write.
        let mut counters = self.programs.clone();
        counters.retain(|counter| (request.distinct && counter.count > 1) || self.rng.bool());
        counters.extend(self.loops.iter().filter(|_| self.rng.bool()));
        self.rng.shuffle(&mut counters);
        let mut planned = Vec::new();
        for axis in 0..rank {
            let trips = request.moving.filter(|&(moving, _)| moving == axis).map(|(_, trips)| trips.max(1));
            let dimension = self.known_dimension(request, axis, trips, index).unwrap_or_else(|| {
                let counter = if trips.is_none() && self.chance(70) { counters.pop() } else { None };
                self.dimension(request, axis, trips, counter, index)
            });
            counters.retain(|counter| Some(counter.value) != dimension.counter);
            planned.push(self.guarded(request, dimension));
        }
        for counter in counters {
            let (start, size) = (self.resize(counter.value, index), i64::from(counter.count));
            planned.push((
                Axis { start, steps: None, guard: Guard::Nothing, extent: start, stride: start, rows: None, run: 1 },
                size,
            ));
        }

        let mut order: Vec<usize> = (0..rank).rev().collect();
        if self.oddity(30) {
            self.rng.shuffle(&mut order);
        }
        let (mut stride, mut len, mut origin) = (if self.oddity(10) { self.rng.i64(2..5) } else { 1 }, 1, 0);
        for axis in order.into_iter().chain(rank..planned.len()) {
            let (axis, size) = &mut planned[axis];
            let direction = match self.rng.u8(..40) {
                _ if self.textbook => 1,
                0 => -1,
                1 if !request.distinct => 0,
                _ => 1,
            };
            axis.stride = self.given(index, stride * direction);
            axis.run = if stride * direction == 1 { axis.run } else { 1 };
            len += (*size - 1) * stride * direction.abs();
            origin += (*size - 1) * stride * i64::from(direction < 0);
            stride *= *size;
            stride = match self.rng.u8(..4) {
                // Rows that start on a vector, but not on a cache line.
                0 if self.tidy => (stride + 15) / 16 * 16 + 16,
                _ if self.tidy => (stride + 15) / 16 * 16,
                0 => stride + self.rng.i64(1..9),
                1 => (stride + 7) / 8 * 8,
                _ => stride,
            };
        }
        let linear = index == Scalar::I32 && origin == 0 && !request.block && request.moving.is_none();
        let bias = (linear && self.oddity(4)).then(|| self.pick(&[0, (1 << 31) - 8, 1 << 31, (1 << 31) - 3]));
        let tensor = self.tensor(request.ty.elem, len as usize, request.contents);
        let tensor = Tensor { origin: origin - bias.unwrap_or(0), any_zero: request.any_zero, ..tensor };
        let base = self.argument(Argument::Tensor(tensor), Scalar::PTR);
        let base = if tensor.origin == 0 { self.describe_base(base, tensor, request.distinct) } else { base };
        View { request, base, axes: planned.into_iter().map(|(axis, _)| axis).collect(), bias }
    }

    fn known_dimension(
        &mut self,
        request: Request,
        axis: usize,
        trips: Option<u32>,
        index: Scalar,
    ) -> Option<Dimension> {
        let ty = Type::new(index, &[request.ty.shape[axis]]);
        let suits = |known: &&Dimension| {
            (self.b.ty(known.steps), known.trips) == (ty, trips)
                && self.b.in_scope(known.steps)
                && (known.linear || !request.block)
                && (known.distinct || !request.distinct)
        };
        let known: Vec<Dimension> = self.dimensions.iter().filter(suits).copied().collect();
        self.rng.choice(known).filter(|_| self.chance(60))
    }

    fn dimension(
        &mut self,
        request: Request,
        axis: usize,
        trips: Option<u32>,
        counter: Option<Counter>,
        index: Scalar,
    ) -> Dimension {
        let count = request.ty.shape[axis];
        let may_scatter = !request.block && trips.is_none();
        let (linear, (steps, span)) = if may_scatter && self.promises && self.chance(30) {
            (false, self.promised_steps(count, request.distinct))
        } else if may_scatter && self.oddity(if self.tidy { 15 } else { 30 }) {
            (false, self.scattered(count, request.distinct))
        } else {
            (true, (self.iota(count), count.into()))
        };
        let least = match self.oddity(if self.tidy { 20 } else { 45 }) {
            true => self.pick(&[1, 2, 3, 4, 8, 12, 16, 16, -1, -4, -16]),
            false => 0,
        };
        let mut start = self.number(index, 0);
        if let Some(counter) = counter {
            // A table may say which tile is whose, as in paged attention or a mixture of experts.
            let table = Contents::Runs { length: 1, step: 0, pitch: 1 };
            let place = if self.chance(8) { self.look_up(table, counter.count, counter.value) } else { counter.value };
            let wide = self.resize(place, index);
            start = self.binary_imm(BinaryOp::Mul, wide, span);
            if self.chance(15) {
                start = self.hint(HintKind::MultipleOf, start, &[span as u32]);
            }
        }
        if least != 0 || self.chance(self.loaded_percents[0]) {
            let shift = self.ragged(index, least);
            start = self.binary(BinaryOp::Add, start, shift);
        }
        let repeats = counter.map_or(1, |counter| counter.count) * trips.unwrap_or(1);
        let reach = (least + span * i64::from(repeats)).max(1);
        let size = match self.rng.u8(..20) {
            0..8 => reach,
            _ if self.flawless => (reach - 16).max(16).min(reach),
            8 if self.chance(20) => 0,
            9..15 if self.tidy && reach > 16 => 16 * self.rng.i64(reach / 32 + 1..=reach / 16),
            9..12 | 15 | 16 => (reach - self.pick(&[1, 2, 3, 4, 8])).max(1),
            _ => self.rng.i64(1..=reach),
        };
        let (steps, extent, counter) =
            (self.resize(steps, index), self.ragged(index, size), counter.map(|counter| counter.value));
        let distinct = linear || request.distinct;
        let dimension = Dimension { start, steps, extent, counter, trips, least, reach, size, linear, distinct };
        self.dimensions.push(dimension);
        dimension
    }

    fn guarded(&mut self, request: Request, dimension: Dimension) -> Planned {
        use BinaryOp::*;
        let Dimension { start, steps, extent, least, reach, size, .. } = dimension;
        let may_repeat = !request.distinct && !request.block && dimension.trips.is_none() && size > 0;
        let guard = match (may_repeat && self.chance(25), least < 0) {
            (true, true) => Guard::Wrap(FloorMod),
            (false, true) => Guard::Between,
            (true, false) => self.pick(&[Guard::Wrap(RemS), Guard::Wrap(RemS), Guard::Wrap(RemU), Guard::Clamp]),
            (false, false) if size == reach && self.chance(70) => Guard::Nothing,
            (false, false) => Guard::Below,
        };
        let (mut size, mut rows) = (size.max(1), None);
        if !dimension.linear && self.chance(30) {
            let (width, padding) = (self.pick(&[2, 3, 4, 8, 12, 16, 32]), self.pick(&[0, 1, 4, 16]));
            size = (size - 1) / width * (width + padding) + width;
            rows = Some([width, width + padding].map(|number| self.given(self.b.elem(start), number)).into());
        }
        let count = self.b.shape(steps)[0];
        let run = match guard {
            _ if !dimension.linear => 1,
            Guard::Clamp => 1,
            Guard::Wrap(_) => 1 << (i64::from(count) | least | size).trailing_zeros(),
            _ => 1 << count.trailing_zeros(),
        };
        (Axis { start, steps: Some(steps), guard, extent, stride: start, rows, run }, size)
    }

    /// Steps other than 0, 1, 2, …, and a bound on them.
    fn scattered(&mut self, count: u32, distinct: bool) -> (Value, i64) {
        use BinaryOp::*;
        let (iota, span, small) = (self.iota(count), i64::from(count), self.pick(&[1, 2, 3, 4, 8]));
        match self.rng.u8(..if distinct { 5 } else { 9 }) {
            0 => (iota, span),
            1 => {
                let last = self.number(Scalar::I32, span - 1);
                (self.binary(Sub, last, iota), span)
            }
            2 => (self.binary_imm(Mul, iota, small.min(3)), span * small.min(3)),
            3 => {
                let (shifted, op) = (self.binary_imm(Add, iota, small), self.pick(&[RemS, RemU]));
                (self.binary_imm(op, shifted, span), span)
            }
            4 => (self.binary_imm(Xor, iota, small), (span + 15) / 16 * 16),
            5 => {
                let (divisor, op) = (self.given(Scalar::I32, small), self.pick(&[DivS, DivU, FloorDiv]));
                (self.binary(op, iota, divisor), (span - 1) / small + 1)
            }
            6 => (self.binary_imm(And, iota, 2 * small - 1), 2 * small),
            7 if count <= 256 => {
                let shifted = self.binary_imm(Add, iota, 256 - 2 * small);
                let byte = self.cast(CastOp::Trunc, shifted, Scalar::I8);
                (self.cast(CastOp::Zext, byte, Scalar::I32), 256)
            }
            _ => {
                let picks = self.shaped(Shape::new(&[count])).map(|datum| self.convert(datum, Scalar::I32).value);
                let picks = picks.unwrap_or_else(|| self.binary(Mul, iota, iota));
                (self.binary_imm(RemU, picks, span), span)
            }
        }
    }

    fn indices(&mut self, axis: Axis) -> Value {
        axis.steps.map_or(axis.start, |steps| self.binary(BinaryOp::Add, axis.start, steps))
    }

    /// An axis's share of the offset.
    fn offsets(&mut self, view: &View, position: usize) -> Value {
        use BinaryOp::*;
        let axis = view.axes[position];
        let indices = self.indices(axis);
        let mut indices = match axis.guard {
            Guard::Wrap(op) => self.binary(op, indices, axis.extent),
            Guard::Clamp => {
                let last = self.binary_imm(Sub, axis.extent, 1);
                self.binary(MinS, indices, last)
            }
            _ => indices,
        };
        if axis.run > 1 && self.promises && self.chance(40) {
            indices = self.hint(HintKind::Contiguous, indices, &[axis.run]);
        }
        if let Some((width, pitch)) = axis.rows {
            let (row, column) = (self.binary(DivS, indices, width), self.binary(RemS, indices, width));
            let skipped = self.binary(Mul, row, pitch);
            indices = self.binary(Add, skipped, column);
        }
        if axis.steps.is_some() {
            indices = self.along(indices, position, view.request.ty.shape.rank());
        }
        self.binary(Mul, indices, axis.stride)
    }

    /// The base, moved along the axes that the tile does not have.
    pub(super) fn corner(&mut self, view: &View) -> Value {
        (view.request.ty.shape.rank()..view.axes.len()).fold(view.base, |base, position| {
            let offset = self.offsets(view, position);
            self.ptr_add(base, offset, view.request.ty.elem)
        })
    }

    pub(super) fn pointers(&mut self, view: &View) -> Value {
        let (Type { elem, shape }, mut total) = (view.request.ty, None);
        let at_once = view.bias.is_some() || self.chance(30);
        let mut base = if at_once { view.base } else { self.corner(view) };
        let stepwise = !at_once && self.chance(40);
        for position in 0..if at_once { view.axes.len() } else { shape.rank() } {
            let offsets = self.offsets(view, position);
            match total {
                _ if stepwise => base = self.ptr_add(base, offsets, elem),
                None => total = Some(offsets),
                Some(sum) => total = Some(self.binary(BinaryOp::Add, sum, offsets)),
            }
        }
        if let Some(bias) = view.bias {
            let bias = self.given(Scalar::I32, bias);
            let biased = total.map_or(bias, |total| self.binary(BinaryOp::Add, total, bias));
            total = Some(self.cast(CastOp::Zext, biased, Scalar::I64));
        }
        let total = total.map(|total| if self.chance(10) { self.resize(total, Scalar::I64) } else { total });
        let runs: Vec<u32> = view.axes[..shape.rank()].iter().map(|axis| axis.run).collect();
        let promises = self.promises && view.bias.is_none() && !stepwise && !runs.is_empty();
        let describe = |g: &mut Generator, value| match promises && g.chance(15) {
            true => g.hint(HintKind::Contiguous, value, &runs),
            false => value,
        };
        let total = total.map(|total| describe(self, total));
        let pointers = total.map_or(base, |total| self.ptr_add(base, total, elem));
        describe(self, pointers)
    }

    pub(super) fn mask(&mut self, view: &View) -> Value {
        let (shape, mut mask) = (view.request.ty.shape, None);
        for (position, &axis) in view.axes.iter().enumerate() {
            let (Guard::Below | Guard::Between, Some(steps)) = (axis.guard, axis.steps) else { continue };
            let indices = self.indices(axis);
            let mut inside = match self.rng.u8(..8) {
                0 => {
                    let last = self.binary_imm(BinaryOp::Sub, axis.extent, 1);
                    self.compare(CompareOp::LeS, indices, last)
                }
                1 | 2 => {
                    let left = self.binary(BinaryOp::Sub, axis.extent, axis.start);
                    self.compare(CompareOp::LtS, steps, left)
                }
                3 => {
                    let outside = self.compare(CompareOp::LeS, axis.extent, indices);
                    self.binary_imm(BinaryOp::Xor, outside, 1)
                }
                4 => self.compare(CompareOp::LtU, indices, axis.extent),
                _ => self.compare(CompareOp::LtS, indices, axis.extent),
            };
            if axis.guard == Guard::Between {
                let zero = self.number(self.b.elem(indices), 0);
                let started = self.compare(CompareOp::LeS, zero, indices);
                inside = self.binary(BinaryOp::And, started, inside);
            }
            let inside = self.along(inside, position, shape.rank());
            mask = Some(mask.map_or(inside, |mask| self.binary(BinaryOp::And, mask, inside)));
        }
        let mask = mask.unwrap_or_else(|| self.number(Scalar::Bool, 1));
        let mask = self.spread(mask, shape);
        let extra = match self.rng.u8(..if self.textbook { 100 } else { 25 }) {
            0 => self.shaped(shape).map(|datum| self.convert(datum, Scalar::Bool).value),
            1 if shape.rank() > 1 => {
                let (rows, columns) = (self.coordinates(shape, 0), self.coordinates(shape, shape.rank() - 1));
                Some(self.compare(CompareOp::LeS, columns, rows))
            }
            2 => {
                let counter = self.counter().value;
                Some(self.compare_imm(CompareOp::Ne, counter, 1))
            }
            _ => None,
        };
        extra.map_or(mask, |extra| self.binary(BinaryOp::And, mask, extra))
    }

    /// The operands of a block access, with `second` after the base, and its clipped axes.
    pub(super) fn block_operands(&mut self, view: &View, second: Value) -> (Vec<Value>, u8) {
        let axes = &view.axes[..view.request.ty.shape.rank()];
        let mut operands = vec![self.corner(view), second];
        let lists: [fn(&Axis) -> Value; 3] = [|axis| axis.extent, |axis| axis.stride, |axis| axis.start];
        operands.extend(lists.into_iter().flat_map(|list| axes.iter().map(list)));
        let all = self.rng.bool();
        (
            operands,
            axes.iter().rev().fold(0, |clipped, axis| clipped << 1 | u8::from(all || axis.guard != Guard::Nothing)),
        )
    }
}
