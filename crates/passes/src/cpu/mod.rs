//! The CPU back end: tile IR to loops over native vectors.
//!
//! Most tiles are never stored. [`plan`] picks those that are, and the rest are *lazy*: each op that needs elements (a
//! store, a reduction, filling a buffer) becomes one loop [`nest`] that computes them on the spot, a vector at a time.

mod access;
mod buffer;
mod bytes;
mod control;
mod dot;
mod evaluate;
mod forecast;
mod limits;
mod lookahead;
mod lowering;
mod microkernel;
mod nest;
mod overview;
mod pending;
mod plain;
mod plan;
mod prepare;
mod rearrange;
mod reduce;
mod replay;
mod scratch;
mod slope;
mod spaced;
mod streaming;
mod strides;
mod term;
mod transpose;
mod trim;
mod waiting;

use kernelc_ir::{CpuTarget, Function, OpKind};

use crate::{LowerError, eliminate_dead_code, expand_blocks, numerics, widen_narrow_sums};

/// Lowers optimised tile IR to loop IR.
pub fn lower(source: &Function, target: &CpuTarget) -> Result<Function, LowerError> {
    let ops = source.ops_within(source.body);
    if let Some(&op) = ops.iter().find(|&&op| matches!(source[op].kind, OpKind::InlineAsm { .. })) {
        let message = "inline assembly is written for a GPU and cannot run on the CPU";
        return Err(LowerError::Unsupported(source.diagnostic(source[op].loc, message)));
    }
    let mut tiles = crate::printing::print_coordinates(expand_blocks(source));
    tiles = prepare::merge_shifts(&widen_narrow_sums(&tiles));
    if ops.iter().any(|&op| matches!(source[op].kind, OpKind::Dot { .. })) {
        tiles = prepare::widen_dots(&prepare::accumulate_in_dots(&tiles), target);
    }
    eliminate_dead_code(&mut tiles);
    let mut loops = prepare::drop_needless_locks(&lowering::lower(&tiles, target));
    eliminate_dead_code(&mut loops);
    scratch::assign(&numerics::for_cpu(&loops, target))
}
