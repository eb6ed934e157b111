//! Loops over many registers, compiled a second time for the wider vectors that most processors have.

use kernelc_ir::{Scalar, float};

use crate::code::Registers;

/// Returns `$body` from the function, with the constant `$name` equal to `$value`, if that is one of the cases.
macro_rules! specialize {
    ($value:expr, $name:ident: $ty:ident = $($case:ident)|+ => $body:expr) => {
        match $value {
            $($ty::$case => {
                const $name: $ty = $ty::$case;
                $body
            })+
            _ => {}
        }
    };
}

/// Runs a block, and what is inlined into it, with AVX2 where there is that. Its results are the same either way.
macro_rules! vectorized {
    ($body:block) => {
        $crate::vectors::dispatch(
            #[inline(always)]
            move || $body,
        )
    };
}

pub(crate) use {specialize, vectorized};

#[inline(always)]
pub fn dispatch(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn run(work: impl FnOnce()) {
            work()
        }
        // SAFETY: the processor has these features.
        return unsafe { run(work) };
    }
    work()
}

/// Gives the value of each register.
pub fn decode_all(ty: Scalar, from: &Registers, to: &mut [f64]) {
    specialize!(ty, TY: Scalar = F16 | BF16 | F32 | F64 => {
        return vectorized!({ to.iter_mut().zip(from).for_each(|(to, from)| *to = float::decode(TY, from.get())) })
    });
    vectorized!({ to.iter_mut().zip(from).for_each(|(to, from)| *to = float::decode(ty, from.get())) })
}

/// Rounds each value into a register.
pub fn encode_all(ty: Scalar, from: &[f64], to: &Registers) {
    specialize!(ty, TY: Scalar = F16 | BF16 | F32 | F64 => {
        return vectorized!({ to.iter().zip(from).for_each(|(to, &from)| to.set(float::encode(TY, from))) })
    });
    vectorized!({ to.iter().zip(from).for_each(|(to, &from)| to.set(float::encode(ty, from))) })
}

/// Adds the product of the row-major matrices `a` and `b` to `sums`. Each sum runs along the depth in order.
pub fn multiply_add(sums: &mut [f64], a: &[f64], b: &[f64], columns: usize) {
    let depth = b.len() / columns;
    vectorized!({
        for (sums, a) in sums.chunks_mut(4 * columns).zip(a.chunks(4 * depth)) {
            if a.len() == 4 * depth {
                multiply_rows::<4>(sums, a, b, columns);
                continue;
            }
            for (sums, a) in sums.chunks_mut(columns).zip(a.chunks(depth)) {
                multiply_rows::<1>(sums, a, b, columns);
            }
        }
    })
}

#[inline(always)]
fn multiply_rows<const ROWS: usize>(sums: &mut [f64], a: &[f64], b: &[f64], columns: usize) {
    const STRIP: usize = 8;
    let whole = columns - columns % STRIP;
    for first in (0..whole).step_by(STRIP) {
        multiply_block::<ROWS, STRIP>(&mut sums[first..], a, &b[first..], columns);
    }
    for first in whole..columns {
        multiply_block::<ROWS, 1>(&mut sums[first..], a, &b[first..], columns);
    }
}

/// The block's sums stay in the processor's registers along the whole depth.
#[inline(always)]
fn multiply_block<const ROWS: usize, const WIDTH: usize>(sums: &mut [f64], a: &[f64], b: &[f64], columns: usize) {
    let (depth, mut kept) = (a.len() / ROWS, [[0.0; WIDTH]; ROWS]);
    let rows: [&[f64]; ROWS] = std::array::from_fn(|row| &a[row * depth..][..depth]);
    for (row, kept) in kept.iter_mut().enumerate() {
        kept.copy_from_slice(&sums[row * columns..][..WIDTH]);
    }
    for step in 0..depth {
        let b = &b[step * columns..][..WIDTH];
        for (kept, row) in kept.iter_mut().zip(rows) {
            for (sum, b) in kept.iter_mut().zip(b) {
                *sum += row[step] * b;
            }
        }
    }
    for (row, kept) in kept.iter().enumerate() {
        sums[row * columns..][..WIDTH].copy_from_slice(kept);
    }
}
