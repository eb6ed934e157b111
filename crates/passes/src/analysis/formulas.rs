//! Turns values into formulas that a launcher can evaluate or bound.

use kernelc_ir::launch::Formula;
use kernelc_ir::{BinaryOp, CastOp, CompareOp, Def, Function, OpKind, Scalar, Shape, Value};

use super::polynomial::{Atom, AxisMap, Expander, Polynomial};
use crate::flow::Nesting;

/// A launch evaluates its formulas, so they must stay small.
const MAX_NODES: u32 = 400;

pub(crate) struct Formulas<'f> {
    f: &'f Function,
    nesting: &'f Nesting,
    /// Whether program ids, loop indices and coordinates are allowed.
    indices: bool,
    budget: u32,
    /// `(low, high)` of the conditions `low < high` that hold where the current value is used.
    ordered: Vec<(Value, Value)>,
}

impl<'f> Formulas<'f> {
    /// For values that are the same throughout a launch.
    pub fn exact(f: &'f Function, nesting: &'f Nesting) -> Formulas<'f> {
        Formulas { f, nesting, indices: false, budget: MAX_NODES, ordered: Vec::new() }
    }

    /// For bounds on values that differ between programs, iterations and elements.
    pub fn bounding(f: &'f Function, nesting: &'f Nesting) -> Formulas<'f> {
        Formulas { indices: true, ..Formulas::exact(f, nesting) }
    }

    /// An i64. Coordinates are those of `shape`.
    pub fn polynomial(&mut self, polynomial: &Polynomial, shape: Shape) -> Option<Formula> {
        polynomial.terms().try_fold(Formula::Const(0), |sum, (atoms, coefficient)| {
            let product = atoms.iter().try_fold(Formula::Const(coefficient as u64), |product, &atom| {
                let factor = match atom {
                    Atom::Scalar(value) => self.value(value)?.resized(self.f.elem(value), Scalar::I64),
                    Atom::Coordinate(axis) => self.below(Formula::Const(shape[axis].into()))?,
                };
                Some(Formula::binary(BinaryOp::Mul, Scalar::I64, product, factor))
            })?;
            Some(Formula::binary(BinaryOp::Add, Scalar::I64, sum, product))
        })
    }

    /// Of a scalar, or of any element of a tile.
    pub fn value(&mut self, value: Value) -> Option<Formula> {
        let (f, ty) = (self.f, self.f.elem(value));
        self.budget = self.budget.checked_sub(1).filter(|_| !ty.is_float())?;
        let op = match f.def(value) {
            Def::Result(op, _) => &f[op],
            Def::Param(block, index) if block == f.body => return Some(Formula::Argument(index as u32)),
            Def::Param(block, index) => {
                let owner = &f[self.nesting.owner(block)?];
                let count = (index == 0 && matches!(owner.kind, OpKind::For(_))).then(|| owner.operands[0])?;
                let count = self.value(count)?;
                return self.below(count);
            }
        };
        let operand = |index: usize| op.operands[index];
        Some(match op.kind {
            OpKind::Const(bits) => Formula::Const(bits),
            OpKind::NumPrograms(axis) => Formula::Grid(axis),
            OpKind::ProgramId(axis) => self.below(Formula::Grid(axis))?,
            OpKind::Iota => self.below(Formula::Const(f.shape(value)[0].into()))?,
            OpKind::Splat | OpKind::Broadcast | OpKind::Reshape | OpKind::Transpose { .. } | OpKind::Hint { .. } => {
                self.value(operand(0))?
            }
            OpKind::Binary(BinaryOp::Add | BinaryOp::Sub) if let Some(simpler) = self.difference(value) => simpler,
            OpKind::Binary(kind) => Formula::binary(kind, ty, self.value(operand(0))?, self.value(operand(1))?),
            OpKind::Compare(kind) => {
                Formula::Compare(kind, f.elem(operand(0)), Box::new([self.value(operand(0))?, self.value(operand(1))?]))
            }
            OpKind::Cast(op @ (CastOp::Trunc | CastOp::Sext | CastOp::Zext)) => {
                Formula::Cast { op, from: f.elem(operand(0)), to: ty, value: Box::new(self.value(operand(0))?) }
            }
            OpKind::Select => {
                let test = f.producer(operand(0)).filter(|test| test.kind == OpKind::Compare(CompareOp::LtS));
                let outer = self.ordered.len();
                self.ordered.extend(test.map(|test| (test.operands[0], test.operands[1])));
                let if_true = self.value(operand(1));
                self.ordered.truncate(outer);
                Formula::Select(Box::new([self.value(operand(0))?, if_true?, self.value(operand(2))?]))
            }
            _ => return None,
        })
    }

    fn below(&self, count: Formula) -> Option<Formula> {
        self.indices.then(|| Formula::Below(Box::new(count)))
    }

    /// What intervals alone cannot see of a scalar sum, and trip counts need: that its terms cancel, or that it is
    /// the gap between two values whose order is known.
    fn difference(&mut self, value: Value) -> Option<Formula> {
        let (f, ty) = (self.f, self.f.elem(value));
        let expand = |value| Expander::new(f, true).expand(value, &AxisMap::new());
        let sum = (f.ty(value) == Scalar::I32.into()).then(|| expand(value))??;
        if let Some(constant) = sum.as_constant() {
            return Some(Formula::Const(constant as u64 & ty.mask()));
        }
        let (low, high, excess) =
            self.ordered.iter().filter(|(low, _)| f.ty(*low) == ty.into()).find_map(|&(low, high)| {
                Some((low, high, sum.plus(&expand(high)?, -1).plus(&expand(low)?, 1).as_constant()?))
            })?;
        let ordered = std::mem::take(&mut self.ordered);
        let sides = [high, low].map(|side| Some(self.value(side)?.resized(ty, Scalar::I64)));
        self.ordered = ordered;
        let [high, low] = sides;
        let gap = Formula::binary(BinaryOp::Sub, Scalar::I64, high?, low?);
        let gap = Formula::binary(BinaryOp::MaxS, Scalar::I64, gap, Formula::Const(1));
        Some(Formula::binary(BinaryOp::Add, Scalar::I64, Formula::Const(excess as u64), gap).resized(Scalar::I64, ty))
    }
}
