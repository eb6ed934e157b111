//! A softmax over each row of a matrix, on the CPU and on the first GPU if there is one.
//!
//! With a path such as `out/softmax.kcb`, it also exports the kernel for C programs and the `kernelc-bundle` crate.

use std::error::Error;

use kernelc::cuda::{self, Buffer};
use kernelc::{Export, Function, Kernel, Options, Queue, Target};

/// The longest row.
const BLOCK: i32 = 1024;

/// Each program keeps one row on the chip, so the row is read once and written once.
pub fn softmax() -> Result<Function, kernelc::Error> {
    Function::build("softmax", |k| {
        let (scores, weights) = (k.pointer::<f32>("scores"), k.pointer::<f32>("weights"));
        let columns = k.scalar::<i32>("columns");
        k.assert(columns.le(BLOCK), "a row is too long");
        let column = k.arange(BLOCK);
        let (offset, inside) = (k.program_id(0) * columns + column, column.lt(columns));
        // Minus infinity changes neither the maximum nor, after exp, the sum.
        let row = (scores + offset).load_masked(inside, f32::NEG_INFINITY);
        let raised = (row - row.max(0)).exp();
        (weights + offset).store_masked(inside, raised / raised.sum(0));
    })
}

fn check(place: &str, scores: &[f32], weights: &[f32], columns: usize) {
    for (scores, weights) in scores.chunks(columns).zip(weights.chunks(columns)) {
        let total: f64 = scores.iter().map(|&score| f64::from(score).exp()).sum();
        for (&score, &weight) in scores.iter().zip(weights) {
            assert!((f64::from(weight) * total / f64::from(score).exp() - 1.0).abs() < 1e-5, "{score} gave {weight}");
        }
    }
    println!("softmax is right on {place}");
}

pub fn run() -> Result<(), kernelc::Error> {
    let (rows, columns) = (37, 781);
    let scores: Vec<f32> = (0..rows * columns).map(|index| (index as f32).sin() * 5.0).collect();
    let (grid, mut weights) = ([rows as u32, 1, 1], vec![f32::NAN; scores.len()]);

    let kernel = Kernel::new(softmax()?, Target::Cpu, Options::default())?;
    // SAFETY: each program touches one row of each matrix.
    unsafe { kernel.launch(grid, (&scores, &mut weights, columns as i32), Queue::Host) }?;
    check("the CPU", &scores, &weights, columns);

    if let Ok(gpu) = Target::cuda(0) {
        let kernel = Kernel::new(softmax()?, gpu, Options::default())?;
        let (input, mut output) = (Buffer::from_slice(0, &scores)?, Buffer::<f32>::zeros(0, scores.len())?);
        // SAFETY: as above.
        unsafe { kernel.launch(grid, (&input, &mut output, columns as i32), Queue::cuda(0)) }?;
        cuda::synchronize(0)?;
        check(&gpu.to_string(), &scores, &output.to_vec()?, columns);
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    run()?;
    if let Some(path) = std::env::args_os().nth(1) {
        let [cpu, gpu] = ["cpu", "sm_80"].map(|name| Kernel::new(softmax()?, name.parse()?, Options::default()));
        println!("wrote {:?}", Export::new([&cpu?, &gpu?]).constant("BLOCK", BLOCK).finish()?.write(path)?);
    }
    Ok(())
}
