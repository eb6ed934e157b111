//! Vector clocks, which say what has happened before what.
//!
//! An agent is something whose work completes in order: a warp's ordinary accesses, each of its asynchronous queues,
//! or the copies that land on one mbarrier. A clock holds, for each agent, the last time known to be complete.

pub type Agent = usize;

/// The agents that belong to a warp. A warpgroup uses the `Matrix` queue of its first warp.
#[derive(Clone, Copy)]
pub enum Queue {
    Ordinary,
    Copies,
    Bulk,
    Matrix,
}

const QUEUES: usize = 4;

pub fn first_free_agent(warps: usize) -> Agent {
    warps * QUEUES
}

impl Queue {
    pub fn of(self, warp: usize) -> Agent {
        warp * QUEUES + self as usize
    }
}

#[derive(Clone, Default)]
pub struct Clock(Vec<u32>);

impl Clock {
    #[inline]
    pub fn get(&self, agent: Agent) -> u32 {
        self.0.get(agent).copied().unwrap_or(0)
    }

    pub fn raise(&mut self, agent: Agent, time: u32) {
        if self.0.len() <= agent {
            self.0.resize(agent + 1, 0);
        }
        self.0[agent] = self.0[agent].max(time);
    }

    fn meet(&mut self, other: &Clock) {
        self.0.iter_mut().enumerate().for_each(|(agent, time)| *time = other.get(agent).min(*time));
    }

    pub fn join(&mut self, other: &Clock) {
        if self.0.len() < other.0.len() {
            self.0.resize(other.0.len(), 0);
        }
        self.0.iter_mut().zip(&other.0).for_each(|(time, &other)| *time = other.max(*time));
    }
}

/// What a barrier carries from the warps that arrive to those that wait.
#[derive(Clone, Default)]
pub struct Knowledge {
    pub complete: Clock,
    /// The ordinary accesses that a proxy fence has since made visible to TMA and wgmma.
    pub fenced: Clock,
}

impl Knowledge {
    pub fn join(&mut self, other: &Knowledge) {
        self.complete.join(&other.complete);
        self.fenced.join(&other.fenced);
    }
}

#[derive(Clone)]
pub struct WarpClock {
    agent: Agent,
    /// What every lane knows.
    pub warp: Knowledge,
    /// What a lane knows of its own accesses, which it need not synchronise with.
    pub own: Clock,
}

impl WarpClock {
    pub fn new(warp: usize, warps: usize) -> WarpClock {
        let agent = Queue::Ordinary.of(warp);
        let mut own = Clock(vec![0; warps * QUEUES]);
        own.raise(agent, 1);
        WarpClock { agent, warp: Knowledge::default(), own }
    }

    /// What all of these warps know.
    pub fn common<'a>(mut clocks: impl Iterator<Item = &'a WarpClock>) -> WarpClock {
        let mut common = clocks.next().expect("there is a warp").clone();
        for clock in clocks {
            common.warp.complete.meet(&clock.warp.complete);
            common.warp.fenced.meet(&clock.warp.fenced);
        }
        common
    }

    /// The agent and time of an ordinary access.
    pub fn now(&self) -> (Agent, u32) {
        (self.agent, self.own.get(self.agent))
    }

    /// Lets the lanes know of each other's accesses.
    pub fn sync_lanes(&mut self) {
        self.warp.complete.join(&self.own);
        self.own.0[self.agent] += 1;
    }

    /// A proxy fence covers what its thread knows of.
    pub fn fence(&mut self, whole_warp: bool) {
        self.warp.fenced.join(&self.warp.complete);
        if whole_warp {
            self.warp.fenced.join(&self.own);
            self.own.0[self.agent] += 1;
        }
    }

    pub fn release(&mut self, to: &mut Knowledge) {
        self.sync_lanes();
        to.join(&self.warp);
    }

    pub fn acquire(&mut self, from: &Knowledge) {
        self.sync_lanes();
        self.warp.join(from);
    }
}
