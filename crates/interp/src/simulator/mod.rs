//! The GPU simulator, which runs thread IR.
//!
//! The 32 lanes of a warp run in lockstep under a mask. A warp runs until it must wait, then the next one does. That
//! one order says little about the others that hardware may take, so shared memory is checked by happens-before.

mod access;
mod clock;
mod copies;
mod matrix;
mod mbarrier;
mod primitives;
mod races;
mod shared;
mod sync;
mod traffic;
mod wgmma;
mod workspace;

use std::cell::Cell;
use std::mem;

use kernelc_ir::{Diagnostic, Loc, OpKind, entry_registers};

use crate::code::{Call, Pause, Registers, Strand, copy, lanes_in};
use crate::compile::WARP;
use crate::memory::Global;
use crate::turns::{self, PATIENCE, Waiting};
use crate::{Launch, Statistics, report};
use clock::{Queue, WarpClock};
use copies::{BulkQueue, Tensor};
use mbarrier::Mbarriers;
use shared::Shared;
use sync::NamedBarrier;
use wgmma::{MatrixQueue, WARPGROUP};
use workspace::Workspace;

pub fn run(launch: Launch, mut global: Global, threads: u32) -> Result<Statistics, Diagnostic> {
    let mut workspace = Workspace::of(launch);
    // SAFETY: the workspace is next used when the launch has ended.
    let handover = [unsafe { global.admit(workspace.bytes()) }, workspace.iterations.into()];
    let code = &launch.executable.code;
    let (block_warps, blocks) = (threads as usize / WARP, 1 + usize::from(launch.executable.function.needs.paired));
    let files: Vec<_> = (0..blocks * block_warps).map(|_| code.new_registers()).collect();
    for registers in &files {
        code.inputs.iter().zip(launch.arguments).for_each(|(slot, &bits)| slot.fill(registers, bits));
    }
    let mut simulator = Simulator {
        launch,
        global,
        entry_registers: entry_registers(&launch.executable.function),
        shared: Shared::new(&launch.executable.function),
        files: files.iter().map(Vec::as_slice).collect(),
        warps: Vec::new(),
        block_warps,
        barriers: Vec::new(),
        mbarriers: Mbarriers::default(),
        tensors: copies::prepare(launch)?,
        handover,
        program: [0; 3],
        iterations: launch.options.max_iterations,
        polled: false,
        statistics: Statistics::default(),
    };
    // A relay's second legs are on the highest blocks, and would never have to wait if those ran last.
    let (last, backwards) = (launch.blocks()[0].saturating_sub(blocks as u32), workspace.iterations > 0);
    let programs = launch.programs().step_by(blocks).map(|[x, y, z]| [if backwards { last - x } else { x }, y, z]);
    turns::take(launch, programs, |program, aside| simulator.turn(program, aside))?;
    workspace.check_counters().map_err(|message| launch.executable.function.diagnostic(Loc::UNKNOWN, message))?;
    Ok(simulator.statistics)
}

struct Simulator<'a> {
    launch: Launch<'a>,
    global: Global<'a>,
    entry_registers: u32,
    shared: Shared<'a>,
    /// Each warp's registers.
    files: Vec<&'a Registers>,
    warps: Vec<Warp<'a>>,
    /// The two blocks of a pair run as one, the second's warps after the first's.
    block_warps: usize,
    /// Each block's, and then the pair's.
    barriers: Vec<NamedBarrier<'a>>,
    mbarriers: Mbarriers,
    tensors: Vec<Tensor<'a>>,
    /// The results of that op.
    handover: [u64; 2],
    program: [u32; 3],
    iterations: Option<u64>,
    /// Whether the block has polled global memory since the last look at whether it waits.
    polled: bool,
    statistics: Statistics,
}

/// A block that waits for another.
struct Aside<'a> {
    shared: Shared<'a>,
    files: Vec<Vec<Cell<u64>>>,
    warps: Vec<Warp<'a>>,
    barriers: Vec<NamedBarrier<'a>>,
    mbarriers: Mbarriers,
}

struct Warp<'a> {
    strand: Strand,
    clock: WarpClock,
    state: State<'a>,
    /// How many registers each thread may use.
    registers: u32,
    committed_copies: u32,
    matrix: MatrixQueue,
    bulk: BulkQueue,
}

#[derive(Clone, Copy)]
enum State<'a> {
    Running,
    /// It has arrived at this op, and another warp will move it on.
    Parked(&'a Call),
    Exited,
}

/// One warp's execution of one op.
#[derive(Clone, Copy)]
struct Issue<'a> {
    call: &'a Call,
    warp: usize,
    active: u32,
    registers: &'a Registers,
}

impl<'a> Issue<'a> {
    #[inline]
    fn operand(self, index: usize) -> &'a Registers {
        self.call.operand(index, self.registers)
    }

    #[inline]
    fn result(self, index: usize) -> &'a Registers {
        self.call.result(index, self.registers)
    }

    /// The active lanes in which the last operand is true.
    #[inline]
    fn enabled(self) -> u32 {
        self.active & self.call.operands[self.call.operands.len() - 1].slot.true_lanes(self.registers)
    }

    /// The value that an operand has in all the active lanes.
    fn uniform(self, index: usize) -> Result<u64, String> {
        let values = self.operand(index);
        let first = values[self.active.trailing_zeros() as usize].get();
        let agree = lanes_in(self.active).all(|lane| values[lane].get() == first);
        if agree {
            Ok(first)
        } else {
            Err(format!("operand {index} of `{}` differs between lanes", self.call.kind.name()))
        }
    }

    fn require_whole_warp(self) -> Result<(), String> {
        match self.active {
            u32::MAX => Ok(()),
            lanes => {
                Err(format!("`{}` needs a whole warp, but only lanes {lanes:#010x} reach it", self.call.kind.name()))
            }
        }
    }
}

impl<'a> Simulator<'a> {
    fn start_block(&mut self) {
        let (code, count) = (&self.launch.executable.code, self.files.len());
        let registers = self.entry_registers;
        let warp = |index| Warp {
            strand: Strand::new(code),
            clock: WarpClock::new(index, count),
            state: State::Running,
            registers,
            committed_copies: 0,
            matrix: MatrixQueue::default(),
            bulk: BulkQueue::default(),
        };
        self.warps = (0..count).map(warp).collect();
        self.barriers = std::iter::repeat_with(NamedBarrier::default).take(sync::PAIR_BARRIER + 1).collect();
        self.mbarriers.clear();
        self.shared.reset();
    }

    fn set_aside(&mut self) -> Aside<'a> {
        Aside {
            shared: mem::replace(&mut self.shared, Shared::new(&self.launch.executable.function)),
            files: self.files.iter().map(|file| file.to_vec()).collect(),
            warps: mem::take(&mut self.warps),
            barriers: mem::take(&mut self.barriers),
            mbarriers: mem::take(&mut self.mbarriers),
        }
    }

    fn resume(&mut self, Aside { shared, files, warps, barriers, mbarriers }: Aside<'a>) {
        self.files.iter().zip(&files).for_each(|(to, from)| copy(to, from));
        (self.shared, self.warps, self.barriers, self.mbarriers) = (shared, warps, barriers, mbarriers);
    }

    fn turn(&mut self, program: [u32; 3], aside: Option<Aside<'a>>) -> Result<Option<Waiting<Aside<'a>>>, Diagnostic> {
        match aside {
            Some(aside) => self.resume(aside),
            None => self.start_block(),
        }
        (self.program, self.polled) = (program, false);
        // Races on global memory show only in the results, and more of them if the order varies.
        let (backwards, count) = (program[0] % 2 == 1, self.warps.len());
        let mut polling_rounds = 0;
        while self.warps.iter().any(|warp| matches!(warp.state, State::Running)) {
            if polling_rounds == PATIENCE {
                return Ok(Some(Waiting { state: self.set_aside(), stuck_at: None }));
            }
            (0..count).try_for_each(|turn| self.run_warp(if backwards { count - 1 - turn } else { turn }))?;
            polling_rounds += usize::from(mem::take(&mut self.polled));
        }
        self.check_all_exited()?;
        self.check_nothing_left().map_err(|message| self.error(Loc::UNKNOWN, 0, message.into()))?;
        Ok(None)
    }

    fn run_warp(&mut self, warp: usize) -> Result<(), Diagnostic> {
        let (code, registers) = (&self.launch.executable.code, self.files[warp]);
        while let State::Running = self.warps[warp].state {
            match self.warps[warp].strand.advance(code, registers) {
                Pause::Done => self.warps[warp].state = State::Exited,
                Pause::Repeat { loc, may_spin } => {
                    report::spend_iteration(&mut self.iterations).map_err(|message| self.error(loc, warp, message))?;
                    if may_spin {
                        break;
                    }
                }
                Pause::InFlight(loc) => {
                    return Err(self.error(loc, warp, "this uses a wgmma's result that no wait has covered".into()));
                }
                Pause::Call(call) => {
                    let issue = Issue { call, warp, active: self.warps[warp].strand.active, registers };
                    self.call(issue).map_err(|message| self.error(call.loc, warp, message))?;
                }
            }
        }
        Ok(())
    }

    fn check_all_exited(&self) -> Result<(), Diagnostic> {
        let parked = |(index, warp): (usize, &Warp<'a>)| match warp.state {
            State::Parked(call) => Some((index, call)),
            _ => None,
        };
        let Some((first, call)) = self.warps.iter().enumerate().find_map(parked) else { return Ok(()) };
        let describe = |(index, warp): (usize, &Warp)| match warp.state {
            State::Parked(call) => format!("warp {index} waits at {}", self.shared.describe(call)),
            _ => format!("warp {index} has exited"),
        };
        let states: Vec<String> = self.warps.iter().enumerate().map(describe).collect();
        Err(self.error(call.loc, first, format!("deadlock ({})", states.join("; "))))
    }

    /// Shared memory goes to another block once this one ends.
    fn check_nothing_left(&self) -> Result<(), &'static str> {
        if !self.mbarriers.values().all(|barrier| barrier.is_drained(&self.warps)) {
            return Err("the block ends without waiting for a TMA load");
        }
        if self
            .warps
            .iter()
            .enumerate()
            .any(|(index, warp)| warp.bulk.newest > warp.clock.own.get(Queue::Bulk.of(index)))
        {
            return Err("the block ends without waiting for a TMA store");
        }
        if self
            .warps
            .chunks(self.block_warps)
            .flat_map(|block| block.chunks(WARPGROUP))
            .any(|group| group.iter().any(|warp| warp.registers != group[0].registers))
        {
            return Err("the warps of a warpgroup set different numbers of registers");
        }
        let available = self.warps.len() as u32 * self.entry_registers;
        if self.warps.iter().map(|warp| warp.registers).sum::<u32>() > available {
            return Err("deadlock: the warps ask for more registers than the block started with");
        }
        Ok(())
    }

    /// 1 for the second block of a pair.
    fn block_of(&self, warp: usize) -> u64 {
        (warp / self.block_warps) as u64
    }

    fn error(&self, loc: Loc, warp: usize, message: String) -> Diagnostic {
        let program = report::program_name(self.program);
        self.launch.executable.function.diagnostic(loc, format!("{message}, in warp {warp} of {program}"))
    }

    fn call(&mut self, issue: Issue<'a>) -> Result<(), String> {
        let Issue { call, registers, active, .. } = issue;
        let block = self.block_of(issue.warp);
        self.polled |= call.polls;
        let give = |bits: u64| call.results[0].slot.fill(registers, bits);
        match call.kind {
            OpKind::ProgramId(axis) => {
                give(u64::from(self.program[usize::from(axis)]) + if axis == 0 { block } else { 0 })
            }
            OpKind::NumPrograms(axis) => give(self.launch.grid[usize::from(axis)].into()),
            OpKind::Scratch => give(shared::BASE + block * shared::BLOCK_STRIDE),
            OpKind::Assume => {}
            OpKind::Assert { ref message } => report::assert(call, message, registers, WARP, active)?,
            OpKind::Print { .. } => report::print(call, self.program, registers, WARP, active),
            OpKind::VecLoad { align, .. } => self.load(issue, align as usize)?,
            OpKind::VecStore { align, .. } => self.store(issue, align as usize)?,
            OpKind::Atomic { .. } | OpKind::CompareExchange { .. } => self.atomic(issue)?,
            OpKind::Barrier => self.block_barrier(issue)?,
            OpKind::Gpu(op) => self.primitive(op, issue)?,
            _ => unreachable!("the verifier admits no {:?} here", call.kind),
        }
        Ok(())
    }
}
