//! Random programs that mix every op, on awkward shapes, with loads and stores that overlap.

use kernelc_ir::{Access, AtomicOp, BinaryOp, Builder, CastOp, CompareOp, DotPrecision, MemoryOrder, MemoryScope};
use kernelc_ir::{OpKind, Scalar, Shape, Type, Value, Values};

use crate::harness::{Tiles, check, kernel};

const EXTENTS: [u32; 12] = [1, 1, 2, 3, 4, 5, 8, 13, 16, 17, 32, 70];
const DIVISIONS: [BinaryOp; 5] =
    [BinaryOp::DivS, BinaryOp::RemS, BinaryOp::FloorDiv, BinaryOp::FloorMod, BinaryOp::ShrS];
const MOST_ELEMENTS: u64 = 1200;

/// Loads and stores go to the words around this one, and the last tiles to those from `RESULTS` on.
const SHARED: i32 = 120_000;
const RESULTS: i32 = 250_000;

struct Writer<'b> {
    b: &'b mut Builder,
    state: u64,
    /// A small bound, and a stride of 1, 2 or -1.
    numbers: [Value; 2],
    /// The i32 tiles in scope.
    tiles: Vec<Value>,
    scalars: Vec<Value>,
    depth: u32,
}

impl Writer<'_> {
    fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn shape(&mut self) -> Shape {
        loop {
            let rank = self.pick(&[1, 2, 2, 2, 3]);
            let shape: Shape = (0..rank).map(|_| self.pick(&EXTENTS)).collect();
            if shape.count() <= MOST_ELEMENTS {
                return shape;
            }
        }
    }

    fn order(&mut self, rank: usize) -> Vec<u32> {
        let mut order: Vec<u32> = (0..rank as u32).collect();
        (0..rank).for_each(|axis| order.swap(axis, self.below(axis + 1)));
        order
    }

    /// A recent tile, more often than not.
    fn tile(&mut self) -> Value {
        let reach = self.pick(&[1, 3, 100]).min(self.tiles.len());
        let back = self.below(reach);
        self.tiles[self.tiles.len() - 1 - back]
    }

    fn scalar(&mut self) -> Value {
        let index = self.below(self.scalars.len());
        self.scalars[index]
    }

    /// A tile of this shape, made from one in scope if any suits.
    fn tile_of(&mut self, shape: Shape) -> Value {
        for _ in 0..8 {
            let (tile, order) = (self.tile(), self.order(shape.rank()));
            let found = self.b.shape(tile);
            let spreads = |from: Shape| from.iter().zip(shape.iter()).all(|(&from, &to)| from == to || from == 1);
            if found.rank() == shape.rank() && spreads(found.permuted(&order)) {
                let turned = self.b.transpose(tile, &order);
                return self.b.broadcast(turned, shape);
            }
        }
        self.load(shape)
    }

    /// Distinct words unless `may_repeat`, in a random order of axes.
    fn offsets(&mut self, shape: Shape, may_repeat: bool) -> Value {
        let start = self.pick(&[0, 0, 0, 1, 40, 6000]);
        let (mut offsets, mut stride) = (self.b.i32(0), 1);
        let order =
            if self.below(2) == 0 { (0..shape.rank() as u32).rev().collect() } else { self.order(shape.rank()) };
        for axis in order.into_iter().map(|axis| axis as usize) {
            let mut index = self.b.iota_along(shape, axis);
            let bound = self.numbers[0];
            index = match self.below(if may_repeat { 12 } else { 1 }) {
                1 => self.b.apply(BinaryOp::RemS, index, bound),
                2 => self.b.apply(BinaryOp::MinS, index, bound),
                3 => self.b.binary_imm(BinaryOp::Mul, index, 0),
                4 => {
                    let scattered = self.tile_of(self.b.shape(index));
                    self.b.binary_imm(BinaryOp::And, scattered, 1)
                }
                5 | 6 => {
                    let (shift, by) = (self.pick(&[0, -9, 30]), self.pick(&[3, 15, 20]));
                    let (index, by) = (self.b.binary_imm(BinaryOp::Add, index, shift), self.b.i32(by));
                    let (op, by) = (self.pick(&DIVISIONS), self.pick(&[by, bound]));
                    self.b.apply(op, index, by)
                }
                _ => index,
            };
            let offset = self.b.binary_imm(BinaryOp::Mul, index, stride);
            (offsets, stride) = (self.b.plus(offsets, offset), stride * i64::from(shape[axis]));
        }
        if self.below(3) == 0 {
            let factor = self.pick(&[-2, -1, 2, 3]);
            let factors = [self.b.i32(factor), self.numbers[1]];
            let factor = self.pick(&factors);
            offsets = self.b.times(offsets, factor);
        }
        let offsets = self.b.binary_imm(BinaryOp::Add, offsets, (SHARED + start).into());
        self.b.broadcast(offsets, shape)
    }

    fn mask(&mut self, shape: Shape) -> Value {
        use CompareOp::*;
        let mut mask = self.b.bool(true);
        for _ in 0..self.below(4) {
            let axis = self.below(shape.rank());
            let (index, step, shift) =
                (self.b.iota_along(shape, axis), self.pick(&[1, 1, 1, 3, -1]), self.pick(&[0, 0, -3, 9]));
            let index = self.b.binary_imm(BinaryOp::Mul, index, step);
            let index = self.b.binary_imm(BinaryOp::Add, index, shift);
            let other_axis = self.below(shape.rank());
            let other = match self.below(8) {
                0 => self.tile_of(shape),
                1 => self.b.iota_along(shape, other_axis),
                2 => self.scalar(),
                _ => self.numbers[0],
            };
            let (op, swapped) = (self.pick(&[LtS, LtS, LeS, LtU, LeU, Ne]), self.below(5) == 0);
            let test = if swapped { self.b.test(op, other, index) } else { self.b.test(op, index, other) };
            mask = self.b.apply(BinaryOp::And, mask, test);
        }
        self.b.broadcast(mask, shape)
    }

    fn load(&mut self, shape: Shape) -> Value {
        let (offsets, mask) = (self.offsets(shape, true), self.mask(shape));
        self.b.read(offsets, Some(mask))
    }

    fn step(&mut self) {
        let tile = self.tile();
        let (ty, shape) = (self.b.ty(tile), self.b.shape(tile));
        let axis = self.below(shape.rank());
        let made: Values = match self.below(if self.depth < 2 { 24 } else { 20 }) {
            0 => {
                let shape = self.shape();
                [self.load(shape)].into_iter().collect()
            }
            1..6 => [self.arithmetic(tile)].into_iter().collect(),
            6..10 => [self.rearrange(tile, axis)].into_iter().collect(),
            10..14 => self.combine(tile, axis),
            14 => [self.dot(tile)].into_iter().collect(),
            15..18 => {
                let (offsets, mask) = (self.offsets(shape, false), self.mask(shape));
                self.b.write(offsets, tile, Some(mask));
                Values::new()
            }
            18 => {
                let offsets = self.offsets(shape, false);
                let kind =
                    OpKind::Atomic { op: AtomicOp::Add, order: MemoryOrder::Relaxed, scope: MemoryScope::Device };
                let operands = [self.b.words(offsets), tile, self.mask(shape)];
                self.b.emit(kind, &operands, &[ty], &[])
            }
            19 => [self.through_own_memory(tile)].into_iter().collect(),
            kind => self.control(kind - 20, tile),
        };
        self.adopt(&made);
    }

    fn adopt(&mut self, values: &[Value]) {
        for &value in values {
            if self.b.ty(value).is_scalar() { &mut self.scalars } else { &mut self.tiles }.push(value);
        }
    }

    fn arithmetic(&mut self, tile: Value) -> Value {
        use BinaryOp::*;
        let other = if self.below(4) == 0 { self.scalar() } else { self.tile_of(self.b.shape(tile)) };
        match self.below(6) {
            0 => {
                let (less, other) = (self.b.test(CompareOp::LtS, tile, other), self.b.align(tile, other).1);
                self.b.select(less, other, tile)
            }
            1 => {
                let mask = self.mask(self.b.shape(tile));
                let other = self.b.align(tile, other).1;
                self.b.select(mask, tile, other)
            }
            _ => {
                let op = self.pick(&[Add, Add, Sub, Mul, Xor, DivS]);
                self.b.apply(op, tile, other)
            }
        }
    }

    /// A shape op, on elements of a random width.
    fn rearrange(&mut self, tile: Value, axis: usize) -> Value {
        let (shape, elem) =
            (self.b.shape(tile), self.pick(&[Scalar::I32, Scalar::I32, Scalar::I8, Scalar::I64, Scalar::Bool]));
        let (tile, extent) = (self.b.resize(tile, elem, true), self.pick(&EXTENTS));
        let resized = |extent: u32| Type { elem, shape: shape.with(axis, extent) };
        let has_room = resized(shape[axis] + extent).shape.count() <= MOST_ELEMENTS;
        let result = match self.below(7) {
            0 => {
                let start = self.below(shape[axis] as usize) as u32;
                self.b.op(OpKind::Slice { axis: axis as u8, start }, &[tile], resized(extent.min(shape[axis] - start)))
            }
            1 if has_room => {
                let other = self.tile_of(resized(extent).shape);
                let other = self.b.resize(other, elem, true);
                self.b.op(OpKind::Concat { axis: axis as u8 }, &[tile, other], resized(shape[axis] + extent))
            }
            2 if has_room => {
                let indices = self.tile_of(resized(extent).shape);
                let indices = self.b.binary_imm(BinaryOp::RemS, indices, (shape[axis] + 1).into());
                self.b.op(OpKind::Gather { axis: axis as u8 }, &[tile, indices], resized(extent))
            }
            3 => {
                let count = shape.count() as u32;
                let rows = (1..=extent).rfind(|&rows| count.is_multiple_of(rows)).unwrap();
                self.b.reshape(tile, Shape::new(&[rows, count / rows]))
            }
            4 if shape.rank() < 4 && shape.count() * u64::from(extent) <= MOST_ELEMENTS => {
                let mut extents = shape.to_vec();
                extents.insert(self.below(shape.rank() + 1), 1);
                let (unit, thin) = (extents.iter().position(|&one| one == 1).unwrap(), Shape::new(&extents));
                let tile = self.b.reshape(tile, thin);
                self.b.broadcast(tile, thin.with(unit, extent))
            }
            _ => {
                let order = self.order(shape.rank());
                self.b.transpose(tile, &order)
            }
        };
        self.b.resize(result, Scalar::I32, true)
    }

    fn combine(&mut self, tile: Value, axis: usize) -> Values {
        use BinaryOp::*;
        let (other, reverse) = (self.tile_of(self.b.shape(tile)), self.below(2) == 0);
        let (reduce, scan) = (OpKind::Reduce { axis: axis as u8 }, OpKind::Scan { axis: axis as u8, reverse });
        let (kind, op) =
            (if self.below(3) == 0 { scan.clone() } else { reduce }, self.pick(&[Add, Add, MaxS, MinU, Xor]));
        match self.below(7) {
            // Composing affine maps does not commute.
            0 => self.b.fold(scan, &[tile, other], |b, p| {
                let shifted = b.mul(p[1], p[2]);
                Values::from_slice(&[b.mul(p[0], p[2]), b.add(shifted, p[3])])
            }),
            1 => self.b.fold(kind, &[tile, other], |b, p| {
                let less = b.compare(CompareOp::LtS, p[0], p[2]);
                let larger = b.if_else(less, |_| p[2..3].into(), |_| p[..1].into());
                Values::from_slice(&[larger[0], b.add(p[1], p[3])])
            }),
            // A loop in the region cannot run on vectors.
            2 => self.b.fold(kind, &[tile], |b, p| {
                let twice = b.i32(2);
                b.for_loop(twice, &p[..1], |b, index, sum| {
                    let part = b.mul(index, p[1]);
                    Values::from_slice(&[b.add(sum[0], part)])
                })
            }),
            _ => self.b.fold(kind, &[tile], |b, p| Values::from_slice(&[b.binary(op, p[0], p[1])])),
        }
    }

    /// A product into `sum` or of it, on numbers so small that every type is exact.
    fn dot(&mut self, sum: Value) -> Value {
        let shape = self.b.shape(sum);
        let (rank, depth) = (shape.rank(), self.pick(&[1, 3, 8, 17]));
        if rank < 2 || [rank - 1, rank - 2].iter().any(|&axis| shape.with(axis, depth).count() > MOST_ELEMENTS) {
            return sum;
        }
        use Scalar::*;
        let (narrow, wide) = self.pick(&[(I32, I32), (I32, I32), (I8, I32), (F32, F32), (F16, F32), (F64, F64)]);
        let [lhs, rhs] = [rank - 1, rank - 2].map(|axis| self.tile_of(shape.with(axis, depth)));
        let sum = if self.below(3) == 0 { self.b.int(self.b.ty(sum), 5) } else { sum };
        let operands = [(lhs, narrow), (rhs, narrow), (sum, wide)].map(|(tile, elem)| match elem.is_float() {
            true => {
                let small = self.b.resize(tile, I8, true);
                self.b.cast(CastOp::SignedToFloat, small, elem)
            }
            false => self.b.resize(tile, elem, true),
        });
        let result = self.b.op(OpKind::Dot { precision: DotPrecision::Ieee }, &operands, Type { elem: wide, shape });
        if wide.is_float() { self.b.cast(CastOp::FloatToSigned, result, I32) } else { result }
    }

    /// The tile, reversed by way of an `Alloc`.
    fn through_own_memory(&mut self, tile: Value) -> Value {
        let (ty, b) = (self.b.ty(tile), &mut *self.b);
        let count = ty.shape.count() as u32;
        let base = b.op(OpKind::Alloc { bytes: 4 * count }, &[], Scalar::SHARED_PTR);
        let (base, forward, last) = (b.splat(base, ty.shape), b.positions(ty.shape, 0), b.int(ty, (count - 1).into()));
        let (backward, all) = (b.sub(last, forward), b.bits(ty.with_elem(Scalar::Bool), 1));
        let [forward, backward] = [forward, backward].map(|offsets| b.ptr_add(base, offsets, 4));
        b.effect(OpKind::Store(Access::default()), &[forward, tile, all]);
        b.op(OpKind::Load(Access::default()), &[backward, all, last], ty)
    }

    fn region(&mut self, params: &[Type], yields: &[Type], repeats: bool) -> (Values, Values) {
        let outer = (self.tiles.len(), self.scalars.len());
        let params = self.b.open_region(params, repeats);
        self.adopt(&params);
        self.depth += 1;
        (0..self.below(7)).for_each(|_| self.step());
        self.depth -= 1;
        let yields =
            yields.iter().map(|ty| if ty.is_scalar() { self.scalar() } else { self.tile_of(ty.shape) }).collect();
        self.tiles.truncate(outer.0);
        self.scalars.truncate(outer.1);
        (params, yields)
    }

    fn control(&mut self, kind: usize, tile: Value) -> Values {
        let carried = [self.b.i32(0), tile, self.tile_of(self.b.shape(tile)), self.tile()];
        let (types, seed) = (self.b.types(&carried), self.scalar());
        let count = self.b.binary_imm(BinaryOp::And, seed, 3);
        match kind {
            0 => {
                let condition = self.b.compare_imm(CompareOp::LtS, count, 2);
                let regions = [(); 2].map(|()| {
                    let (_, yields) = self.region(&[], &types, false);
                    self.b.close_region(&yields)
                });
                self.b.emit(OpKind::If, &[condition], &types, &regions)
            }
            1 => {
                let (params, _) = self.region(&types, &[], true);
                let goes_on = self.b.compare(CompareOp::LtS, params[0], count);
                let test = self.b.close_region(&[goes_on]);
                let (params, mut yields) = self.region(&types, &types, true);
                yields[0] = self.b.binary_imm(BinaryOp::Add, params[0], 1);
                let body = self.b.close_region(&yields);
                self.b.emit(OpKind::While, &carried, &types, &[test, body])
            }
            _ => {
                let (_, yields) = self.region(&types, &types[1..], true);
                let body = self.b.close_region(&yields);
                self.b.emit(OpKind::For(Default::default()), &[&[count], &carried[1..]].concat(), &types[1..], &[body])
            }
        }
    }
}

fn check_seed(seed: u64) {
    let f = kernel(|b, numbers: [Value; 2]| {
        let scalars = vec![numbers[0], b.op(OpKind::ProgramId(0), &[], Scalar::I32)];
        let mut writer = Writer { b, state: seed, numbers, tiles: Vec::new(), scalars, depth: 0 };
        let shape = writer.shape();
        let first = writer.b.positions(shape, SHARED);
        writer.tiles.push(writer.b.read(first, None));
        (0..1 + writer.below(12)).for_each(|_| writer.step());
        let results = [writer.tiles[writer.tiles.len() - 1], writer.scalars[writer.scalars.len() - 1], writer.tile()];
        for (number, result) in (0..).zip(results) {
            let offsets = b.positions(b.shape(result), RESULTS + number * MOST_ELEMENTS as i32);
            b.write(offsets, result, None);
        }
    });
    check(&f, &[&[7, 1], &[37, [1, 2, -1][seed as usize % 3]]]);
}

/// `KERNELC_TEST_SEEDS=start..end` runs other programs.
#[test]
fn random_programs_keep_their_meaning() {
    let seeds = std::env::var("KERNELC_TEST_SEEDS").unwrap_or("0..150".into());
    let (start, end) = seeds.split_once("..").expect("a range");
    for seed in start.parse().unwrap()..end.parse().unwrap() {
        assert!(std::panic::catch_unwind(|| check_seed(seed)).is_ok(), "seed {seed} failed");
    }
}
