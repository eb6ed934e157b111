//! Builds a kernel that multiplies a vector by a number, and runs it on the CPU and in the GPU simulator.

use kernelc::ir::{
    Access, BinaryOp, Builder, CompareOp, Function, GpuTarget, OpKind, Param, Scalar, Shape, Stage, Type,
};
use kernelc::{Error, Kernel, Options, Queue, Target};

const BLOCK: u32 = 256;

/// `data[i] *= factor` for every `i` below `length`.
pub fn scale() -> Function {
    let mut b = Builder::new("scale", Stage::Tile);
    let [data, length, factor] = [("data", Scalar::PTR), ("length", Scalar::I32), ("factor", Scalar::F32)]
        .map(|(name, ty)| b.param(Param { name: name.into(), divisor: 1 }, ty));
    let program = b.op(OpKind::ProgramId(0), &[], Scalar::I32);
    let first = b.binary_imm(BinaryOp::Mul, program, BLOCK.into());
    let [data, length, factor, first] = [data, length, factor, first].map(|value| b.splat(value, Shape::new(&[BLOCK])));

    let within_block = b.iota(BLOCK);
    let index = b.add(first, within_block);
    let (pointers, mask) = (b.ptr_add(data, index, 4), b.compare(CompareOp::LtS, index, length));
    let tile = Type::new(Scalar::F32, &[BLOCK]);
    let zeros = b.float(tile, 0.0);
    let old = b.op(OpKind::Load(Access::default()), &[pointers, mask, zeros], tile);
    let new = b.binary(BinaryOp::FMul, old, factor);
    b.effect(OpKind::Store(Access::default()), &[pointers, new, mask]);
    b.finish()
}

fn main() -> Result<(), Error> {
    for target in [Target::Cpu, Target::Simulator(GpuTarget::SM_90)] {
        let kernel = Kernel::new(scale(), target, Options::default())?;
        let mut data: Vec<f32> = (0..1000u16).map(f32::from).collect();
        let arguments = [data.as_mut_ptr() as u64, data.len() as u64, 2.5f32.to_bits().into()];
        // SAFETY: the kernel touches only the first `length` elements of `data`.
        unsafe { kernel.launch([(data.len() as u32).div_ceil(BLOCK), 1, 1], &arguments, Queue::Host) }?;
        assert!(data.iter().zip(0..1000u16).all(|(&value, index)| value == 2.5 * f32::from(index)));
        println!("{target:?}: 999 × 2.5 = {}", data[999]);
    }
    Ok(())
}
