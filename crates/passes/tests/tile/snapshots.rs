//! Small kernels before and after folding, closing inductions and removing dead code, and what they demand.

use expect_test::{Expect, expect};
use kernelc_ir::{Function, parse, rewrite_ops, verify};
use kernelc_passes::{Known, demands, eliminate_dead_code, optimize, specialize};

/// `%0` is a pointer and `%1` to `%3` are i32s. An `inspect` keeps its operands alive.
fn kernel(body: &str) -> Function {
    let params = r#"%0 "p": ptr, %1 "a": i32, %2 "b": i32, %3 "c": i32"#;
    parse(&format!("version 1\nkernel \"k\" tile ({params}) {{\n{}\n}}\n", body.trim())).unwrap()
}

fn check(f: &Function, expected: Expect) {
    verify(f).unwrap();
    let text = f.to_string();
    let lines: Vec<&str> = text.lines().collect();
    expected.assert_eq(&lines[2..lines.len() - 1].iter().flat_map(|line| [&line[2..], "\n"]).collect::<String>());
}

fn folded(body: &str) -> Function {
    let mut f = rewrite_ops(&kernel(body), |_, _, _| None);
    eliminate_dead_code(&mut f);
    f
}

#[test]
fn constants_merge_and_terms_cancel() {
    let body = "
        %4 = const 5 : i32
        %5 = add %4, %1 : i32
        %6 = sub %5, %4 : i32
        %7 = add %1, %2 : i32
        %8 = sub %7, %1 : i32
        %9 = mul %3, %4 : i32
        %10 = mul %9, %4 : i32
        inspect(0) %6, %8, %10";
    check(
        &folded(body),
        expect![[r#"
        %4 = const 25 : i32
        %5 = mul %3, %4 : i32
        inspect(0) %1, %2, %5
    "#]],
    );
}

#[test]
fn only_unsigned_and_floor_divisions_become_shifts() {
    let body = "
        %4 = const 8 : i32
        %5 = div_u %1, %4 : i32
        %6 = floor_mod %1, %4 : i32
        %7 = div_s %1, %4 : i32
        %8 = const -2147483648 : i32
        %9 = rem_u %1, %8 : i32
        %10 = floor_div %1, %8 : i32
        inspect(0) %5, %6, %7, %9, %10";
    check(
        &folded(body),
        expect![[r#"
        %4 = const 8 : i32
        %5 = const 3 : i32
        %6 = shr_u %1, %5 : i32
        %7 = const 7 : i32
        %8 = and %1, %7 : i32
        %9 = div_s %1, %4 : i32
        %10 = const -2147483648 : i32
        %11 = const 2147483647 : i32
        %12 = and %1, %11 : i32
        %13 = floor_div %1, %10 : i32
        inspect(0) %6, %8, %9, %12, %13
    "#]],
    );
}

#[test]
fn floats_keep_their_nans_and_signed_zeros() {
    let body = "
        %4 = bitcast %1 : f32
        %5 = const 0.0 : f32
        %6 = fadd %4, %5 : f32
        %7 = fsub %4, %4 : f32
        %8 = feq %4, %4 : bool
        inspect(0) %6, %7, %8";
    check(
        &folded(body),
        expect![[r#"
        %4 = bitcast %1 : f32
        %5 = const 0.0 : f32
        %6 = fadd %4, %5 : f32
        %7 = fsub %4, %4 : f32
        %8 = feq %4, %4 : bool
        inspect(0) %6, %7, %8
    "#]],
    );
}

#[test]
fn a_truncation_undoes_an_extension_but_not_the_reverse() {
    let body = "
        %4 = sext %1 : i64
        %5 = trunc %4 : i32
        %6 = trunc %1 : i8
        %7 = sext %6 : i32
        inspect(0) %5, %7";
    check(
        &folded(body),
        expect![[r#"
        %4 = trunc %1 : i8
        %5 = sext %4 : i32
        inspect(0) %1, %5
    "#]],
    );
}

#[test]
fn work_comes_before_repetition() {
    let body = "
        %4 = iota : i32[8]
        %5 = reshape %4 : i32[8, 1]
        %6 = broadcast %5 : i32[8, 4]
        %7 = splat %1 : i32[8, 4]
        %8 = mul %6, %7 : i32[8, 4]
        inspect(0) %8";
    check(
        &folded(body),
        expect![[r#"
        %4 = iota : i32[8]
        %5 = reshape %4 : i32[8, 1]
        %6 = splat %1 : i32[8, 1]
        %7 = mul %5, %6 : i32[8, 1]
        %8 = broadcast %7 : i32[8, 4]
        inspect(0) %8
    "#]],
    );
}

#[test]
fn a_fixed_step_leaves_nothing_to_carry() {
    let body = "
        %4 = splat %0 : ptr[8]
        %5 = splat %2 : i32[8]
        %6 = for %1, %4 : ptr[8] { (%7: i32, %8: ptr[8])
          inspect(0) %8
          %9 = ptr_add(scale:4) %8, %5 : ptr[8]
          yield %9
        }
        inspect(1) %6";
    check(
        &optimize(&kernel(body)),
        expect![[r#"
        %4 = sext %2 : i64
        %5 = const 4 : i64
        %6 = mul %4, %5 : i64
        for %1 { (%7: i32)
          %8 = zext %7 : i64
          %9 = mul %8, %6 : i64
          %10 = ptr_add(scale:1) %0, %9 : ptr
          %11 = splat %10 : ptr[8]
          inspect(0) %11
        }
        %12 = zext %1 : i64
        %13 = mul %12, %6 : i64
        %14 = ptr_add(scale:1) %0, %13 : ptr
        %15 = splat %14 : ptr[8]
        inspect(1) %15
    "#]],
    );
}

#[test]
fn a_changing_step_leaves_a_scalar_and_doubling_stays() {
    let body = "
        %4 = iota : i32[8]
        %5, %6 = for %1, %4, %4 : i32[8], i32[8] { (%7: i32, %8: i32[8], %9: i32[8])
          %10 = splat %7 : i32[8]
          %11 = sub %8, %10 : i32[8]
          %12 = add %9, %9 : i32[8]
          yield %11, %12
        }
        inspect(0) %5, %6";
    check(
        &optimize(&kernel(body)),
        expect![[r#"
        %4 = iota : i32[8]
        %5 = const 0 : i32
        %6 = const -1 : i32
        %7, %8 = for %1, %5, %4 : i32, i32[8] { (%9: i32, %10: i32, %11: i32[8])
          %12 = add %11, %11 : i32[8]
          %13 = mul %9, %6 : i32
          %14 = add %10, %13 : i32
          yield %14, %12
        }
        %15 = splat %7 : i32[8]
        %16 = add %4, %15 : i32[8]
        inspect(0) %16, %8
    "#]],
    );
}

#[test]
fn a_variable_lives_only_if_an_effect_needs_it() {
    let mut f = kernel(
        "
        %4, %5, %6 = for %1, %1, %2, %3 : i32, i32, i32 { (%7: i32, %8: i32, %9: i32, %10: i32)
          %11 = mul %8, %8 : i32
          %12 = xor %9, %7 : i32
          %13 = add %10, %9 : i32
          yield %11, %12, %13
        }
        inspect(0) %6",
    );
    eliminate_dead_code(&mut f);
    check(
        &f,
        expect![[r#"
        %4, %5 = for %1, %2, %3 : i32, i32 { (%6: i32, %7: i32, %8: i32)
          %9 = xor %7, %6 : i32
          %10 = add %8, %7 : i32
          yield %9, %10
        }
        inspect(0) %5
    "#]],
    );
}

#[test]
fn volatile_loads_and_while_loops_are_effects() {
    let mut f = kernel(
        "
        %4 = lt_s %1, %2 : bool
        %5 = load %0, %4, %1 : i32
        %6 = if %4 : i32 {
          %7 = load(volatile:true) %0, %4, %1 : i32
          yield %7
        } {
          yield %5
        }
        while {
          yield %4
        } {
        }",
    );
    eliminate_dead_code(&mut f);
    check(
        &f,
        expect![[r#"
        %4 = lt_s %1, %2 : bool
        if %4 {
          %5 = load(volatile:true) %0, %4, %1 : i32
        } {
        }
        while {
          yield %4
        } {
        }
    "#]],
    );
}

/// Loads `p[arange(extent) * a + b]` where `arange(extent) < c`.
fn strided_load(extent: u32, elem: &str, bytes: u32) -> Function {
    kernel(&format!(
        "
        %4 = iota : i32[{extent}]
        %5 = splat %1 : i32[{extent}]
        %6 = mul %4, %5 : i32[{extent}]
        %7 = splat %2 : i32[{extent}]
        %8 = add %6, %7 : i32[{extent}]
        %9 = splat %0 : ptr[{extent}]
        %10 = ptr_add(scale:{bytes}) %9, %8 : ptr[{extent}]
        %11 = splat %3 : i32[{extent}]
        %12 = lt_s %4, %11 : bool[{extent}]
        %13 = const 0 : {elem}
        %14 = splat %13 : {elem}[{extent}]
        %15 = load %10, %12, %14 : {elem}[{extent}]
        inspect(0) %15"
    ))
}

fn check_demands(f: &Function, expected: Expect) {
    expected.assert_eq(&demands(f).iter().flat_map(|demand| [format!("{demand:?}"), "\n".into()]).collect::<String>());
}

#[test]
fn divisors_are_demanded_in_elements() {
    check_demands(
        &strided_load(64, "i16", 2),
        expect![[r#"
        Demand { divisor: 16, line_divisor: 1, one: false, row: None }
        Demand { divisor: 8, line_divisor: 1, one: true, row: None }
        Demand { divisor: 8, line_divisor: 1, one: false, row: None }
        Demand { divisor: 8, line_divisor: 1, one: false, row: None }
    "#]],
    );
}

#[test]
fn the_length_of_a_long_row_is_demanded() {
    check_demands(
        &strided_load(4096, "i64", 8),
        expect![[r#"
        Demand { divisor: 16, line_divisor: 1, one: false, row: None }
        Demand { divisor: 2, line_divisor: 1, one: true, row: None }
        Demand { divisor: 2, line_divisor: 1, one: false, row: None }
        Demand { divisor: 2, line_divisor: 1, one: false, row: Some(4096) }
    "#]],
    );
}

#[test]
fn a_constant_gap_demands_nothing() {
    let known = [Known::NOTHING, Known { one: true, ..Known::NOTHING }, Known::NOTHING, Known::NOTHING];
    check_demands(
        &specialize(&strided_load(64, "i16", 6), &known),
        expect![[r#"
        Demand { divisor: 1, line_divisor: 1, one: false, row: None }
        Demand { divisor: 1, line_divisor: 1, one: false, row: None }
        Demand { divisor: 1, line_divisor: 1, one: false, row: None }
        Demand { divisor: 1, line_divisor: 1, one: false, row: None }
    "#]],
    );
}
