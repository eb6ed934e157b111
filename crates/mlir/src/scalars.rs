//! Elementwise ops on scalars, guarded so that none gives poison.

use kernelc_ir::{BinaryOp, CastOp, CompareOp, OpData, OpKind, Scalar, UnaryOp, float};

use crate::emit::{Emitter, Val, list, scalar_type, type_of, types_of};
use crate::export::Exporter;

/// The functions of libdevice that the `math` dialect has too.
const IN_DIALECT: &str = "acos acosh asin asinh atan atan2 atanh cbrt cosh log10 log1p pow sinh tan";
/// MLIR has `expm1`, but lowers it to a subtraction that cancels.
const IN_C_LIBRARY: &str = "erfc exp10 expm1 hypot j0 j1 lgamma logb nextafter remainder tgamma y0 y1";

impl<'c> Exporter<'c> {
    pub fn scalar(&self, op: &OpData, operands: &[Val<'c>]) -> Val<'c> {
        let (from, to) = (op.operands.first().map(|&first| self.f.elem(first)), self.f.elem(op.results[0]));
        let from = from.unwrap_or(to);
        match op.kind {
            OpKind::Unary(unary) => self.like(unary_name(unary), operands),
            OpKind::Binary(binary) => self.binary(binary, operands[0], operands[1], to),
            OpKind::Compare(compare) => {
                let [lhs, rhs] = [0, 1].map(|index| self.address(op.operands[index], operands[index]));
                let test = if compare.is_float() { Emitter::compare_floats } else { Emitter::compare_ints };
                test(self, predicate(compare), lhs, rhs)
            }
            OpKind::Cast(CastOp::PtrToInt) => self.address(op.operands[0], operands[0]),
            OpKind::Cast(cast) => self.cast(cast, operands[0], from, to),
            OpKind::Select => self.like("arith.select", operands),
            OpKind::Fma => self.like("math.fma", operands),
            OpKind::PtrAdd { scale } => self.advance(op, operands[0], operands[1], scale),
            OpKind::Libdevice { ref name } => {
                self.call(name, op, operands).unwrap_or_else(|| self.refuse(op, &format!("`{name}`"), scalar_type(to)))
            }
            _ => unreachable!("{:?} is not elementwise", op.kind),
        }
    }

    fn call(&self, name: &str, op: &OpData, operands: &[Val<'c>]) -> Option<Val<'c>> {
        let (symbol, elem) = (name.strip_prefix("__nv_")?, self.f.elem(op.results[0]));
        let stem = match elem {
            Scalar::F32 => symbol.strip_suffix('f')?,
            Scalar::F64 => symbol,
            _ => return None,
        };
        let count = if matches!(stem, "atan2" | "pow" | "hypot" | "nextafter" | "remainder") { 2 } else { 1 };
        (types_of(operands) == vec![elem.name(); count]).then_some(())?;
        let among = |names: &str| names.split(' ').any(|known| known == stem);
        if among(IN_DIALECT) {
            return Some(self.like(&format!("math.{stem}{}", if stem == "pow" { "f" } else { "" }), operands));
        }
        among(IN_C_LIBRARY).then(|| {
            self.imports.borrow_mut().insert(symbol.into(), format!("({}) -> {elem}", list(types_of(operands))));
            self.with("func.call", operands, elem.name(), &[("callee", &format!("@{symbol}"))])
        })
    }

    fn binary(&self, op: BinaryOp, lhs: Val<'c>, rhs: Val<'c>, elem: Scalar) -> Val<'c> {
        use BinaryOp::*;
        let apply = |name: &str, lhs, rhs| self.like(&format!("arith.{name}"), &[lhs, rhs]);
        let constant = |value: i64| self.bits(elem, value as u64);
        if let Some(name) = binary_name(op) {
            return self.like(name, &[lhs, rhs]);
        }
        if elem == Scalar::Bool {
            let [lhs, rhs] = [lhs, rhs].map(|value| self.op("arith.extsi", &[value], "i8"));
            return self.op("arith.trunci", &[self.binary(op, lhs, rhs, Scalar::I8)], "i1");
        }
        let is = |value: i64| self.compare_ints("eq", rhs, constant(value));
        match op {
            MulHiS | MulHiU => {
                let name = if op == MulHiS { "arith.mulsi_extended" } else { "arith.mului_extended" };
                self.append(name, &[lhs, rhs], &types_of(&[lhs, rhs]), &[], Vec::new())[1]
            }
            Shl | ShrU => {
                let in_range = self.compare_ints("ult", rhs, constant(elem.bits().into()));
                self.select(in_range, apply(if op == Shl { "shli" } else { "shrui" }, lhs, rhs), constant(0))
            }
            ShrS => apply("shrsi", lhs, apply("minui", rhs, constant(i64::from(elem.bits()) - 1))),
            DivU | RemU => apply(if op == DivU { "divui" } else { "remui" }, lhs, apply("maxui", rhs, constant(1))),
            _ => {
                let divisor = self.select(apply("ori", is(0), is(-1)), constant(1), rhs);
                let quotient = apply(if matches!(op, DivS | RemS) { "divsi" } else { "floordivsi" }, lhs, divisor);
                match op {
                    DivS | FloorDiv => self.select(is(-1), apply("subi", constant(0), quotient), quotient),
                    _ => apply("subi", lhs, apply("muli", quotient, divisor)),
                }
            }
        }
    }

    pub fn cast(&self, op: CastOp, value: Val<'c>, from: Scalar, to: Scalar) -> Val<'c> {
        use CastOp::*;
        let name = match op {
            FloatToSigned | FloatToUnsigned => return self.float_to_int(value, from, to, op == FloatToSigned),
            _ if type_of(value) == scalar_type(to) => return value,
            Trunc => "arith.trunci",
            Sext => "arith.extsi",
            Zext => "arith.extui",
            Float | FloatTowardZero if to.bits() > from.bits() => "arith.extf",
            // Narrowing toward zero has been expanded.
            Float | FloatTowardZero => "arith.truncf",
            SignedToFloat => "arith.sitofp",
            UnsignedToFloat => "arith.uitofp",
            Bitcast | PtrToInt | IntToPtr => "arith.bitcast",
        };
        self.op(name, &[value], scalar_type(to))
    }

    fn float_to_int(&self, value: Val<'c>, from: Scalar, to: Scalar, signed: bool) -> Val<'c> {
        let largest = to.mask() >> u32::from(signed);
        let limit = 2f64.powi(largest.count_ones() as i32);
        let (smallest, floor) = if signed { (!largest, -limit) } else { (0, 0.0) };
        let test =
            |predicate, bound| self.compare_floats(predicate, value, self.bits(from, float::encode(from, bound)));
        let mut result = self.op(if signed { "arith.fptosi" } else { "arith.fptoui" }, &[value], scalar_type(to));
        result = self.select(test("oge", limit), self.bits(to, largest), result);
        result = self.select(test("ole", floor), self.bits(to, smallest), result);
        self.select(test("uno", 0.0), self.bits(to, 0), result)
    }
}

fn unary_name(op: UnaryOp) -> &'static str {
    use UnaryOp::*;
    match op {
        Abs => "math.absi",
        LeadingZeros => "math.ctlz",
        Popcount => "math.ctpop",
        ReverseBits => "llvm.intr.bitreverse",
        FNeg => "arith.negf",
        FAbs => "math.absf",
        Floor => "math.floor",
        Ceil => "math.ceil",
        RoundZero => "math.trunc",
        RoundEven => "math.roundeven",
        Sqrt | SqrtApprox => "math.sqrt",
        Rsqrt => "math.rsqrt",
        Exp => "math.exp",
        Exp2 => "math.exp2",
        Log => "math.log",
        Log2 => "math.log2",
        Sin => "math.sin",
        Cos => "math.cos",
        Tanh => "math.tanh",
        Erf => "math.erf",
    }
}

/// `None` if the op needs more than one of MLIR's.
fn binary_name(op: BinaryOp) -> Option<&'static str> {
    use BinaryOp::*;
    Some(match op {
        Add => "arith.addi",
        Sub => "arith.subi",
        Mul => "arith.muli",
        And => "arith.andi",
        Or => "arith.ori",
        Xor => "arith.xori",
        MinS => "arith.minsi",
        MaxS => "arith.maxsi",
        MinU => "arith.minui",
        MaxU => "arith.maxui",
        FAdd => "arith.addf",
        FSub => "arith.subf",
        FMul => "arith.mulf",
        FDiv | FDivApprox => "arith.divf",
        FRem => "arith.remf",
        FMin => "arith.minnumf",
        FMax => "arith.maxnumf",
        FMinNan => "arith.minimumf",
        FMaxNan => "arith.maximumf",
        CopySign => "math.copysign",
        FScale => unreachable!("numerics expands it"),
        MulHiS | MulHiU | DivS | DivU | RemS | RemU | FloorDiv | FloorMod | Shl | ShrS | ShrU => return None,
    })
}

fn predicate(op: CompareOp) -> &'static str {
    use CompareOp::*;
    match op {
        Eq => "eq",
        Ne => "ne",
        LtS => "slt",
        LeS => "sle",
        LtU => "ult",
        LeU => "ule",
        FEq => "oeq",
        FNe => "une",
        FLt => "olt",
        FLe => "ole",
    }
}
