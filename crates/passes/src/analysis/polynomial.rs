//! Integers and addresses as sums of products of scalars and coordinates, in which equal terms cancel.

use std::collections::BTreeMap;

use kernelc_ir::{BinaryOp, CastOp, Function, Interval, OpKind, Scalar, Shape, Value};
use smallvec::SmallVec;

/// Past these a value is left unexpanded.
const MAX_TERMS: usize = 32;
const MAX_DEPTH: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Atom {
    /// An integer or pointer, sign-extended.
    Scalar(Value),
    /// An element's coordinate along this axis.
    Coordinate(usize),
}

/// The atoms of one term, sorted.
pub(crate) type Monomial = SmallVec<[Atom; 3]>;

/// Its coefficients wrap at 64 bits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Polynomial(BTreeMap<Monomial, i64>);

impl Polynomial {
    pub fn constant(value: i64) -> Polynomial {
        [(Monomial::new(), value)].into_iter().collect()
    }

    pub fn atom(atom: Atom) -> Polynomial {
        [(Monomial::from_slice(&[atom]), 1)].into_iter().collect()
    }

    pub fn terms(&self) -> impl Iterator<Item = (&Monomial, i64)> {
        self.0.iter().map(|(atoms, &coefficient)| (atoms, coefficient))
    }

    pub fn scalars(&self) -> impl Iterator<Item = Value> {
        self.0.keys().flatten().filter_map(|atom| if let Atom::Scalar(value) = atom { Some(*value) } else { None })
    }

    pub fn is_zero(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.0.keys().all(Monomial::is_empty).then(|| self.0.values().sum())
    }

    /// `self + factor × other`
    pub fn plus(&self, other: &Polynomial, factor: i64) -> Polynomial {
        let scaled = other.terms().map(|(atoms, coefficient)| (atoms, coefficient.wrapping_mul(factor)));
        self.terms().chain(scaled).map(|(atoms, coefficient)| (atoms.clone(), coefficient)).collect()
    }

    pub fn times(&self, other: &Polynomial) -> Polynomial {
        let product = |(left, first): (&Monomial, i64), (right, second): (&Monomial, i64)| {
            let mut atoms: Monomial = left.iter().chain(right).copied().collect();
            atoms.sort();
            (atoms, first.wrapping_mul(second))
        };
        self.terms().flat_map(|left| other.terms().map(move |right| product(left, right))).collect()
    }

    /// The terms whose atoms all pass `test`, and the others.
    pub fn partition(&self, test: impl Fn(Atom) -> bool) -> (Polynomial, Polynomial) {
        let part = |wanted: bool| {
            let terms = self.terms().filter(|(atoms, _)| atoms.iter().all(|&atom| test(atom)) == wanted);
            terms.map(|(atoms, coefficient)| (atoms.clone(), coefficient)).collect()
        };
        (part(true), part(false))
    }

    /// What the coordinate along `axis` is multiplied by.
    pub fn stride(&self, axis: usize) -> Polynomial {
        let without = |(atoms, coefficient): (&Monomial, i64)| {
            let mut atoms = atoms.clone();
            atoms.remove(atoms.iter().position(|&atom| atom == Atom::Coordinate(axis))?);
            Some((atoms, coefficient))
        };
        self.terms().filter_map(without).collect()
    }

    /// Its value where every coordinate is zero.
    pub fn at_corner(&self) -> Polynomial {
        self.partition(|atom| matches!(atom, Atom::Scalar(_))).0
    }
}

impl FromIterator<(Monomial, i64)> for Polynomial {
    fn from_iter<I: IntoIterator<Item = (Monomial, i64)>>(terms: I) -> Polynomial {
        let mut sum = BTreeMap::<Monomial, i64>::new();
        for (atoms, coefficient) in terms {
            let total = sum.entry(atoms).or_default();
            *total = total.wrapping_add(coefficient);
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        Polynomial(sum)
    }
}

/// For each axis of a value, the axis of the tile being expanded whose coordinate it has. Axes of extent 1 have none.
pub(crate) type AxisMap = SmallVec<[Option<usize>; 4]>;

/// Expands values into polynomials that equal them modulo their width.
pub(crate) struct Expander<'f> {
    f: &'f Function,
    /// Whether i32 scalars are expanded too. As atoms they cancel less often, but need no proof that they do not wrap.
    through_narrow_scalars: bool,
    /// The results are right only if each of these is within the range of an i32.
    pub widened: Vec<Polynomial>,
    budget: usize,
}

impl<'f> Expander<'f> {
    pub fn new(f: &'f Function, through_narrow_scalars: bool) -> Expander<'f> {
        Expander { f, through_narrow_scalars, widened: Vec::new(), budget: MAX_TERMS * MAX_DEPTH }
    }

    /// The polynomial that equals `value` when it is sign-extended to 64 bits.
    pub fn widen(&mut self, value: Value, axes: &AxisMap) -> Option<Polynomial> {
        self.widen_at(value, axes, 0)
    }

    pub fn expand(&mut self, value: Value, axes: &AxisMap) -> Option<Polynomial> {
        self.expand_at(value, axes, 0)
    }

    fn widen_at(&mut self, value: Value, axes: &AxisMap, depth: usize) -> Option<Polynomial> {
        let polynomial = self.expand_at(value, axes, depth)?;
        match self.f.elem(value).bits() {
            64 => {}
            32 => self.widened.push(polynomial.clone()),
            _ => return self.f.uniform(value).map(|scalar| Polynomial::atom(Atom::Scalar(scalar))),
        }
        Some(polynomial)
    }

    fn expand_at(&mut self, value: Value, axes: &AxisMap, depth: usize) -> Option<Polynomial> {
        let f = self.f;
        if let Some(constant) = f.signed_constant(value) {
            return Some(Polynomial::constant(constant));
        }
        let scalar = f.uniform(value);
        let opaque = scalar.is_some() && f.elem(value).bits() < 64 && !self.through_narrow_scalars;
        self.budget = self.budget.saturating_sub(1);
        let widened = self.widened.len();
        let expanded =
            (!opaque && depth < MAX_DEPTH && self.budget > 0).then(|| self.expand_op(value, axes, depth + 1));
        expanded.flatten().filter(|polynomial| polynomial.0.len() <= MAX_TERMS).or_else(|| {
            self.widened.truncate(widened);
            Some(Polynomial::atom(Atom::Scalar(scalar?)))
        })
    }

    fn expand_op(&mut self, value: Value, axes: &AxisMap, depth: usize) -> Option<Polynomial> {
        let (f, op) = (self.f, self.f.producer(value)?);
        if let Some((source, axes)) = renamed_axes(f, value, axes) {
            return self.expand_at(source, &axes, depth);
        }
        let mut side = |index: usize| self.expand_at(op.operands[index], axes, depth);
        Some(match op.kind {
            OpKind::Iota => axes[0].map_or_else(Polynomial::default, |axis| Polynomial::atom(Atom::Coordinate(axis))),
            OpKind::Binary(BinaryOp::Add) => side(0)?.plus(&side(1)?, 1),
            OpKind::Binary(BinaryOp::Sub) => side(0)?.plus(&side(1)?, -1),
            OpKind::Binary(BinaryOp::Mul) => side(0)?.times(&side(1)?),
            OpKind::Binary(BinaryOp::Shl) => {
                let shift = f.constant(op.operands[1]).filter(|&shift| shift < 31)?;
                side(0)?.times(&Polynomial::constant(1 << shift))
            }
            OpKind::PtrAdd { scale } => side(0)?.plus(&self.widen_at(op.operands[1], axes, depth)?, scale.into()),
            OpKind::Cast(CastOp::Trunc) => side(0)?,
            OpKind::Cast(CastOp::Sext) => self.widen_at(op.operands[0], axes, depth)?,
            OpKind::Cast(CastOp::Zext) if f.elem(op.operands[0]) == Scalar::I32 => {
                // It is a sign extension if it is not negative, that is, if it is an i32 with 2^31 taken off too.
                let narrow = self.widen_at(op.operands[0], axes, depth)?;
                self.widened.push(narrow.plus(&Polynomial::constant(i32::MIN.into()), 1));
                narrow
            }
            _ => return None,
        })
    }
}

/// The operand of an op that only renames or repeats axes, and that operand's axes.
pub(crate) fn renamed_axes(f: &Function, value: Value, axes: &AxisMap) -> Option<(Value, AxisMap)> {
    let op = f.producer(value)?;
    let source = *op.operands.first()?;
    let (from, to) = (f.shape(source), f.shape(value));
    let mut inner = AxisMap::from_elem(None, from.rank());
    match op.kind {
        OpKind::Splat => {}
        OpKind::Broadcast | OpKind::Hint { .. } => from.long_axes().for_each(|axis| inner[axis] = axes[axis]),
        OpKind::Transpose { order } => order.iter().zip(axes).for_each(|(&from, &axis)| inner[from as usize] = axis),
        OpKind::Reshape if !to.is_empty() => to.axis_pairs(from)?.for_each(|(new, old)| inner[old] = axes[new]),
        _ => return None,
    }
    Some((source, inner))
}

impl super::Analysis {
    /// Bounds on a polynomial in the coordinates of `shape`.
    pub(crate) fn polynomial_range(&self, polynomial: &Polynomial, shape: Shape) -> Interval {
        let of_atom = |atom: &Atom| match *atom {
            Atom::Scalar(value) => self.range(value),
            Atom::Coordinate(axis) => Interval { low: 0, high: i64::from(shape[axis]) - 1 },
        };
        let apply = |op| move |lhs, rhs| Interval::binary(op, Scalar::I64, lhs, rhs);
        let of_term = |(atoms, coefficient): (&Monomial, i64)| {
            atoms.iter().map(of_atom).fold(Interval::point(coefficient), apply(BinaryOp::Mul))
        };
        polynomial.terms().map(of_term).fold(Interval::point(0), apply(BinaryOp::Add))
    }
}
