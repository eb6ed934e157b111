//! cp.async, ldmatrix, stmatrix and mma.sync.

use kernelc_ir::{Scalar, float};

pub fn a(row: usize, k: usize) -> f64 {
    ((row * 7 + k * 3) % 11) as f64 - 5.0
}

pub fn b(k: usize, column: usize) -> f64 {
    ((k * 5 + column * 9) % 13) as f64 - 6.0
}

/// A row-major f16 matrix.
pub fn halves(rows: usize, columns: usize, element: fn(usize, usize) -> f64) -> Vec<u32> {
    let bits = |at: usize| float::encode(Scalar::F16, element(at / columns, at % columns)) as u32;
    (0..rows * columns / 2).map(|word| bits(2 * word) | bits(2 * word + 1) << 16).collect()
}

/// Checks the four accumulators that each thread stored, of a product with 8 columns.
pub fn check_product(words: &[u32], depth: usize) {
    for (at, &word) in words.iter().enumerate() {
        let (warp, lane, index) = (at / 128, at / 4 % 32, at % 4);
        let (row, column) = (16 * warp + lane / 4 + 8 * (index / 2), 2 * (lane % 4) + index % 2);
        let expected: f64 = (0..depth).map(|k| a(row, k) * b(k, column)).sum();
        assert_eq!(f64::from(f32::from_bits(word)), expected, "row {row}, column {column}");
    }
}

/// A is 16 × 16 and B is 16 × 8, both row-major.
const MMA: &str = "%t = thread_id : i32
    %s = scratch : shared_ptr
    %from = ptr_add(scale:16) %x, %t : ptr
    %to = ptr_add(scale:16) %s, %t : shared_ptr
    copy_async(bytes:16) %to, %from, %yes
    %from_b = ptr_add(scale:16) %from, %32 : ptr
    %to_b = ptr_add(scale:16) %to, %32 : shared_ptr
    %in_b = lt_u %t, %16 : bool
    copy_async(bytes:16) %to_b, %from_b, %in_b
    copy_commit
    copy_wait(pending:0)
    sync_warp
    %row = and %t, %15 : i32
    %side = shr_u %t, %4 : i32
    %line = ptr_add(scale:32) %s, %row : shared_ptr
    %chunk = ptr_add(scale:16) %line, %side : shared_ptr
    %a0, %a1, %a2, %a3 = load_matrix(count:4,transpose:false) %chunk : i32, i32, i32, i32
    %b0, %b1 = load_matrix(count:2,transpose:true) %to_b : i32, i32
    %z = const 0.0 : f32
    %c0, %c1, %c2, %c3 = mma(a:F16,b:F16,accumulator:F32) %a0, %a1, %a2, %a3, %b0, %b1, %z, %z, %z, %z : f32, f32, f32, f32
    %c = pack %c0, %c1, %c2, %c3 : f32[4]
    vec_store(align:16,access:()) %from, %c, %yes";

fn run(body: &str) -> Result<Vec<u32>, String> {
    let mut words = [halves(16, 16, a), halves(16, 8, b)].concat();
    crate::run("thread 32 scratch 1024", body, &mut words).map(|_| words)
}

#[test]
fn a_warp_multiplies_matrices() {
    check_product(&run(MMA).unwrap()[..128], 16);
}

#[test]
fn a_copy_must_be_committed_awaited_and_synchronised() {
    for (from, to) in [("copy_commit", ""), ("pending:0", "pending:1"), ("sync_warp", "")] {
        let error = run(&MMA.replace(from, to)).unwrap_err();
        assert!(error.starts_with("race") && error.contains("copy_async"), "{error}");
    }
}

#[test]
fn stmatrix_transposes() {
    let body = "%t = thread_id : i32
        %s = scratch : shared_ptr
        %g = ptr_add(scale:4) %x, %t : ptr
        %v = vec_load(align:4,access:()) %g, %yes, %0 : i32
        %row = ptr_add(scale:16) %s, %t : shared_ptr
        store_matrix(count:1,transpose:true) %row, %v
        sync_warp
        %mine = ptr_add(scale:4) %s, %t : shared_ptr
        %w = vec_load(align:4,access:()) %mine, %yes, %0 : i32
        vec_store(align:4,access:()) %g, %w, %yes";
    let mut words = halves(8, 8, a);
    crate::run("thread 32 scratch 128", body, &mut words).unwrap();
    assert_eq!(words, halves(8, 8, |row, column| a(column, row)));
}
