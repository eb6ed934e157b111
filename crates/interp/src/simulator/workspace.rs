//! The memory through which one block hands a program on to another.

use kernelc_ir::launch::Relay;

use crate::Launch;
use crate::memory::poison;

const ALIGNMENT: usize = 16;

#[derive(Default)]
pub(super) struct Workspace {
    pub iterations: u32,
    /// With room to align it.
    memory: Vec<u8>,
}

impl Workspace {
    /// A handover costs nothing here, so that small tests have one.
    pub fn of(launch: Launch) -> Workspace {
        let needs = &launch.executable.function.needs;
        let free = needs.relay.clone().map(|relay| Relay { cost: 0, ..relay });
        let (programs, blocks) = (needs.persistent_programs(launch.grid), launch.blocks()[0]);
        let plan = |relay: Relay| relay.handover(programs, blocks, launch.arguments, launch.grid);
        let Some(handover) = free.and_then(plan) else { return Workspace::default() };
        let memory = vec![0; handover.bytes as usize + ALIGNMENT];
        let mut workspace = Workspace { iterations: handover.iterations, memory };
        poison(&mut workspace.bytes()[Relay::COUNTER_BYTES as usize..]);
        workspace
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        let Some(length) = self.memory.len().checked_sub(ALIGNMENT) else { return &mut [] };
        let start = self.memory.as_ptr().align_offset(ALIGNMENT);
        &mut self.memory[start..][..length]
    }

    /// The next launch relies on them.
    pub fn check_counters(&mut self) -> Result<(), &'static str> {
        let are_clear = self.bytes().iter().take(Relay::COUNTER_BYTES as usize).all(|&byte| byte == 0);
        are_clear.then_some(()).ok_or("the launch ends with a program that one block started and no other took up")
    }
}
