//! Which programs a block runs.

use kernelc_ir::{BinaryOp, Builder, CompareOp, GpuOp, LoopHints, OpKind, Scalar, Value, Values};

use super::Lowering;
use super::relay::Leg;
use crate::gpu::budget::PROGRAM_WARPS;
use crate::gpu::schedule::GridOrder;

/// About how many programs are sorted together. Sorting more would spread them over more data than the cache holds.
const SORTED_PROGRAMS: i32 = 512;

/// A persistent block's way through the programs. Each round has one for every block, but the last leaves the lowest
/// blocks idle. In a relay, those share out its first legs, and run them before their last whole program.
///
/// A turn's state is: how many programs follow this round, which in the last is minus its idle blocks; the next first
/// leg; and whether it is the block's first turn.
struct Rounds {
    block: Value,
    blocks: Value,
    programs: Value,
    is_relayed: Value,
}

struct Turn {
    index: Value,
    leg: Leg,
    is_first: Value,
    next: [Value; 3],
}

impl Rounds {
    fn start(&self, b: &mut Builder) -> [Value; 3] {
        [b.sub(self.programs, self.blocks), self.block, b.bool(true)]
    }

    fn goes_on(&self, b: &mut Builder, state: &[Value]) -> Value {
        let (place, zero) = (b.add(self.block, state[0]), b.i32(0));
        b.compare(CompareOp::LeS, zero, place)
    }

    fn turn(&self, b: &mut Builder, state: &[Value]) -> Turn {
        let (&Rounds { block, blocks, programs, is_relayed }, left, slot) = (self, state[0], state[1]);
        let (idle, is_last) = (b.sub(blocks, left), b.compare_imm(CompareOp::LtS, left, 0));
        let (will_idle, has_more) = (b.compare(CompareOp::LtS, block, idle), b.compare(CompareOp::LtS, slot, left));
        let helps = [will_idle, has_more].into_iter().fold(is_relayed, |all, each| b.and(all, each));

        let (past_idle, end) = (b.add(block, left), b.sub(programs, left));
        let (own, start) = (b.select(is_last, past_idle, block), b.sub(end, blocks));
        let (place, start) = (b.select(helps, slot, own), b.select(helps, end, start));
        let (fewer, further) = (b.sub(left, blocks), b.add(slot, idle));
        Turn {
            index: b.add(start, place),
            leg: Leg { is_first: helps, is_second: b.and(is_relayed, is_last), slot: place },
            is_first: state[2],
            next: [b.select(helps, left, fewer), b.select(helps, further, slot), b.bool(false)],
        }
    }
}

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

    /// The first load waits for all that this computes, so it avoids divisions, and counts no rounds.
    fn in_turn(&mut self, block: Value, grid: [Value; 3], producing: bool, program: impl FnOnce(&mut Self)) {
        let (rings, paired): (Vec<usize>, _) = ((0..self.rings.len()).collect(), self.is_paired());
        let b = &mut self.out;
        let (blocks, plane) = (b.gpu(GpuOp::BlockCount, &[])[0], b.mul(grid[0], grid[1]));
        let (total, zero) = (b.mul(plane, grid[2]), b.i32(0));
        let odd = b.binary_imm(BinaryOp::And, total, paired.into());
        let early = self.schedule.relayed().map_or(zero, |_| b.gpu(GpuOp::Handover, &[])[1]);
        let rounds =
            Rounds { block, blocks, programs: b.add(total, odd), is_relayed: b.compare(CompareOp::Ne, early, zero) };
        let operands: Values = rounds.start(b).into_iter().chain(self.turns(&rings)).collect();
        let (types, b) = (self.out.types(&operands), &mut self.out);

        let params = b.open_region(&types, true);
        let goes_on = rounds.goes_on(b, &params);
        let test = b.close_region(&[goes_on]);

        let params = b.open_region(&types, true);
        let Turn { mut index, leg, is_first, next } = rounds.turn(b, &params);
        (self.leg, self.is_first_turn) = (Some(leg), Some(is_first));
        if paired {
            self.is_real = (!producing).then(|| self.out.compare(CompareOp::LtU, index, total));
            let (wanted, last) = (
                if producing { self.own_or_partner(index) } else { index },
                self.out.binary_imm(BinaryOp::Sub, total, 1),
            );
            index = self.out.binary(BinaryOp::MinU, wanted, last);
        }
        self.set_turns(&rings, &params);
        let (is_row, in_row) =
            (self.out.compare(CompareOp::Eq, total, grid[0]), Values::from_slice(&[index, zero, zero]));
        self.program_ids = self.out.if_else(is_row, |_| in_row, |b| ids_of(b, index, grid));
        program(self);
        let yields: Values = next.into_iter().chain(self.turns(&rings)).collect();
        let body = self.out.close_region(&yields);
        let results = self.out.emit(OpKind::While, &operands, &types, &[test, body]);
        self.set_turns(&rings, &results);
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
        operands.extend(ids_of(b, first, grid));
        let (steps, types) = (ids_of(b, step, grid), b.types(&operands));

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
}

/// The ids of the program with this number, counting along x first.
fn ids_of(b: &mut Builder, mut index: Value, grid: [Value; 3]) -> Values {
    let mut ids = Values::new();
    for &extent in &grid[..2] {
        ids.push(b.binary(BinaryOp::RemU, index, extent));
        index = b.binary(BinaryOp::DivU, index, extent);
    }
    ids.push(index);
    ids
}
