//! Prefetching. The addresses of a load's next run, in the next iteration or the next program, are computed ahead, and
//! the op with the most arithmetic asks for them as it works. A wrong guess costs only time.

use kernelc_ir::{BinaryOp, Block, Builder, CastOp, CompareOp, Op, OpKind, Scalar, Shape, Value, Values};
use rustc_hash::FxHashSet;

use super::buffer::CACHE_LINE;
use super::limits::MemoryAccess;
use super::lowering::Lowering;
use super::nest::Point;
use super::plan::{can_be_lazy, cost_of};
use super::replay::Replay;
use super::term::{Term, long_axes};
use crate::flow::is_loop;

/// A smaller tile is not far enough ahead, and a larger one would push the present one out of the cache.
const TILE_BYTES: std::ops::RangeInclusive<u64> = 512..=256 << 10;

/// A tile goes to the first cache if it is this small, and has so few rows that they can share one set.
const NEAR_BYTES: u64 = 8 << 10;
const NEAR_ROWS: u64 = 8;

/// A dot asks for a line of this many rows in one burst, so that the walks to their pages overlap.
const ROWS_AT_ONCE: u32 = 4;
const MOST_BURSTS: u64 = 2;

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

/// The cache lines of a tile's next run, in rows.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    first: Value,
    /// In bytes.
    pitch: Value,
    rows: u32,
    per_row: u32,
    /// Whether every row starts on a line.
    is_aligned: Value,
}

impl Lowering<'_> {
    /// The block's loads, each with the op that is to prefetch it, or `None` for the yields.
    pub fn forecasts(&self, block: Block) -> Vec<(Option<Op>, Forecast)> {
        let (f, ops) = (self.f, &self.f[block].ops);
        let mut seen = FxHashSet::default();
        let loads = ops.iter().filter_map(|&op| self.forecast(op));
        let loads: Vec<Forecast> = loads.filter(|load| seen.insert(load.pointers)).collect();
        // After a loop, the next run is too far off.
        if loads.is_empty() || ops.iter().any(|&op| is_loop(&f[op].kind)) {
            return Vec::new();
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
        let nests: Vec<_> = nests.map(|(op, value)| (op, f.shape(value), self.work(op, value))).collect();
        let carrier = |(number, load): (usize, Forecast)| {
            if !dots.is_empty() && long_axes(load.shape).count() == 2 {
                return matches!(f[load.op].kind, OpKind::Load(_)).then(|| (Some(dots[number % dots.len()]), load));
            }
            nests.iter().filter(|nest| nest.1 == load.shape).max_by_key(|nest| nest.2).map(|nest| (nest.0, load))
        };
        loads.into_iter().enumerate().filter_map(carrier).collect()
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
        Some(Forecast { op, pointers, shape: ty.shape, axis, bytes })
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
        // The builder puts an op without operands in the body, once.
        let mut outermost = self.f[self.f.body].ops.iter().map(|&op| &self.f[op]);
        let program = outermost.find(|op| op.kind == OpKind::ProgramId(0)).map(|op| op.results[0]);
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
        let across = long_axes(load.shape).find(|&axis| axis != load.axis)?;
        let mut index = Values::from_elem(self.index(0), load.shape.rank());
        let first = self.next_address(load, &index)?;
        index[across] = self.index(1);
        let second = self.next_address(load, &index)?;
        let b = &mut self.b;
        let [low, high] = [first, second].map(|pointer| b.cast(CastOp::PtrToInt, pointer, Scalar::I64));
        let either = b.binary(BinaryOp::Or, low, high);
        let within_line = b.binary_imm(BinaryOp::And, either, (CACHE_LINE - 1).into());
        Some(Lines {
            first,
            pitch: b.sub(high, low),
            rows: load.shape[across],
            per_row: (load.shape[load.axis] * load.bytes).div_ceil(CACHE_LINE),
            is_aligned: b.compare_imm(CompareOp::Eq, within_line, 0),
        })
    }

    /// Prefetches the share of `lines` that falls to one of `turns`.
    pub fn prefetch_share(&mut self, lines: Lines, turn: Value, turns: u64) {
        const FRACTION_BITS: i64 = 24;
        let (b, bands) = (&mut self.b, u64::from(lines.rows.div_ceil(ROWS_AT_ONCE)));
        let each = (bands * u64::from(lines.per_row)).div_ceil(turns).min(MOST_BURSTS);
        // A row that does not start on a line ends in one more.
        let mut by_row_length = |formula: &dyn Fn(u64) -> u64| {
            let [short, long] = [0, 1].map(|extra| b.bits(Scalar::I64, formula(u64::from(lines.per_row) + extra)));
            b.select(lines.is_aligned, short, long)
        };
        let per_row = by_row_length(&|per_row| per_row);
        let reciprocal = by_row_length(&|per_row| (1u64 << FRACTION_BITS).div_ceil(per_row));
        let pace =
            by_row_length(&|per_row| ((bands * per_row) << FRACTION_BITS).div_ceil(turns).min(each << FRACTION_BITS));
        let scaled = |b: &mut Builder, count: Value, fraction: Value| {
            let product = b.mul(count, fraction);
            b.binary_imm(BinaryOp::ShrU, product, FRACTION_BITS)
        };
        let first = scaled(b, turn, pace);
        for extra in 0..each {
            let burst = b.binary_imm(BinaryOp::Add, first, extra as i64);
            let band = scaled(b, burst, reciprocal);
            let (down, earlier) = (b.mul(band, lines.pitch), b.mul(band, per_row));
            let (row, line) = (b.ptr_add(lines.first, down, ROWS_AT_ONCE), b.sub(burst, earlier));
            let mut address = b.ptr_add(row, line, CACHE_LINE);
            for _ in 0..ROWS_AT_ONCE {
                b.effect(OpKind::Prefetch { level: 2 }, &[address]);
                address = b.ptr_add(address, lines.pitch, 1);
            }
        }
    }
}
