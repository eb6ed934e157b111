//! Which programs a block runs.

use kernelc_ir::{BinaryOp, CompareOp, GpuOp, LoopHints, OpKind, Scalar, Value, Values};

use super::Lowering;
use crate::gpu::budget::PROGRAM_WARPS;
use crate::gpu::schedule::GridOrder;

/// About how many programs are sorted together. Sorting more would spread them over more data than the cache holds.
const SORTED_PROGRAMS: i32 = 512;

impl Lowering<'_> {
    /// Runs `program` for each of this block's programs, with their ids set.
    pub(super) fn each_program(&mut self, producing: bool, program: impl FnOnce(&mut Self)) {
        let block = [0, 1, 2].map(|axis| self.out.op(OpKind::ProgramId(axis), &[], Scalar::I32));
        let grid = [0, 1, 2].map(|axis| self.out.op(OpKind::NumPrograms(axis), &[], Scalar::I32));
        self.program_ids = match self.schedule.order {
            GridOrder::AsLaunched => block.into_iter().collect(),
            GridOrder::LongestFirst { axis, rising } => self.longest_first(block, grid, axis, rising),
            GridOrder::Persistent { .. } => return self.in_turn(block[0], grid, producing, program),
            GridOrder::InWarps => return self.in_warps(block[0], grid, program),
        };
        program(self);
    }

    fn longest_first(&mut self, mut ids: [Value; 3], grid: [Value; 3], axis: usize, rising: bool) -> Values {
        let b = &mut self.out;
        if axis == 0 {
            // Blocks start in order of x, then y. In each band of rows, all the rows' longest programs now come first.
            let programs = b.i32(SORTED_PROGRAMS);
            let band = b.binary(BinaryOp::DivU, programs, grid[0]);
            let band = b.binary_imm(BinaryOp::MaxU, band, 1);
            let row = b.binary(BinaryOp::RemU, ids[1], band);
            let top = b.sub(ids[1], row);
            let left = b.sub(grid[1], top);
            let height = b.binary(BinaryOp::MinU, band, left);
            let before = b.mul(row, grid[0]);
            let index = b.add(before, ids[0]);
            let down = b.binary(BinaryOp::RemU, index, height);
            (ids[0], ids[1]) = (b.binary(BinaryOp::DivU, index, height), b.add(top, down));
        }
        if rising {
            let last = b.binary_imm(BinaryOp::Sub, grid[axis], 1);
            ids[axis] = b.sub(last, ids[axis]);
        }
        ids.into_iter().collect()
    }

    fn in_turn(&mut self, first: Value, grid: [Value; 3], producing: bool, program: impl FnOnce(&mut Self)) {
        let rings: Vec<usize> = (0..self.rings.len()).collect();
        let (blocks, plane) = (self.out.gpu(GpuOp::BlockCount, &[])[0], self.out.mul(grid[0], grid[1]));
        let total = self.out.mul(plane, grid[2]);
        let paired = self.is_paired();
        let leader = self.out.binary_imm(BinaryOp::And, first, !i64::from(paired));
        let mut operands = vec![self.out.trip_count(leader, total, blocks, false)];
        operands.extend(self.turns(&rings));
        let types = self.out.types(&operands);

        let params = self.out.open_region(&types, true);
        let skipped = self.out.mul(params[0], blocks);
        let mut index = self.out.add(first, skipped);
        if paired {
            self.is_real = (!producing).then(|| self.out.compare(CompareOp::LtU, index, total));
            let (wanted, last) = (
                if producing { self.own_or_partner(index) } else { index },
                self.out.binary_imm(BinaryOp::Sub, total, 1),
            );
            index = self.out.binary(BinaryOp::MinU, wanted, last);
        }
        self.set_turns(&rings, &params);
        self.program_ids = self.ids_of(index, grid);
        program(self);
        let turns: Values = self.turns(&rings).collect();
        let body = self.out.close_region(&turns);
        let turns = self.out.emit(OpKind::For(Default::default()), &operands, &types[1..], &[body]);
        self.set_turns(&rings, &turns);
    }

    /// A program here is so short that dividing to find its ids would show, so they are added up as digits instead.
    fn in_warps(&mut self, block: Value, grid: [Value; 3], program: impl FnOnce(&mut Self)) {
        let (warp, b) = (self.out.uniform_warp(), &mut self.out);
        // A small grid then spreads over the GPU, with one busy warp in each block.
        let blocks = b.gpu(GpuOp::BlockCount, &[])[0];
        let before = b.mul(warp, blocks);
        let (first, step) = (b.add(before, block), b.binary_imm(BinaryOp::Mul, blocks, PROGRAM_WARPS.into()));
        let total = grid[1..].iter().fold(grid[0], |product, &extent| b.mul(product, extent));
        let mut operands = vec![b.trip_count(first, total, step, false)];
        operands.extend(self.ids_of(first, grid));
        let (steps, types) = (self.ids_of(step, grid), self.out.types(&operands));

        self.program_ids = self.out.open_region(&types, true)[1..].into();
        program(self);
        let (b, mut next) = (&mut self.out, Values::new());
        let mut carry = b.i32(0);
        for ((&id, step), extent) in self.program_ids.iter().zip(steps).zip(grid) {
            let sum = b.add(id, step);
            let sum = b.add(sum, carry);
            let (wraps, wrapped) = (b.compare(CompareOp::LeU, extent, sum), b.sub(sum, extent));
            carry = b.resize(wraps, Scalar::I32, false);
            next.push(b.select(wraps, wrapped, sum));
        }
        let body = b.close_region(&next);
        b.emit(OpKind::For(LoopHints { unroll: Some(1), ..Default::default() }), &operands, &types[1..], &[body]);
    }

    /// The ids of the program with this number, counting along x first.
    fn ids_of(&mut self, mut index: Value, grid: [Value; 3]) -> Values {
        let mut ids = Values::new();
        for &extent in &grid[..2] {
            ids.push(self.out.binary(BinaryOp::RemU, index, extent));
            index = self.out.binary(BinaryOp::DivU, index, extent);
        }
        ids.push(index);
        ids
    }
}
