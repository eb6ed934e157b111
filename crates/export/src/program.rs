//! Formulas as the flat programs that `crates/bundle/c/program.c` evaluates. Equal parts are computed once.

use kernelc_ir::launch::Formula;
use kernelc_ir::{BinaryOp, CastOp, CompareOp, Scalar, UnaryOp};
use rustc_hash::FxHashMap;

/// In the order of the runtime's, since the numbers are part of the format. `tests/formulas.rs` holds both to that.
#[derive(Clone, Copy)]
#[rustfmt::skip]
enum Op {
    Const, Argument, Grid,
    Below, Always, Require, Trunc, Sext, Zext,
    FromSigned, ToSigned, FromF32, Floor, Ceil, Log2, FAbs,
    Add, Sub, Mul, MulHiS, MulHiU, DivS, DivU, RemS, RemU, FloorDiv,
    FloorMod, And, Or, Xor, Shl, ShrS, ShrU, MinS, MaxS, MinU, MaxU,
    Eq, Ne, LtS, LeS, LtU, LeU,
    FAdd, FSub, FMul, FDiv, FMin, FMax, FEq, FNe, FLt, FLe,
    Select,
}

/// The runtime's op of the same name, if it is one of these.
macro_rules! same_name {
    ($op:expr, $kind:ident: $($name:ident)*) => {
        match $op {
            $($kind::$name => Some(Op::$name),)*
            #[allow(unreachable_patterns)]
            _ => None,
        }
    };
}

/// Its op and width, then three operands.
type Node = [u32; 4];

pub struct Program<'a> {
    pub nodes: Vec<Node>,
    params: &'a [Scalar],
    known: FxHashMap<Node, u32>,
}

impl<'a> Program<'a> {
    pub fn new(params: &'a [Scalar]) -> Program<'a> {
        Program { nodes: Vec::new(), params, known: FxHashMap::default() }
    }

    /// The node that holds the formula's bits.
    pub fn add(&mut self, formula: &Formula) -> Result<u32, String> {
        self.value(formula, self.width_of(formula).unwrap_or(64))
    }

    /// Stops the program with this message unless the condition holds.
    pub fn require(&mut self, condition: &Formula, message: u32) -> Result<(), String> {
        let condition = self.add(condition)?;
        self.node(Op::Require, 1, [condition, message, 0]);
        Ok(())
    }

    /// Makes an i64 formula the last node.
    pub fn ending_with(mut self, formula: &Formula) -> Result<Self, String> {
        let value = self.value(formula, 64)?;
        self.nodes.push([Op::Sext as u32 | 64 << 8, value, 0, 0]);
        Ok(self)
    }

    fn node(&mut self, op: Op, width: u32, [a, b, c]: [u32; 3]) -> u32 {
        *self.known.entry([op as u32 | width << 8, a, b, c]).or_insert_with_key(|&node| {
            self.nodes.push(node);
            self.nodes.len() as u32 - 1
        })
    }

    /// `None` for a formula that takes its width from where it is used.
    fn width_of(&self, formula: &Formula) -> Option<u32> {
        Some(match formula {
            Formula::Const(_) => return None,
            Formula::Argument(position) => self.params[*position as usize].bits(),
            Formula::Grid(_) => 32,
            Formula::Unary(..) => 64,
            Formula::Binary(_, ty, _) | Formula::Cast { to: ty, .. } => ty.bits(),
            Formula::Compare(..) | Formula::Always(_) => 1,
            Formula::Select(parts) => return self.width_of(&parts[1]).max(self.width_of(&parts[2])),
            Formula::Below(count) => return self.width_of(count),
        })
    }

    /// The formula's zero-extended bits, read at `width`.
    fn value(&mut self, formula: &Formula, width: u32) -> Result<u32, String> {
        let unsupported =
            |what: &dyn std::fmt::Debug, ty| format!("a bundle's launch plan cannot compute {what:?} of {ty}");
        let mut binary = |op: Option<Op>, what, ty: Scalar, sides: &[Formula; 2]| {
            let op = op.filter(|_| !ty.is_float() || ty == Scalar::F64).ok_or_else(|| unsupported(what, ty))?;
            Ok::<_, String>((op, [self.value(&sides[0], ty.bits())?, self.value(&sides[1], ty.bits())?, 0]))
        };
        let (own_width, (op, operands)) = match formula {
            Formula::Binary(op, ty, sides) => {
                let same = same_name!(op, BinaryOp: Add Sub Mul MulHiS MulHiU DivS DivU RemS RemU FloorDiv FloorMod And
                    Or Xor Shl ShrS ShrU MinS MaxS MinU MaxU FAdd FSub FMul FDiv FMin FMax);
                (ty.bits(), binary(same, op, *ty, sides)?)
            }
            Formula::Compare(op, ty, sides) => {
                (1, binary(same_name!(op, CompareOp: Eq Ne LtS LeS LtU LeU FEq FNe FLt FLe), op, *ty, sides)?)
            }
            Formula::Unary(op, value) => {
                let same = same_name!(op, UnaryOp: Floor Ceil Log2 FAbs).ok_or_else(|| unsupported(op, Scalar::F64))?;
                (64, (same, [self.value(value, 64)?, 0, 0]))
            }
            &Formula::Cast { op, from, to, ref value } => {
                let same = match (op, from, to) {
                    (CastOp::SignedToFloat, _, Scalar::F64) => Op::FromSigned,
                    (CastOp::FloatToSigned, Scalar::F64, Scalar::I64) => Op::ToSigned,
                    (CastOp::Float, Scalar::F32, Scalar::F64) => Op::FromF32,
                    (CastOp::PtrToInt | CastOp::IntToPtr | CastOp::Bitcast, ..) => Op::Sext,
                    _ => same_name!(op, CastOp: Trunc Sext Zext).ok_or_else(|| unsupported(&op, from))?,
                };
                (to.bits(), (same, [self.value(value, from.bits())?, 0, 0]))
            }
            Formula::Const(bits) => (width, (Op::Const, [*bits as u32, (bits >> 32) as u32, 0])),
            Formula::Argument(position) => (width, (Op::Argument, [*position, 0, 0])),
            Formula::Grid(axis) => (width, (Op::Grid, [(*axis).into(), 0, 0])),
            Formula::Select(parts) => {
                let operands = [self.add(&parts[0])?, self.value(&parts[1], width)?, self.value(&parts[2], width)?];
                (width, (Op::Select, operands))
            }
            Formula::Below(count) => (width, (Op::Below, [self.value(count, width)?, 0, 0])),
            Formula::Always(condition) => (1, (Op::Always, [self.value(condition, 1)?, 0, 0])),
        };
        let own = self.node(op, own_width, operands);
        let resize = if own_width < width { Op::Zext } else { Op::Trunc };
        Ok(if own_width == width { own } else { self.node(resize, width, [own, 0, 0]) })
    }
}
