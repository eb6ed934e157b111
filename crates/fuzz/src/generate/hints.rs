//! True promises about values, most of which the compiler could not prove.

use kernelc_ir::{BinaryOp, CastOp, CompareOp, HintKind, OpKind, Scalar, Shape, Value};

use super::Generator;
use crate::case::{Argument, Contents, Tensor};

impl Generator {
    pub(super) fn hint(&mut self, kind: HintKind, value: Value, values: &[u32]) -> Value {
        self.op(OpKind::Hint { kind, values: Shape::new(values) }, &[value], self.b.ty(value))
    }

    /// Now and then promises a divisor or a bound of a scalar that equals `number`.
    pub(super) fn describe_scalar(&mut self, mut value: Value, number: i64) -> Value {
        if !self.promises || self.b.elem(value).bits() < 32 {
            return value;
        }
        if self.chance(25) {
            let divisors = [2, 3, 4, 8, 12, 16, 24, 32, 64, 128].into_iter().filter(|divisor| number % divisor == 0);
            let divisors: Vec<i64> = divisors.collect();
            if let Some(divisor) = self.rng.choice(divisors) {
                value = self.hint(HintKind::MultipleOf, value, &[divisor as u32]);
            }
        }
        if number.unsigned_abs() < 1 << 30 && self.chance(15) {
            let (slack, below) = (self.pick(&[0, 1, 1, 16, number.abs()]), self.rng.bool());
            let bound = self.number(self.b.elem(value), if below { number - slack } else { number + slack });
            let op = if slack > 0 && self.rng.bool() { CompareOp::LtS } else { CompareOp::LeS };
            let holds = if below { self.compare(op, bound, value) } else { self.compare(op, value, bound) };
            self.effect(OpKind::Assume, &[holds]);
        }
        value
    }

    /// Now and then hides where a pointer to the start of `tensor` comes from, and promises its alignment.
    pub(super) fn describe_base(&mut self, mut base: Value, tensor: Tensor, written: bool) -> Value {
        if !self.promises || !self.chance(20) {
            return base;
        }
        if !written {
            let (address, zero) = (self.cast(CastOp::PtrToInt, base, Scalar::I64), self.given(Scalar::I64, 0));
            let address = self.binary(BinaryOp::Xor, address, zero);
            base = self.cast(CastOp::IntToPtr, address, Scalar::PTR);
        }
        let past = tensor.misalignment as u32 * tensor.elem.bytes();
        self.hint(HintKind::MultipleOf, base, &[1 << (past | 16).trailing_zeros()])
    }

    /// Loads these places of a new table of `len` i32s.
    pub(super) fn look_up(&mut self, contents: Contents, len: u32, places: Value) -> Value {
        let tensor = self.tensor(Scalar::I32, len as usize, contents);
        let table = self.argument(Argument::Tensor(tensor), Scalar::PTR);
        let pointers = self.ptr_add(table, places, Scalar::I32);
        self.fetch(pointers, Scalar::I32)
    }

    /// Steps that come from memory in consecutive or equal runs, with hints that say so; and a bound on them.
    pub(super) fn promised_steps(&mut self, count: u32, distinct: bool) -> (Value, i64) {
        let length = 1 << self.rng.u32(..=count.trailing_zeros().min(6));
        let step = u32::from(distinct || self.chance(70));
        let pitch = if step == 0 { self.pick(&[1, 2, 4, 16]) } else { length + self.pick(&[0, 0, 1, 2, 4, length]) };
        let places = self.iota(count);
        let mut steps = self.look_up(Contents::Runs { length, step, pitch }, count, places);
        // A promise may say less than is true.
        let promised = if self.chance(75) { length } else { length.div_ceil(2) };
        let mut hints = vec![(if step == 0 { HintKind::Constant } else { HintKind::Contiguous }, promised)];
        if self.chance(75) && (promised > 1 || length == 1) {
            hints.insert(self.rng.usize(..2), (HintKind::MultipleOf, pitch));
        }
        for (kind, number) in hints {
            steps = self.hint(kind, steps, &[number]);
        }
        (steps, i64::from(count / length * pitch))
    }
}
