//! Lifts accesses through tiles of pointers to block accesses: the reverse of [`expand_blocks`](crate::expand_blocks).
//!
//! Legal where: the address is a sum of coordinates times strides that are whole elements, and the mask is a
//! conjunction of scalars and of comparisons between a scalar and an index that counts up by one along one axis.
//! Addresses rest on the analysis's one assumption. Masks rest on none: where an index might wrap around inside the
//! tile, a branch tests for that and keeps the original access.

use kernelc_ir::{Access, BinaryOp, Builder, CastOp, CompareOp, Function, Interval, Op, OpKind, Rewrite, Rewriter};
use kernelc_ir::{Scalar, Shape, Type, Value, Values};
use rustc_hash::FxHashMap;

use crate::analysis::Analysis;
use crate::analysis::masks::Conjunction;
use crate::analysis::polynomial::{Atom, AxisMap, Expander, Polynomial, renamed_axes};
use crate::eliminate_dead_code;

pub fn lift_blocks(f: &Function) -> Function {
    let mut lifter = Lifter { rewriter: Rewriter::new(f), f, analysis: Analysis::of(f), corners: FxHashMap::default() };
    lifter.rewrite_body();
    let mut lifted = lifter.rewriter.builder.finish();
    eliminate_dead_code(&mut lifted);
    lifted
}

/// An access as a box of a strided array.
struct Block {
    ty: Type,
    access: Access,
    /// In bytes.
    strides: Vec<Polynomial>,
    /// Scalars that must all be true.
    conditions: Vec<Value>,
    edges: Vec<Edge>,
}

/// A comparison that cuts one axis in two: `index < limit`, or `index <= limit` if `inclusive`.
struct Edge {
    axis: usize,
    index: Value,
    limit: Value,
    inclusive: bool,
    signed: bool,
    /// The mask holds where the comparison does not.
    is_start: bool,
}

struct Lifter<'f> {
    rewriter: Rewriter<'f>,
    f: &'f Function,
    analysis: Analysis,
    /// The first elements of tiles, for the access being lifted.
    corners: FxHashMap<Value, Value>,
}

impl<'f> Rewrite<'f> for Lifter<'f> {
    fn rewriter(&mut self) -> &mut Rewriter<'f> {
        &mut self.rewriter
    }

    fn rewrite_op(&mut self, op: Op) -> Values {
        let Some(block) = self.recognise(op) else { return self.copy_op(op) };
        self.corners.clear();
        let (data, operands) = (&self.f[op], self.rewriter.get_all(&self.f[op].operands));
        let (base, geometry, clipped, unwrapped) = self.geometry(data.operands[0], &block);
        let (Block { ty, access, .. }, types) = (block, self.f.types(&data.results));
        let lifted = |b: &mut Builder| {
            let operands_with = |data: Value| [&[base, data], &geometry[..]].concat();
            if types.is_empty() {
                return b.emit(
                    OpKind::BlockStore { clipped, access, combine: None },
                    &operands_with(operands[1]),
                    &[],
                    &[],
                );
            }
            let (fill, zero) = (b.uniform(operands[2]), b.bits(ty.elem, 0));
            let tile = b.op(OpKind::BlockLoad { clipped, access }, &operands_with(fill.unwrap_or(zero)), ty);
            Values::from_slice(&[if fill.is_some() { tile } else { b.select(operands[1], tile, operands[2]) }])
        };
        let b = &mut self.rewriter.builder;
        if b.constant(unwrapped) == Some(1) {
            return lifted(b);
        }
        b.if_else(unwrapped, lifted, |b| b.emit(data.kind.clone(), &operands, &types, &[]))
    }
}

impl Lifter<'_> {
    fn recognise(&self, op: Op) -> Option<Block> {
        let (f, data) = (self.f, &self.f[op]);
        let (access, mask, tile) = match data.kind {
            OpKind::Load(access) => (access, data.operands[1], data.results[0]),
            OpKind::Store(access) => (access, data.operands[2], data.operands[1]),
            _ => return None,
        };
        let ty = Some(f.ty(tile)).filter(|ty| ty.shape.count() > 1 && !access.volatile)?;
        let axes: AxisMap = (0..ty.shape.rank()).map(|axis| (ty.shape[axis] > 1).then_some(axis)).collect();
        let address = Expander::new(f, false).expand(data.operands[0], &axes)?;
        let strides: Vec<Polynomial> = (0..ty.shape.rank()).map(|axis| address.stride(axis)).collect();
        let is_whole = |stride: &Polynomial| stride.terms().all(|(_, factor)| factor % i64::from(ty.elem.bytes()) == 0);
        strides.iter().all(|stride| *stride == stride.at_corner() && is_whole(stride)).then_some(())?;

        let Conjunction { scalars: conditions, tiles } = Conjunction::of(f, mask, axes);
        let edge = |(mask, axes): &(Value, AxisMap)| match f.producer(*mask).map(|op| (&op.kind, &op.operands[..]))? {
            (&OpKind::Compare(test), &[left, right]) => self.edge(test, left, right, axes),
            _ => None,
        };
        Some(Block { ty, access, strides, conditions, edges: tiles.iter().map(edge).collect::<Option<_>>()? })
    }

    fn edge(&self, test: CompareOp, left: Value, right: Value, axes: &AxisMap) -> Option<Edge> {
        use CompareOp::*;
        matches!(test, LtS | LeS | LtU | LeU).then_some(())?;
        let (signed, is_start) = (matches!(test, LtS | LeS), self.f.uniform(left).is_some());
        let (index, limit) = if is_start { (right, left) } else { (left, right) };
        let (axis, limit) = (self.counting_axis(index, axes.clone())?, self.f.uniform(limit)?);
        Some(Edge { axis, index, limit, inclusive: matches!(test, LeS | LeU) != is_start, signed, is_start })
    }

    /// The axis along which `value` is its first element plus the coordinate, modulo its width.
    fn counting_axis(&self, mut value: Value, mut axes: AxisMap) -> Option<usize> {
        let f = self.f;
        loop {
            let op = f.producer(value).filter(|_| f.elem(value).bits() >= 32)?;
            value = match (&op.kind, &op.operands[..]) {
                _ if let Some((source, inner)) = renamed_axes(f, value, &axes) => {
                    axes = inner;
                    source
                }
                (OpKind::Iota, _) => return axes[0],
                (OpKind::Binary(BinaryOp::Add | BinaryOp::Sub), &[index, by]) if f.uniform(by).is_some() => index,
                (OpKind::Binary(BinaryOp::Add), &[by, index]) if f.uniform(by).is_some() => index,
                (OpKind::Cast(CastOp::Trunc), &[wide]) => wide,
                (&OpKind::Cast(cast @ (CastOp::Sext | CastOp::Zext)), &[narrow]) => {
                    Some(narrow).filter(|&narrow| self.never_wraps(narrow, cast == CastOp::Sext))?
                }
                _ => return None,
            };
        }
    }

    /// Of a tile that counts up by one.
    fn never_wraps(&self, index: Value, signed: bool) -> bool {
        let (facts, full, shape) =
            (self.analysis.facts(index), Interval::full(self.f.elem(index)), self.f.shape(index));
        let in_range =
            if signed { facts.range.high < full.high || facts.range.low > full.low } else { facts.range.low >= 0 };
        in_range || shape.long_axes().any(|axis| facts.axes[axis].aligned_run() >= shape[axis])
    }

    /// The first element of a tile that expands to a polynomial or counts.
    fn corner(&mut self, value: Value) -> Value {
        if let Some(scalar) = self.f.uniform(value) {
            return self.rewriter.get(scalar);
        }
        if let Some(&known) = self.corners.get(&value) {
            return known;
        }
        let op = self.f.producer(value).expect("it was expanded");
        let operands: Values = op.operands.iter().map(|&operand| self.corner(operand)).collect();
        let corner = match op.kind {
            OpKind::Iota => self.rewriter.builder.i32(0),
            ref kind if kind.is_elementwise() => self.rewriter.builder.op(kind.clone(), &operands, self.f.elem(value)),
            _ => operands[0],
        };
        *self.corners.entry(value).or_insert(corner)
    }

    /// A polynomial in scalars, divided by `unit`.
    fn evaluate(&mut self, polynomial: &Polynomial, unit: u32) -> Value {
        let mut sum = self.rewriter.builder.int(Scalar::I64, 0);
        for (atoms, factor) in polynomial.terms() {
            let mut product = self.rewriter.builder.int(Scalar::I64, factor / i64::from(unit));
            for &atom in atoms {
                let Atom::Scalar(scalar) = atom else { unreachable!("a stride holds no coordinate") };
                let (scalar, b) = (self.rewriter.get(scalar), &mut self.rewriter.builder);
                let wide = b.resize(scalar, Scalar::I64, true);
                product = b.mul(wide, product);
            }
            sum = self.rewriter.builder.add(sum, product);
        }
        sum
    }

    /// The base; the shape, strides and origin; the clipped axes; and whether no index of the mask wraps.
    fn geometry(&mut self, pointers: Value, block: &Block) -> (Value, Vec<Value>, u8, Value) {
        let (shape, bytes) = (block.ty.shape, block.ty.elem.bytes());
        let (mut base, mut unwrapped) = (self.corner(pointers), self.rewriter.builder.bool(true));
        let (mut starts, mut ends) =
            (vec![self.rewriter.builder.int(Scalar::I64, 0); shape.rank()], vec![None; shape.rank()]);
        for edge in &block.edges {
            let (first, limit) = (self.corner(edge.index), self.rewriter.get(edge.limit));
            let (is_safe, b) = (self.never_wraps(edge.index, edge.signed), &mut self.rewriter.builder);
            if !is_safe {
                let last = b.binary_imm(BinaryOp::Add, first, i64::from(shape[edge.axis]) - 1);
                let ordered = b.compare(if edge.signed { CompareOp::LeS } else { CompareOp::LeU }, first, last);
                unwrapped = b.and(unwrapped, ordered);
            }
            let cut = edge.cut(b, first, limit, shape);
            if edge.is_start {
                starts[edge.axis] = b.binary(BinaryOp::MaxS, starts[edge.axis], cut);
            } else {
                ends[edge.axis] = Some(ends[edge.axis].map_or(cut, |end| b.binary(BinaryOp::MinS, end, cut)));
            }
        }
        let cut_axes = block.edges.iter().map(|edge| edge.axis).chain(block.conditions.first().map(|_| 0));
        let clipped = cut_axes.fold(0, |set, axis| set | 1 << axis);

        let strides: Vec<Value> = block.strides.iter().map(|stride| self.evaluate(stride, bytes)).collect();
        let (conditions, b) = (self.rewriter.get_all(&block.conditions), &mut self.rewriter.builder);
        let (zero, mut extents, mut origin) = (b.int(Scalar::I64, 0), Vec::new(), Vec::new());
        for axis in 0..shape.rank() {
            let (end, skipped) =
                (ends[axis].unwrap_or(b.int(Scalar::I64, shape[axis].into())), b.mul(starts[axis], strides[axis]));
            base = b.ptr_add(base, skipped, bytes);
            extents.push(b.sub(end, starts[axis]));
            origin.push(b.sub(zero, starts[axis]));
        }
        extents[0] = conditions.into_iter().fold(extents[0], |extent, condition| b.select(condition, extent, zero));
        (base, [extents, strides, origin].concat(), clipped, unwrapped)
    }
}

impl Edge {
    /// The i64 coordinate at which the comparison turns false. It may be outside the tile, but not by much.
    fn cut(&self, b: &mut Builder, first: Value, limit: Value, shape: Shape) -> Value {
        let [wide_first, wide_limit] = [first, limit].map(|value| b.resize(value, Scalar::I64, self.signed));
        let mut gap = b.sub(wide_limit, wide_first);
        if b.elem(first) == Scalar::I64 {
            // The difference can overflow, but where it is not negative it is right as an unsigned number.
            let reached = b.compare(if self.signed { CompareOp::LeS } else { CompareOp::LeU }, first, limit);
            let (near, behind) = (b.binary_imm(BinaryOp::MinU, gap, shape[self.axis].into()), b.int(Scalar::I64, -1));
            gap = b.select(reached, near, behind);
        }
        b.binary_imm(BinaryOp::Add, gap, self.inclusive.into())
    }
}
