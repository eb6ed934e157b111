//! What thread IR assembles to.

use kernelc_codegen::{Assembler, Options, compile_gpu};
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
        FunnelShift,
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

fn thread_ir(body: &str) -> Function {
    let header = r#"kernel "9 é" thread 128 scratch 64 (%p "p": ptr, %live "live": bool, %x "x": f32, %i "i": i32)"#;
    parse(&format!("version 1\n@1 = \"dir/é \\\"x\\\".py\" 7:2 in \"k\"\n{header} {{\n{body}\n}}")).unwrap()
}

#[test]
fn a_masked_access_is_one_predicated_instruction() {
    let function = thread_ir(
        "%zero = const 0.0 : bf16 @1
         %other = splat %zero : bf16[8]
         %step = const 512 : i32
         %at = ptr_add(scale:2) %p, %step : ptr
         %v = vec_load(align:16,access:(cache:cg)) %at, %live, %other : bf16[8]
         %wide = float %v : f32[8]
         %half = float %wide : f16[8]
         %twice = fadd %half, %half : f16[8]
         %bytes = float %twice : f8e4m3[8]
         %shared = scratch : shared_ptr
         vec_store(align:8,access:()) %shared, %bytes, %live
         vec_store(align:4,access:(eviction:first)) %p, %bytes, %live",
    );
    let ptx = assemble(&function, &GpuTarget::SM_90).0;
    let count = |text: &str| ptx.matches(text).count();
    let counts = [
        ("ld.global.cg.v4.b32", 1),
        ("+1024]", 1),
        ("cvt.rn.f16x2.f32", 4),
        ("add.f16x2", 4),
        ("e4m3x2.f16x2", 4),
        ("st.shared.v2.b32", 1),
        ("st.global.L1::evict_first.L2::cache_hint.b32", 2),
        (".loc\t1 7 3", 1),
        (".reqntid 128", 1),
        (".entry kernel_9__", 1),
        ("bra", 0),
        // One joins each word of 8-bit floats; nothing else moves bytes.
        ("prmt", 2),
    ];
    assert_eq!(counts.map(|(text, _)| (text, count(text))), counts, "{ptx}");
    let in_process = Assembler::library(u32::MAX).unwrap().assemble(&ptx, &GpuTarget::SM_90).unwrap().unwrap();
    assert!(in_process.bytes.starts_with(b"\x7fELF") && in_process.registers > 0);
}

#[test]
fn options_reach_the_ptx() {
    let function = thread_ir(
        "%square = fmul %x, %x : f32 @1\n%sum = fadd %square, %x : f32\nvec_store(align:4,access:()) %p, %sum, %live",
    );
    let has = |options| {
        let ptx = compile_gpu(&function, &GpuTarget::SM_80, &options).unwrap().text;
        ["fma.rn", "mul.rn", ".loc", ".maxnreg 40"].map(|text| ptx.contains(text))
    };
    assert_eq!(has(Options::default()), [true, false, true, false]);
    let options = Options { fuse_multiply_add: false, line_info: false, max_registers: Some(40), ..Options::default() };
    assert_eq!(has(options), [false, true, false, true]);
}

#[test]
fn atomics_and_reports_assemble() {
    use AtomicOp::*;
    let function = kernel(|b, pointer| {
        let scratch = b.op(OpKind::Scratch, &[], Scalar::SHARED_PTR);
        let settings = [
            (pointer, MemoryOrder::AcqRel, MemoryScope::Device),
            (scratch, MemoryOrder::Relaxed, MemoryScope::Program),
        ];
        for elem in [I8, I16, I32, I64, F16, BF16, F32, F64] {
            let [value, live] = unknown(b, pointer, &[elem, Bool])[..] else { unreachable!() };
            let ops = if elem.is_float() { &[FAdd, Exchange][..] } else { &[Add, And, Or, Xor, MinS, MaxU, Exchange] };
            for (at, order, scope) in settings {
                let mut olds = vec![b.op(OpKind::CompareExchange { order, scope }, &[at, value, value, live], elem)];
                olds.extend(ops.iter().map(|&op| b.op(OpKind::Atomic { op, order, scope }, &[at, value, live], elem)));
                keep(b, pointer, &olds[..2]);
            }
            let (prefix, hex) = ("100% \"".into(), elem.bits() == 16);
            b.effect(OpKind::Print { prefix, hex, signed: 1, coordinates: 0 }, &[value, live, pointer]);
            b.effect(OpKind::Assert { message: "é".into() }, &[live]);
        }
    });
    for target in [GpuTarget::SM_80, GpuTarget::SM_90] {
        let ptx = assemble(&function, &target).0;
        assert!(
            ptx.contains("atom.acq_rel.gpu.global.add.noftz.f16") && ptx.contains("red.relaxed.cta.shared.min.s32")
        );
    }
}

#[test]
fn faulty_inline_assembly_is_an_error() {
    let with = |text: &str, constraints: &str| {
        let asm = format!("inline_asm(text:{text:?},constraints:{constraints:?},pack:1,pure:true)");
        thread_ir(&format!("%y = {asm} %i, %live : i32 @1\nvec_store(align:4,access:()) %p, %y, %live"))
    };
    for (text, constraints) in
        [("selp.b32 $0, ${1}, 0, $2;", "=&r, r, b, ~{memory}"), ("add.s32 $0, $0, $2;", "=r,0,r")]
    {
        assemble(&with(text, constraints), &GpuTarget::SM_80);
    }
    let faults = [
        ("$3", "=r,r,b", "names none of its 3 operands"),
        ("$x", "=r,r,b", "names none"),
        ("${0:w}", "=r,r,b", "names none"),
        ("", "=r,r", "1 outputs and 1 inputs"),
        ("", "=r,v,b", "`v` is not valid"),
        ("", "r,=r,b", "`=r` is not valid"),
        ("", "=r,0,0", "`0` is not valid"),
        ("", "=r,h,b", "i32 does not fit"),
        ("", "=r,n,b", "needs a constant"),
    ];
    for (text, constraints, cause) in faults {
        let error = compile_gpu(&with(text, constraints), &GpuTarget::SM_80, &Options::default()).unwrap_err();
        assert!(error.message.contains(cause) && error.trace[0].line == 7, "{error}");
    }
    let nonsense = compile_gpu(&with("frobnicate $0;", "=r,r,b"), &GpuTarget::SM_80, &Options::default()).unwrap();
    assert!(assembler().assemble(&nonsense.text, &GpuTarget::SM_80).unwrap_err().contains("frobnicate"));
    // This instruction is newer than the version that the PTX declares.
    assemble(&with("fence.proxy.tensormap::generic.release.gpu; mov.b32 $0, $1;", "=r,r,b"), &GpuTarget::SM_90);
}

#[test]
fn libdevice_faults_are_located_errors() {
    assembler();
    let call = |name: &str, ty: &str, libdevice: Option<&str>| {
        let function = thread_ir(&format!("%y = libdevice(name:{name:?}) %x : {ty} @1"));
        let options = Options { libdevice: libdevice.map(Into::into), ..Options::default() };
        let error = compile_gpu(&function, &GpuTarget::SM_90, &options).unwrap_err();
        assert_eq!(error.trace[0].line, 7);
        error.message
    };
    assert!(call("__nv_nothing", "f32", None).contains("has no function"));
    assert!(call("__nv_tanf", "f64", None).contains("not a function from (f32) to f64"));
    assert!(call("__nv_tanf", "f32", Some("Cargo.toml")).starts_with("cannot read Cargo.toml"));
}
