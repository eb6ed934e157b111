//! Checks a function's launch needs, so that evaluating them cannot panic.

use super::signature::{Checked, ensure};
use crate::launch::Formula;
use crate::{Function, UnaryOp, eval};

pub(super) fn check(function: &Function) -> Checked {
    let arguments = function.params.len();
    for map in &function.needs.tensor_maps {
        let rank = map.extents.len();
        ensure!((1..=5).contains(&rank), "a tensor map has 1 to 5 axes, not {rank}");
        let complete = map.tile.len() == rank && map.strides.len() == rank - 1;
        ensure!(complete, "a tensor map of rank {rank} has {rank} tile extents and {} strides", rank - 1);
        let mut formulas = [&map.base].into_iter().chain(&map.extents).chain(&map.strides);
        formulas.try_for_each(|each| formula(each, arguments))?;
    }
    if let Some(relay) = &function.needs.relay {
        ensure!(function.needs.persistent, "only a persistent launch has a relay");
        formula(&relay.iterations, arguments)?;
    }
    function.needs.guards.iter().try_for_each(|guard| formula(guard, arguments))
}

fn formula(node: &Formula, arguments: usize) -> Checked {
    let (float, ty, sides) = match node {
        Formula::Const(_) => return Ok(()),
        Formula::Argument(index) => {
            ensure!((*index as usize) < arguments, "a formula reads argument {index} of {arguments}");
            return Ok(());
        }
        Formula::Grid(axis) => {
            ensure!(*axis < 3, "a formula reads axis {axis} of the grid, which has 3");
            return Ok(());
        }
        Formula::Cast { op, from, to, value } => {
            ensure!(eval::cast_is_legal(*op, *from, *to), "a formula cannot {op:?} from {from} to {to}");
            return formula(value, arguments);
        }
        Formula::Unary(op, value) => {
            let is_known = matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Log2 | UnaryOp::FAbs);
            ensure!(is_known, "a formula cannot take {op:?}");
            return formula(value, arguments);
        }
        Formula::Select(parts) => return parts.iter().try_for_each(|part| formula(part, arguments)),
        Formula::Below(inner) | Formula::Always(inner) => return formula(inner, arguments),
        Formula::Binary(op, ty, sides) => (op.is_float(), ty, sides),
        Formula::Compare(op, ty, sides) => (op.is_float(), ty, sides),
    };
    ensure!(float == ty.is_float(), "a formula applies an op to {ty}, which it does not take");
    sides.iter().try_for_each(|side| formula(side, arguments))
}
