//! Finds a loop's leading iterations, whose tiles lie wholly inside their limits and so need no masks.
//!
//! A test `x < limit` is decided where each side is a sum of constant multiples of the loop's index, of coordinates and
//! of scalars from before the loop, and either `x` rises or `limit` falls. It holds everywhere until the tile's last
//! element reaches the limit, and nothing wraps before that.

use kernelc_ir::{BinaryOp, Builder, CastOp, CompareOp, Op, OpKind, Scalar, Value};
use rustc_hash::FxHashSet;

use super::{Loop, Splitter};

const MAX_DEPTH: u32 = 10;
/// Steps and spreads stay below this, so that a wrap cannot hide within one.
const LARGEST: i64 = 1 << 30;

pub(super) struct Masks {
    tests: Vec<Test>,
    /// Scalars from before the loop that masks join to the tests. If one is false, no iteration is a leading one.
    conditions: Vec<Value>,
    /// The ops of the body that are true in the leading iterations.
    pub decided: FxHashSet<Op>,
}

struct Test {
    tile: Line,
    limit: Line,
}

/// An integer that is `start + slope × index`, plus from 0 to `spread` by its place in the tile, as it wraps.
struct Line {
    start: Start,
    slope: i64,
    spread: i64,
}

enum Start {
    Zero(Scalar),
    Known(Value),
    Binary(BinaryOp, Box<[Start; 2]>),
    Widened(Box<Start>, Scalar),
}

impl Loop<'_> {
    pub(super) fn masks(&self) -> Option<Masks> {
        let (f, around) = (self.f, self.around);
        let body = f[around].regions[0];
        let mut plan = Masks { tests: Vec::new(), conditions: Vec::new(), decided: FxHashSet::default() };
        let mut holding = FxHashSet::default();
        for op in f.ops_within(body) {
            let holds = match (&f[op].kind, &f[op].operands[..]) {
                (OpKind::Compare(CompareOp::LtS | CompareOp::LeS), &[tile, limit]) => {
                    self.test(tile, limit).map(|test| plan.tests.push(test)).is_some()
                }
                (OpKind::Broadcast | OpKind::Reshape, [mask]) => holding.contains(mask),
                (OpKind::Binary(BinaryOp::And), masks) if masks.iter().any(|mask| holding.contains(mask)) => {
                    let mut others = masks.iter().filter(|&mask| !holding.contains(mask));
                    others.all(|&other| self.known(other).map(|scalar| plan.conditions.push(scalar)).is_some())
                }
                _ => false,
            };
            if holds {
                holding.insert(f[op].results[0]);
                plan.decided.insert(op);
            }
        }
        (!plan.tests.is_empty()).then_some(plan)
    }

    fn known(&self, value: Value) -> Option<Value> {
        self.f.uniform(value).filter(|&scalar| !self.nesting.is_inside(self.f, scalar, self.around))
    }

    fn test(&self, tile: Value, limit: Value) -> Option<Test> {
        matches!(self.f.elem(tile), Scalar::I32 | Scalar::I64).then_some(())?;
        let (tile, limit) = (self.line(tile, MAX_DEPTH)?, self.line(limit, MAX_DEPTH)?);
        let closes = matches!((tile.slope, limit.slope), (1.., 0) | (0, ..0));
        (closes && tile.spread > 0 && limit.spread == 0).then_some(Test { tile, limit })
    }

    fn line(&self, value: Value, depth: u32) -> Option<Line> {
        let (f, elem) = (self.f, self.f.elem(value));
        if let Some(scalar) = self.known(value) {
            return Some(Line { start: Start::Known(scalar), slope: 0, spread: 0 });
        }
        if value == self.index() {
            return Some(Line { start: Start::Zero(elem), slope: 1, spread: 0 });
        }
        let op = f.producer(value)?;
        let operand = |index: usize| self.line(op.operands[index], depth.checked_sub(1)?);
        let line = match op.kind {
            OpKind::Iota => Line { start: Start::Zero(elem), slope: 0, spread: f.shape(value).count() as i64 - 1 },
            OpKind::Splat | OpKind::Broadcast | OpKind::Reshape | OpKind::Hint { .. } => operand(0)?,
            // A narrow number that wrapped would have been negative once.
            OpKind::Cast(CastOp::Sext | CastOp::Zext)
                if f.elem(op.operands[0]) == Scalar::I32 && self.analysis.range(op.operands[0]).low >= 0 =>
            {
                let narrow = operand(0)?;
                Line { start: Start::Widened(Box::new(narrow.start), elem), ..narrow }
            }
            OpKind::Binary(kind) => {
                let (left, right) = (operand(0)?, operand(1)?);
                let factor = || f.signed_constant(op.operands[1]).filter(|factor| (0..LARGEST).contains(factor));
                let (slope, spread) = match kind {
                    BinaryOp::Add => (left.slope + right.slope, left.spread + right.spread),
                    BinaryOp::Sub if right.spread == 0 => (left.slope - right.slope, left.spread),
                    BinaryOp::Mul => (left.slope * factor()?, left.spread * factor()?),
                    _ => return None,
                };
                Line { start: Start::Binary(kind, Box::new([left.start, right.start])), slope, spread }
            }
            _ => return None,
        };
        (line.slope.abs() < LARGEST && line.spread < LARGEST).then_some(line)
    }
}

impl Splitter<'_> {
    fn start(&mut self, start: &Start) -> Value {
        match start {
            &Start::Zero(elem) => self.rewriter.builder.int(elem, 0),
            &Start::Known(scalar) => self.rewriter.get(scalar),
            Start::Binary(kind, sides) => {
                let [left, right] = [0, 1].map(|side| self.start(&sides[side]));
                self.rewriter.builder.binary(*kind, left, right)
            }
            Start::Widened(narrow, elem) => {
                let narrow = self.start(narrow);
                self.rewriter.builder.resize(narrow, *elem, true)
            }
        }
    }

    /// How many of `count` iterations pass every test at every element.
    pub(super) fn leading(&mut self, plan: &Masks, mut count: Value) -> Value {
        let mut conditions = self.rewriter.get_all(&plan.conditions);
        for Test { tile, limit } in &plan.tests {
            let (first, end) = (self.start(&tile.start), self.start(&limit.start));
            let b = &mut self.rewriter.builder;
            let last = b.binary_imm(BinaryOp::Add, first, tile.spread);
            conditions.extend([b.compare(CompareOp::LeS, first, last), b.compare(CompareOp::LtS, last, end)]);
            let gap = b.sub(end, last);
            let room = b.binary_imm(BinaryOp::Sub, gap, 1);
            let further = b.binary_imm(BinaryOp::DivU, room, tile.slope - limit.slope);
            let passing = b.binary_imm(BinaryOp::Add, further, 1);
            count = at_most(b, count, passing);
        }
        let b = &mut self.rewriter.builder;
        let (zero, all) =
            (b.int(b.ty(count), 0), conditions.into_iter().fold(b.bool(true), |all, next| b.and(all, next)));
        b.select(all, count, zero)
    }
}

/// The lesser of two unsigned numbers, in the type of the first.
fn at_most(b: &mut Builder, count: Value, limit: Value) -> Value {
    let (own, wide) = (b.elem(count), if b.elem(count).bits() < b.elem(limit).bits() { limit } else { count });
    let [count, limit] = [count, limit].map(|number| b.resize(number, b.elem(wide), false));
    let least = b.binary(BinaryOp::MinU, count, limit);
    b.resize(least, own, false)
}
