//! Computes single elements of tiles that are functions of their coordinates, such as addresses and masks.

use kernelc_ir::layout::Layout;
use kernelc_ir::{BinaryOp, CompareOp, Interval, Op, OpKind, Scalar, Shape, Value, Values};

use super::Lowering;
use crate::analysis::Step;

impl Lowering<'_> {
    /// This thread's element of a recomputable tile, in the register at `position`.
    pub(super) fn element(&mut self, value: Value, layout: &Layout, mut position: u32) -> Value {
        let ty = self.f.ty(value);
        if let Some(scalar) = self.f.uniform(value) {
            return self.scalar(scalar);
        }
        // Along constant strides, one address and an immediate offset serve all of a thread's registers.
        let mut bytes = 0i64;
        for axis in (0..ty.shape.rank()).filter(|_| ty.elem.is_ptr()) {
            if let Step::Const(stride) = self.analysis.step(value, axis) {
                bytes = bytes.wrapping_add(stride.wrapping_mul(ty.shape.coordinate(position, axis).into()));
                position &= !ty.shape.axis_mask(axis);
            }
        }
        for axis in 0..ty.shape.rank() {
            position &= !ty.shape.position(axis, self.analysis.facts(value).axes[axis].constancy() - 1);
        }
        let coordinates = self.coordinates(layout, ty.shape, position);
        let element = self.element_at(value, coordinates);
        if bytes == 0 { element } else { self.out.ptr_add_bytes(element, bytes) }
    }

    pub(super) fn coordinates(&mut self, layout: &Layout, shape: Shape, position: u32) -> Values {
        let coordinate = |axis| {
            let first = self.out.thread_coordinate(&layout.threads, shape, axis);
            self.out.binary_imm(BinaryOp::Add, first, shape.coordinate(position, axis).into())
        };
        (0..shape.rank()).map(coordinate).collect()
    }

    /// Works through a list, not by recursion: a chain of elementwise ops can be as long as the kernel.
    pub(super) fn element_at(&mut self, value: Value, coordinates: Values) -> Value {
        let (f, loc, wanted) = (self.f, self.out.loc(), (value, coordinates));
        let mut pending = vec![wanted.clone()];
        while let Some(key) = pending.last().cloned() {
            let (value, coordinates) = &key;
            let element = if self.has_element(&key) {
                pending.pop();
                continue;
            } else if let Some(scalar) = f.uniform(*value) {
                self.scalar(scalar)
            } else {
                let kernelc_ir::Def::Result(op, _) = f.def(*value) else { unreachable!("an op computes it") };
                self.out.set_loc(f[op].loc);
                let inner = self.operand_coordinates(op, coordinates);
                let keys = f[op].operands.iter().map(|&operand| (operand, inner.clone()));
                let before = pending.len();
                pending.extend(keys.clone().filter(|key| !self.has_element(key)));
                if pending.len() > before {
                    continue;
                }
                let operands: Values = keys.map(|key| self.elements[&key]).collect();
                match f[op].kind {
                    OpKind::Iota => coordinates[0],
                    OpKind::Compare(_) => self.comparison(op, &operands, coordinates),
                    _ if f[op].kind.is_elementwise() => self.compute(op, &operands),
                    _ => operands[0],
                }
            };
            self.elements.insert(key, element);
        }
        self.out.set_loc(loc);
        self.elements[&wanted]
    }

    fn has_element(&self, key: &(Value, Values)) -> bool {
        self.elements.get(key).is_some_and(|&element| self.out.in_scope(element))
    }

    /// One element of an elementwise op. A constant term moves outward, so that a thread's registers share the rest.
    fn compute(&mut self, op: Op, operands: &[Value]) -> Value {
        let (kind, elem) = (&self.f[op].kind, self.f.elem(self.f[op].results[0]));
        if *kind == OpKind::Binary(BinaryOp::Add) && elem == Scalar::I32 {
            let [(left, first), (right, second)] = [0, 1].map(|side| self.split_constant(operands[side]));
            let sum = self.out.add(left, right);
            return self.out.binary_imm(BinaryOp::Add, sum, first + second);
        }
        self.apply(op, operands, elem.into())
    }

    /// One element of a mask. A register's is decided here if it can be, and else tested against a constant.
    fn comparison(&mut self, op: Op, operands: &[Value], coordinates: &[Value]) -> Value {
        let (data, [left, right]) = (&self.f[op], [0, 1].map(|side| self.bounds(operands[side], 8)));
        let OpKind::Compare(test) = data.kind else { unreachable!("the op compares") };
        if let Some(answer) = Interval::compare(test, left, right).as_point() {
            return self.out.int(Scalar::Bool, answer);
        }
        let is_limit = test == CompareOp::LtS && self.f.uniform(data.operands[1]).is_some();
        let distance = is_limit.then(|| self.distance_from_first(data.operands[0], coordinates)).flatten();
        let Some((first, distance)) = distance else { return self.out.compare(test, operands[0], operands[1]) };
        // The room below the limit serves all of a thread's registers, and so saves an addition for each.
        let end = self.out.binary(BinaryOp::MaxS, operands[1], first);
        let room = self.out.binary(BinaryOp::Sub, end, first);
        let distance = self.out.int(self.f.elem(data.operands[0]), distance);
        self.out.compare(CompareOp::LtU, distance, room)
    }

    /// For a tile that counts up along one axis without wrapping: this thread's first element on the line through
    /// `coordinates`, and how much the one there exceeds it.
    fn distance_from_first(&mut self, tile: Value, coordinates: &[Value]) -> Option<(Value, i64)> {
        let (axis, shape) = (self.counting_axis(tile)?, self.f.shape(tile));
        let facts = self.analysis.facts(tile);
        // A widened i32 keeps its step even if it wraps, and then spans all of that type's range.
        let never_wraps = facts.axes[axis].aligned_run() >= shape[axis].next_power_of_two()
            || facts.range.high.abs_diff(facts.range.low) < u32::MAX.into();
        let (first, distance) = self.split_constant(coordinates[axis]);
        (never_wraps && distance > 0 && self.bounds(first, 8).low >= 0).then_some(())?;
        let mut coordinates = Values::from(coordinates);
        coordinates[axis] = first;
        Some((self.element_at(tile, coordinates), distance))
    }

    /// The one axis along which a tile of wide integers changes, if it goes up by one.
    pub(super) fn counting_axis(&self, tile: Value) -> Option<usize> {
        let shape = self.f.shape(tile);
        let mut moving = shape.long_axes().filter(|&axis| self.analysis.step(tile, axis) != Step::Const(0));
        let axis = moving.next().filter(|&axis| self.analysis.step(tile, axis) == Step::Const(1))?;
        (moving.next().is_none() && self.f.elem(tile).bits() >= 32).then_some(axis)
    }

    /// Bounds on a value of thread IR. They decide masks for whole registers, whose work then folds away.
    fn bounds(&self, value: Value, depth: u32) -> Interval {
        let (elem, op) = (self.out.elem(value), self.out.producer(value).filter(|_| depth > 0));
        match op.map(|op| (&op.kind, &op.operands[..])) {
            _ if elem.is_float() => Interval::full(elem),
            Some((&OpKind::Const(bits), _)) => Interval::point(elem.signed(bits)),
            Some((&OpKind::Binary(kind), &[lhs, rhs])) => {
                Interval::binary(kind, elem, self.bounds(lhs, depth - 1), self.bounds(rhs, depth - 1))
            }
            _ => Interval::full(elem),
        }
    }

    fn split_constant(&self, value: Value) -> (Value, i64) {
        let sum = self.out.producer(value).filter(|op| op.kind == OpKind::Binary(BinaryOp::Add));
        sum.and_then(|sum| Some((sum.operands[0], self.out.signed_constant(sum.operands[1])?))).unwrap_or((value, 0))
    }

    /// Where in its operands `op` finds the element at `coordinates`.
    pub(super) fn operand_coordinates(&mut self, op: Op, coordinates: &[Value]) -> Values {
        let (data, mut inner) = (&self.f[op], Values::from(coordinates));
        let Some(&operand) = data.operands.first() else { return inner };
        let (from, to, zero) = (self.f.shape(operand), self.f.shape(data.results[0]), self.out.i32(0));
        match data.kind {
            OpKind::Broadcast => (0..from.rank()).filter(|&axis| from[axis] == 1).for_each(|axis| inner[axis] = zero),
            OpKind::Transpose { order } => {
                order.iter().zip(coordinates).for_each(|(&axis, &at)| inner[axis as usize] = at)
            }
            OpKind::Slice { axis, start } => {
                inner[usize::from(axis)] = self.out.binary_imm(BinaryOp::Add, inner[usize::from(axis)], start.into());
            }
            OpKind::Reshape => return self.reshaped_coordinates(coordinates, to, from),
            _ => {}
        }
        inner
    }

    fn reshaped_coordinates(&mut self, coordinates: &[Value], shape: Shape, target: Shape) -> Values {
        let zero = self.out.i32(0);
        let mut result = Values::from_elem(zero, target.rank());
        if let Some(pairs) = shape.axis_pairs(target) {
            pairs.for_each(|(from, to)| result[to] = coordinates[from]);
            return result;
        }
        let mut index = coordinates.iter().zip(shape.iter()).fold(zero, |outer, (&coordinate, &extent)| {
            let scaled = self.out.binary_imm(BinaryOp::Mul, outer, extent.into());
            self.out.add(scaled, coordinate)
        });
        for axis in (0..target.rank()).rev() {
            result[axis] = self.out.binary_imm(BinaryOp::RemU, index, target[axis].into());
            index = self.out.binary_imm(BinaryOp::DivU, index, target[axis].into());
        }
        result
    }
}
