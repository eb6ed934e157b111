//! The text form and the verifier, through text.

use expect_test::expect;
use kernelc_ir::parse;
use proptest::prelude::*;

const TILE: &str = r#"version 1
@1 = "my dir/é.py" 3:4 in "outer"
@2 = "my dir/é.py" 9:0 in "inner" from @1
kernel "sum \"of\" rows" tile (%0 "x": ptr divisor 16, %1 "n": i32) {
  %2 = const -0.0 : f32 @2
  %3 = const 0x7fc00001 : f32
  %4 = const -inf : f16
  %5 = const -1 : i8
  %6 = const true : bool
  %7 = for(stages:3) %1, %2 : f32 @1 { (%8: i32, %9: f32)
    %10 = ptr_add(scale:4) %0, %8 : ptr
    %11 = load %10, %6, %2 : f32
    %12 = load(cache:cg,volatile:true) %10, %6, %2 : f32
    %13 = fadd %9, %11 : f32
    yield %13
  }
  %14 = splat %7 : f32[3, 5]
  %15 = transpose(order:[1,0]) %14 : f32[5, 3]
  %16 = reduce(axis:1) %15 : f32[5] { (%17: f32, %18: f32)
    %19 = fmax_nan %17, %18 : f32
    yield %19
  }
  %20 = float_to_signed %16 : i32[5]
  if %6 {
    print(prefix:"a (\"b\n",hex:false,signed:1) %20
  } {
  }
  %21 = program_id(2) : i32
}
"#;

const THREAD: &str = r#"version 1
kernel "k" thread 64 scratch 128 (%0 "x": ptr)
needs (guards:[Compare(lt_u,I64,(Argument(0),Const(5)))],tensor_maps:[]) {
  %1 = thread_id : i32
  %2 = shuffle(xor) %1, %1 : i32
  %3 = pack %1, %2 : i32[2]
  %4 = permute([3,0]) %3, %3 : i32[2]
  %5 = bitcast %4 : i64
  barrier
}
"#;

#[test]
fn text_parses_back_exactly() {
    for text in [TILE, THREAD] {
        assert_eq!(format!("{:#}", parse(text).unwrap()), text);
    }
    let plain = parse(TILE).unwrap().to_string();
    assert!(!plain.contains('@'));
    assert_eq!(parse(&plain).unwrap().to_string(), plain);
}

#[test]
fn errors_name_the_place_and_both_sides() {
    let bodies = [
        "%a = fadd %f, %i : f32",
        "%a = add %f, %f : f32",
        "%a = add %i, %b : i32",
        "%a = frobnicate %i : i32",
        "%a = const 300 : i8",
        "%a = splat %f : f32[2048, 2048]",
        "%a = splat %f : f32[4, 8]\n%b = dot(precision:ieee) %a, %a, %a : f32[4, 8]",
        "%a = splat %f : f32[4, 8]\n%b = broadcast %a : f32[8, 8]",
        "%a = for %i, %f : f32 { (%j: i32, %c: f32)\nyield %j\n}",
        "for %i { (%j: i32)\n}\n%a = add %j, %j : i32",
        "%a = thread_id : i32",
    ];
    let errors = bodies.map(|body| {
        let text = format!("version 1\nkernel \"k\" tile (%f: f32, %i: i32) {{\n{body}\n}}");
        parse(&text).unwrap_err().to_string()
    });
    expect![[r#"
        <ir>:3:1: `fadd`: the operands must have one type, but are f32 and i32
        <ir>:3:1: `add`: it takes integers, not f32
        <ir>:3:16: %b is not defined here
        <ir>:3:6: `frobnicate` is not an op
        <ir>:3:6: `300` is not a constant of type i8
        <ir>:3:32: a tile has at most 1048576 elements, but f32[2048, 2048] has 4194304
        <ir>:4:1: `dot`: the columns of f32[4, 8] must be as many as the rows of f32[4, 8]
        <ir>:4:1: `broadcast`: it cannot turn f32[4, 8] into f32[8, 8]
        <ir>:3:1: `for`: the region's yields must be [f32], not [i32]
        <ir>:5:12: %j is not defined here
        <ir>:3:1: `thread_id`: tile IR does not have this op"#]]
    .assert_eq(&errors.join("\n"));
}

#[test]
fn deep_nesting_is_an_error() {
    let branches = format!("version 1\nkernel \"k\" tile (%c: bool) {{\n{}", "if %c {\n".repeat(100_000));
    assert!(parse(&branches).unwrap_err().message.contains("nest at most"));
    let formula = format!("{}{}", "Binary(add,I32,(".repeat(100_000), "))".repeat(100_000));
    let needs = format!("version 1\nkernel \"k\" tile () needs (guards:[{formula}]) {{}}");
    assert!(parse(&needs).unwrap_err().message.contains("recursion"));
}

proptest! {
    /// Whatever is cut out of good text or moved within it, the parser returns, and what it accepts prints back.
    #[test]
    fn damaged_text_never_panics(
        source in prop::sample::select(vec![TILE, THREAD]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4usize, any::<prop::sample::Index>(), 0..4usize), 1..3),
    ) {
        let mut text: Vec<char> = source.chars().collect();
        for (at, removed, from, copied) in edits {
            let (at, from) = (at.index(text.len() - 4), from.index(text.len() - 4));
            let piece = text[from..from + copied].to_vec();
            text.splice(at..at + removed, piece);
        }
        if let Ok(function) = parse(&String::from_iter(text)) {
            let printed = format!("{function:#}");
            prop_assert_eq!(format!("{:#}", parse(&printed).unwrap()), printed);
        }
    }
}
