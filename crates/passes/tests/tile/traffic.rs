//! What the simulator counts when a tile changes layout.

use kernelc_interp::Options;
use kernelc_ir::{Access, BinaryOp, Builder, Function, GpuTarget, OpKind, Param, Scalar, Shape, Stage, Type, Value};
use kernelc_passes::{gpu, optimize};

/// The elements of a row-major tile at `base`.
fn pointers(b: &mut Builder, base: Value, ty: Type) -> Value {
    let [rows, columns] = [0, 1].map(|axis| b.iota_along(ty.shape, axis));
    let rows = b.binary_imm(BinaryOp::Mul, rows, ty.shape[1].into());
    let [rows, columns, base] = [rows, columns, base].map(|value| b.broadcast(value, ty.shape));
    let offsets = b.add(rows, columns);
    b.ptr_add(base, offsets, ty.elem.bytes())
}

fn transposition(ty: Type) -> Function {
    let mut b = Builder::new("transpose", Stage::Tile);
    let [from, to] = ["from", "to"].map(|name| b.param(Param { name: name.into(), divisor: 16 }, Scalar::PTR));
    let turned = ty.with_shape(Shape::new(&[ty.shape[1], ty.shape[0]]));
    let operands = [pointers(&mut b, from, ty), b.bits(ty.with_elem(Scalar::Bool), 1), b.bits(ty, 0)];
    let tile = b.op(OpKind::Load(Access::default()), &operands, ty);
    let operands =
        [pointers(&mut b, to, turned), b.transpose(tile, &[1, 0]), b.bits(turned.with_elem(Scalar::Bool), 1)];
    b.effect(OpKind::Store(Access::default()), &operands);
    b.finish()
}

#[test]
fn transposing_has_no_bank_conflicts_and_wastes_no_sector() {
    let mut faults = Vec::new();
    for target in [GpuTarget::SM_80, GpuTarget::SM_90] {
        for elem in [Scalar::I8, Scalar::F16, Scalar::F32, Scalar::F64] {
            for (rows, columns, warps) in [(64, 64, 4), (32, 128, 4), (128, 32, 8), (64, 64, 1), (96, 64, 4)] {
                let ty = Type::new(elem, &[rows, columns]);
                let options = gpu::Options { warps, stages: 1, speculation: gpu::Speculation::Nothing, disabled: &[] };
                let lowered = gpu::lower(&optimize(&transposition(ty)), &target, &options).unwrap().function;

                let (bytes, width) = (ty.bytes() as usize, elem.bytes() as usize);
                let mut memory: Vec<u8> =
                    (0..2 * bytes as u32 + 32).map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
                let skipped = memory.as_ptr().align_offset(32);
                let start = memory[skipped..].as_mut_ptr() as u64;
                let [from, to] = [0, 1].map(|index| start + index * ty.bytes());
                let tensors = Some(vec![from..to, to..to + ty.bytes()]);
                let options = Options { tensors, count_traffic: true, ..Options::default() };
                // SAFETY: accesses are confined to `memory`.
                let counted = unsafe { kernelc_interp::run(&lowered, [1; 3], &[from, to], &options) }.unwrap();

                let element = |first: usize, index: u32| &memory[skipped + first + index as usize * width..][..width];
                let moved = |at: u32| element(0, at) == element(bytes, at % columns * rows + at / columns);
                assert!((0..rows * columns).all(moved), "{ty} on {warps} warps");
                if counted.bank_conflicts != 0 || counted.global_sectors != 2 * ty.bytes() / 32 {
                    faults.push(format!("{} {ty} on {warps} warps: {counted:?}", target.arch()));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
