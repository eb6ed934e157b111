//! Builds kernels over one array of words, and compares their lowerings with them.

use std::sync::LazyLock;

use kernelc_interp::Options;
use kernelc_ir::{Access, Builder, CpuTarget, Function, OpKind, Param, Scalar, Shape, Stage, Value, Values};
use kernelc_passes::{cpu, optimize};

/// The words of memory that a kernel has.
pub const WORDS: usize = 1 << 18;

/// AVX-512 with VNNI, AVX2, 16-byte vectors with no fused multiply-add, and NEON with dot products.
pub fn targets() -> [CpuTarget; 4] {
    let shapes = [(64, 32, "+avx512vnni"), (32, 16, ""), (16, 16, ""), (16, 32, "+dotprod")];
    shapes.map(|(vector_bytes, vector_registers, features)| CpuTarget {
        triple: String::new(),
        cpu: String::new(),
        features: features.into(),
        vector_bytes,
        vector_registers,
        fma: (vector_bytes, vector_registers) != (16, 16),
        f16_conversions: (vector_bytes, vector_registers) != (16, 16),
    })
}

/// A kernel whose parameters are the memory and then `N` 32-bit integers.
pub fn kernel<const N: usize>(body: impl FnOnce(&mut Builder, [Value; N])) -> Function {
    let mut b = Builder::new("test", Stage::Tile);
    b.param(Param { name: "memory".into(), divisor: 1 }, Scalar::PTR);
    let numbers = std::array::from_fn(|n| b.param(Param { name: format!("n{n}").into(), divisor: 1 }, Scalar::I32));
    body(&mut b, numbers);
    b.finish()
}

/// Shorthands that broadcast their operands.
pub trait Tiles {
    fn align(&mut self, lhs: Value, rhs: Value) -> (Value, Value);
    fn apply(&mut self, op: kernelc_ir::BinaryOp, lhs: Value, rhs: Value) -> Value;
    fn plus(&mut self, lhs: Value, rhs: Value) -> Value;
    fn times(&mut self, lhs: Value, rhs: Value) -> Value;
    fn test(&mut self, op: kernelc_ir::CompareOp, lhs: Value, rhs: Value) -> Value;
    /// `start` plus each element's position in row-major order.
    fn positions(&mut self, shape: Shape, start: i32) -> Value;
    /// Pointers to these words of the memory.
    fn words(&mut self, offsets: Value) -> Value;
    fn read(&mut self, offsets: Value, mask: Option<Value>) -> Value;
    fn write(&mut self, offsets: Value, values: Value, mask: Option<Value>);
    /// A reduction or scan.
    fn fold(&mut self, kind: OpKind, tiles: &[Value], combine: impl FnOnce(&mut Builder, &[Value]) -> Values)
    -> Values;
}

impl Tiles for Builder {
    fn align(&mut self, lhs: Value, rhs: Value) -> (Value, Value) {
        let shape = match (self.shape(lhs), self.shape(rhs)) {
            (left, right) if left.is_empty() || right.is_empty() => left.max(right),
            (left, right) => left.iter().zip(right.iter()).map(|(&left, &right)| left.max(right)).collect(),
        };
        (self.broadcast(lhs, shape), self.broadcast(rhs, shape))
    }

    fn apply(&mut self, op: kernelc_ir::BinaryOp, lhs: Value, rhs: Value) -> Value {
        let (lhs, rhs) = self.align(lhs, rhs);
        self.binary(op, lhs, rhs)
    }

    fn plus(&mut self, lhs: Value, rhs: Value) -> Value {
        self.apply(kernelc_ir::BinaryOp::Add, lhs, rhs)
    }

    fn times(&mut self, lhs: Value, rhs: Value) -> Value {
        self.apply(kernelc_ir::BinaryOp::Mul, lhs, rhs)
    }

    fn test(&mut self, op: kernelc_ir::CompareOp, lhs: Value, rhs: Value) -> Value {
        let (lhs, rhs) = self.align(lhs, rhs);
        self.compare(op, lhs, rhs)
    }

    fn positions(&mut self, shape: Shape, start: i32) -> Value {
        let (mut positions, mut stride) = (self.i32(start), 1);
        for axis in (0..shape.rank()).rev() {
            let (index, step) = (self.iota_along(shape, axis), self.i32(stride));
            let offset = self.times(index, step);
            (positions, stride) = (self.plus(positions, offset), stride * shape[axis] as i32);
        }
        self.broadcast(positions, shape)
    }

    fn words(&mut self, offsets: Value) -> Value {
        let memory = self.splat(self.param_values()[0], self.shape(offsets));
        self.ptr_add(memory, offsets, 4)
    }

    fn read(&mut self, offsets: Value, mask: Option<Value>) -> Value {
        let (ty, all) = (self.ty(offsets).with_elem(Scalar::I32), self.bool(true));
        let operands = [self.words(offsets), self.broadcast(mask.unwrap_or(all), ty.shape), self.int(ty, -7)];
        self.op(OpKind::Load(Access::default()), &operands, ty)
    }

    fn write(&mut self, offsets: Value, values: Value, mask: Option<Value>) {
        let (shape, all) = (self.shape(offsets), self.bool(true));
        let operands = [self.words(offsets), self.broadcast(values, shape), self.broadcast(mask.unwrap_or(all), shape)];
        self.effect(OpKind::Store(Access::default()), &operands);
    }

    fn fold(
        &mut self,
        kind: OpKind,
        tiles: &[Value],
        combine: impl FnOnce(&mut Builder, &[Value]) -> Values,
    ) -> Values {
        let (scalars, mut types): (Vec<_>, _) =
            (tiles.iter().map(|&tile| self.elem(tile).into()).collect(), self.types(tiles));
        let params = self.open_region(&scalars.repeat(2), true);
        let combined = combine(self, &params);
        let region = self.close_region(&combined);
        if let OpKind::Reduce { axis } = kind {
            types.iter_mut().for_each(|ty| ty.shape = ty.shape.without(axis.into()));
        }
        self.emit(kind, tiles, &types, &[region])
    }
}

/// The memory after two programs have run on it.
fn run(f: &Function, numbers: &[i32]) -> Result<Vec<i32>, String> {
    static INITIAL: LazyLock<Vec<i32>> =
        LazyLock::new(|| (0..WORDS as u32).map(|word| word.wrapping_mul(0x9e37_79b9) as i32 >> 22).collect());
    let mut memory = INITIAL.clone();
    let start = memory.as_mut_ptr() as u64;
    let arguments: Vec<u64> =
        [start].into_iter().chain(numbers.iter().map(|&number| u64::from(number as u32))).collect();
    let tensors = std::iter::once(start..start + 4 * WORDS as u64).chain(numbers.iter().map(|_| 0..0)).collect();
    let options = Options { tensors: Some(tensors), ..Options::default() };
    // SAFETY: the interpreter keeps to the range, which is `memory`.
    unsafe { kernelc_interp::run(f, [2, 1, 1], &arguments, &options) }.map_err(|error| error.message)?;
    Ok(memory)
}

pub fn lower(f: &Function, target: &CpuTarget) -> Function {
    cpu::lower(&optimize(f), target).unwrap()
}

/// Asserts that, on each list of numbers, every target's lowering does what `f` does.
pub fn check(f: &Function, launches: &[&[i32]]) {
    let lowered = targets().map(|target| (lower(f, &target), target.vector_bytes));
    for numbers in launches {
        let expected = run(f, numbers).unwrap_or_else(|error| panic!("{error} on {numbers:?} in\n{f}"));
        for (lowered, width) in &lowered {
            let context = || format!("with {numbers:?} and {width}-byte vectors, in\n{}\n{lowered}", optimize(f));
            let got = run(lowered, numbers).unwrap_or_else(|error| panic!("{error} {}", context()));
            if got != expected {
                let word = (0..WORDS).find(|&word| got[word] != expected[word]).unwrap();
                panic!("word {word} is {}, not {}, {}", got[word], expected[word], context());
            }
        }
    }
}

/// The error that each target's lowering stops with.
pub fn failures(f: &Function, numbers: &[i32]) -> [Option<String>; 4] {
    targets().map(|target| run(&lower(f, &target), numbers).err())
}

pub fn count_ops(f: &Function, counts: impl Fn(&kernelc_ir::OpData) -> bool) -> usize {
    f.ops_within(f.body).into_iter().filter(|&op| counts(&f[op])).count()
}
