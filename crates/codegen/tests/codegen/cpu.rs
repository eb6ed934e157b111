//! The entry point, memory, control flow and objects of CPU code.

use kernelc_codegen::{Options, compile_cpu, cpu_assembly, host_cpu, named_cpu};
use kernelc_ir::*;
use kernelc_passes::numerics;

use crate::harness::*;

fn loop_ir(parameters: &str, body: &str) -> Function {
    parse(&format!("version 1\n@1 = \"user.py\" 7:2 in \"k\"\nkernel \"k\" loop ({parameters}) {{\n{body}\n}}"))
        .unwrap()
}

#[test]
fn a_range_of_programs_runs_in_order_until_an_assertion_fails() {
    let function = loop_ir(
        r#"%next "next": ptr, %log "log": ptr, %stop "stop": i32"#,
        r#"%x = program_id(0) : i32
           %y = program_id(1) : i32
           %z = program_id(2) : i32
           %depth = num_programs(2) : i32
           %yes = const true : bool
           %one = const 1 : i32
           %at = atomic(op:add,order:relaxed,scope:device) %next, %one, %yes : i32
           %entry = pack %x, %y, %z, %depth : i32[4]
           %place = ptr_add(scale:16) %log, %at : ptr
           vec_store(align:4,access:()) %place, %entry, %yes
           assert(message:"first") %yes
           %goes_on = ne %at, %stop : bool
           assert(message:"second") %goes_on"#,
    );
    let object = load(&compile_cpu(&function, &host_cpu(), &Options::default()).unwrap()).unwrap();
    let run = |first, end, stop| {
        let (mut next, mut log) = (0u32, [[9u32; 4]; 24]);
        let arguments = [&raw mut next as u64, log.as_mut_ptr() as u64, stop];
        // SAFETY: the log has a row for every program, and the kernel has no scratch.
        let status = unsafe { object.entry()(arguments.as_ptr(), &[2, 3, 4], first, end, std::ptr::null_mut()) };
        (status, log[..next as usize].to_vec())
    };
    let programs = |ids: std::ops::Range<u32>| ids.map(|id| [id % 2, id / 2 % 3, id / 6, 4]).collect::<Vec<_>>();
    assert_eq!(run(5, 19, 99), (0, programs(5..19)));
    assert_eq!(run(7, 7, 99), (0, Vec::new()));
    assert_eq!(run(0, 24, 3), (2, programs(0..4)));
}

/// Masked, gathered, scattered and permuted lanes, in loops, with atomics on 16-bit floats.
fn busy_kernel(elem: &str, bytes: u32) -> Function {
    loop_ir(
        r#"%in "in": ptr, %out "out": ptr, %n "n": i32"#,
        &format!(
            r#"%iota = iota : i32[8]
               %limit = splat %n : i32[8]
               %live = lt_s %iota, %limit : bool[8]
               %yes = const true : bool
               %fill = const 7 : {elem}
               %other = splat %fill : {elem}[8]
               %near = vec_load(align:{bytes},access:()) %in, %live, %other : {elem}[8]
               %square = mul %iota, %iota : i32[8]
               %ins = splat %in : ptr[8]
               %far_at = ptr_add(scale:{bytes}) %ins, %square : ptr[8]
               %far = load %far_at, %live, %other : {elem}[8]
               %slow = load(volatile:true) %far_at, %live, %near : {elem}[8]
               %mixed = for %n, %near : {elem}[8] {{ (%i: i32, %carried: {elem}[8])
                 %turned = permute([1,2,3,4,5,6,7,8]) %carried, %far : {elem}[8]
                 %sum = add %turned, %slow : {elem}[8]
                 yield %sum
               }}
               %part = slice(axis:0,start:2) %mixed : {elem}[3]
               %joined = concat(axis:0) %part, %far : {elem}[11]
               %picked = gather(axis:0) %joined, %square : {elem}[8]
               %outs = splat %out : ptr[8]
               %scatter_at = ptr_add(scale:16) %outs, %iota : ptr[8]
               store %scatter_at, %picked, %live
               %two = const 2 : i32
               %rest = ptr_add(scale:64) %out, %two : ptr
               vec_store(align:{bytes},access:()) %rest, %mixed, %live
               %last = ptr_add(scale:100) %out, %two : ptr
               %half = const 1.5 : f16
               %brain = const -2.25 : bf16
               %a = atomic(op:fadd,order:acq_rel,scope:device) %last, %half, %yes : f16
               %b = atomic(op:fadd,order:relaxed,scope:system) %last, %brain, %yes : bf16"#
        ),
    )
}

#[test]
fn vector_memory_agrees_with_the_interpreter() {
    let mut random = Random(5);
    let input: Vec<u64> = (0..64).map(|_| random.bits()).collect();
    for (elem, bytes) in [("i8", 1), ("i16", 2), ("i32", 4), ("i64", 8)] {
        let function = busy_kernel(elem, bytes);
        for live in [0, 5, 8] {
            let mut expected = [0x3c00_3c00_3c00_3c00u64; 32];
            let arguments = |output: &mut [u64; 32]| [input.as_ptr() as u64, output.as_mut_ptr() as u64, live];
            let poisoned = expected;
            // SAFETY: the buffers cover every access.
            unsafe { kernelc_interp::run(&function, [1; 3], &arguments(&mut expected), &Default::default()).unwrap() };
            for target in native_cpus() {
                let mut output = poisoned;
                assert_eq!(run_native(&function, &target, [1; 3], &arguments(&mut output)), 0);
                assert_eq!(output, expected, "{elem} with {live} lanes on {}", target.cpu);
            }
        }
    }
}

#[test]
fn every_named_processor_gets_code_that_needs_only_the_c_library() {
    use Scalar::*;
    let mut b = Builder::new("all", Stage::Loop);
    let arrays: Vec<Value> = (0..3).map(|_| pointer_param(&mut b)).collect();
    let index = b.op(OpKind::ProgramId(0), &[], I32);
    for elem in [F8E4M3, F16, BF16, F32, F64] {
        let cases = [
            Case::new(OpKind::Unary(UnaryOp::Sin), &[elem], elem),
            Case::new(OpKind::Unary(UnaryOp::Exp), &[elem], elem),
            Case::new(OpKind::Binary(BinaryOp::FRem), &[elem; 2], elem),
            Case::new(OpKind::Cast(CastOp::UnsignedToFloat), &[I64], elem),
            Case::new(OpKind::Cast(CastOp::FloatToSigned), &[elem], I64),
            Case::new(OpKind::Binary(BinaryOp::MulHiS), &[I64; 2], I64),
        ];
        cases.iter().for_each(|case| case.build(&mut b, &arrays, index, 4));
    }
    let functions = [b.finish(), busy_kernel("i16", 2)];
    for (name, machine) in [("x86-64", 62), ("x86-64-v3", 62), ("x86-64-v4", 62), ("aarch64", 183)] {
        let target = named_cpu(name).unwrap();
        for function in functions.iter().map(|function| numerics::for_cpu(function, &target)) {
            let object = compile_cpu(&function, &target, &Options::default()).unwrap();
            assert_eq!((&object[..4], object[18]), (&b"\x7fELF"[..], machine));
            let assembly = cpu_assembly(&function, &target, &Options::default()).unwrap();
            let call = |line: &&str| ["call", "bl\t"].iter().any(|word| line.trim().starts_with(word));
            assert_eq!(assembly.lines().filter(call).find(|line| line.contains("__")), None, "on {name}");
        }
    }
}

#[test]
fn what_numerics_would_expand_is_a_located_error() {
    for op in ["%y = exp %x : f32", "%y = float %x : f8e4m3", r#"%y = libdevice(name:"__nv_nothing") %x : f32"#] {
        let function = loop_ir(r#"%x "x": f32"#, &format!("{op} @1"));
        let error = compile_cpu(&function, &host_cpu(), &Options::default()).unwrap_err().to_string();
        assert!(error.starts_with("user.py:7:3: ") && error.ends_with("on a CPU"), "{error}");
    }
}

#[test]
fn parallel_compiles_give_the_same_bytes_and_a_damaged_object_is_refused() {
    let function = busy_kernel("i32", 4);
    let compile = || compile_cpu(&function, &host_cpu(), &Options::default()).unwrap();
    let objects =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(compile)).map(|thread| thread.join().unwrap()));
    assert!(objects.iter().all(|object| *object == objects[0]));
    assert!(load(&objects[0][..100]).is_err());
}

/// The register block must fit each processor's registers, and NEON must not broadcast through them.
#[test]
fn the_innermost_loop_of_a_dot_is_all_multiply_adds() {
    let mut b = Builder::new("dot", Stage::Tile);
    let (memory, shape) = (pointer_param(&mut b), Shape::new(&[96, 192]));
    let (base, offsets, all) = (b.splat(memory, Shape::new(&[192 * 192])), b.iota(192 * 192), b.bool(true));
    let (pointers, zero) = (b.ptr_add(base, offsets, 4), b.float(Type::new(Scalar::F32, &[192 * 192]), 0.0));
    let mask = b.splat(all, b.shape(zero));
    let flat = b.op(OpKind::Load(Access::default()), &[pointers, mask, zero], b.ty(zero));
    let [rhs, pointers, mask] = [flat, pointers, mask].map(|tile| b.reshape(tile, Shape::new(&[192, 192])));
    let [lhs, pointers, mask] = [rhs, pointers, mask]
        .map(|tile| b.op(OpKind::Slice { axis: 0, start: 0 }, &[tile], b.ty(tile).with_shape(shape)));
    let product = b.op(OpKind::Dot { precision: DotPrecision::Ieee }, &[lhs, rhs, lhs], b.ty(lhs));
    b.effect(OpKind::Store(Access::default()), &[pointers, product, mask]);
    let function = b.finish();

    let expectations =
        [("x86-64-v3", "vfmadd", "%rsp", 12), ("x86-64-v4", "vfmadd", "%rsp", 24), ("aarch64", "fmla", "[sp", 24)];
    for (name, multiply_add, stack, fewest) in expectations {
        let target = named_cpu(name).unwrap();
        let lowered = kernelc_passes::cpu::lower(&function, &target).unwrap();
        let assembly = cpu_assembly(&lowered, &target, &Options::default()).unwrap();
        let block = assembly.split("\n.LBB").max_by_key(|block| block.matches(multiply_add).count()).unwrap();
        let is_branch = |line: &&str| line.trim().starts_with(['j']) || line.trim().starts_with("b.");
        let body: Vec<&str> = block.lines().skip(1).take_while(|line| !is_branch(line)).collect();
        let count = |word: &str| body.iter().filter(|line| line.contains(word)).count();
        let is_dense = count(multiply_add) >= fewest && body.len() <= 2 * count(multiply_add);
        assert!(is_dense && count(stack) + count("dup") == 0, "on {name}:\n{block}");
    }
}
