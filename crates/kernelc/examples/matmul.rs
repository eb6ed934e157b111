//! A product of half-precision matrices of any size, on the CPU and on the first GPU if there is one.

use kernelc::cuda::Buffer;
use kernelc::{Error, Function, Kernel, Options, Queue, Target, f16};

/// The tile of the result that one program computes, and how far it steps along the inner axis.
const ROWS: i32 = 128;
const COLUMNS: i32 = 128;
const DEPTH: i32 = 64;

/// `c[m, n] = a[m, inner] × b[inner, n]`, all row-major.
pub fn matmul() -> Result<Function, Error> {
    Function::build("matmul", |k| {
        let (a, b, c) = (k.pointer::<f16>("a"), k.pointer::<f16>("b"), k.pointer::<f32>("c"));
        let [m, n, inner] = ["m", "n", "inner"].map(|name| k.scalar::<i32>(name));
        // A view does the addressing and the masking. On Hopper its loads use TMA.
        let (a, b, c) = (a.view([m, inner]), b.view([inner, n]), c.view([m, n]));
        let (top, left) = (k.program_id(0) * ROWS, k.program_id(1) * COLUMNS);
        let total = k.for_range(0, inner, DEPTH, k.zeros::<f32>([ROWS, COLUMNS]), |at, total| {
            total.add_dot(a.load([top, at], [ROWS, DEPTH]), b.load([at, left], [DEPTH, COLUMNS]))
        });
        c.store([top, left], total);
    })
}

/// Small integers, so that every sum is exact.
fn matrix(elements: usize, seed: usize) -> Vec<f16> {
    (0..elements).map(|index| f16::from_f32(((index * index / 3 + seed) % 13) as f32 - 6.0)).collect()
}

pub fn main() -> Result<(), Error> {
    let cpu = Kernel::new(matmul()?, Target::Cpu, Options::default())?;
    let gpu = Target::cuda(0).ok().map(|gpu| Kernel::new(matmul()?, gpu, Options::default())).transpose()?;
    for (m, n, inner) in [(200, 136, 96), (131, 77, 75)] {
        let (a, b) = (matrix(m * inner, 1), matrix(inner * n, 2));
        let element = |at: usize| (0..inner).map(|i| a[at / n * inner + i].to_f32() * b[i * n + at % n].to_f32()).sum();
        let expected: Vec<f32> = (0..m * n).map(element).collect();
        let grid = [m.div_ceil(ROWS as usize) as u32, n.div_ceil(COLUMNS as usize) as u32, 1];
        let [m, n, inner] = [m, n, inner].map(|size| size as i32);

        let mut c = vec![f32::NAN; expected.len()];
        // SAFETY: the views keep every access within the matrices, which have these sizes.
        unsafe { cpu.launch(grid, (&a, &b, &mut c, m, n, inner), Queue::Host) }?;
        assert!(c == expected);
        println!("{m}×{n}×{inner} matmul is right on the CPU");

        if let Some(gpu) = &gpu {
            let (a, b, mut c) =
                (Buffer::from_slice(0, &a)?, Buffer::from_slice(0, &b)?, Buffer::<f32>::zeros(0, c.len())?);
            // SAFETY: as above.
            unsafe { gpu.launch(grid, (&a, &b, &mut c, m, n, inner), Queue::cuda(0)) }?;
            assert!(c.to_vec()? == expected);
            println!("{m}×{n}×{inner} matmul is right on {}", gpu.target());
        }
    }
    Ok(())
}
