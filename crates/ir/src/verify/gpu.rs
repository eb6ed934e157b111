//! The attributes, operands and results of the primitives of thread IR.

use super::signature::{Checked, Signature, ensure, expect_all, scalar};
use crate::{Function, GpuOp, MatrixTypes, Scalar, Stage, Type};

const WARPGROUP_THREADS: u32 = 128;

pub(super) fn check(function: &Function, op: GpuOp, s: Signature) -> Checked {
    attributes(function, op)?;
    let Some((operands, results)) = op.signature() else {
        s.operands.iter().try_for_each(|&ty| scalar("an operand", ty))?;
        return expect_all("the results", s.results, s.operands);
    };
    let types = |scalars: Vec<Scalar>| scalars.into_iter().map(Type::from).collect::<Vec<_>>();
    expect_all("the operands", s.operands, &types(operands))?;
    expect_all("the results", s.results, &types(results))
}

fn attributes(function: &Function, op: GpuOp) -> Checked {
    use GpuOp::*;
    let Stage::Thread { threads: block } = function.stage else { return Ok(()) };
    if matches!(op, Wgmma { .. } | SetRegisters { .. }) {
        ensure!(block >= WARPGROUP_THREADS, "it needs a warpgroup, but the block has {block} threads");
    }
    if matches!(op, PairSync | MbarrierArriveAt | TensorLoadToPair { .. }) {
        ensure!(function.needs.paired && function.needs.persistent, "it needs blocks that run in pairs");
    }
    match op {
        BarrierSync { threads } | BarrierArrive { threads } => {
            let whole_warps = threads.is_multiple_of(32) && (32..=block).contains(&threads);
            ensure!(whole_warps, "it counts whole warps of the block's {block} threads, not {threads}");
        }
        SetRegisters { count, .. } => {
            let legal = count.is_multiple_of(8) && (24..=256).contains(&count);
            ensure!(legal, "the count is a multiple of 8 from 24 to 256, not {count}");
        }
        Mma(types) if [types.a, types.b, types.accumulator] == [Scalar::F64; 3] => {}
        Mma(types) => matrix_types(types)?,
        LoadMatrix { count, .. } | StoreMatrix { count, .. } => {
            ensure!(matches!(count, 1 | 2 | 4), "it moves 1, 2 or 4 matrices, not {count}");
        }
        CopyAsync { bytes } => ensure!(matches!(bytes, 4 | 8 | 16), "it copies 4, 8 or 16 bytes, not {bytes}"),
        Wgmma { types, n, a_in_registers, transpose_a, transpose_b } => {
            matrix_types(types)?;
            let step = if types.a == Scalar::I8 && n > 32 { 16 } else { 8 };
            ensure!(n.is_multiple_of(step) && (8..=256).contains(&n), "N cannot be {n} for {}", types.a);
            ensure!(types.a.bits() == 16 || !(transpose_a || transpose_b), "it cannot transpose {}", types.a);
            ensure!(!(a_in_registers && transpose_a), "it cannot transpose registers");
        }
        MbarrierInit { count } => ensure!((1..1 << 20).contains(&count), "it cannot count {count} arrivals"),
        Handover => ensure!(function.needs.relay.is_some(), "it needs a launch with a relay"),
        TensorMap(index) => {
            let count = function.needs.tensor_maps.len();
            ensure!((index as usize) < count, "there is no tensor map {index} among {count}");
        }
        TensorLoad { rank } | TensorLoadToPair { rank } | TensorStore { rank } => {
            ensure!((1..=5).contains(&rank), "the rank is 1 to 5, not {rank}")
        }
        _ => {}
    }
    Ok(())
}

fn matrix_types(MatrixTypes { a, b, accumulator }: MatrixTypes) -> Checked {
    use Scalar::*;
    let exists = matches!(
        (a, b, accumulator),
        (F16, F16, F16 | F32)
            | (BF16, BF16, F32)
            | (F32, F32, F32)
            | (I8, I8, I32)
            | (F8E4M3 | F8E5M2, F8E4M3 | F8E5M2, F16 | F32)
    );
    ensure!(exists, "no instruction multiplies {a} by {b} into {accumulator}");
    Ok(())
}
