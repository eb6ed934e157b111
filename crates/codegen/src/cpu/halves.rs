//! Conversions between `f32` and the 16-bit floats, which are held as integers.

use kernelc_ir::Scalar;

use super::Cpu;
use crate::llvm::Opcode::*;
use crate::llvm::{Float, Int, Val};

/// What moves an `f16` exponent to the bias of `f32`, in place.
const REBIAS: u64 = (127 - 15) << 23;

impl Cpu<'_> {
    pub(super) fn widen(&self, value: Val, elem: Scalar) -> Val {
        let ll = self.ll;
        let floats = value.ty().with_elem(ll.f32());
        if elem == Scalar::F16 && self.target.f16_conversions {
            return ll.cast(LLVMFPExt, ll.bitcast(value, floats.with_elem(ll.f16())), floats);
        }
        let bits = ll.resize(value, 32, false);
        if elem == Scalar::BF16 {
            return ll.bitcast(ll.op_imm(LLVMShl, bits, 16), floats);
        }
        let magnitude = ll.op_imm(LLVMAnd, bits, 0x7fff);
        let special = ll.icmp_imm(Int::LLVMIntUGE, magnitude, 0x7c00);
        let rebias = ll.select(special, bits.ty().constant(2 * REBIAS), bits.ty().constant(REBIAS));
        let normal = ll.op(LLVMAdd, ll.op_imm(LLVMShl, magnitude, 13), rebias);
        let subnormal = ll.op(LLVMFMul, ll.cast(LLVMSIToFP, magnitude, floats), floats.float(2f64.powi(-24)));
        let unsigned = ll.select(ll.icmp_imm(Int::LLVMIntULT, magnitude, 0x400), ll.to_bits(subnormal), normal);
        ll.bitcast(ll.op(LLVMOr, unsigned, ll.op_imm(LLVMShl, ll.op_imm(LLVMAnd, bits, 0x8000), 16)), floats)
    }

    /// To nearest even.
    pub(super) fn narrow(&self, value: Val, elem: Scalar) -> Val {
        let ll = self.ll;
        if elem == Scalar::F16 && self.target.f16_conversions {
            return ll.to_bits(ll.cast(LLVMFPTrunc, value, value.ty().with_elem(ll.f16())));
        }
        let (bits, ints) = (ll.to_bits(value), value.ty().with_int(32));
        let drop_bits = |bits: Val, count: u64| {
            let odd = ll.op_imm(LLVMAnd, ll.op_imm(LLVMLShr, bits, count), 1);
            ll.op_imm(LLVMLShr, ll.op(LLVMAdd, ll.op_imm(LLVMAdd, bits, (1 << (count - 1)) - 1), odd), count)
        };
        let rounded = if elem == Scalar::BF16 {
            drop_bits(bits, 16)
        } else {
            let magnitude = ll.op_imm(LLVMAnd, bits, 0x7fff_ffff);
            let normal =
                ll.apply("llvm.umin", &[drop_bits(ll.op_imm(LLVMSub, magnitude, REBIAS), 13), ints.constant(0x7c00)]);
            // The last place of a half is that of an `f16` subnormal, so adding one rounds to it.
            let half = value.ty().float(0.5);
            let sum = ll.op(LLVMFAdd, ll.bitcast(magnitude, value.ty()), half);
            let subnormal = ll.op(LLVMSub, ll.to_bits(sum), ll.to_bits(half));
            let unsigned = ll.select(ll.icmp_imm(Int::LLVMIntULT, magnitude, REBIAS + (1 << 23)), subnormal, normal);
            ll.op(LLVMOr, unsigned, ll.op_imm(LLVMAnd, ll.op_imm(LLVMLShr, bits, 16), 0x8000))
        };
        ll.resize(ll.select(ll.fcmp(Float::LLVMRealUNO, value, value), ints.constant(0x7fff), rounded), 16, false)
    }
}
