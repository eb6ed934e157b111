//! Computes one element of a tile from the program's scalars alone, wherever those are in scope. Unlike a nest, it needs
//! nothing stored, and can run ahead of the op that defines the tile.

use kernelc_ir::{BinaryOp, Effect, OpKind, Scalar, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

use super::lowering::{Home, Lowering};
use super::strides::LONGEST_CHAIN;
use super::term::Term;

#[derive(Default)]
pub(super) struct Replay {
    /// The i64 coordinates of the element.
    pub index: Values,
    /// Scalars of the tile program that are taken to have other values.
    pub replaced: FxHashMap<Value, Value>,
    /// The replaced scalars that have been used.
    pub used: FxHashSet<Value>,
    /// Whether clamps are taken to change nothing.
    pub unclamped: bool,
    pub known: FxHashMap<Term, Value>,
}

impl Lowering<'_> {
    pub fn replay(&mut self, term: Term, replay: &mut Replay) -> Option<Value> {
        self.replay_from(term, replay, 0)
    }

    fn replay_from(&mut self, term: Term, replay: &mut Replay, depth: u32) -> Option<Value> {
        if let Some(&value) = replay.replaced.get(&term.value) {
            replay.used.insert(term.value);
            return Some(value);
        }
        if let Some(&value) = replay.known.get(&term) {
            return Some(value);
        }
        let f = self.f;
        let op = f.producer(term.value).filter(|op| op.kind.effect() == Effect::Pure && depth < LONGEST_CHAIN);
        let value = match op.map(|op| &op.kind) {
            Some(OpKind::Iota) => {
                let zero = self.index(0);
                let index = term.view[0].axis.map_or(zero, |axis| replay.index[usize::from(axis)]);
                let index = self.b.resize(index, Scalar::I32, false);
                self.b.binary_imm(BinaryOp::Add, index, term.view[0].offset.into())
            }
            Some(OpKind::Hint { .. }) => self.replay_from(term.operand(f, 0), replay, depth + 1)?,
            Some(_) if let Some(passed) = self.strides.clamp(term.value).filter(|_| replay.unclamped) => {
                self.replay_from(term.operand(f, passed), replay, depth + 1)?
            }
            Some(kind) if kind.is_elementwise() || op?.operands.is_empty() => {
                let operands = term.operands(f).map(|operand| self.replay_from(operand, replay, depth + 1));
                let operands: Values = operands.collect::<Option<_>>()?;
                self.b.op(kind.clone(), &operands, f.elem(term.value))
            }
            _ => match self.homes[term.value] {
                Home::Scalar(scalar) if self.b.in_scope(scalar) => scalar,
                _ => return None,
            },
        };
        replay.known.insert(term, value);
        Some(value)
    }
}
