//! Prefetching. The addresses of a load's next run, in the next iteration or the next program, are computed ahead, and
//! the op with the most arithmetic asks for them as it works. A wrong guess costs only time.

use kernelc_ir::{BinaryOp, Block, CastOp, CompareOp, Function, Op, OpKind, Scalar, Shape, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

use super::buffer::CACHE_LINE;
use super::limits::MemoryAccess;
use super::lookahead::Lines;
use super::lowering::Lowering;
use super::nest::Point;
use super::plan::{can_be_lazy, cost_of};
use super::replay::Replay;
use super::term::{Term, long_axes};
use crate::analysis::Step;
use crate::flow::is_loop;

/// A smaller tile is not far enough ahead, and a larger one would push the present one out of the cache.
const TILE_BYTES: std::ops::RangeInclusive<u64> = 512..=256 << 10;

/// A tile goes to the first cache if it is this small, and has so few rows that they can share one set.
const NEAR_BYTES: u64 = 8 << 10;
const NEAR_ROWS: u64 = 8;

/// One op prefetches at most this many tiles. More would push each other out of the cache.
const MOST_TILES: usize = 16;

/// A load or store that is worth prefetching.
#[derive(Clone, Copy)]
pub(super) struct Forecast {
    op: Op,
    pointers: Term,
    pub shape: Shape,
    /// The axis along which it is consecutive.
    pub axis: usize,
    pub bytes: u32,
}

/// A `For` of the program that is being lowered.
#[derive(Clone, Copy)]
pub(super) struct OpenLoop {
    /// The index in tile IR.
    pub index: Value,
    /// The count in loop IR.
    pub count: Value,
}

/// One row of a tile's next run.
#[derive(Clone, Copy)]
pub(super) struct Row {
    first: Value,
    bytes: u32,
    /// False if it will be written past the caches.
    is_wanted: Value,
    level: u8,
}

impl Forecast {
    /// The tile that it loads, if it is a load.
    pub fn result(self, f: &Function) -> Option<Value> {
        f[self.op].results.first().copied()
    }
}

impl Lowering<'_> {
    /// The block's loads, by the op that is to prefetch them, or `None` for the yields.
    pub fn forecasts(&self, block: Block) -> FxHashMap<Option<Op>, Vec<Forecast>> {
        let (f, ops) = (self.f, &self.f[block].ops);
        let mut seen = FxHashSet::default();
        let loads = ops.iter().filter_map(|&op| self.forecast(op));
        let loads: Vec<Forecast> = loads.filter(|load| seen.insert(load.pointers)).collect();
        // After a loop, the next run is too far off.
        if loads.is_empty() || ops.iter().any(|&op| is_loop(&f[op].kind)) {
            return FxHashMap::default();
        }
        let dots: Vec<Op> = ops.iter().copied().filter(|&op| matches!(f[op].kind, OpKind::Dot { .. })).collect();
        let computed = |&op: &Op| match f[op].kind {
            OpKind::Store(_) => Some((Some(op), f[op].operands[1])),
            OpKind::Reduce { .. } | OpKind::Scan { .. } => Some((Some(op), f[op].operands[0])),
            _ => {
                can_be_lazy(f, &f[op]).then(|| (Some(op), f[op].results[0])).filter(|nest| self.plan.is_stored(nest.1))
            }
        };
        let nests = ops.iter().filter_map(computed).chain(f[block].yields.iter().map(|&value| (None, value)));
        let mut busiest: FxHashMap<Shape, (Option<Op>, u32)> = FxHashMap::default();
        for (op, value) in nests {
            let (work, best) = (self.work(op, value), busiest.entry(f.shape(value)).or_default());
            *best = if work >= best.1 { (op, work) } else { *best };
        }
        let carrier = |(number, load): (usize, Forecast)| {
            if !dots.is_empty() && long_axes(load.shape).count() == 2 {
                return matches!(f[load.op].kind, OpKind::Load(_)).then(|| (Some(dots[number % dots.len()]), load));
            }
            busiest.get(&load.shape).map(|&(op, _)| (op, load))
        };
        let output = dots.last().and_then(|&dot| Some((Some(dot), self.output_after(block, dot)?)));
        let mut carried: FxHashMap<Option<Op>, Vec<Forecast>> = FxHashMap::default();
        for (op, access) in loads.into_iter().enumerate().filter_map(carrier).chain(output) {
            carried.entry(op).or_default().push(access);
        }
        carried.values_mut().for_each(|accesses| accesses.truncate(MOST_TILES));
        carried
    }

    /// The store of a tile like the dot's that follows the loop whose body is `block`.
    fn output_after(&self, block: Block, dot: Op) -> Option<Forecast> {
        let f = self.f;
        let holder = self.overview.nesting.owner(block).filter(|&op| matches!(f[op].kind, OpKind::For(_)))?;
        let later = self.overview.after(holder).iter().take_while(|&&op| !is_loop(&f[op].kind));
        let mut stores =
            later.filter(|&&op| matches!(f[op].kind, OpKind::Store(_))).filter_map(|&op| self.forecast(op));
        stores.find(|store| store.shape == f.shape(f[dot].results[0]) && long_axes(store.shape).count() == 2)
    }

    fn forecast(&self, op: Op) -> Option<Forecast> {
        let (f, data) = (self.f, &self.f[op]);
        let (access, tile) = match data.kind {
            OpKind::Load(access) => (access, data.results[0]),
            OpKind::Store(access) => (access, data.operands[1]),
            _ => return None,
        };
        let (ty, pointers) = (f.ty(tile), Term::whole(f, data.operands[0]));
        if access.volatile || f.elem(pointers.value) != Scalar::PTR || !TILE_BYTES.contains(&ty.bytes()) {
            return None;
        }
        let bytes = ty.elem.bytes();
        let axis = self.consecutive_axis(MemoryAccess { pointers, mask: pointers, bytes }, ty.shape)?;
        let is_steady = self.strides.unclamped_step(pointers, axis) != Step::Unknown;
        is_steady.then_some(Forecast { op, pointers, shape: ty.shape, axis, bytes })
    }

    /// The cost of one element of `value` in the nest of `op`.
    fn work(&self, op: Option<Op>, value: Value) -> u32 {
        let is_its_own = op.is_some_and(|op| self.f[op].results.contains(&value));
        let (mut pending, mut seen, mut work) = (vec![value], FxHashSet::default(), 0);
        while let Some(next) = pending.pop() {
            let is_computed = !self.plan.is_stored(next) || is_its_own && next == value;
            if let Some(op) = self.f.producer(next).filter(|op| is_computed && can_be_lazy(self.f, op))
                && !self.strides.is_closed(self.f, next)
                && seen.insert(next)
            {
                work += cost_of(&op.kind);
                pending.extend(&op.operands);
            }
        }
        work
    }

    /// The likely address of the load's element at `index` when it next runs, unless that is the same as now.
    fn next_address(&mut self, load: Forecast, index: &[Value]) -> Option<Value> {
        let mut replay = Replay { index: index.into(), unclamped: true, ..Replay::default() };
        let mut carry = self.b.bool(true);
        for &OpenLoop { index, count } in self.loops.iter().rev() {
            let (now, b) = (self.scalar(index), &mut self.b);
            let (step, zero) = (b.resize(carry, b.elem(now), false), b.int(b.ty(now), 0));
            let next = b.add(now, step);
            carry = b.compare(CompareOp::Eq, next, count);
            replay.replaced.insert(index, b.select(carry, zero, next));
        }
        let program = self.overview.program_id;
        if let Some(program) = program {
            let b = &mut self.b;
            let (now, step) = (b.op(OpKind::ProgramId(0), &[], Scalar::I32), b.resize(carry, Scalar::I32, false));
            replay.replaced.insert(program, b.add(now, step));
        }
        let clock = self.loops.last().map(|innermost| innermost.index).or(program)?;
        self.replay(load.pointers, &mut replay).filter(|_| replay.used.contains(&clock))
    }

    /// The row of the next run that corresponds to `row`.
    pub fn next_row(&mut self, access: Forecast, row: &Point) -> Option<Row> {
        let first = self.next_address(access, &row.place.index)?;
        let is_wanted = self.is_cached(access, first);
        let (count, extent) = (access.shape.count(), access.shape[access.axis]);
        let is_small = count * u64::from(access.bytes) <= NEAR_BYTES && count / u64::from(extent) <= NEAR_ROWS;
        Some(Row { first, bytes: access.bytes, is_wanted, level: if is_small { 1 } else { 2 } })
    }

    /// Whether the access goes through the caches in the row that starts at `row`.
    fn is_cached(&mut self, access: Forecast, row: Value) -> Value {
        let op = &self.f[access.op];
        let streams = if op.results.is_empty() { self.should_stream(op, access.axis) } else { None };
        let Some(streams) = streams else { return self.b.bool(true) };
        let streams = self.row_streams(streams, row);
        self.b.not(streams)
    }

    /// Prefetches `count` elements of `row` from `index` on.
    pub fn prefetch_row(&mut self, row: Row, index: Value, count: u32) {
        self.when(row.is_wanted, &mut |this| {
            let first = this.b.ptr_add(row.first, index, row.bytes);
            for offset in (0..count * row.bytes).step_by(CACHE_LINE as usize) {
                let address = this.b.ptr_add_bytes(first, offset.into());
                this.b.effect(OpKind::Prefetch { level: row.level }, &[address]);
            }
        });
    }

    /// The lines of the next run of a load with two long axes.
    pub fn next_lines(&mut self, load: Forecast) -> Option<Lines> {
        self.lines(load, |this, index| this.next_address(load, index))
    }

    /// The lines of a store that follows the innermost loop, and whether they are wanted in this iteration.
    pub fn later_store(&mut self, store: Forecast) -> Option<(Lines, Value)> {
        let lines = self.lines(store, |this, index| {
            this.replay(store.pointers, &mut Replay { index: index.into(), unclamped: true, ..Replay::default() })
        })?;
        let OpenLoop { index, count } = self.loops.pop()?;
        let is_cached = self.is_cached(store, lines.first);
        self.loops.push(OpenLoop { index, count });
        let next = self.b.binary_imm(BinaryOp::Add, self.scalar(index), 1);
        let is_last = self.b.compare(CompareOp::Eq, next, count);
        Some((lines, self.b.and(is_last, is_cached)))
    }

    fn lines(&mut self, access: Forecast, address: impl Fn(&mut Self, &[Value]) -> Option<Value>) -> Option<Lines> {
        let Forecast { shape, axis, bytes, .. } = access;
        let across = long_axes(shape).find(|&other| other != axis)?;
        let mut index = Values::from_elem(self.index(0), shape.rank());
        let first = address(self, &index)?;
        index[across] = self.index(1);
        let second = address(self, &index)?;
        let [low, high] = [first, second].map(|pointer| self.b.cast(CastOp::PtrToInt, pointer, Scalar::I64));
        Some(Lines { first, pitch: self.b.sub(high, low), rows: shape[across], length: shape[axis] * bytes })
    }
}
