//! Matrix products: a block of the result stays in registers while the whole of K goes by.

use kernelc_ir::{BinaryOp, Builder, CompareOp, Op, OpKind, Scalar, Type, Value, Values};

use super::buffer::{Buffer, CACHE_LINE, load_cells, store_cells};
use super::forecast::Lines;
use super::lowering::{Home, Lowering};
use super::term::Term;

/// The steps along K from one prefetch to the next.
const STEPS_PER_TURN: u32 = 8;

/// A result of this size does not stay in the first cache from one dot to the next.
const EVICTED_BYTES: u64 = 16 << 10;

/// One register block of a product.
struct Product {
    lhs: Matrix,
    rhs: Matrix,
    result: Matrix,
    /// The value that every sum starts from, unless it is in `result`.
    start: Option<Value>,
    /// K is walked in this many turns of `steps` each.
    turns: Value,
    steps: u32,
    /// The type of one register.
    vector: Type,
    /// In rows and vectors.
    height: u32,
    width: u32,
}

/// The tiles that a dot prefetches, and how far it has come.
struct Prefetching<'a> {
    upcoming: &'a [Lines],
    /// The number of the block's first turn, among all the dot's `turns`.
    turn: Value,
    turns: u64,
    /// Whether to prefetch the sums of the next block too.
    sums: bool,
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

    fn read(self, b: &mut Builder, row: u32, column: u32, elem: Scalar, lanes: u32) -> Value {
        let address = self.at(b, row, column);
        load_cells(b, address, elem, lanes)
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
        let to_prefetch = std::mem::take(&mut self.to_prefetch);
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
        let steps = (1..=STEPS_PER_TURN).rfind(|&steps| depth.is_multiple_of(steps)).unwrap_or(1);
        let [live_rows, live_columns, live_depth] = self.dot_extents(op);
        let [live_strips, live_panels, turns] =
            [(live_rows, height), (live_columns, width * lanes), (live_depth, steps)]
                .map(|(count, size)| self.count_groups(count, size));
        let origin = Values::from_elem(self.index(0), rank);
        let upcoming: Vec<Lines> = to_prefetch.into_iter().filter_map(|load| self.next_lines(load)).collect();
        let (strips, upcoming) = (rows.div_ceil(height), &upcoming[..]);
        let all_turns = u64::from(strips * vectors.div_ceil(width)) * u64::from(depth / steps);
        let sums = ty.bytes() >= EVICTED_BYTES;
        self.each_index(ty.shape.with(rank - 2, 1).with(last, 1), 0, origin, &mut |this, batch| {
            let [lhs, rhs, result] = [lhs, rhs, result].map(|buffer| Matrix::of(&mut this.b, buffer, &batch));
            // A panel of the right operand stays in the first cache while the left one streams past.
            this.in_pieces(vectors, width, live_panels, &mut |this, panel, piece_width| {
                let [rhs, result] = [rhs, result].map(|matrix| matrix.advanced(&mut this.b, 1, panel, width * lanes));
                this.in_pieces(rows, height, live_strips, &mut |this, strip, piece_height| {
                    let [lhs, result] = [lhs, result].map(|matrix| matrix.advanced(&mut this.b, 0, strip, height));
                    let earlier = this.b.binary_imm(BinaryOp::Mul, panel, strips.into());
                    let block = this.b.add(earlier, strip);
                    let prefetching = Prefetching {
                        upcoming,
                        turn: this.b.binary_imm(BinaryOp::Mul, block, (depth / steps).into()),
                        turns: all_turns,
                        sums,
                    };
                    let product = Product {
                        lhs,
                        rhs,
                        result,
                        start,
                        turns,
                        steps,
                        vector,
                        height: piece_height,
                        width: piece_width,
                    };
                    this.register_block(&product, &prefetching);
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

    /// Calls `body` with the number and length of the first `live` pieces of `total`: a loop for those of `size`, then
    /// the rest.
    fn in_pieces(&mut self, total: u32, size: u32, live: Value, body: &mut dyn FnMut(&mut Self, Value, u32)) {
        let whole = self.index(total / size);
        let count = self.b.binary(BinaryOp::MinU, live, whole);
        self.repeat(count, &[], &mut |this, piece, _| {
            body(this, piece, size);
            Values::new()
        });
        if !total.is_multiple_of(size) {
            let is_live = self.b.compare(CompareOp::LtU, whole, live);
            self.when(is_live, &mut |this| body(this, whole, total % size));
        }
    }

    fn register_block(&mut self, product: &Product, prefetching: &Prefetching) {
        let (elem, lanes) = (product.vector.elem, product.lanes());
        let cells = || (0..product.height).flat_map(|row| (0..product.width).map(move |vector| (row, vector * lanes)));
        let start = |(row, column)| match product.start {
            Some(start) => self.b.splat(start, product.vector.shape),
            None => product.result.read(&mut self.b, row, column, elem, lanes),
        };
        let sums: Values = cells().map(start).collect();
        let (steps, has_fma) = (product.steps, self.target.fma);
        let sums = self.repeat(product.turns, &sums, &mut |this, turn, sums| {
            let overall = this.b.add(prefetching.turn, turn);
            prefetching.upcoming.iter().for_each(|&lines| this.prefetch_share(lines, overall, prefetching.turns));
            let (count, b) = (this.index(steps), &mut this.b);
            if prefetching.sums {
                product.prefetch_next_sums(b, turn);
            }
            let (lhs, rhs) = (product.lhs.advanced(b, 1, turn, steps), product.rhs.advanced(b, 0, turn, steps));
            this.repeat(count, sums, &mut |this, k, sums| {
                let b = &mut this.b;
                let (lhs, rhs) = (lhs.advanced(b, 1, k, 1), rhs.advanced(b, 0, k, 1));
                product.step(b, lhs, rhs, sums, has_fma)
            })
        });
        for ((row, column), sum) in cells().zip(sums) {
            let address = product.result.at(&mut self.b, row, column);
            store_cells(&mut self.b, address, sum);
        }
    }
}

impl Product {
    fn lanes(&self) -> u32 {
        self.vector.shape.count() as u32
    }

    /// Asks for one row of the block below this one.
    fn prefetch_next_sums(&self, b: &mut Builder, turn: Value) {
        let row = b.binary_imm(BinaryOp::MinU, turn, (self.height - 1).into());
        let row = self.result.advanced(b, 0, row, 1);
        for column in (0..self.width * self.lanes()).step_by((CACHE_LINE / self.vector.elem.bytes()) as usize) {
            let address = row.at(b, self.height, column);
            b.effect(OpKind::Prefetch { level: 1 }, &[address]);
        }
    }

    /// Adds the first column of `lhs` times the first row of `rhs` to the sums.
    fn step(&self, b: &mut Builder, lhs: Matrix, rhs: Matrix, sums: &[Value], has_fma: bool) -> Values {
        let (elem, lanes) = (self.vector.elem, self.lanes());
        let vectors: Values = (0..self.width).map(|vector| rhs.read(b, 0, vector * lanes, elem, lanes)).collect();
        let mut next = Values::new();
        for row in 0..self.height {
            let factor = lhs.read(b, row, 0, elem, 1);
            let factor = b.splat(factor, self.vector.shape);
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

pub fn knob(name: &str, default: u32) -> u32 {
    std::env::var(format!("K_{name}")).map_or(default, |v| v.parse().unwrap())
}
