//! The builder's operations against Rust's own, and its errors.

use std::fmt::Debug;

use kernelc::builder::{Builder, Item, Tile};
use kernelc::{Element, Error, F8E4M3, Function, Queue, bf16, f16};

use crate::kernel;

/// Checks that `compute` makes `expected` of a vector, on every target that runs here.
#[track_caller]
fn check<T: Element + Item, U: Element + Item + PartialEq + Debug>(
    input: &[T],
    expected: impl AsRef<[U]>,
    compute: impl for<'k> FnOnce(Builder<'k>, Tile<'k, T>) -> Tile<'k, U>,
) {
    let (expected, count) = (expected.as_ref(), expected.as_ref().len() as i32);
    let function = Function::build("compute", |k| {
        let result = compute(k, (k.pointer::<T>("input") + k.arange(input.len() as i32)).load());
        (k.pointer::<U>("output") + k.arange(count)).store(result.reshape([count]));
    });
    for target in ["interpreter", "cpu", "simulated-sm_80"] {
        let mut output = vec![U::default(); expected.len()];
        // SAFETY: the kernel touches each element of the two slices.
        unsafe { kernel(function.clone().unwrap(), target).launch([1; 3], (input, &mut output), Queue::Host) }.unwrap();
        assert_eq!(output, expected, "{target}");
    }
}

const INTS: [i32; 6] = [-7, 3, 0, 12, -1, 5];
const FLOATS: [f32; 5] = [-2.5, 0.25, 4.0, 0.0, 300.5];

#[test]
fn operators_are_rusts() {
    macro_rules! same {
        ($input:expr, |$x:ident| $formula:expr) => {
            check(&$input, $input.map(|$x| $formula), |_, $x| $formula)
        };
    }
    same!(INTS, |x| (x * 3 - 1) / 4 + x % 5 - (100 - x));
    same!(INTS, |x| (-x >> 1) ^ (!x << 2) | (x.abs() & 6));
    same!(INTS.map(i32::cast_unsigned), |x| x / 3 + (x >> 4) + x % 7);
    same!(FLOATS, |x| (1.0 - x) * x / 2.0 + -x % 2.0);
    same!(FLOATS, |x| x.floor() + x.ceil() * 2.0 + x.trunc() * 4.0 + x.round_ties_even().abs().mul_add(8.0, x));
    check(&[0, 1, 4, 5], [0, 1, 1, 2], |_, x| x.div_ceil(4));
    check(&INTS, INTS.map(|x| x.clamp(-1, 4)), |_, x| x.maximum(-1).minimum(4));
    check(&[1u8, 200, 100], [false, true, false], |_, x| x.gt(100));
    check(&INTS, INTS.map(|x| x >= 3 && x != 5 || x <= -7 || x == 0), |_, x| x.ge(3) & x.ne(5) | x.le(-7) | x.eq(0));
    check(&[true, false], [2, 7], |k, x| (!x).select(k.constant(7), 2));
    check(&[f16::from_f32(1.5)], [f16::from_f32(4.0)], |_, x| x * 2.0 + 1.0);
}

#[test]
fn functions_are_close_to_rusts() {
    let formula = |x: f32| x.exp() + x.exp2() * 2.0 + x.ln() * 3.0 + x.log2() * 4.0 + x.sin() * 5.0 + x.cos() * 6.0;
    let expected = [(0.5f32, 0.520_499_9), (2.0, 0.995_322_3)]
        .map(|(x, erf)| ((formula(x) + x.tanh() * 7.0 + x.sqrt() * 8.0 + 9.0 / x.sqrt() + erf) * 100.0).round() as i32);
    check(&[0.5f32, 2.0], expected, |_, x| {
        let sum = x.exp() + x.exp2() * 2.0 + x.ln() * 3.0 + x.log2() * 4.0 + x.sin() * 5.0 + x.cos() * 6.0;
        ((sum + x.tanh() * 7.0 + x.sqrt() * 8.0 + x.rsqrt() * 9.0 + x.erf()) * 100.0).round_ties_even().cast()
    });
}

#[test]
fn casts_are_rusts() {
    check(&FLOATS, FLOATS.map(|x| x as i8), |_, x| x.cast());
    check(&FLOATS, FLOATS.map(|x| x as u8), |_, x| x.cast());
    check(&FLOATS, FLOATS.map(bf16::from_f32), |_, x| x.cast());
    check(&FLOATS, FLOATS.map(|x| x != 0.0), |_, x| x.cast());
    check(&FLOATS, FLOATS.map(f32::to_bits), |_, x| x.bitcast());
    check(&INTS, INTS.map(|x| x as u64), |_, x| x.cast());
    check(&INTS, INTS.map(|x| f64::from(x as u16)), |_, x| x.cast::<u16>().cast());
    check(&INTS, INTS, |_, x| x.cast::<F8E4M3>().cast());
    check(&[true, false], [1f32, 0.0], |_, x| x.cast());
}

#[test]
fn shapes_and_reductions() {
    check(&INTS, [-7, 12, 3, -1, 0, 5], |_, x| x.reshape([2, 3]).transpose());
    check(&[1, 2], [0, 1, 2, 0, 2, 4], |k, x| x.expand(1) * k.arange(3));
    check(&INTS, [0, 12, -7], |_, x| x.slice(0, 2..4).concat(x.slice(0, 0..1), 0));
    check(&INTS, [5, -1, 12], |k, x| x.gather(5 - k.arange(3), 0));
    check(&INTS, [-4, 16], |_, x| x.reshape([2, 3]).sum(1));
    check(&INTS, [19, 4, 5], |_, x| x.reshape([2, 3]).max(0) - x.reshape([2, 3]).min(0));
    check(&INTS, [-7, -4, -4, 8, 7, 12], |_, x| x.cumsum(0));
    check(&INTS, [3], |k, x| k.reduce((x, k.arange(6)), 0, |(a, i), (b, j)| (a.maximum(b), a.gt(b).select(i, j))).1);
    check(&[1f32, 2.0, 3.0, 4.0], [15.0, 21.0, 31.0, 45.0], |k, x| {
        let matrix = x.reshape([2, 2]);
        k.full([2, 2], 1f32).add_dot(matrix, matrix).add_dot_tf32(matrix, matrix)
    });
}

#[test]
fn loops_and_branches() {
    check(&[9], [9 + 6 + 3 + 300], |k, x| {
        let (sum, count) =
            k.for_range(x.sum(0), 0, -3, (k.zeros::<i32>([1]), k.constant(0)), |i, (sum, count)| (sum + i, count + 1));
        sum + count * 100
    });
    check(&[27], [111], |k, x| {
        k.while_loop(
            [x.sum(0), k.constant(0)],
            |[n, _]| n.gt(1),
            |[n, steps]| [k.if_else((n % 2).eq(0), || n / 2, || 3 * n + 1), steps + 1],
        )[1]
    });
}

#[test]
fn atomics_and_strided_views() {
    let function = Function::build("tally", |k| {
        let (out, program) = (k.pointer::<i32>("out"), k.program_id(0));
        let source = k.pointer::<i32>("source").view([3, 2].map(|extent| k.constant(extent)));
        let column =
            source.with_strides([1, 3].map(|stride| k.constant(stride))).load([k.constant(0), program], [4, 1]);
        let total = column.sum(0).sum(0);
        out.atomic_add(true, total);
        (out + 1).atomic_max(true, total);
        (out + 3 - 1).atomic_min(true, total);
        k.when(program.eq(k.num_programs(0) - 1), || _ = (out + 3).compare_exchange(true, 0, total));
    });
    for target in ["cpu", "simulated-sm_90"] {
        let mut out = [0; 4];
        // SAFETY: the kernel touches four elements of `out` and six of `INTS`.
        unsafe { kernel(function.clone().unwrap(), target).launch([2, 1, 1], (&mut out, &INTS), Queue::Host) }.unwrap();
        assert_eq!(out, [12, 16, -4, 16]);
    }
}

fn escaped(k: Builder) -> Tile<i32> {
    let mut inner = k.constant(0);
    k.for_range(0, 4, 1, (), |index, ()| inner = index);
    inner
}

#[test]
fn a_mistake_is_an_error_at_its_line() {
    macro_rules! refused {
        ($cause:literal, |$k:ident| $body:expr) => {{
            let built = Function::build("wrong", |$k| {
                _ = $body;
                // Building goes on harmlessly.
                $k.for_range(0, 3, 1, $k.arange(2), |_, x| x.cumsum(0)).expand(9).print("");
            });
            let Err(Error::Compile(fault)) = built else { panic!("{built:?}") };
            assert!(fault.message.contains($cause), "{fault}");
            assert_eq!((&*fault.trace[0].file, fault.trace[0].line), (file!(), line!()));
        }};
    }
    refused!("[[3], [4]] do not broadcast", |k| k.arange(3) + k.arange(4));
    refused!("must be positive", |k| k.arange(-1));
    refused!("at most 8 axes", |k| k.zeros::<f32>([1; 9]));
    refused!("at most 1048576 elements", |k| k.zeros::<f32>([i32::MAX; 3]));
    refused!("axes 0, 1 and 2", |k| k.program_id(256));
    refused!("has no axis", |k| k.arange(4).sum(1));
    refused!("has no axis", |k| k.arange(4).transpose());
    refused!("not an order", |k| k.zeros::<i8>([2, 2]).permute([0, 0]));
    refused!("not a part", |k| k.arange(4).slice(0, 2..5));
    refused!("cannot turn", |k| k.arange(4).reshape([3]));
    refused!("cannot turn", |k| k.arange(4).bitcast::<f64>());
    refused!("already a parameter", |k| (k.scalar::<i32>("n"), k.pointer::<f32>("n")));
    refused!("does not broadcast to []", |k| k.pointer::<i32>("p").store(k.arange(4)));
    refused!("must have 1 axes", |k| k.pointer::<i32>("p").view([k.constant(1)]).store([k.constant(0)], k.constant(1)));
    refused!("columns", |k| k.zeros::<f32>([2, 2]).add_dot(k.zeros::<f16>([2, 3]), k.zeros([4, 2])));
    refused!("signed", |k| k.zeros::<i32>([2, 2]).add_dot(k.zeros::<u8>([2, 2]), k.zeros([2, 2])));
    refused!("must be scalars", |k| k.for_range(0, k.arange(2), 1, (), |_, ()| ()));
    refused!("yields", |k| k.for_range(0, 4, 1, k.constant(0), |_, _| k.arange(2)));
    refused!("the condition", |k| k.when(k.arange(2).lt(1), || ()));
    refused!("has ended", |k| escaped(k) + 1);
}
