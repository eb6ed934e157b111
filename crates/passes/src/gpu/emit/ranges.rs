//! Tests `0 <= x` and `x < limit` in one unsigned comparison, as the masks of padded windows need for every element.

use kernelc_ir::{BinaryOp, CompareOp, OpKind, Value};

use super::Emitter;

impl Emitter {
    /// The conjunction, if `last` completes a range with `earlier`, or with one side of the conjunction that it is.
    pub fn and_as_range(&mut self, earlier: Value, last: Value) -> Option<Value> {
        let Some([first, second]) = self.operands_of(earlier, OpKind::Binary(BinaryOp::And)) else {
            return self.range(earlier, last).or_else(|| self.range(last, earlier));
        };
        [(first, second), (second, first)].into_iter().find_map(|(test, rest)| {
            let inside = self.range(test, last).or_else(|| self.range(last, test))?;
            Some(self.and(rest, inside))
        })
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
