//! Barriers in shared memory, which count arrivals and the bytes of copies.

use kernelc_ir::GpuOp;
use rustc_hash::FxHashMap;

use super::clock::{Agent, Knowledge, first_free_agent};
use super::races::{ANY_LANE, Event, Kind, Path};
use super::shared::in_block;
use super::{Issue, Simulator, State, Warp};
use crate::code::lanes_in;
use crate::memory::check_alignment;

/// What a live mbarrier's memory holds, so that a store over it is noticed.
const SIGNATURE: [u8; 8] = *b"mbarrier";

/// By shared address.
pub type Mbarriers = FxHashMap<u32, Mbarrier>;

#[derive(Default)]
pub struct Mbarrier {
    /// Its time is the number of phases that have ended, which goes on rising if it is initialised again.
    agent: Agent,
    time: u32,
    /// The time at which the last copy onto it lands.
    last_landing: u32,
    count: u32,
    parity: bool,
    missing_arrivals: u32,
    missing_bytes: i64,
    /// The warp that initialised it, until that warp runs a fence.
    pub unfenced: Option<usize>,
    gathered: Knowledge,
    /// What had been gathered when the last phase ended.
    published: Knowledge,
    waiting: Vec<usize>,
}

impl Mbarrier {
    /// The agent and time of a copy that starts now.
    pub fn landing(&self) -> (Agent, u32) {
        (self.agent, self.time + 1)
    }

    /// Whether a warp has waited for every copy onto it.
    pub fn is_drained(&self, warps: &[Warp]) -> bool {
        warps.iter().any(|warp| warp.clock.warp.complete.get(self.agent) >= self.last_landing)
    }

    pub fn land(&mut self, bytes: usize, warps: &mut [Warp]) {
        self.missing_bytes -= bytes as i64;
        self.last_landing = self.time + 1;
        self.end_phase_if_complete(warps);
    }

    fn end_phase_if_complete(&mut self, warps: &mut [Warp]) {
        if self.missing_arrivals != 0 || self.missing_bytes != 0 {
            return;
        }
        (self.time, self.parity, self.missing_arrivals) = (self.time + 1, !self.parity, self.count);
        self.gathered.complete.raise(self.agent, self.time);
        self.published.clone_from(&self.gathered);
        for warp in self.waiting.drain(..) {
            warps[warp].clock.acquire(&self.published);
            warps[warp].state = State::Running;
        }
    }
}

impl<'a> Simulator<'a> {
    /// Each op on an mbarrier counts as an access to its memory, which makes it race with a careless initialisation.
    fn begin_mbarrier_access(&mut self, issue: Issue<'a>, kind: Kind) {
        let (agent, time) = self.warps[issue.warp].clock.now();
        self.shared.begin(Event { call: issue.call, warp: issue.warp, kind, path: Path::Exempt, agent, time });
    }

    /// The key of the live mbarrier at `address`.
    pub(super) fn find_mbarrier(&mut self, issue: Issue<'a>, address: u64, lane: u8) -> Result<u32, String> {
        self.begin_mbarrier_access(issue, Kind::Read);
        let bytes = self.shared.access(&self.warps[issue.warp].clock, address, SIGNATURE.len(), lane)?;
        if *bytes != SIGNATURE || !self.mbarriers.contains_key(&(address as u32)) {
            return Err("this mbarrier has not been initialised, or has been invalidated or overwritten".into());
        }
        Ok(address as u32)
    }

    pub(super) fn init_mbarrier(&mut self, issue: Issue<'a>, count: u32) -> Result<(), String> {
        for lane in lanes_in(issue.enabled()) {
            let address = issue.operand(0)[lane].get();
            check_alignment(address, SIGNATURE.len())?;
            self.begin_mbarrier_access(issue, Kind::Write);
            self.shared.write(&self.warps[issue.warp].clock, address, &SIGNATURE, lane as u8)?;
            let agent = first_free_agent(self.warps.len()) + self.mbarriers.len();
            let barrier = self.mbarriers.entry(address as u32).or_insert(Mbarrier { agent, ..Mbarrier::default() });
            let (Mbarrier { agent, time, last_landing, .. }, unfenced) = (std::mem::take(barrier), Some(issue.warp));
            *barrier =
                Mbarrier { agent, time, last_landing, count, missing_arrivals: count, unfenced, ..Mbarrier::default() };
        }
        Ok(())
    }

    pub(super) fn fence_mbarrier_inits(&mut self, warp: usize) {
        for barrier in self.mbarriers.values_mut() {
            barrier.unfenced.take_if(|initialiser| *initialiser == warp);
        }
    }

    pub(super) fn invalidate_mbarrier(&mut self, issue: Issue<'a>) -> Result<(), String> {
        for lane in lanes_in(issue.enabled()) {
            let address = issue.operand(0)[lane].get();
            let key = self.find_mbarrier(issue, address, lane as u8)?;
            if !self.mbarriers[&key].is_drained(&self.warps) {
                return Err("this mbarrier is invalidated while a copy may still land on it".into());
            }
            self.begin_mbarrier_access(issue, Kind::Write);
            self.shared.write(&self.warps[issue.warp].clock, address, &[0xff; SIGNATURE.len()], lane as u8)?;
        }
        Ok(())
    }

    pub(super) fn arrive_at_mbarrier(&mut self, issue: Issue<'a>, op: GpuOp) -> Result<(), String> {
        let expects = op == GpuOp::MbarrierExpect;
        for lane in lanes_in(issue.enabled()) {
            let mut address = issue.operand(0)[lane].get();
            if op == GpuOp::MbarrierArriveAt {
                let block = issue.operand(1)[lane].get();
                let warps = self.warps.chunks(self.block_warps).nth(block as usize).ok_or("a pair has two blocks")?;
                if warps.iter().all(|warp| matches!(warp.state, State::Exited)) {
                    return Err("this mbarrier's block has exited".into());
                }
                address = in_block(address, block);
            }
            let key = self.find_mbarrier(issue, address, lane as u8)?;
            let barrier = self.mbarriers.get_mut(&key).expect("just found");
            barrier.missing_bytes += if expects { issue.operand(1)[lane].get() as i64 } else { 0 };
            if barrier.missing_bytes >= 1 << 20 {
                return Err(format!("an mbarrier cannot expect {} bytes", barrier.missing_bytes));
            }
            barrier.missing_arrivals = (barrier.missing_arrivals.checked_sub(1))
                .ok_or_else(|| format!("this mbarrier gets more than its {} arrivals in one phase", barrier.count))?;
            self.warps[issue.warp].clock.release(&mut barrier.gathered);
            barrier.end_phase_if_complete(&mut self.warps);
        }
        Ok(())
    }

    pub(super) fn wait_for_mbarrier(&mut self, issue: Issue<'a>) -> Result<(), String> {
        let lane = if issue.active.is_power_of_two() { issue.active.ilog2() as u8 } else { ANY_LANE };
        let key = self.find_mbarrier(issue, issue.uniform(0)?, lane)?;
        let (barrier, warp) = (self.mbarriers.get_mut(&key).expect("just found"), &mut self.warps[issue.warp]);
        match issue.uniform(1)? {
            parity @ 2.. => return Err(format!("a parity is 0 or 1, not {parity}")),
            parity if parity == u64::from(barrier.parity) => {
                barrier.waiting.push(issue.warp);
                warp.state = State::Parked(issue.call);
            }
            _ => warp.clock.acquire(&barrier.published),
        }
        Ok(())
    }
}
