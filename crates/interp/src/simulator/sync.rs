//! Barriers among the warps of a block.

use super::clock::Knowledge;
use super::{Issue, Simulator, State};
use crate::code::Call;
use crate::compile::WARP;

const BLOCK_BARRIERS: usize = 16;
pub const PAIR_BARRIER: usize = 2 * BLOCK_BARRIERS;

#[derive(Default)]
pub struct NamedBarrier<'a> {
    /// The op at which the first warp arrived, and how many warps it expects.
    first: Option<(&'a Call, usize)>,
    arrived: Vec<usize>,
    waiting: Vec<usize>,
    knowledge: Knowledge,
}

impl<'a> Simulator<'a> {
    /// Barrier 0 for all warps, which must meet at the same op.
    pub(super) fn block_barrier(&mut self, issue: Issue<'a>) -> Result<(), String> {
        let id = self.block_of(issue.warp) as usize * BLOCK_BARRIERS;
        if let Some((other, _)) = self.barriers[id].first.filter(|&(other, _)| !std::ptr::eq(other, issue.call)) {
            let (warp, op) = (self.barriers[id].arrived[0], self.shared.describe(other));
            return Err(format!("the warps diverge at a barrier: warp {warp} is at another one ({op})"));
        }
        self.arrive(issue, id, self.block_warps, true)
    }

    pub(super) fn pair_barrier(&mut self, issue: Issue<'a>) -> Result<(), String> {
        self.arrive(issue, PAIR_BARRIER, self.warps.len(), true)
    }

    pub(super) fn named_barrier(&mut self, issue: Issue<'a>, threads: u32, waits: bool) -> Result<(), String> {
        let first = self.block_of(issue.warp) as usize * BLOCK_BARRIERS;
        match issue.uniform(0)? as usize {
            id if id < BLOCK_BARRIERS => self.arrive(issue, first + id, threads as usize / WARP, waits),
            id => Err(format!("there is no barrier {id}")),
        }
    }

    fn arrive(&mut self, issue: Issue<'a>, id: usize, warps: usize, waits: bool) -> Result<(), String> {
        issue.require_whole_warp()?;
        let barrier = &mut self.barriers[id];
        let (_, expected) = *barrier.first.get_or_insert((issue.call, warps));
        if expected != warps {
            return Err(format!("barrier {id} is for {warps} warps here, but for {expected} elsewhere"));
        }
        if barrier.arrived.contains(&issue.warp) {
            return Err(format!("a warp arrives twice at barrier {id} before it completes"));
        }
        barrier.arrived.push(issue.warp);
        self.warps[issue.warp].clock.release(&mut barrier.knowledge);
        if waits {
            barrier.waiting.push(issue.warp);
            self.warps[issue.warp].state = State::Parked(issue.call);
        }
        if barrier.arrived.len() == warps {
            let NamedBarrier { waiting, knowledge, .. } = std::mem::take(barrier);
            for warp in waiting {
                self.warps[warp].clock.acquire(&knowledge);
                self.warps[warp].state = State::Running;
            }
            self.statistics.barriers += 1;
        }
        Ok(())
    }
}
