//! The reference semantics of tile IR and loop IR.

use crate::run;

/// The elements of `%out`, an i32 tile of `count` elements. `%t` is the 2 × 3 tile that counts from 0.
fn elements(body: &str, count: usize) -> Vec<i32> {
    let mut words = vec![u32::MAX; count];
    let text = format!(
        "%six = iota : i32[6]\n%t = reshape %six : i32[2, 3]\n{body}\n%flat = reshape %out : i32[{count}]
        block_store(clipped:0,access:(),combine:None) %x, %flat, %0, %1, %0"
    );
    run("tile", &text, &mut words).unwrap();
    words.into_iter().map(|word| word as i32).collect()
}

#[test]
fn rearrangements() {
    assert_eq!(elements("%out = transpose(order:[1,0]) %t : i32[3, 2]", 6), [0, 3, 1, 4, 2, 5]);
    assert_eq!(elements("%out = slice(axis:1,start:1) %t : i32[2, 2]", 4), [1, 2, 4, 5]);
    let column = "%c = slice(axis:1,start:2) %t : i32[2, 1]\n";
    assert_eq!(elements(&format!("{column}%out = broadcast %c : i32[2, 2]"), 4), [2, 2, 5, 5]);
    assert_eq!(elements(&format!("{column}%out = concat(axis:1) %c, %t : i32[2, 4]"), 8), [2, 0, 1, 2, 5, 3, 4, 5]);
    assert_eq!(elements(&format!("{column}%out = gather(axis:1) %t, %c : i32[2, 1]"), 2), [2, 0]);
}

#[test]
fn reductions_and_scans() {
    let sum = "{ (%a: i32, %b: i32)\n%s = add %a, %b : i32\nyield %s\n}";
    assert_eq!(elements(&format!("%out = reduce(axis:0) %t : i32[3] {sum}"), 3), [3, 5, 7]);
    assert_eq!(elements(&format!("%i = iota : i32[741]\n%out = reduce(axis:0) %i : i32 {sum}"), 1), [741 * 370]);
    // The region branches, does not commute, and uses values from outside.
    let digits = "{ (%a: i32, %b: i32)\n%big = lt_s %3, %b : bool
        %s = if %big : i32 {\nyield %a\n} {\n%m = mul %a, %10 : i32\n%n = add %m, %b : i32\nyield %n\n}\nyield %s\n}";
    let scan = |reverse| elements(&format!("%out = scan(axis:1,reverse:{reverse}) %t : i32[2, 3] {digits}"), 6);
    assert_eq!(scan(false), [0, 1, 12, 3, 3, 3]);
    assert_eq!(scan(true), [210, 21, 2, 53, 5, 5]);
}

#[test]
fn dots() {
    let operands = "%u = transpose(order:[1,0]) %t : i32[3, 2]\n%c = splat %1 : i32[2, 2]\n";
    let integer = format!("{operands}%out = dot(precision:ieee) %t, %u, %c : i32[2, 2]");
    assert_eq!(elements(&integer, 4), [6, 15, 15, 51]);
    let float = format!(
        "{operands}%a = signed_to_float %t : f16[2, 3]\n%b = signed_to_float %u : f16[3, 2]
        %f = signed_to_float %c : f32[2, 2]\n%d = dot(precision:ieee) %a, %b, %f : f32[2, 2]
        %out = float_to_signed %d : i32[2, 2]"
    );
    assert_eq!(elements(&float, 4), [6, 15, 15, 51]);
}

#[test]
fn a_loop_can_swap_its_carried_values() {
    let fibonacci = "%out, %next = for %10, %0, %1 : i32, i32 { (%i: i32, %a: i32, %b: i32)
        %s = add %a, %b : i32\nyield %b, %s\n}";
    assert_eq!(elements(fibonacci, 1), [55]);
    let swaps = "%out, %other = for %3, %7, %9 : i32, i32 { (%i: i32, %a: i32, %b: i32)\nyield %b, %a\n}";
    assert_eq!(elements(swaps, 1), [9]);
}

#[test]
fn blocks_are_clipped_and_atomics_take_turns() {
    let mut words = [10, 11, 12, 13, 14, 15, 0, 0, 0, 0];
    let body = "%back = const -1 : i32
        %b = block_load(clipped:3,access:()) %x, %7, %2, %3, %3, %1, %back, %1 : i32[2, 2]
        block_store(clipped:0,access:(),combine:None) %x, %b, %0, %0, %2, %1, %3, %0
        %p = splat %x : ptr[4]\n%m = splat %yes : bool[4]\n%v = iota : i32[4]
        %old = atomic(op:add,order:relaxed,scope:device) %p, %v, %m : i32[4]";
    run("tile", body, &mut words).unwrap();
    assert_eq!(words, [16, 11, 12, 13, 14, 15, 7, 7, 11, 12]);
}

#[test]
fn faults_are_errors() {
    let error = |body: &str| run("tile", body, &mut [0; 4]).unwrap_err();
    assert!(error("%p = ptr_add(scale:4) %x, %4 : ptr\nstore %p, %0, %yes").contains("byte 16 of `x`"));
    assert!(error("%p = ptr_add(scale:1) %x, %2 : ptr\nstore %p, %0, %yes").contains("misaligned"));
    assert!(error("%no = eq %0, %1 : bool\nassert(message:\"oh\") %no").starts_with("assertion failed: oh"));
    assert!(error("while {\nyield %yes\n} {\n}").starts_with("deadlock"));
    let counts_forever = "%n = while %0 : i32 { (%tested: i32)\nyield %yes\n} { (%count: i32)
        %next = add %count, %1 : i32\nyield %next\n}";
    assert!(error(counts_forever).contains("limit"));
}

#[test]
fn vectors_regroup_their_bits() {
    let mut words = [0x0403_0201, 0x0807_0605, 0];
    let body = "%z = const 0 : i8\n%zs = splat %z : i8[8]\n%v = vec_load(align:4,access:()) %x, %yes, %zs : i8[8]
        %h = bitcast %v : i16[4]\n%r = permute([3,4]) %h, %h : i16[2]\n%w = bitcast %r : i32
        %p = ptr_add(scale:4) %x, %2 : ptr\nvec_store(align:4,access:()) %p, %w, %yes";
    run("loop", body, &mut words).unwrap();
    assert_eq!(words[2], 0x0201_0807);
}

#[test]
fn libdevice_matches_known_values() {
    let call = |name: &str, arguments: &[f64]| {
        let constants: String = arguments.iter().zip(0..).map(|(x, i)| format!("%a{i} = const {x} : f32\n")).collect();
        let names: Vec<String> = (0..arguments.len()).map(|index| format!("%a{index}")).collect();
        let body = format!("{constants}%y = libdevice(name:\"__nv_{name}\") {} : f32\n", names.join(", "));
        f32::from_bits(elements(&format!("{body}%out = bitcast %y : i32"), 1)[0] as u32)
    };
    assert_eq!(call("atan2f", &[1.0, 1.0]), std::f32::consts::FRAC_PI_4);
    assert_eq!(call("erff", &[0.5]), 0.520_499_9);
    assert_eq!(call("erfinvf", &[0.5]), 0.476_936_28);
    assert_eq!(call("erfcinvf", &[0.125]), 1.084_787);
    assert_eq!(call("erfcxf", &[20.0]), 0.028_174_348);
    assert_eq!(call("cyl_bessel_i1f", &[-2.0]), -1.590_636_8);
    assert_eq!(call("cospif", &[-3.0]), -1.0);
    assert_eq!(call("fadd_ru", &[1.0, 1e-30]), 1f32.next_up());
    assert_eq!(call("fadd_rz", &[-1.0, 1e-30]), (-1f32).next_up());
    assert_eq!(call("fdiv_rd", &[1.0, 3.0]), (1f32 / 3.0).next_down());
}
