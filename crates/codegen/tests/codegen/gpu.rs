//! What thread IR assembles to.

use kernelc_codegen::{Options, compile_gpu};
use kernelc_ir::Scalar::*;
use kernelc_ir::launch::{Formula, TensorMap};
use kernelc_ir::*;

use crate::harness::*;

/// A kernel of 384 threads with a pointer and a tensor map.
fn kernel(body: impl FnOnce(&mut Builder, Value)) -> Function {
    let mut empty = Builder::new("kernel", Stage::Thread { threads: 384 });
    pointer_param(&mut empty);
    let mut empty = empty.finish();
    let (base, extents) = (Formula::Argument(0), vec![Formula::Const(64)]);
    let map = TensorMap { element_bytes: 2, base, extents, strides: Vec::new(), tile: vec![64], swizzle_bytes: 0 };
    empty.needs.tensor_maps.push(map);
    empty.scratch_bytes = 32768;
    let mut b = Builder::like(&empty, empty.stage);
    let pointer = b.param_values()[0];
    body(&mut b, pointer);
    b.finish()
}

/// Values that the compiler cannot know.
fn unknown(b: &mut Builder, pointer: Value, types: &[Scalar]) -> Vec<Value> {
    let load = |&elem: &Scalar| {
        let (always, other) = (b.bool(true), b.bits(if elem == Bool { I8 } else { elem }, 0));
        let kind = OpKind::VecLoad { align: 8, access: Access { volatile: true, ..Access::default() } };
        let value = b.op(kind, &[pointer, always, other], b.ty(other));
        if elem == Bool { b.resize(value, Bool, false) } else { value }
    };
    types.iter().map(load).collect()
}

fn keep(b: &mut Builder, pointer: Value, values: &[Value]) {
    for &value in values {
        let (always, value) = (b.bool(true), if b.elem(value) == Bool { b.resize(value, I8, false) } else { value });
        let kind = OpKind::VecStore { align: 8, access: Access { volatile: true, ..Access::default() } };
        b.effect(kind, &[pointer, value, always]);
    }
}

fn use_op(b: &mut Builder, pointer: Value, op: GpuOp) {
    let operands = unknown(b, pointer, &op.signature().map_or(vec![F32, I32], |(operands, _)| operands));
    let results = b.gpu(op, &operands);
    keep(b, pointer, &results);
}

fn matrix_types() -> Vec<MatrixTypes> {
    let triples = [(F16, F16, F32), (F16, F16, F16), (BF16, BF16, F32), (F32, F32, F32), (I8, I8, I32)];
    let fp8 = [(F8E4M3, F8E5M2, F32), (F8E5M2, F8E4M3, F16)];
    triples.into_iter().chain(fp8).map(|(a, b, accumulator)| MatrixTypes { a, b, accumulator }).collect()
}

#[test]
fn every_primitive_assembles_or_is_refused() {
    use GpuOp::*;
    let mut portable = vec![
        ThreadId,
        Shuffle(ShuffleMode::Xor),
        Shuffle(ShuffleMode::Index),
        SyncWarp,
        Elect,
        BarrierSync { threads: 128 },
        BarrierArrive { threads: 256 },
        GridWait,
        GridRelease,
        Mma(MatrixTypes { a: F64, b: F64, accumulator: F64 }),
        LoadMatrix { count: 1, transpose: false },
        LoadMatrix { count: 4, transpose: true },
        CopyAsync { bytes: 4 },
        CopyAsync { bytes: 16 },
        CopyCommit,
        CopyWait { pending: 2 },
    ];
    let mut hopper = vec![
        StoreMatrix { count: 1, transpose: false },
        StoreMatrix { count: 4, transpose: true },
        WgmmaFence,
        WgmmaCommit,
        WgmmaWait { pending: 1 },
        ProxyFence,
        MbarrierInit { count: 2 },
        MbarrierInitFence,
        MbarrierArrive,
        MbarrierExpect,
        MbarrierWait,
        MbarrierWait,
        MbarrierInvalidate,
        TensorMap(0),
        TensorMapPrefetch,
        TensorLoad { rank: 1 },
        TensorLoad { rank: 5 },
        TensorStore { rank: 2 },
        BulkCommit,
        BulkWait { pending: 0, read: true },
    ];
    for types in matrix_types() {
        (if types.a.is_fp8() { &mut hopper } else { &mut portable }).push(Mma(types));
        let transpose_b = types.a.bits() == 16;
        hopper.push(Wgmma { types, n: 8, a_in_registers: true, transpose_a: false, transpose_b });
        hopper.push(Wgmma { types, n: 48, a_in_registers: false, transpose_a: transpose_b, transpose_b: false });
    }
    let using = |ops: &[GpuOp]| kernel(|b, pointer| ops.iter().for_each(|&op| use_op(b, pointer, op)));
    assert!(assemble(&using(&portable), &GpuTarget::SM_80).0.contains(".version 8.0"));
    assemble(&using(&[&portable[..], &hopper].concat()), &GpuTarget::SM_90);
    for op in hopper {
        let error = compile_gpu(&using(&[op]), &GpuTarget::SM_80, &Options::default()).unwrap_err();
        assert!(error.message.ends_with("is not supported on sm_80"), "{error}");
    }
}

/// A producer warpgroup that feeds two consumers, each with one group of `wgmma`s in flight across its loop.
#[test]
fn a_specialised_pipeline_is_not_serialised() {
    use GpuOp::*;
    let function = kernel(|b, pointer| {
        let [count, role] = unknown(b, pointer, &[I32, I32])[..] else { unreachable!() };
        let (zero, always, scratch) = (b.i32(0), b.bool(true), b.op(OpKind::Scratch, &[], Scalar::SHARED_PTR));
        let role = b.gpu(Shuffle(ShuffleMode::Index), &[role, zero])[0];
        let produces = b.compare_imm(CompareOp::Eq, role, 0);
        let produce = |b: &mut Builder| {
            b.gpu(SetRegisters { count: 40, increase: false }, &[]);
            b.for_loop(count, &[], |b, index, _| {
                let (map, elected, tile) =
                    (b.gpu(TensorMap(0), &[])[0], b.gpu(Elect, &[])[0], b.ptr_add_bytes(scratch, 1024));
                b.gpu(TensorLoad { rank: 1 }, &[map, tile, scratch, index, elected])
            })
        };
        let consume = |b: &mut Builder| {
            b.gpu(SetRegisters { count: 232, increase: true }, &[]);
            let initial = [b.float(F32, 0.0); 192];
            let sums = b.for_loop(count, &initial, |b, index, sums| {
                b.gpu(MbarrierWait, &[scratch, index]);
                let (mut sums, base) = (b.gpu(WgmmaFence, sums), b.resize(index, I64, false));
                for step in 0..4 {
                    for half in sums.chunks_mut(96) {
                        let (types, descriptor) = (matrix_types()[0], b.binary_imm(BinaryOp::Add, base, 2 * step));
                        let op = Wgmma { types, n: 192, a_in_registers: false, transpose_a: false, transpose_b: true };
                        half.copy_from_slice(&b.gpu(op, &[&[descriptor, descriptor, always], &*half].concat()));
                    }
                }
                b.gpu(WgmmaCommit, &[]);
                b.gpu(WgmmaWait { pending: 1 }, &sums)
            });
            let sums = b.gpu(WgmmaWait { pending: 0 }, &sums);
            keep(b, pointer, &sums);
            Values::new()
        };
        b.if_else(produces, produce, consume);
    });
    let (ptx, cubin) = assemble(&function, &GpuTarget::SM_90);
    assert!(ptx.contains(".maxnreg 168") && ptx.contains(".param .align 64 .b8 kernel_param_1[128]"), "{ptx}");
    for complaint in ["Potential Performance Loss", "injected", "ignored"] {
        assert!(!cubin.log.contains(complaint), "{}", cubin.log);
    }
    assert_eq!((cubin.registers, cubin.spilled_bytes), (168, 0), "{}", cubin.log);
}
