//! Kernels in the text form, run on buffers of 32-bit words.

mod hopper;
mod simulator;
mod tensor_cores;
mod tile;

use kernelc_interp::{Options, Statistics};

/// Runs `body` in one program. `%x` points to `words`, `%yes` is true, and `%0` to `%64` are those i32 constants.
fn run(stage: &str, body: &str, words: &mut [u32]) -> Result<Statistics, String> {
    let constants: String = (0..=64).map(|n| format!("%{n} = const {n} : i32\n")).collect();
    let text = format!("version 1\nkernel \"k\" {stage} (%x: ptr) {{\n%yes = const true : bool\n{constants}{body}\n}}");
    let function = kernelc_ir::parse(&text).unwrap_or_else(|error| panic!("{error}"));
    run_function(&function, words)
}

/// Runs on a copy of `words` that is aligned as a GPU's allocations are.
fn run_function(function: &kernelc_ir::Function, words: &mut [u32]) -> Result<Statistics, String> {
    let mut buffer = vec![0u32; words.len() + 64];
    let skipped = buffer.as_ptr().align_offset(256);
    let aligned = &mut buffer[skipped..][..words.len()];
    aligned.copy_from_slice(words);
    let range = aligned.as_mut_ptr_range();
    let tensors = Some(std::iter::once(range.start as u64..range.end as u64).collect());
    let options = Options { tensors, count_traffic: true, max_iterations: Some(100_000) };
    // SAFETY: accesses are checked against the buffer, which nothing else uses.
    let outcome = unsafe { kernelc_interp::run(function, [1; 3], &[range.start as u64], &options) };
    words.copy_from_slice(aligned);
    outcome.map_err(|error| error.message)
}
