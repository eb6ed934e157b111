//! Tracks the `wgmma` groups that are still running, and waits for each as late as it can.
//!
//! A loop's last dots may run on into the next iteration. The body then starts with their groups in flight, and the
//! buffers that they read are given back one iteration late.

use kernelc_ir::layout::Layout;
use kernelc_ir::{Def, GpuOp, Op, OpKind, Scalar, Value};

use super::Lowering;
use super::rings::Release;
use crate::gpu::dots::Instruction;
use crate::gpu::emit::{Registers, SharedTile};
use crate::gpu::views::View;

#[derive(Clone)]
pub(super) struct InFlight {
    pub dot: Op,
    /// The tile whose registers it writes, unless a later group has taken them over.
    pub tile: Option<Value>,
    pub buffers: Vec<SharedTile>,
    /// What to give back once it is done.
    pub releases: Vec<Release>,
    pub from_last_iteration: bool,
}

impl InFlight {
    pub fn new(dot: Op, buffers: Vec<SharedTile>) -> InFlight {
        InFlight { dot, tile: None, buffers, releases: Vec::new(), from_last_iteration: false }
    }
}

impl Lowering<'_> {
    /// Records a group that was just committed, which will give the dot's result.
    pub(super) fn launch(&mut self, group: InFlight, sums: Registers) {
        let (dot, result) = (group.dot, self.f[group.dot].results[0]);
        self.tiles[result] = vec![sums];
        self.in_flight.push(InFlight { tile: Some(result), ..group });
        self.wait_through(|group| group.dot == dot && group.from_last_iteration);
        if !self.can_stay_in_flight(dot) {
            self.wait_for(result);
        }
    }

    /// Waits for the groups whose operands were put in shared memory for them alone, once those take more than a
    /// conversion may. A chain of dots would otherwise hold all of its operands at once.
    pub(super) fn limit_held_operands(&mut self) {
        let is_own = |shared: &&SharedTile| {
            self.arrived.values().chain(self.staged_operands.values()).all(|lasting| lasting.buffer != shared.buffer)
        };
        let held =
            |group: &InFlight| -> u32 { group.buffers.iter().filter(is_own).map(|own| own.placement.bytes()).sum() };
        if self.in_flight.iter().map(held).sum::<u32>() > self.out.conversion_bytes {
            let newest = self.in_flight.iter().rfind(|group| held(group) > 0).map(|group| group.dot);
            self.wait_through(|group| Some(group.dot) == newest);
        }
    }

    /// Whether defining the dot's result needs no more than to keep its registers.
    pub(super) fn can_stay_in_flight(&self, dot: Op) -> bool {
        let result = self.f[dot].results[0];
        *self.layouts.of_value(result) == self.dots[&dot].layout && !self.is_needed_early(result)
    }

    /// The registers of an accumulator that is in flight and has no other use, which the next group may go on with.
    pub(super) fn continue_in_flight(&mut self, value: Value, layout: &Layout) -> Option<Registers> {
        let group = self.in_flight.iter_mut().find(|group| group.tile == Some(value))?;
        let sums = Some(&self.tiles[value][0]).filter(|sums| sums.layout == *layout && self.uses[value] == 1)?;
        group.tile = None;
        Some(sums.clone())
    }

    pub(super) fn wait_for(&mut self, value: Value) {
        self.wait_through(|group| group.tile == Some(value));
    }

    /// Waits for the newest group that passes `test`, and so for all before it.
    pub(super) fn wait_through(&mut self, test: impl Fn(&InFlight) -> bool) {
        let Some(newest) = self.in_flight.iter().rposition(test) else { return };
        let done: Vec<InFlight> = self.in_flight.drain(..=newest).collect();
        let mut tiles: Vec<Value> = done.iter().filter_map(|group| group.tile).collect();
        tiles.extend(done.iter().filter_map(|group| self.next_operand(group.dot)));
        let registers: Vec<Value> =
            tiles.iter().flat_map(|&tile| self.tiles[tile][0].iter().map(|(_, sum)| sum)).collect();
        let mut settled =
            self.out.gpu(GpuOp::WgmmaWait { pending: self.in_flight.len() as u32 }, &registers).into_iter();
        self.out.note(done.iter().flat_map(|group| &group.buffers).map(SharedTile::read).collect());
        for release in done.iter().flat_map(|group| &group.releases) {
            self.release(release);
        }
        for tile in tiles {
            let sums = &self.tiles[tile][0];
            self.define(tile, sums.map(sums.elem, |_, _| settled.next().expect("one for each register")));
        }
    }

    /// The tile, if it is computed by now, whose conversion is `dot`'s first operand in the next iteration. That writes
    /// the registers which the dot reads, and passing the tile through the wait keeps it from moving up.
    fn next_operand(&self, dot: Op) -> Option<Value> {
        let Def::Param(block, index) = self.f.def(self.f[dot].operands[0]) else { return None };
        let is_counted = matches!(self.f[self.nesting.owner(block)?].kind, OpKind::For(_));
        let next = *self.f[block].yields.get(index.checked_sub(1).filter(|_| is_counted)?)?;
        let source = self.f.producer(next).filter(|op| matches!(op.kind, OpKind::Cast(_)))?.operands[0];
        // The wait defines the tile anew, which must be where all of its later uses see it.
        let is_local = self.nesting.block_of(dot) == block && self.nesting.home(self.f, source) == block;
        let is_ready = self.tiles[source].first()?.iter().all(|(_, value)| self.out.in_scope(value));
        let is_plain =
            self.f.producer(source).is_some_and(|op| op.kind.is_elementwise()) && !self.is_needed_early(source);
        (is_local && is_ready && is_plain && self.f.elem(source) == Scalar::F32).then_some(source)
    }

    /// The dots at the end of a counted loop's body that may run into its next iteration, each with the index of the
    /// variable that carries its result.
    pub(super) fn carried_dots(&self, around: Op) -> Vec<(Op, usize)> {
        let (f, body) = (self.f, &self.f[self.f[around].regions[0]]);
        let is_wgmma = |op: &Op| self.dots.get(op).is_some_and(|plan| plan.instruction == Instruction::Wgmma);
        let carried = |&dot: &Op| {
            let (result, plan) = (f[dot].results[0], self.dots.get(&dot)?);
            let index = body.yields.iter().position(|&next| next == result)?;
            let operand_lasts = |side: usize| {
                let source = View::of(f, plan.operands[side].value).source;
                if plan.operands[side].in_registers {
                    // Its registers are written again only after an earlier dot's wait, which covers this group.
                    return plan.after.iter().any(|earlier| is_wgmma(earlier) && body.ops.contains(earlier));
                }
                let outside = !self.nesting.is_inside(f, source, around);
                match self.schedule.staged.get(&source) {
                    Some(staged) => (outside || staged.slots > 1) && self.is_read_in_place(dot, side),
                    None => outside && !self.analysis.recomputable(source),
                }
            };
            let plain =
                self.uses[result] == 1 && self.can_stay_in_flight(dot) && !self.is_needed_early(body.params[index + 1]);
            (plain && operand_lasts(0) && operand_lasts(1)).then_some((dot, index))
        };
        let waits = |op: &&Op| is_wgmma(op) || matches!(f[**op].kind, OpKind::If | OpKind::For(_) | OpKind::While);
        let mut dots: Vec<(Op, usize)> =
            body.ops.iter().rev().filter(waits).map_while(|op| is_wgmma(op).then(|| carried(op))?).collect();
        dots.reverse();
        dots
    }

    /// Whether `wgmma` can read an operand where its load arrives.
    pub(super) fn is_read_in_place(&self, dot: Op, side: usize) -> bool {
        let fragment = &self.dots[&dot].operands[side];
        let view = View::of(self.f, fragment.value);
        let placement = self.schedule.staged[&view.source].placement.behind(&view.map);
        view.offset == 0 && super::wgmma::slabs_of(fragment, &placement).is_some()
    }

    /// The loads in `dot`'s own block that it reads from shared memory.
    pub(super) fn loads_read_by(&self, dot: Op) -> Vec<Value> {
        let shared = self.dots[&dot].operands.iter().filter(|fragment| !fragment.in_registers);
        let is_local = |source: &Value| matches!(self.f.def(*source), Def::Result(op, _) if self.nesting.block_of(op) == self.nesting.block_of(dot));
        let sources = shared.map(|fragment| View::of(self.f, fragment.value).source);
        sources.filter(|source| self.schedule.staged.contains_key(source) && is_local(source)).collect()
    }
}
