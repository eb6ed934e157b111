//! Computes the elements of a lazy tile at one point of a nest.

use kernelc_ir::{BinaryOp, OpKind, Scalar, Type, Value, Values};

use super::lowering::{Home, Lowering};
use super::nest::{Point, Zone};
use super::term::Term;

impl Lowering<'_> {
    /// A vector of the point's lanes, or a scalar if they are known to be equal.
    pub fn evaluate(&mut self, term: Term, point: &mut Point) -> Value {
        if let Some(&value) = point.given.get(&term).or_else(|| point.known.get(&term)) {
            return value;
        }
        let nest = point.nest;
        let value = match (nest.staged.get(&term), self.homes[term.value]) {
            (_, Home::Scalar(scalar)) => scalar,
            (Some(copy), _) => copy.read(&mut self.b, &point.place),
            _ if point.zone == Zone::Clear && nest.limits.idle_clamps.contains(&term) => {
                let passed = self.strides.clamp(term.value).expect("it is a clamp");
                self.evaluate(term.operand(self.f, passed), point)
            }
            (_, Home::Buffer(buffer)) => buffer.viewed(term, nest.shape).read(&mut self.b, &point.place),
            (_, Home::Lazy) => self.compute(term, point),
        };
        point.known.insert(term, value);
        value
    }

    /// A vector of the point's lanes, even if they are equal.
    pub fn evaluate_wide(&mut self, term: Term, point: &mut Point) -> Value {
        let value = self.evaluate(term, point);
        point.place.widen(&mut self.b, value)
    }

    fn compute(&mut self, term: Term, point: &mut Point) -> Value {
        let (f, outer) = (self.f, self.b.loc());
        let op = f.producer(term.value).expect("a lazy tile is the result of an op");
        self.b.set_loc(op.loc);
        let value = match op.kind {
            OpKind::Iota => self.coordinate(term, point),
            OpKind::Hint { .. } => self.evaluate(term.operand(f, 0), point),
            OpKind::Load(access) => self.load(term, access, point),
            OpKind::Select if let Some(taken) = self.constant_at(term.operand(f, 0), point) => {
                self.evaluate(term.operand(f, if taken == 1 { 1 } else { 2 }), point)
            }
            _ => {
                let operands: Values = term.operands(f).map(|operand| self.evaluate(operand, point)).collect();
                self.elementwise(&op.kind, &operands, f.elem(term.value))
            }
        };
        self.b.set_loc(outer);
        value
    }

    fn constant_at(&mut self, term: Term, point: &mut Point) -> Option<u64> {
        let value = self.evaluate(term, point);
        self.b.constant(value)
    }

    fn coordinate(&mut self, iota: Term, point: &Point) -> Value {
        let (coordinate, place) = (iota.view[0], &point.place);
        match coordinate.axis.map(usize::from) {
            Some(axis) if axis == place.axis => place.coordinates(&mut self.b, coordinate.offset),
            Some(axis) => {
                let index = self.b.resize(place.index[axis], Scalar::I32, false);
                self.b.binary_imm(BinaryOp::Add, index, coordinate.offset.into())
            }
            None => self.b.int(Scalar::I32, coordinate.offset.into()),
        }
    }

    /// An elementwise op on any mix of scalars and vectors.
    pub fn elementwise(&mut self, kind: &OpKind, operands: &[Value], elem: Scalar) -> Value {
        let b = &mut self.b;
        let operands: Values = operands.iter().map(|&operand| b.uniform(operand).unwrap_or(operand)).collect();
        let shape = operands.iter().map(|&operand| b.shape(operand)).max().unwrap_or_default();
        let operands: Values = operands.iter().map(|&operand| b.broadcast(operand, shape)).collect();
        b.op(kind.clone(), &operands, Type { elem, shape })
    }
}
