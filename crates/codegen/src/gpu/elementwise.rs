//! Elementwise ops on a GPU: packed instructions where there are some, else one for each lane.

use kernelc_ir::Scalar::*;
use kernelc_ir::{BinaryOp, CastOp, Function, OpData, OpKind, Scalar, UnaryOp, Value};
use rustc_hash::FxHashSet;

use super::Gpu;
use super::registers::packed_bits;
use crate::llvm::{Float, Opcode, Ty, Val};
use crate::translate::{Parts, Table};

/// The pairs of 32-bit factors of whose product both halves are taken.
pub(super) fn wide_products(function: &Function) -> FxHashSet<[Value; 2]> {
    let ops = function.ops_within(function.body);
    let factors = |kind: BinaryOp| {
        let products = ops.iter().map(|&op| &function[op]).filter(move |op| op.kind == OpKind::Binary(kind));
        products.filter(|op| function.elem(op.results[0]) == I32).map(|op| [op.operands[0], op.operands[1]])
    };
    let high: FxHashSet<_> = factors(BinaryOp::MulHiU).collect();
    factors(BinaryOp::Mul).filter(|pair| high.contains(pair)).collect()
}

impl Gpu<'_> {
    pub(super) fn elementwise(&mut self, op: &OpData, values: &Table) -> Option<Parts> {
        if let Some(parts) = self.convert_pairs(op, values).or_else(|| self.on_whole_registers(op, values)) {
            return Some(parts);
        }
        let (from, to) = (self.function.elem(op.operands[0]), self.function.elem(op.results[0]));
        if op.kind == OpKind::Binary(BinaryOp::FDivApprox) && to == Scalar::F32 && self.uses[op.operands[1]] > 2 {
            return self.lane_by_lane(op, values, |gpu, operands| Some(gpu.divide_by_shared(operands[0], operands[1])));
        }
        if op.kind == OpKind::Select && to == F32 && self.joins_float_tests(op.operands[0]) {
            // LLVM would select once for each part of the condition, where the second comparison can join them for free.
            return self.lane_by_lane(op, values, |gpu, operands| {
                Some(gpu.instruction("selp.f32", gpu.ll.f32(), &[operands[1], operands[2], operands[0]]))
            });
        }
        if let Some(half) = self.half_of_wide_product(op) {
            return self.lane_by_lane(op, values, |gpu, operands| {
                let product = gpu.instruction("mul.wide.u32", gpu.ll.int(64), operands);
                Some(gpu.ll.resize(gpu.ll.op_imm(Opcode::LLVMLShr, product, half), 32, false))
            });
        }
        self.lane_by_lane(op, values, |gpu, operands| gpu.on_scalars(&op.kind, operands, from, to))
    }

    /// Whether `condition` is the `and` or `or` of two comparisons of floats, as in a maximum that keeps NaN.
    fn joins_float_tests(&self, condition: Value) -> bool {
        let function = self.function;
        let tests_floats = |&part: &Value| {
            function
                .producer(part)
                .is_some_and(|test| matches!(test.kind, OpKind::Compare(_)) && function.elem(test.operands[0]) == F32)
        };
        function.producer(condition).is_some_and(|op| {
            matches!(op.kind, OpKind::Binary(BinaryOp::And | BinaryOp::Or)) && op.operands.iter().all(tests_floats)
        })
    }

    /// Where `op`'s result starts in a 64-bit product, if one instruction gives that and another op's.
    fn half_of_wide_product(&self, op: &OpData) -> Option<u64> {
        let start = match op.kind {
            OpKind::Binary(BinaryOp::Mul) => 0,
            OpKind::Binary(BinaryOp::MulHiU) => 32,
            _ => return None,
        };
        self.wide_products.contains(&[op.operands[0], op.operands[1]]).then_some(start)
    }

    /// The steps of `div.full`, with its two scalings as one factor that all dividends share.
    fn divide_by_shared(&self, dividend: Val, divisor: Val) -> Val {
        let (ll, number) = (self.ll, |value: f64| self.ll.f32().float(value));
        if divisor.is_constant() {
            return ll.intrinsic("llvm.nvvm.div.full", &[], &[dividend, divisor]);
        }
        let (size, limit) = (ll.apply("llvm.fabs", &[divisor]), 2f64.powi(126));
        let is_tiny = ll.fcmp(Float::LLVMRealOLT, size, number(1.0 / limit));
        let is_huge = ll.fcmp(Float::LLVMRealOGT, size, number(limit));
        let scale = ll.select(is_huge, number(0.25), ll.select(is_tiny, number(2f64.powi(24)), number(1.0)));
        let times = |left, right| ll.op(Opcode::LLVMFMul, left, right);
        times(times(dividend, scale), self.instruction("rcp.approx.ftz.f32", ll.f32(), &[times(divisor, scale)]))
    }

    pub(super) fn lane_by_lane(
        &mut self,
        op: &OpData,
        values: &Table,
        mut compute: impl FnMut(&mut Self, &[Val]) -> Option<Val>,
    ) -> Option<Parts> {
        let (function, ty) = (self.function, self.function.ty(op.results[0]));
        let mut lanes = Parts::new();
        for lane in 0..ty.shape.count() as u32 {
            let operands: Parts = op
                .operands
                .iter()
                .map(|&value| self.registers.lane(&values[value], function.ty(value), lane))
                .collect();
            lanes.push(compute(self, &operands)?);
        }
        Some(self.registers.pack(&lanes, ty))
    }

    /// The name of an instruction or intrinsic, with its `.ftz` only if subnormals may be flushed.
    pub(super) fn flushing(&self, name: &str) -> String {
        if self.options.flush_subnormals { name.into() } else { name.replace(".ftz", "") }
    }

    /// A pure instruction whose result comes first. Registers are named by their types.
    pub(super) fn instruction(&self, name: &str, result: Ty, operands: &[Val]) -> Val {
        let inputs: String = operands.iter().map(|operand| format!(",{}", self.constraint(operand.ty()))).collect();
        let places: String = (1..=operands.len()).map(|index| format!(", ${index}")).collect();
        let constraints = format!("={}{inputs}", self.constraint(result));
        self.ll.asm(&format!("{name} $0{places};"), &constraints, &[result], operands, true)[0]
    }

    pub(super) fn constraint(&self, ty: Ty) -> char {
        match ty.bits() {
            _ if ty == self.ll.f32() => 'f',
            _ if ty == self.ll.f64() => 'd',
            1 => 'b',
            16 => 'h',
            32 => 'r',
            _ => 'l',
        }
    }

    /// Conversions to and from 16- and 8-bit floats, two lanes to an instruction.
    fn convert_pairs(&mut self, op: &OpData, values: &Table) -> Option<Parts> {
        let OpKind::Cast(cast @ (CastOp::Float | CastOp::FloatTowardZero)) = op.kind else { return None };
        let (from, ty) = (self.function.elem(op.operands[0]), self.function.ty(op.results[0]));
        let (to, nearest) = (ty.elem, cast == CastOp::Float);
        let name = |elem: Scalar| elem.name().trim_start_matches("f8");
        let instruction = match (from, to) {
            (F32, F16 | BF16) if ty.shape.count() > 1 => {
                format!("cvt.{}.{to}x2.f32", if nearest { "rn" } else { "rz" })
            }
            _ if !self.target.fp8 => return None,
            (F32, F8E4M3 | F8E5M2) if nearest => format!("cvt.rn.satfinite.{}x2.f32", name(to)),
            (F16, F8E4M3 | F8E5M2) if nearest => format!("cvt.rn.satfinite.{}x2.f16x2", name(to)),
            (F8E4M3 | F8E5M2, F16) => format!("cvt.rn.f16x2.{}x2", name(from)),
            _ => return None,
        };
        if (from.is_fp8() || to.is_fp8()) && self.target.arch() == "sm_89" {
            self.require_version(81);
        }
        let (source, pair) = (&values[op.operands[0]], self.ll.int(2 * to.bits()));
        let pairs: Vec<Val> = if from == F32 {
            let high = |lanes: &[Val]| lanes.get(1).copied().unwrap_or(self.ll.f32().zero());
            source.chunks(2).map(|lanes| self.instruction(&instruction, pair, &[high(lanes), lanes[0]])).collect()
        } else {
            let sources = self.registers.regroup(source, 2 * from.bits());
            sources.iter().map(|&source| self.instruction(&instruction, pair, &[source])).collect()
        };
        if to.is_fp8() {
            self.registers.note_byte_pairs(&pairs);
        }
        Some(self.registers.assemble(&pairs, ty))
    }

    /// The ops that treat packed lanes together.
    fn on_whole_registers(&mut self, op: &OpData, values: &Table) -> Option<Parts> {
        use BinaryOp::*;
        let (ll, ty) = (self.ll, self.function.ty(op.results[0]));
        let register = ll.int(packed_bits(ty)?);
        let view = match op.kind {
            OpKind::Select => {
                let conditions = &values[op.operands[0]];
                let condition = conditions.iter().all(|&lane| lane == conditions[0]).then_some(conditions[0])?;
                let pairs = values[op.operands[1]].iter().zip(&values[op.operands[2]]);
                return Some(pairs.map(|(&if_true, &if_false)| ll.select(condition, if_true, if_false)).collect());
            }
            OpKind::Binary(And | Or | Xor) => register,
            OpKind::Binary(FAdd | FSub | FMul | FMin | FMax | FMinNan | FMaxNan)
            | OpKind::Unary(UnaryOp::FNeg | UnaryOp::FAbs)
            | OpKind::Fma
                if ty.elem.bits() == 16 =>
            {
                self.registers.scalar(ty.elem).vector(2)
            }
            _ => return None,
        };
        let compute = |index| {
            let operands: Parts = op.operands.iter().map(|&value| ll.bitcast(values[value][index], view)).collect();
            Some(ll.bitcast(self.arithmetic.elementwise(&op.kind, &operands, ty.elem, ty.elem, view)?, register))
        };
        (0..values[op.operands[0]].len()).map(compute).collect()
    }

    fn on_scalars(&mut self, kind: &OpKind, operands: &[Val], from: Scalar, to: Scalar) -> Option<Val> {
        use {BinaryOp::*, UnaryOp::*};
        let (ll, result) = (self.ll, self.registers.scalar(to));
        let special = match (kind, from, operands) {
            (&OpKind::PtrAdd { scale }, Scalar::SHARED_PTR, &[address, offset]) => {
                let bytes = ll.op_imm(Opcode::LLVMMul, ll.resize(offset, 32, true), scale.into());
                Some(ll.op(Opcode::LLVMAdd, address, bytes))
            }
            // LLVM finds this instruction only when it optimises.
            (&OpKind::PtrAdd { scale }, _, &[pointer, offset])
                if offset.ty().bits() == 32 && !offset.is_constant() && scale < 1 << 31 =>
            {
                let bytes =
                    ll.asm(&format!("mul.wide.s32 $0, $1, {scale};"), "=l,r", &[ll.int(64)], &[offset], true)[0];
                Some(ll.offset(pointer, bytes, 1))
            }
            (&OpKind::Cast(cast), _, &[value]) => self.convert(cast, value, from, to),
            (OpKind::Unary(Exp), F32, &[value]) => {
                let power = ll.op(Opcode::LLVMFMul, value, result.float(std::f32::consts::LOG2_E.into()));
                Some(ll.apply("llvm.nvvm.ex2.approx", &[power]))
            }
            (OpKind::Unary(Exp2), F32, _) => Some(ll.apply(&self.flushing("llvm.nvvm.ex2.approx.ftz"), operands)),
            (OpKind::Unary(SqrtApprox), F32, _) => {
                Some(ll.intrinsic(&self.flushing("llvm.nvvm.sqrt.approx.ftz.f"), &[], operands))
            }
            (OpKind::Unary(Rsqrt), F32, _) => {
                Some(ll.intrinsic(&self.flushing("llvm.nvvm.rsqrt.approx.ftz.f"), &[], operands))
            }
            (OpKind::Binary(FDivApprox), F32, _) => Some(ll.intrinsic("llvm.nvvm.div.full", &[], operands)),
            // PTX's shifts clamp their amount, as the IR's do.
            // They take only 32 bits of it, and LLVM would drop the test of the others.
            (OpKind::Binary(shift @ (Shl | ShrU | ShrS)), I64, &[value, by]) if !by.is_constant() => {
                let name = match shift {
                    Shl => "shl.b64",
                    ShrU => "shr.u64",
                    _ => "shr.s64",
                };
                let clamped = ll.resize(ll.apply("llvm.umin", &[by, result.constant(64)]), 32, false);
                Some(self.instruction(name, result, &[value, clamped]))
            }
            (OpKind::Binary(Shl), I32, [_, by]) if !by.is_constant() => {
                Some(self.instruction("shl.b32", result, operands))
            }
            (OpKind::Binary(ShrU), I32, [_, by]) if !by.is_constant() => {
                Some(self.instruction("shr.u32", result, operands))
            }
            (OpKind::Binary(ShrS), I32, [_, by]) if !by.is_constant() => {
                Some(self.instruction("shr.s32", result, operands))
            }
            _ => None,
        };
        special.or_else(|| self.arithmetic.elementwise(kind, operands, from, to, result))
    }

    /// The conversions that only a GPU has, or that it has a better way to do.
    fn convert(&self, cast: CastOp, value: Val, from: Scalar, to: Scalar) -> Option<Val> {
        use CastOp::*;
        let (ll, result) = (self.ll, self.registers.scalar(to));
        let sign = if matches!(cast, FloatToSigned | SignedToFloat) { 's' } else { 'u' };
        let to_half = |name: String, value| ll.bitcast(self.instruction(&name, ll.int(16), &[value]), result);
        Some(match (cast, from, to) {
            (Float | FloatTowardZero, BF16, F32) => {
                let bits = match self.registers.origin(value) {
                    Some((whole, 0)) => ll.op_imm(Opcode::LLVMShl, whole, 16),
                    Some((whole, _)) => ll.op_imm(Opcode::LLVMAnd, whole, 0xffff_0000),
                    None => ll.op_imm(Opcode::LLVMShl, ll.resize(ll.to_bits(value), 32, false), 16),
                };
                ll.bitcast(bits, result)
            }
            (Float | FloatTowardZero, F16, F32 | F64) => ll.cast(Opcode::LLVMFPExt, value, result),
            (Float, F32, F16 | BF16) | (Float, F64, F16) => ll.cast(Opcode::LLVMFPTrunc, value, result),
            (FloatTowardZero, F32, F16 | BF16) | (FloatTowardZero, F64, F16) => {
                to_half(format!("cvt.rz.{to}.{from}"), value)
            }
            (FloatTowardZero, F64, F32) => self.instruction("cvt.rz.f32.f64", result, &[value]),
            // These saturate, and all but the 64-bit forms turn NaN into zero.
            (FloatToSigned | FloatToUnsigned, F32, I32) => {
                self.instruction(&format!("cvt.rzi.{sign}32.f32"), result, &[value])
            }
            (FloatToSigned | FloatToUnsigned, F32, I8 | I16) => ll.resize(
                self.instruction(&format!("cvt.rzi.{sign}{}.f32", to.bits()), ll.int(32), &[value]),
                to.bits(),
                false,
            ),
            (FloatToSigned | FloatToUnsigned, F32 | F64, I64) => {
                let saturated = self.instruction(&format!("cvt.rzi.{sign}64.{from}"), result, &[value]);
                ll.select(ll.fcmp(crate::llvm::Float::LLVMRealUNO, value, value), result.zero(), saturated)
            }
            _ => return None,
        })
    }
}
