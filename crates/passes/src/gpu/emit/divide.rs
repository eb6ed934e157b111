//! Divides many 32-bit integers by one run-time divisor, whose reciprocal the builder shares between them.
//!
//! With `m = (2^32 - 1) / d`, the high half of `n * m` is above `n / d - 1` for every unsigned `n`, so one correction
//! gives the quotient. The assembler's own sequence has a coarser reciprocal, and takes twice the instructions.

use kernelc_ir::{BinaryOp, CompareOp, Scalar, UnaryOp, Value};

use super::Emitter;

impl Emitter {
    /// Any of the integer divisions and remainders, for all operands.
    pub fn divide_by_shared(&mut self, op: BinaryOp, dividend: Value, divisor: Value) -> Value {
        use BinaryOp::*;
        let (is_zero, one) = (self.compare_imm(CompareOp::Eq, divisor, 0), self.i32(1));
        let divisor = self.select(is_zero, one, divisor);
        if let DivU | RemU = op {
            return self.divide_unsigned(dividend, divisor)[usize::from(op == RemU)];
        }
        let [left, right] = [dividend, divisor].map(|side| self.unary(UnaryOp::Abs, side));
        let [quotient, remainder] = self.divide_unsigned(left, right);
        let signs = self.binary(Xor, dividend, divisor);
        let [quotient, remainder] = [(quotient, signs), (remainder, dividend)].map(|(size, sign)| {
            let (is_negative, zero) = (self.compare_imm(CompareOp::LtS, sign, 0), self.i32(0));
            let negated = self.sub(zero, size);
            self.select(is_negative, negated, size)
        });
        let (toward_zero, step_down) = match op {
            DivS => return quotient,
            RemS => return remainder,
            FloorDiv => (quotient, self.i32(-1)),
            _ => (remainder, divisor),
        };
        let (is_negative, is_inexact) =
            (self.compare_imm(CompareOp::LtS, signs, 0), self.compare_imm(CompareOp::Ne, remainder, 0));
        let (rounded_up, lower) = (self.and(is_negative, is_inexact), self.add(toward_zero, step_down));
        self.select(rounded_up, lower, toward_zero)
    }

    /// The quotient and the remainder. The divisor is not zero.
    fn divide_unsigned(&mut self, dividend: Value, divisor: Value) -> [Value; 2] {
        let largest = self.int(Scalar::I32, -1);
        let reciprocal = self.binary(BinaryOp::DivU, largest, divisor);
        let estimate = self.binary(BinaryOp::MulHiU, dividend, reciprocal);
        // Negated once, the divisor makes each rest one multiply-add.
        let zero = self.i32(0);
        let negated = self.sub(zero, divisor);
        let covered = self.mul(estimate, negated);
        let rest = self.add(dividend, covered);
        let (is_short, next) =
            (self.compare(CompareOp::LeU, divisor, rest), self.binary_imm(BinaryOp::Add, estimate, 1));
        // Below the divisor, this wraps to more than `rest`.
        let reduced = self.sub(rest, divisor);
        [self.select(is_short, next, estimate), self.binary(BinaryOp::MinU, rest, reduced)]
    }
}
