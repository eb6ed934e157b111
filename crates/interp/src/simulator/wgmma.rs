//! Warpgroup matrix instructions. The four warps meet at each one, which orders nothing else between them.

use kernelc_ir::{GpuOp, OpKind};

use super::clock::{Queue, WarpClock};
use super::matrix::{self, DEPTH_BYTES, Decoder};
use super::races::{ANY_LANE, Event, Kind, Path};
use super::shared::{in_block, swizzle};
use super::{Issue, Simulator, State};
use crate::in_flight::GROUP_SHIFT;
use crate::vectors::multiply_add;

pub const WARPGROUP: usize = 4;
const ROWS: usize = 64;

/// One warp's view of its warpgroup's queue.
#[derive(Default)]
pub struct MatrixQueue {
    pub committed: u32,
    /// Whether the group being built has had a fence.
    pub fenced: bool,
}

/// Where an operand is in shared memory. All numbers are bytes.
struct Descriptor {
    start: u64,
    leading: u64,
    stride: u64,
    /// 16 means none.
    swizzle: u64,
}

impl Descriptor {
    fn decode(bits: u64, block: u64) -> Result<Descriptor, String> {
        const FIELDS: u64 = 0xc000_3fff_3fff_3fff;
        if bits & !FIELDS != 0 {
            return Err(format!("the matrix descriptor {bits:#018x} has a base offset or reserved bits"));
        }
        let field = |shift: u32| (bits >> shift & 0x3fff) << 4;
        let swizzle = [16, 128, 64, 32][(bits >> 62) as usize];
        Ok(Descriptor { start: in_block(field(0), block), leading: field(16), stride: field(32), swizzle })
    }

    /// The address of the `chunk`-th 16 bytes of a line, which runs along K, or along M or N if `transposed`.
    fn address(&self, line: u64, chunk: u64, transposed: bool) -> u64 {
        let (per_line, interleaved) = (self.swizzle / 16, self.swizzle == 16);
        let (lines_step, chunks_step) =
            if interleaved && transposed { (self.leading, self.stride) } else { (self.stride, self.leading) };
        let within = line % 8 * self.swizzle + chunk % per_line * 16;
        swizzle(self.start + within + line / 8 * lines_step + chunk / per_line * chunks_step, self.swizzle)
    }
}

impl<'a> Simulator<'a> {
    pub(super) fn wgmma(&mut self, issue: Issue<'a>) -> Result<(), String> {
        let OpKind::Gpu(GpuOp::Wgmma { types, n, a_in_registers, transpose_a, transpose_b }) = issue.call.kind else {
            unreachable!("only a wgmma comes here")
        };
        let first_accumulator = issue.call.operands.len() - issue.call.results.len();
        let settled = |index: usize| issue.operand(index)[0].get() >> GROUP_SHIFT == 0;
        let written = a_in_registers || (first_accumulator..issue.call.operands.len()).any(settled);
        if written && !self.warps[issue.warp].matrix.fenced {
            return Err("this wgmma uses registers that other ops wrote, but its group has no fence".into());
        }
        let Some(issues) = self.meet_warpgroup(issue) else { return Ok(()) };
        let warps = &self.warps[issues[0].warp..][..WARPGROUP];
        if warps.iter().any(|warp| warp.matrix.committed != warps[0].matrix.committed) {
            return Err("the warps of a warpgroup have committed different numbers of groups".into());
        }
        let uniform = |index: usize| {
            let first = issue.operand(index)[0].get();
            let agree = issues.iter().all(|issue| issue.operand(index).iter().all(|lane| lane.get() == first));
            if agree { Ok(first) } else { Err(format!("operand {index} of a wgmma differs within the warpgroup")) }
        };
        let clock = WarpClock::common(warps.iter().map(|warp| &warp.clock));
        let (warp, time) = (issues[0].warp, warps[0].matrix.committed + 1);
        let agent = Queue::Matrix.of(warp);
        self.shared.begin(Event { call: issue.call, warp, kind: Kind::Read, path: Path::Proxy, agent, time });
        self.statistics.matrix_ops += WARPGROUP as u64;

        let (columns, decoder) = (n as usize, Decoder::new(types.a));
        let depth = decoder.depth();
        let (mut a, mut b) = (vec![0.0; ROWS * depth], vec![0.0; depth * columns]);
        if a_in_registers {
            issues.iter().zip(a.chunks_mut(16 * depth)).for_each(|(&issue, a)| matrix::read_a(issue, decoder, a));
        } else {
            self.read_operand(
                &clock,
                Descriptor::decode(uniform(0)?, self.block_of(issue.warp))?,
                decoder,
                transpose_a,
                &mut a,
                [depth, 1],
            )?;
        }
        let descriptor = Descriptor::decode(uniform(first_accumulator - 2)?, self.block_of(issue.warp))?;
        self.read_operand(&clock, descriptor, Decoder::new(types.b), transpose_b, &mut b, [1, columns])?;
        let accumulates = uniform(first_accumulator - 1)? != 0;
        let mut sums = vec![0.0; 16 * columns];
        for (&issue, a) in issues.iter().zip(a.chunks(16 * depth)) {
            if accumulates {
                matrix::read_accumulators(issue, types.accumulator, &mut sums)
            } else {
                sums.fill(0.0)
            }
            multiply_add(&mut sums, a, &b, columns);
            matrix::write_accumulators(issue, types.accumulator, &sums, u64::from(time) << GROUP_SHIFT);
        }
        Ok(())
    }

    /// Parks the warp. The last of the four to arrive moves them all on, and gets their issues.
    fn meet_warpgroup(&mut self, issue: Issue<'a>) -> Option<[Issue<'a>; WARPGROUP]> {
        self.warps[issue.warp].state = State::Parked(issue.call);
        let first = self.first_of_warpgroup(issue.warp);
        let warps = self.warps.get_mut(first..first + WARPGROUP)?;
        if !warps.iter().all(|warp| matches!(warp.state, State::Parked(call) if std::ptr::eq(call, issue.call))) {
            return None;
        }
        warps.iter_mut().for_each(|warp| warp.state = State::Running);
        Some(std::array::from_fn(|index| Issue { warp: first + index, registers: self.files[first + index], ..issue }))
    }

    fn first_of_warpgroup(&self, warp: usize) -> usize {
        warp - warp % self.block_warps % WARPGROUP
    }

    /// Fills `matrix`, which has these steps along M or N and along K.
    fn read_operand(
        &mut self,
        clock: &WarpClock,
        descriptor: Descriptor,
        decoder: Decoder,
        transposed: bool,
        matrix: &mut [f64],
        [outer_step, depth_step]: [usize; 2],
    ) -> Result<(), String> {
        let (depth, per_chunk) = (decoder.depth(), 4 * decoder.per_word);
        let extent = matrix.len() / depth;
        let (lines, line_step, chunks, step) = match transposed {
            true => (depth, depth_step, extent / per_chunk, outer_step),
            false => (extent, outer_step, DEPTH_BYTES / 16, depth_step),
        };
        for (line, chunk) in (0..lines).flat_map(|line| (0..chunks).map(move |chunk| (line, chunk))) {
            let address = descriptor.address(line as u64, chunk as u64, transposed);
            for (index, &word) in self.shared.access(clock, address, 16, ANY_LANE)?.as_chunks().0.iter().enumerate() {
                let position = line * line_step + (chunk * per_chunk + index * decoder.per_word) * step;
                decoder.unpack(u32::from_le_bytes(word), &mut matrix[position..], step);
            }
        }
        Ok(())
    }

    pub(super) fn wgmma_wait(&mut self, issue: Issue<'a>, pending: u32) {
        let first = self.first_of_warpgroup(issue.warp);
        let warp = &mut self.warps[issue.warp];
        let done = warp.matrix.committed.saturating_sub(pending);
        warp.clock.warp.complete.raise(Queue::Matrix.of(first), done);
        pass_through(issue, done);
    }
}

/// Gives the operands back, settled if they belong to a group up to `done`.
pub fn pass_through(issue: Issue, done: u32) {
    for (index, result) in issue.call.results.iter().enumerate() {
        let values = issue.operand(index);
        let settles = result.ty.elem.bits() == GROUP_SHIFT && values[0].get() >> GROUP_SHIFT <= done.into();
        let mask = if settles { u32::MAX.into() } else { u64::MAX };
        issue.result(index).iter().zip(values).for_each(|(to, from)| to.set(from.get() & mask));
    }
}
