//! The coordinates at which the producer starts a TMA copy.

use kernelc_ir::{BinaryOp, CastOp, Scalar, Value};

use super::Lowering;
use crate::analysis::polynomial::{Atom, Polynomial};
use crate::gpu::schedule::{Corner, HIGH_BIT, Window};

impl Lowering<'_> {
    pub(super) fn corner(&mut self, corner: &Corner) -> Vec<Value> {
        match corner {
            Corner::InTensor(origins) => origins.iter().map(|(origin, unit)| self.coordinate(origin, *unit)).collect(),
            Corner::Window(window) => self.window_corner(window),
        }
    }

    /// `polynomial / unit`, which guards keep within an i32.
    fn coordinate(&mut self, polynomial: &Polynomial, unit: u32) -> Value {
        if polynomial.terms().all(|(_, coefficient)| coefficient % i64::from(unit) == 0) {
            return self.evaluate(polynomial, Scalar::I32, unit);
        }
        let sum = self.evaluate(polynomial, Scalar::I64, 1);
        let quotient = self.out.binary_imm(BinaryOp::ShrS, sum, unit.ilog2().into());
        self.out.resize(quotient, Scalar::I32, true)
    }

    /// `divisor` divides every coefficient.
    fn evaluate(&mut self, polynomial: &Polynomial, ty: Scalar, divisor: u32) -> Value {
        let mut sum = self.out.int(ty, 0);
        for (atoms, coefficient) in polynomial.terms() {
            let mut product = self.out.int(ty, coefficient / i64::from(divisor));
            for atom in atoms {
                let &Atom::Scalar(value) = atom else { unreachable!("a corner has no coordinates") };
                let factor = self.scalar(value);
                let factor = self.out.resize(factor, ty, true);
                product = self.out.mul(product, factor);
            }
            sum = self.out.add(sum, product);
        }
        sum
    }

    fn window_corner(&mut self, window: &Window) -> Vec<Value> {
        let [first, _] = self.ends_of(window.pointers);
        let [first, root] =
            [first, self.scalar(window.root)].map(|pointer| self.out.cast(CastOp::PtrToInt, pointer, Scalar::I64));
        let base = self.out.binary_imm(BinaryOp::And, root, !15);
        let (mut address, mut coordinates) = (self.out.sub(first, base), Vec::new());
        for axis in &window.axes {
            let extent = self.out.i32(axis.extent as i32);
            let kept = axis.limits.iter().fold(extent, |kept, limit| {
                let below = self.count_below(limit, axis.extent);
                self.out.binary(BinaryOp::MinU, kept, below)
            });
            let skipped = self.out.sub(extent, kept);
            let (rows, stride) =
                (self.out.resize(skipped, Scalar::I64, false), self.evaluate(&axis.stride, Scalar::I64, 1));
            let bytes = self.out.mul(rows, stride);
            address = self.out.sub(address, bytes);
            coordinates.push(skipped);
        }
        coordinates.extend([4, HIGH_BIT].map(|lowest| {
            let shifted = self.out.binary_imm(BinaryOp::ShrU, address, lowest.into());
            let word = self.out.resize(shifted, Scalar::I32, false);
            self.out.binary_imm(BinaryOp::And, word, i32::MAX.into())
        }));
        coordinates
    }
}
