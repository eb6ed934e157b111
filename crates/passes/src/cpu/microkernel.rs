//! The innermost loops of a dot: a block of the result stays in registers while the whole of K goes by.

use kernelc_ir::{BinaryOp, Builder, OpKind, Scalar, Type, Value, Values};

use super::buffer::{Buffer, CACHE_LINE, load_cells, store_cells};
use super::forecast::Lines;
use super::lowering::Lowering;

#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub first: Value,
    /// The i64 bytes between rows and between columns.
    pub strides: [Value; 2],
}

/// One register block of a product.
#[derive(Clone, Copy)]
pub(super) struct Microkernel {
    pub lhs: Matrix,
    pub rhs: Matrix,
    pub result: Matrix,
    /// The value that every sum starts from, unless it is in `result`.
    pub start: Option<Value>,
    /// K is walked in this many turns of `steps` each, with prefetches in between.
    pub turns: Value,
    pub steps: u32,
    /// The most steps in the innermost loop's body.
    pub unroll: u32,
    pub elem: Scalar,
    pub lanes: u32,
    /// In rows and vectors.
    pub height: u32,
    pub width: u32,
}

/// The tiles that a dot prefetches, and how far it has come.
#[derive(Clone, Copy)]
pub(super) struct Prefetching<'a> {
    pub upcoming: &'a [Lines],
    /// The number of the block's first turn, among all the dot's `turns`.
    pub turn: Value,
    pub turns: u64,
    /// Whether to prefetch the sums of the next block too.
    pub sums: bool,
}

/// The rows and vectors of the register block that covers a result of this many in the fewest cycles.
pub(super) fn block_shape(rows: u32, vectors: u32, registers: u32) -> (u32, u32) {
    // A step waits for its multiply-adds, for their latency, and to a lesser degree for its loads.
    let step = |rows: u32, vectors: u32| 4 * (rows * vectors).max(10) + 2 * (rows + vectors);
    let pieces = |total: u32, size: u32| [(size, total / size), (total % size, u32::from(!total.is_multiple_of(size)))];
    let cost = |&(height, width): &(u32, u32)| -> u64 {
        let each = |(height, down): (u32, u32)| {
            pieces(vectors, width).map(|(width, across)| u64::from(down) * u64::from(across * step(height, width)))
        };
        // A block that leaves a remainder takes twice the code, so in a small dot it must be clearly faster.
        let is_exact = rows.is_multiple_of(height) && vectors.is_multiple_of(width);
        pieces(rows, height).into_iter().flat_map(each).sum::<u64>()
            * if is_exact || rows * vectors >= 1024 { 100 } else { 106 }
    };
    let shapes = (1..=vectors.min(4)).flat_map(|width| (1..=rows.min(16)).map(move |height| (height, width)));
    shapes.filter(|(height, width)| height * width + width + 1 < registers).min_by_key(cost).unwrap_or((1, 1))
}

impl Matrix {
    /// One matrix of a buffer whose leading axes are a batch.
    pub fn of(b: &mut Builder, buffer: Buffer, batch: &[Value]) -> Matrix {
        let rank = buffer.shape.rank();
        let strides = [rank - 2, rank - 1]
            .map(|axis| b.int(Scalar::I64, i64::from(buffer.strides[axis]) * i64::from(buffer.elem.bytes())));
        Matrix { first: buffer.address(b, batch, 0), strides }
    }

    /// The matrix that starts `count` times `distance` further along `axis`.
    pub fn advanced(self, b: &mut Builder, axis: usize, count: Value, distance: u32) -> Matrix {
        let each = b.binary_imm(BinaryOp::Mul, self.strides[axis], distance.into());
        let bytes = b.mul(count, each);
        Matrix { first: b.ptr_add(self.first, bytes, 1), ..self }
    }

    fn at(self, b: &mut Builder, row: u32, column: u32) -> Value {
        // The row comes first, so that the steps along it share one address.
        let [down, across] =
            [(0, row), (1, column)].map(|(axis, index)| b.binary_imm(BinaryOp::Mul, self.strides[axis], index.into()));
        let row = b.ptr_add(self.first, down, 1);
        b.ptr_add(row, across, 1)
    }

    fn read(self, b: &mut Builder, row: u32, column: u32, elem: Scalar, lanes: u32) -> Value {
        let address = self.at(b, row, column);
        load_cells(b, address, elem, lanes)
    }
}

impl Lowering<'_> {
    pub fn microkernel(&mut self, kernel: Microkernel, prefetching: Prefetching) {
        let Microkernel { elem, lanes, steps, .. } = kernel;
        let cells = || (0..kernel.height).flat_map(|row| (0..kernel.width).map(move |vector| (row, vector * lanes)));
        let start = |(row, column)| match kernel.start {
            Some(start) => self.b.splat(start, Type::vector(elem, lanes).shape),
            None => kernel.result.read(&mut self.b, row, column, elem, lanes),
        };
        let (sums, has_fma) = (cells().map(start).collect::<Values>(), self.target.fma);
        let sums = self.repeat(kernel.turns, &sums, &mut |this, turn, sums| {
            let overall = this.b.add(prefetching.turn, turn);
            prefetching.upcoming.iter().for_each(|&lines| this.prefetch_share(lines, overall, prefetching.turns));
            if prefetching.sums {
                kernel.prefetch_next_sums(&mut this.b, turn);
            }
            let copies = (1..=kernel.unroll).rfind(|&copies| steps.is_multiple_of(copies)).unwrap_or(1);
            let (count, kernel) = (this.index(steps / copies), kernel.deeper(&mut this.b, turn, steps));
            this.repeat(count, sums, &mut |this, trip, sums| {
                let kernel = kernel.deeper(&mut this.b, trip, copies);
                (0..copies).fold(sums.into(), |sums: Values, k| kernel.step(&mut this.b, k, &sums, has_fma))
            })
        });
        for ((row, column), sum) in cells().zip(sums) {
            let address = kernel.result.at(&mut self.b, row, column);
            store_cells(&mut self.b, address, sum);
        }
    }
}

impl Microkernel {
    /// The same block, from `count` times `distance` further along K.
    fn deeper(self, b: &mut Builder, count: Value, distance: u32) -> Microkernel {
        Microkernel {
            lhs: self.lhs.advanced(b, 1, count, distance),
            rhs: self.rhs.advanced(b, 0, count, distance),
            ..self
        }
    }

    /// Asks for two rows of the block below this one.
    fn prefetch_next_sums(self, b: &mut Builder, turn: Value) {
        let pair = b.binary_imm(BinaryOp::MinU, turn, (self.height.div_ceil(2) - 1).into());
        let pair = self.result.advanced(b, 0, pair, 2);
        for row in [self.height, self.height + 1] {
            for column in (0..self.width * self.lanes).step_by((CACHE_LINE / self.elem.bytes()) as usize) {
                let address = pair.at(b, row, column);
                b.effect(OpKind::Prefetch { level: 1 }, &[address]);
            }
        }
    }

    /// Adds column `k` of `lhs` times row `k` of `rhs` to the sums.
    fn step(self, b: &mut Builder, k: u32, sums: &[Value], has_fma: bool) -> Values {
        let Microkernel { elem, lanes, .. } = self;
        let vectors: Values = (0..self.width).map(|vector| self.rhs.read(b, k, vector * lanes, elem, lanes)).collect();
        let mut next = Values::new();
        for row in 0..self.height {
            let factor = self.lhs.read(b, row, k, elem, 1);
            let factor = b.splat(factor, Type::vector(elem, lanes).shape);
            for &vector in &vectors {
                next.push(multiply_add(b, factor, vector, sums[next.len()], has_fma));
            }
        }
        next
    }
}

fn multiply_add(b: &mut Builder, lhs: Value, rhs: Value, sum: Value, has_fma: bool) -> Value {
    let (multiply, add) = match b.elem(sum) {
        Scalar::F32 | Scalar::F64 if has_fma => return b.fma(lhs, rhs, sum),
        Scalar::F32 | Scalar::F64 => (BinaryOp::FMul, BinaryOp::FAdd),
        _ => (BinaryOp::Mul, BinaryOp::Add),
    };
    let product = b.binary(multiply, lhs, rhs);
    b.binary(add, sum, product)
}
