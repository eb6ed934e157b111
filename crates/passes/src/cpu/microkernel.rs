//! The innermost loops of a dot: a block of the result stays in registers while the whole of K goes by.

use kernelc_ir::{BinaryOp, Builder, Scalar, Type, Value, Values};

use super::buffer::{Buffer, load_cells, store_cells};
use super::bytes::dot_bytes;
use super::lookahead::Share;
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
    /// The last row of `lhs` that may be read, as an i64, unless all may. It stands in for those below.
    pub last_row: Option<Value>,
    pub rhs: Matrix,
    pub result: Matrix,
    /// One row, which is taken off every row of the sums.
    pub excess: Option<Matrix>,
    /// The value that every sum starts from, unless it is in `result`.
    pub start: Option<Value>,
    /// K is walked in this many turns of `steps` each, with prefetches in between.
    pub turns: Value,
    pub steps: u32,
    pub arithmetic: Arithmetic,
    pub elem: Scalar,
    pub lanes: u32,
    /// In rows and vectors.
    pub height: u32,
    pub width: u32,
}

/// How a product joins a sum.
#[derive(Clone, Copy)]
pub(super) enum Arithmetic {
    Fused,
    /// A multiplication, then an addition.
    Separate(BinaryOp, BinaryOp),
    /// Each element holds four bytes.
    Bytes {
        unsigned: bool,
    },
}

/// The rows and vectors of the register block that covers a result of this many in the fewest cycles.
pub(super) fn block_shape(rows: u32, vectors: u32, tallest: u32, registers: u32) -> (u32, u32) {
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
    let shapes = (1..=vectors.min(4)).flat_map(|width| (1..=rows.min(tallest)).map(move |height| (height, width)));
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
    pub fn microkernel(&mut self, kernel: Microkernel, shares: &[Share]) {
        let Microkernel { elem, lanes, steps, .. } = kernel;
        let cells = || (0..kernel.height).flat_map(|row| (0..kernel.width).map(move |vector| (row, vector * lanes)));
        let start = |(row, column)| match kernel.start {
            Some(start) => self.b.splat(start, Type::vector(elem, lanes).shape),
            None => kernel.result.read(&mut self.b, row, column, elem, lanes),
        };
        let sums: Values = cells().map(start).collect();
        let sums = self.repeat(kernel.turns, &sums, &mut |this, turn, sums| {
            shares.iter().for_each(|share| share.ask(&mut this.b, turn));
            let (count, kernel) = (this.index(steps), kernel.deeper(&mut this.b, turn, steps));
            this.repeat(count, sums, &mut |this, step, sums| {
                kernel.deeper(&mut this.b, step, 1).step(&mut this.b, sums)
            })
        });
        shares.iter().for_each(|share| share.finish(&mut self.b));
        let mut excess_at = |matrix: Matrix, vector| matrix.read(&mut self.b, 0, vector * lanes, elem, lanes);
        let excess: Option<Values> =
            kernel.excess.map(|matrix| (0..kernel.width).map(|vector| excess_at(matrix, vector)).collect());
        for ((row, column), sum) in cells().zip(sums) {
            let sum = excess.as_ref().map_or(sum, |excess| self.b.sub(sum, excess[(column / lanes) as usize]));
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

    /// Adds the first column of `lhs` times the first row of `rhs` to the sums.
    fn step(self, b: &mut Builder, sums: &[Value]) -> Values {
        let Microkernel { elem, lanes, .. } = self;
        let vectors: Values = (0..self.width).map(|vector| self.rhs.read(b, 0, vector * lanes, elem, lanes)).collect();
        let mut next = Values::new();
        for row in 0..self.height {
            let row = b.bits(Scalar::I64, row.into());
            let row = self.last_row.map_or(row, |last| b.binary(BinaryOp::MinU, row, last));
            let factor = self.lhs.advanced(b, 0, row, 1).read(b, 0, 0, elem, 1);
            let factor = b.splat(factor, Type::vector(elem, lanes).shape);
            for &vector in &vectors {
                let sum = sums[next.len()];
                next.push(match self.arithmetic {
                    Arithmetic::Fused => b.fma(factor, vector, sum),
                    Arithmetic::Separate(multiply, add) => {
                        let product = b.binary(multiply, factor, vector);
                        b.binary(add, sum, product)
                    }
                    Arithmetic::Bytes { unsigned } => dot_bytes(b, unsigned, factor, vector, sum),
                });
            }
        }
        next
    }
}
