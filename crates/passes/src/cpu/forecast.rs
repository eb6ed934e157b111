//! Prefetching. The addresses of a load's next run, in the next iteration or the next program, are computed ahead, and
//! the op with the most arithmetic asks for them as it works. A wrong guess costs only time.

use kernelc_ir::{BinaryOp, Block, CastOp, CompareOp, Effect, Op, OpKind, Scalar, Shape, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

use super::buffer::CACHE_LINE;
use super::limits::MemoryAccess;
use super::lowering::{Home, Lowering};
use super::plan::{can_be_lazy, cost_of};
use super::strides::LONGEST_CHAIN;
use super::term::{Term, long_axes};

/// A smaller tile is not far enough ahead, and a larger one would push the present one out of the cache.
const TILE_BYTES: std::ops::RangeInclusive<u64> = 512..=256 << 10;

/// A load that is worth prefetching.
#[derive(Clone, Copy)]
pub(super) struct Forecast {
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

/// The cache lines of a tile's next run, in rows.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    first: Value,
    /// In bytes.
    pitch: Value,
    rows: u32,
    per_row: u32,
}

/// One computation of a future address.
struct Guess<'a> {
    index: &'a [Value],
    /// The next values of the loops' indices, and then what follows from them.
    known: FxHashMap<Term, Value>,
    /// 1 if the next run is the next program's, else 0.
    programs_ahead: Value,
    depends_on_time: bool,
}

impl Lowering<'_> {
    /// The block's loads, each with the op that is to prefetch it, or `None` for the yields.
    pub fn forecasts(&self, block: Block) -> Vec<(Option<Op>, Forecast)> {
        let (f, ops) = (self.f, &self.f[block].ops);
        let loads: Vec<Forecast> = ops.iter().filter_map(|&op| self.forecast(op)).collect();
        if loads.is_empty() || super::dot::knob("PF", 1) == 0 {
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
                return Some((Some(dots[number % dots.len()]), load));
            }
            nests.iter().filter(|nest| nest.1 == load.shape).max_by_key(|nest| nest.2).map(|nest| (nest.0, load))
        };
        loads.into_iter().enumerate().filter_map(carrier).collect()
    }

    fn forecast(&self, op: Op) -> Option<Forecast> {
        let (f, data) = (self.f, &self.f[op]);
        let OpKind::Load(access) = data.kind else { return None };
        let (ty, pointers) = (f.ty(data.results[0]), Term::whole(f, data.operands[0]));
        if access.volatile || f.elem(pointers.value) != Scalar::PTR || !TILE_BYTES.contains(&ty.bytes()) {
            return None;
        }
        let bytes = ty.elem.bytes();
        let axis = self.consecutive_axis(MemoryAccess { pointers, mask: pointers, bytes }, ty.shape)?;
        Some(Forecast { pointers, shape: ty.shape, axis, bytes })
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
    pub fn next_address(&mut self, load: Forecast, index: &[Value]) -> Option<Value> {
        let (mut known, mut carry) = (FxHashMap::default(), self.b.bool(true));
        for &OpenLoop { index, count } in self.loops.iter().rev() {
            let (now, b) = (self.scalar(index), &mut self.b);
            let (step, zero) = (b.resize(carry, b.elem(now), false), b.int(b.ty(now), 0));
            let next = b.add(now, step);
            carry = b.compare(CompareOp::Eq, next, count);
            known.insert(Term::whole(self.f, index), b.select(carry, zero, next));
        }
        let programs_ahead = self.b.resize(carry, Scalar::I32, false);
        let mut guess = Guess { index, known, programs_ahead, depends_on_time: false };
        self.guess(load.pointers, &mut guess, 0).filter(|_| guess.depends_on_time)
    }

    fn guess(&mut self, term: Term, guess: &mut Guess, depth: u32) -> Option<Value> {
        let f = self.f;
        guess.depends_on_time |= self.loops.last().is_some_and(|innermost| innermost.index == term.value);
        if let Some(&value) = guess.known.get(&term) {
            return Some(value);
        }
        let op = f.producer(term.value).filter(|op| op.regions.is_empty() && op.kind.effect() == Effect::Pure);
        let value = match op.map(|op| &op.kind).filter(|_| depth < LONGEST_CHAIN) {
            Some(OpKind::ProgramId(0)) => {
                guess.depends_on_time |= self.loops.is_empty();
                let program = self.b.op(OpKind::ProgramId(0), &[], Scalar::I32);
                self.b.add(program, guess.programs_ahead)
            }
            Some(OpKind::Iota) => {
                let zero = self.index(0);
                let index = term.view[0].axis.map_or(zero, |axis| guess.index[usize::from(axis)]);
                let index = self.b.resize(index, Scalar::I32, false);
                self.b.binary_imm(BinaryOp::Add, index, term.view[0].offset.into())
            }
            Some(OpKind::Hint { .. }) => self.guess(term.operand(f, 0), guess, depth + 1)?,
            Some(_) if let Some(passed) = self.strides.clamp(term.value) => {
                self.guess(term.operand(f, passed), guess, depth + 1)?
            }
            Some(kind) if kind.is_elementwise() || op?.operands.is_empty() => {
                let operands = term.operands(f).map(|operand| self.guess(operand, guess, depth + 1));
                let operands: Values = operands.collect::<Option<_>>()?;
                self.b.op(kind.clone(), &operands, f.elem(term.value))
            }
            _ => match self.homes[term.value] {
                Home::Scalar(scalar) if self.b.in_scope(scalar) => scalar,
                _ => return None,
            },
        };
        guess.known.insert(term, value);
        Some(value)
    }

    /// The lines of a load with two long axes.
    pub fn next_lines(&mut self, load: Forecast) -> Option<Lines> {
        let across = long_axes(load.shape).find(|&axis| axis != load.axis)?;
        let mut index = Values::from_elem(self.index(0), load.shape.rank());
        let first = self.next_address(load, &index)?;
        index[across] = self.index(1);
        let second = self.next_address(load, &index)?;
        let [low, high] = [first, second].map(|pointer| self.b.cast(CastOp::PtrToInt, pointer, Scalar::I64));
        let per_row = (load.shape[load.axis] * load.bytes).div_ceil(CACHE_LINE);
        Some(Lines { first, pitch: self.b.sub(high, low), rows: load.shape[across], per_row })
    }

    /// Prefetches the share of `lines` that falls to one of `turns`, which is at most a few.
    pub fn prefetch_share(&mut self, lines: Lines, turn: Value, turns: u64) {
        const FRACTION_BITS: u32 = 24;
        let (b, total) = (&mut self.b, u64::from(lines.rows * lines.per_row));
        let each = total.div_ceil(turns).min(4);
        let pace = (total << FRACTION_BITS).div_ceil(turns).min(each << FRACTION_BITS);
        let progress = b.binary_imm(BinaryOp::Mul, turn, pace as i64);
        let first = b.binary_imm(BinaryOp::ShrU, progress, FRACTION_BITS.into());
        for extra in 0..each {
            let line = b.binary_imm(BinaryOp::Add, first, extra as i64);
            let row = b.binary_imm(BinaryOp::DivU, line, lines.per_row.into());
            let (down, column) = (b.mul(row, lines.pitch), b.binary_imm(BinaryOp::RemU, line, lines.per_row.into()));
            let row = b.ptr_add(lines.first, down, 1);
            let address = b.ptr_add(row, column, CACHE_LINE);
            b.effect(OpKind::Prefetch, &[address]);
        }
    }
}
