//! Tests `0 <= x` and `x < limit` in one unsigned comparison, as the masks of padded windows need for every element.

use kernelc_ir::{BinaryOp, CompareOp, OpKind, Value};

use super::Emitter;

impl Emitter {
    /// The conjunction, if one side completes a range with the other, or with a part of the other.
    pub fn and_as_range(&mut self, left: Value, right: Value) -> Option<Value> {
        self.either_way(left, right).or_else(|| self.with_part(left, right)).or_else(|| self.with_part(right, left))
    }

    fn with_part(&mut self, conjunction: Value, other: Value) -> Option<Value> {
        let [first, second] = self.operands_of(conjunction, OpKind::Binary(BinaryOp::And))?;
        [(first, second), (second, first)].into_iter().find_map(|(test, rest)| {
            let inside = self.either_way(test, other)?;
            Some(self.and(rest, inside))
        })
    }

    fn either_way(&mut self, one: Value, other: Value) -> Option<Value> {
        self.range(one, other).or_else(|| self.range(other, one))
    }

    fn range(&mut self, lower: Value, upper: Value) -> Option<Value> {
        let [zero, index] = self.operands_of(lower, OpKind::Compare(CompareOp::LeS))?;
        let [same, limit] = self.operands_of(upper, OpKind::Compare(CompareOp::LtS))?;
        (self.constant(zero) == Some(0) && index == same && self.elem(index).bits() >= 32).then_some(())?;
        let limit = self.binary(BinaryOp::MaxS, limit, zero);
        Some(self.compare(CompareOp::LtU, index, limit))
    }

    fn operands_of(&self, value: Value, kind: OpKind) -> Option<[Value; 2]> {
        self.producer(value).filter(|op| op.kind == kind)?.operands[..].try_into().ok()
    }
}
