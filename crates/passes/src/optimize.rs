//! The optimisations of tile IR that every target gets.

use kernelc_ir::{BinaryOp, Function, OpKind, Values, rewrite_ops};

use crate::analysis::Analysis;
use crate::dead_code::eliminate_dead_code;
use crate::induction::close_inductions;
use crate::uniform::carry_scalars;

/// Folds, shares and hoists pure ops, closes inductions, and removes what is unused.
pub fn optimize(f: &Function) -> Function {
    // Copying first dissolves the branches and loops that constants decide, which hide inductions.
    let mut f = rewrite_ops(f, |_, _, _| None);
    eliminate_dead_code(&mut f);
    let f = carry_scalars(&f).unwrap_or(f);
    let mut f = use_ranges(&close_inductions(&f));
    eliminate_dead_code(&mut f);
    f
}

/// Replaces integers that can have only one value, and signed divisions of numbers that are never negative.
fn use_ranges(f: &Function) -> Function {
    use BinaryOp::*;
    let analysis = Analysis::of(f);
    rewrite_ops(f, |b, op, operands| {
        let data = &f[op];
        let &[result] = &data.results[..] else { return None };
        if !data.kind.is_elementwise() || !f.elem(result).is_int() {
            return None;
        }
        let range = |index: usize| analysis.range(data.operands[index]);
        let natural = || range(0).low >= 0 && range(1).low >= 0;
        let simpler = match data.kind {
            _ if let Some(only) = analysis.range(result).as_point() => b.int(f.ty(result), only),
            OpKind::Binary(RemS | RemU | FloorMod) if natural() && range(0).high < range(1).low => operands[0],
            OpKind::Binary(kind) if let Some(unsigned) = kind.unsigned_division().filter(|_| natural()) => {
                b.binary(unsigned, operands[0], operands[1])
            }
            _ => return None,
        };
        Some(Values::from_slice(&[simpler]))
    })
}
