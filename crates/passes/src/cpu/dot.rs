//! Matrix products: a block of the result stays in registers while the whole of K goes by.

use kernelc_ir::{BinaryOp, Builder, Op, Scalar, Type, Value, Values};

use super::buffer::{Buffer, load_cells, store_cells};
use super::lowering::{Home, Lowering};
use super::term::Term;

/// The operands of one product of a batch.
struct Product {
    lhs: Matrix,
    rhs: Matrix,
    result: Matrix,
    /// The value that every sum starts from, unless it is in `result`.
    start: Option<Value>,
    depth: u32,
    /// The type of one register.
    vector: Type,
}

#[derive(Clone, Copy)]
struct Matrix {
    first: Value,
    /// In bytes, between rows and between columns.
    strides: [u32; 2],
}

impl Matrix {
    fn of(b: &mut Builder, buffer: Buffer, batch: &[Value]) -> Matrix {
        let rank = buffer.shape.rank();
        let strides = [rank - 2, rank - 1].map(|axis| buffer.strides[axis].wrapping_mul(buffer.elem.bytes()));
        Matrix { first: buffer.address(b, batch, 0), strides }
    }

    /// The matrix that starts `count` times `distance` further along `axis`.
    fn advanced(self, b: &mut Builder, axis: usize, count: Value, distance: u32) -> Matrix {
        match self.strides[axis].wrapping_mul(distance) {
            0 => self,
            scale => Matrix { first: b.ptr_add(self.first, count, scale), ..self },
        }
    }

    fn at(self, b: &mut Builder, row: u32, column: u32) -> Value {
        let bytes = |index: u32, axis: usize| i64::from(index) * i64::from(self.strides[axis]);
        b.ptr_add_bytes(self.first, bytes(row, 0) + bytes(column, 1))
    }
}

/// The rows and vectors of the register block that covers a result of this many in the fewest cycles.
fn block_shape(rows: u32, vectors: u32, registers: u32) -> (u32, u32) {
    // A step waits for its multiply-adds, for their latency, and to a lesser degree for its loads.
    let step = |rows: u32, vectors: u32| 4 * (rows * vectors).max(8) + rows + 2 * vectors + 2;
    let pieces = |total: u32, size: u32| [(size, total / size), (total % size, u32::from(!total.is_multiple_of(size)))];
    let cost = |&(height, width): &(u32, u32)| -> u64 {
        let each = |(height, down): (u32, u32)| {
            pieces(vectors, width).map(|(width, across)| u64::from(down) * u64::from(across * step(height, width)))
        };
        pieces(rows, height).into_iter().flat_map(each).sum()
    };
    let shapes = (1..=vectors.min(4)).flat_map(|width| (1..=rows.min(16)).map(move |height| (height, width)));
    shapes.filter(|(height, width)| height * width + width + 1 < registers).min_by_key(cost).unwrap_or((1, 1))
}

impl Lowering<'_> {
    pub fn dot(&mut self, op: Op) {
        let (f, data) = (self.f, &self.f[op]);
        let ty = f.ty(data.results[0]);
        let (rank, last) = (ty.shape.rank(), ty.shape.rank() - 1);
        let (lhs, rhs) = (self.packed(data.operands[0], false), self.packed(data.operands[1], true));
        let sum = Term::whole(f, data.operands[2]);
        let mut result = self.buffer_for(op, sum, ty, last);
        if [lhs.base, rhs.base].contains(&result.base) {
            result = self.new_buffer(ty, last);
        }
        let start = f.ty(sum.value).is_scalar().then(|| self.scalar(sum.value));
        if start.is_none() {
            self.fill(result, sum);
        }

        let (rows, columns, depth) = (ty.shape[rank - 2], ty.shape[last], lhs.shape[last]);
        let lanes = self.lanes(columns).min(self.target.vector_bytes / ty.elem.bytes());
        let (vector, vectors) = (Type::vector(ty.elem, lanes), columns.div_ceil(lanes));
        let (height, width) = block_shape(rows, vectors, self.target.vector_registers);
        let origin = Values::from_elem(self.index(0), rank);
        self.each_index(ty.shape.with(rank - 2, 1).with(last, 1), 0, origin, &mut |this, batch| {
            let [lhs, rhs, result] = [lhs, rhs, result].map(|buffer| Matrix::of(&mut this.b, buffer, &batch));
            // A panel of the right operand stays in the first cache while the left one streams past.
            this.in_pieces(vectors, width, &mut |this, panel, piece_width| {
                let [rhs, result] = [rhs, result].map(|matrix| matrix.advanced(&mut this.b, 1, panel, width * lanes));
                this.in_pieces(rows, height, &mut |this, strip, piece_height| {
                    let [lhs, result] = [lhs, result].map(|matrix| matrix.advanced(&mut this.b, 0, strip, height));
                    this.register_block(&Product { lhs, rhs, result, start, depth, vector }, piece_height, piece_width);
                });
            });
        });
        self.homes[data.results[0]] = Home::Buffer(result);
    }

    /// An operand in memory: with padded rows along its last axis, if it is read by the vector.
    fn packed(&mut self, operand: Value, by_vector: bool) -> Buffer {
        let (term, shape) = (Term::whole(self.f, operand), self.f.shape(operand));
        let last = shape.rank() - 1;
        let is_usable = |buffer: &Buffer| !by_vector || buffer.strides[last] == 1 || shape[last] == 1;
        self.in_buffer(term, shape).filter(is_usable).unwrap_or_else(|| self.copy_of(term, shape, last))
    }

    /// Calls `body` with the number and length of each piece of `total`: a loop for those of `size`, then the rest.
    fn in_pieces(&mut self, total: u32, size: u32, body: &mut dyn FnMut(&mut Self, Value, u32)) {
        self.count_to(total / size, &mut |this, piece| body(this, piece, size));
        if !total.is_multiple_of(size) {
            let piece = self.index(total / size);
            body(self, piece, total % size);
        }
    }

    fn register_block(&mut self, product: &Product, height: u32, width: u32) {
        let (elem, lanes) = (product.vector.elem, product.vector.shape.count() as u32);
        let cells = || (0..height).flat_map(|row| (0..width).map(move |vector| (row, vector * lanes)));
        let b = &mut self.b;
        let start = |(row, column)| match product.start {
            Some(start) => b.splat(start, product.vector.shape),
            None => {
                let address = product.result.at(b, row, column);
                load_cells(b, address, elem, lanes)
            }
        };
        let sums: Values = cells().map(start).collect();
        let (depth, has_fma) = (self.index(product.depth), self.target.fma);
        let sums = self.repeat(depth, &sums, &mut |this, k, sums| {
            let b = &mut this.b;
            let (lhs, rhs) = (product.lhs.advanced(b, 1, k, 1), product.rhs.advanced(b, 0, k, 1));
            let read = |b: &mut Builder, matrix: Matrix, row, column, lanes| {
                let address = matrix.at(b, row, column);
                load_cells(b, address, elem, lanes)
            };
            let vectors: Values = (0..width).map(|vector| read(b, rhs, 0, vector * lanes, lanes)).collect();
            let mut next = Values::new();
            for row in 0..height {
                let factor = read(b, lhs, row, 0, 1);
                let factor = b.splat(factor, product.vector.shape);
                for &vector in &vectors {
                    next.push(multiply_add(b, factor, vector, sums[next.len()], has_fma));
                }
            }
            next
        });
        for ((row, column), sum) in cells().zip(sums) {
            let address = product.result.at(&mut self.b, row, column);
            store_cells(&mut self.b, address, sum);
        }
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
