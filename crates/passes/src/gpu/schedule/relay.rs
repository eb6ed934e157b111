//! Evens out a persistent grid's last round. The blocks that it would leave idle run the first iterations of its
//! programs one round early, and hand on the loop's variables. No sum changes its order, so neither does any bit.
//!
//! Legal where: the programs are independent and do even work; nothing has an effect before the loop ends, since two
//! blocks run that part; the producer can start at any iteration, because it carries nothing and makes all the loop's
//! copies; no tile waits in a ring from before the loop until after it; and the variables have 8 to 32 bits. It pays
//! where a block has its multiprocessor to itself, as one that shares it speeds up when the other idles, and where
//! its tiles leave a few registers to spare.

use kernelc_ir::launch::{Formula, Relay};
use kernelc_ir::{Effect, Op, OpKind, Value};

use super::{Context, Schedule};
use crate::analysis::formulas::Formulas;
use crate::gpu::budget::resident_blocks;
use crate::gpu::pressure::{peak_registers, registers_for_tiles};

// The nanoseconds that a signal takes on a busy Hopper card, and what one multiprocessor does in each.
const SIGNAL_TIME: u64 = 1300;
const STORED_BYTES_EACH: u64 = 48;
const LOADED_BYTES_EACH: u64 = 90;
/// Multiply-adds, times the bytes of an operand's element.
const PRODUCTS_EACH: u64 = 6000;

pub(in crate::gpu) struct RelayedLoop {
    pub op: Op,
    iterations: Formula,
    cost: u32,
}

impl RelayedLoop {
    pub fn find(context: Context, schedule: &Schedule) -> Option<RelayedLoop> {
        let Context { f, nesting, target, thread_bits, .. } = context;
        let (roles, ops) = (schedule.roles.as_ref()?, &f[f.body].ops);
        let bytes_in = |op: Op| -> u32 {
            let is_inside = |load: &&Value| nesting.is_inside(f, **load, op);
            roles.loads.iter().filter(is_inside).map(|load| schedule.staged[load].placement.bytes()).sum()
        };
        let place = ops.iter().position(|&op| matches!(f[op].kind, OpKind::For(_)) && bytes_in(op) > 0)?;
        let (op, repeated) = (ops[place], &ops[..=place]);

        let inner = repeated.iter().flat_map(|&op| &f[op].regions).flat_map(|&region| f.ops_within(region));
        let has_effect = |op: Op| f[op].kind.effect() == Effect::Write && f[op].kind != OpKind::Assume;
        let is_quiet = !inner.chain(repeated.iter().copied()).any(has_effect);
        let variables = &f[f[op].regions[0]].params[1..];
        let starts_anywhere = !schedule.pipelines.contains_key(&op)
            && !variables.iter().any(|&variable| roles.producer.values.contains(variable));
        let are_words = variables.iter().all(|&variable| (8..=32).contains(&f.elem(variable).bits()));
        let spans_the_end = |load: &Value| {
            let is_early = repeated.iter().any(|&op| f[op].results.first() == Some(load));
            is_early && !repeated.contains(&schedule.staged[load].users[1])
        };
        let has_room = peak_registers(context) <= registers_for_tiles(thread_bits);
        let pays = has_room && resident_blocks(roles.bytes(), target) == 1;
        (is_quiet && starts_anywhere && are_words && !roles.loads.iter().any(spans_the_end) && pays).then_some(())?;
        let cost = handover_cost(context, op, bytes_in(op));
        Some(RelayedLoop { op, iterations: Formulas::exact(f, nesting).value(f[op].operands[0])?, cost })
    }

    /// For variables of this many bytes.
    pub fn needs(&self, bytes: u32) -> Relay {
        Relay { iterations: self.iterations.clone(), bytes, cost: self.cost }
    }
}

/// How many iterations of the loop, which each load `loaded` bytes, take as long as writing its variables out.
fn handover_cost(Context { f, dots, .. }: Context, around: Op, loaded: u32) -> u32 {
    let columns = |dot: Op| u64::from(*f.shape(f[dot].results[0]).last().expect("a product has columns"));
    let inner = f.ops_within(f[around].regions[0]).into_iter().filter(|op| dots.contains_key(op));
    let products: u64 = inner.map(|dot| f.ty(f[dot].operands[0]).bytes() * columns(dot)).sum();
    let iteration_time = (products / PRODUCTS_EACH).max(u64::from(loaded).div_ceil(LOADED_BYTES_EACH));
    let stored: u64 = f[around].results.iter().map(|&variable| f.ty(variable).bytes()).sum();
    (SIGNAL_TIME + stored / STORED_BYTES_EACH).div_ceil(iteration_time) as u32
}
