//! The elementwise ops that LLVM has on every machine, for scalars and vectors alike, with no poison.

use inkwell::llvm_sys::{LLVMFastMathAllowContract, LLVMFastMathNoSignedZeros};
use kernelc_ir::{BinaryOp, CastOp, CompareOp, OpKind, Scalar, UnaryOp, eval};

use crate::llvm::Opcode::*;
use crate::llvm::{Float, Int, Llvm, Ty, Val};
use crate::routines;

#[derive(Clone, Copy)]
pub(crate) struct Arithmetic<'a> {
    pub ll: &'a Llvm,
    pub fuse_multiply_add: bool,
    /// Whether the machine adds, multiplies and compares 16-bit floats.
    pub halves: bool,
    /// Inline assembly is PTX.
    pub ptx: bool,
    /// The address space of constant tables.
    pub table_space: u32,
}

fn is_wide_float(elem: Scalar) -> bool {
    matches!(elem, Scalar::F32 | Scalar::F64)
}

impl Arithmetic<'_> {
    /// Computes an op whose first operand has elements of type `from`, and whose result has elements of type `to`, as
    /// a value of type `result`. Gives `None` if LLVM may be unable to select it.
    pub fn elementwise(self, kind: &OpKind, operands: &[Val], from: Scalar, to: Scalar, result: Ty) -> Option<Val> {
        let computes = !from.is_float() || is_wide_float(from) || self.halves && from.bits() == 16;
        match (kind, operands) {
            (OpKind::Select, &[condition, if_true, if_false]) => Some(self.ll.select(condition, if_true, if_false)),
            (&OpKind::Cast(op), &[value]) => self.cast(op, value, from, to, result),
            (&OpKind::PtrAdd { scale }, &[pointer, offset]) => {
                Some(self.ll.offset(pointer, self.ll.resize(offset, 64, true), scale))
            }
            _ if !computes => None,
            (&OpKind::Unary(op), &[value]) => self.unary(op, value, from),
            (&OpKind::Binary(op), &[lhs, rhs]) if op.is_float() => self.float_binary(op, lhs, rhs),
            (&OpKind::Binary(op), &[lhs, rhs]) => Some(self.int_binary(op, lhs, rhs, from)),
            (&OpKind::Compare(op), &[lhs, rhs]) => Some(self.compare(op, lhs, rhs, from)),
            (OpKind::Fma, _) => Some(self.ll.apply("llvm.fma", operands)),
            _ => None,
        }
    }

    fn unary(self, op: UnaryOp, value: Val, elem: Scalar) -> Option<Val> {
        let (ll, never_poison) = (self.ll, self.ll.int(1).zero());
        Some(match op {
            UnaryOp::LeadingZeros if elem == Scalar::Bool => ll.op_imm(LLVMXor, value, 1),
            _ if elem == Scalar::Bool => value,
            UnaryOp::Abs => ll.apply("llvm.abs", &[value, never_poison]),
            UnaryOp::LeadingZeros => ll.apply("llvm.ctlz", &[value, never_poison]),
            UnaryOp::Popcount => ll.apply("llvm.ctpop", &[value]),
            UnaryOp::ReverseBits => ll.apply("llvm.bitreverse", &[value]),
            UnaryOp::FNeg => ll.fneg(value),
            UnaryOp::FAbs => ll.apply("llvm.fabs", &[value]),
            _ if !is_wide_float(elem) => return None,
            UnaryOp::Floor => ll.apply("llvm.floor", &[value]),
            UnaryOp::Ceil => ll.apply("llvm.ceil", &[value]),
            UnaryOp::RoundZero => ll.apply("llvm.trunc", &[value]),
            // The rounding mode is never changed, and every libm has `rint`.
            UnaryOp::RoundEven => ll.apply("llvm.rint", &[value]),
            UnaryOp::Sqrt | UnaryOp::SqrtApprox => ll.apply("llvm.sqrt", &[value]),
            UnaryOp::Sin | UnaryOp::Cos => routines::sine(ll, value, op == UnaryOp::Cos, self.table_space),
            UnaryOp::Rsqrt => ll.op(LLVMFDiv, value.ty().float(1.0), ll.apply("llvm.sqrt", &[value])),
            _ => return None,
        })
    }

    fn float_binary(self, op: BinaryOp, lhs: Val, rhs: Val) -> Option<Val> {
        let ll = self.ll;
        let contract = if self.fuse_multiply_add { LLVMFastMathAllowContract } else { 0 };
        let extreme = |name| ll.apply(name, &[lhs, rhs]).with_flags(LLVMFastMathNoSignedZeros);
        Some(match op {
            BinaryOp::FAdd => ll.op(LLVMFAdd, lhs, rhs).with_flags(contract),
            BinaryOp::FSub => ll.op(LLVMFSub, lhs, rhs).with_flags(contract),
            BinaryOp::FMul => ll.op(LLVMFMul, lhs, rhs).with_flags(contract),
            BinaryOp::FDiv | BinaryOp::FDivApprox => ll.op(LLVMFDiv, lhs, rhs),
            BinaryOp::FMin => extreme("llvm.minnum"),
            BinaryOp::FMax => extreme("llvm.maxnum"),
            BinaryOp::FMinNan => extreme("llvm.minimum"),
            BinaryOp::FMaxNan => extreme("llvm.maximum"),
            BinaryOp::FRem if lhs.ty().bits() >= 32 => routines::remainder(ll, lhs, rhs),
            BinaryOp::CopySign => ll.apply("llvm.copysign", &[lhs, rhs]),
            _ => return None,
        })
    }

    fn int_binary(self, op: BinaryOp, lhs: Val, rhs: Val, elem: Scalar) -> Val {
        use BinaryOp::*;
        let (ll, width) = (self.ll, elem.bits());
        let in_range = || ll.icmp_imm(Int::LLVMIntULT, rhs, width.into());
        match op {
            And => ll.op(LLVMAnd, lhs, rhs),
            Or => ll.op(LLVMOr, lhs, rhs),
            Xor => ll.op(LLVMXor, lhs, rhs),
            _ if elem == Scalar::Bool => self.truth_table(lhs, rhs, |lhs, rhs| eval::binary(op, elem, lhs, rhs)),
            Add => ll.op(LLVMAdd, lhs, rhs),
            Sub => ll.op(LLVMSub, lhs, rhs),
            Mul => ll.op(LLVMMul, lhs, rhs),
            MulHiS | MulHiU => {
                let [lhs, rhs] = [lhs, rhs].map(|value| ll.resize(value, 2 * width, op == MulHiS));
                ll.resize(ll.op_imm(LLVMLShr, ll.op(LLVMMul, lhs, rhs), width.into()), width, false)
            }
            Shl => ll.select(in_range(), ll.op(LLVMShl, lhs, rhs), lhs.ty().zero()),
            ShrU => ll.select(in_range(), ll.op(LLVMLShr, lhs, rhs), lhs.ty().zero()),
            ShrS => ll.op(LLVMAShr, lhs, ll.select(in_range(), rhs, rhs.ty().constant(u64::from(width) - 1))),
            MinS => ll.apply("llvm.smin", &[lhs, rhs]),
            MaxS => ll.apply("llvm.smax", &[lhs, rhs]),
            MinU => ll.apply("llvm.umin", &[lhs, rhs]),
            MaxU => ll.apply("llvm.umax", &[lhs, rhs]),
            _ => self.divide(op, lhs, rhs),
        }
    }

    /// The guards look at the divisor alone, so that they fold for a constant and leave a loop with an invariant one.
    fn divide(self, op: BinaryOp, lhs: Val, rhs: Val) -> Val {
        use BinaryOp::*;
        let (ll, ty, signed) = (self.ll, lhs.ty(), !matches!(op, DivU | RemU));
        let special = match signed {
            true => ll.icmp_imm(Int::LLVMIntULT, ll.op_imm(LLVMAdd, rhs, 1), 2),
            false => ll.icmp_imm(Int::LLVMIntEQ, rhs, 0),
        };
        let divisor = ll.select(special, ty.constant(1), rhs);
        let quotient = self.quotient(lhs, divisor, signed);
        let remainder = || ll.op(LLVMSub, lhs, ll.op(LLVMMul, quotient, divisor));
        let signed_quotient =
            || ll.select(ll.icmp_imm(Int::LLVMIntEQ, rhs, u64::MAX), ll.op(LLVMSub, ty.zero(), quotient), quotient);
        match op {
            DivU => quotient,
            DivS => signed_quotient(),
            RemU | RemS => remainder(),
            _ => {
                let remainder = remainder();
                let signs_differ = ll.icmp_imm(Int::LLVMIntSLT, ll.op(LLVMXor, remainder, divisor), 0);
                let rounded_up = ll.op(LLVMAnd, signs_differ, ll.icmp_imm(Int::LLVMIntNE, remainder, 0));
                if op == FloorDiv {
                    ll.op(LLVMSub, signed_quotient(), ll.resize(rounded_up, ty.bits(), false))
                } else {
                    ll.op(LLVMAdd, remainder, ll.select(rounded_up, divisor, ty.zero()))
                }
            }
        }
    }

    /// Rounds toward zero. The divisor is not 0, nor -1 if it is signed.
    fn quotient(self, lhs: Val, divisor: Val, signed: bool) -> Val {
        let (ll, ty) = (self.ll, lhs.ty());
        let natively = || ll.op(if signed { LLVMSDiv } else { LLVMUDiv }, lhs, divisor);
        if self.ptx && ty.bits() == 64 && !divisor.is_constant() {
            // The assembler's 64-bit division is a long routine, and most such numbers are small.
            let text = format!(
                "{{ .reg .pred small; .reg .b64 high; .reg .b32 left, right; \
                 or.b64 high, $1, $2; shr.u64 high, high, 32; setp.eq.u64 small, high, 0; \
                 cvt.u32.u64 left, $1; cvt.u32.u64 right, $2; @small div.u32 left, left, right; \
                 cvt.u64.u32 high, left; @!small div.{}64 high, $1, $2; mov.b64 $0, high; }}",
                if signed { 's' } else { 'u' }
            );
            return ll.asm(&text, "=l,l,l", &[ty], &[lhs, divisor], true)[0];
        }
        if ty.lanes().is_none() || divisor.is_constant() {
            return natively();
        }
        // No machine divides vectors of integers. For 32 bits, an f64 reciprocal that is a little too large gives every
        // quotient exactly, and a loop computes it only once.
        let by_reciprocal = |[lhs, divisor]: [Val; 2], signed: bool| {
            let (widen, narrow) = if signed { (LLVMSIToFP, LLVMFPToSI) } else { (LLVMUIToFP, LLVMFPToUI) };
            let [dividend, divisor] = [lhs, divisor].map(|value| ll.cast(widen, value, ty.with_elem(ll.f64())));
            let reciprocal = ll.op(LLVMFDiv, divisor.ty().float(1.0 + 2f64.powi(-40)), divisor);
            ll.cast(narrow, ll.op(LLVMFMul, dividend, reciprocal), lhs.ty())
        };
        if ty.bits() <= 32 {
            return by_reciprocal([lhs, divisor], signed);
        }
        // Most 64-bit indices are small.
        let are_small = ll.icmp_imm(Int::LLVMIntULT, ll.op(LLVMOr, lhs, divisor), 1 << 31);
        let small =
            || ll.resize(by_reciprocal([lhs, divisor].map(|value| ll.resize(value, 32, false)), true), 64, false);
        ll.either(ll.apply("llvm.vector.reduce.and", &[are_small]), small, natively)
    }

    /// Back ends have only logic for one-bit integers.
    fn truth_table(self, lhs: Val, rhs: Val, entry: impl Fn(u64, u64) -> u64) -> Val {
        let row = |left| self.ll.select(rhs, lhs.ty().constant(entry(left, 1)), lhs.ty().constant(entry(left, 0)));
        self.ll.select(lhs, row(1), row(0))
    }

    fn compare(self, op: CompareOp, lhs: Val, rhs: Val, elem: Scalar) -> Val {
        let ll = self.ll;
        match op {
            _ if elem == Scalar::Bool => {
                self.truth_table(lhs, rhs, |lhs, rhs| eval::compare(op, elem, lhs, rhs).into())
            }
            CompareOp::Eq => ll.icmp(Int::LLVMIntEQ, lhs, rhs),
            CompareOp::Ne => ll.icmp(Int::LLVMIntNE, lhs, rhs),
            CompareOp::LtS => ll.icmp(Int::LLVMIntSLT, lhs, rhs),
            CompareOp::LeS => ll.icmp(Int::LLVMIntSLE, lhs, rhs),
            CompareOp::LtU => ll.icmp(Int::LLVMIntULT, lhs, rhs),
            CompareOp::LeU => ll.icmp(Int::LLVMIntULE, lhs, rhs),
            CompareOp::FEq => ll.fcmp(Float::LLVMRealOEQ, lhs, rhs),
            CompareOp::FNe => ll.fcmp(Float::LLVMRealUNE, lhs, rhs),
            CompareOp::FLt => ll.fcmp(Float::LLVMRealOLT, lhs, rhs),
            CompareOp::FLe => ll.fcmp(Float::LLVMRealOLE, lhs, rhs),
        }
    }

    fn cast(self, op: CastOp, value: Val, from: Scalar, to: Scalar, result: Ty) -> Option<Val> {
        use CastOp::*;
        let ll = self.ll;
        Some(match op {
            Trunc | Zext | Sext => ll.resize(value, to.bits(), op == Sext),
            Bitcast => ll.bitcast(value, result),
            PtrToInt => ll.resize(ll.to_bits(value), to.bits(), false),
            IntToPtr => ll.reinterpret(ll.resize(value, result.bits(), false), result),
            Float | FloatTowardZero if from == to => value,
            Float | FloatTowardZero if (from, to) == (Scalar::F32, Scalar::F64) => ll.cast(LLVMFPExt, value, result),
            Float if (from, to) == (Scalar::F64, Scalar::F32) => ll.cast(LLVMFPTrunc, value, result),
            FloatToSigned | FloatToUnsigned if is_wide_float(from) => self.float_to_int(value, to, op == FloatToSigned),
            SignedToFloat | UnsignedToFloat if is_wide_float(to) => {
                let wide = ll.resize(value, from.bits().max(32), op == SignedToFloat);
                ll.cast(if op == SignedToFloat || from.bits() < 32 { LLVMSIToFP } else { LLVMUIToFP }, wide, result)
            }
            _ => return None,
        })
    }

    /// LLVM's saturating intrinsics would take vectors apart.
    fn float_to_int(self, value: Val, to: Scalar, signed: bool) -> Val {
        let (ll, floats) = (self.ll, value.ty());
        let ints = floats.with_int(to.bits().max(32));
        let largest = to.mask() >> u32::from(signed);
        let limit = 2f64.powi(largest.count_ones() as i32);
        let (smallest, floor) = if signed { (!largest, -limit) } else { (0, 0.0) };
        let mut result = ll.cast(if signed || to.bits() < 32 { LLVMFPToSI } else { LLVMFPToUI }, value, ints);
        result = ll.select(ll.fcmp(Float::LLVMRealOGE, value, floats.float(limit)), ints.constant(largest), result);
        result = ll.select(ll.fcmp(Float::LLVMRealULE, value, floats.float(floor)), ints.constant(smallest), result);
        if signed {
            result = ll.select(ll.fcmp(Float::LLVMRealUNO, value, value), ints.zero(), result);
        }
        ll.resize(result, to.bits(), false)
    }
}
