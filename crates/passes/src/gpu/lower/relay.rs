//! Runs a program in two legs, on two blocks. `schedule/relay.rs` says when.
//!
//! Each warp leaves its registers in the workspace and raises a counter, for which the same warp of the other block
//! waits. First legs wait for nothing and run on the lowest blocks, which start first, so every wait ends.

use std::cmp::Reverse;

use kernelc_ir::launch::Relay;
use kernelc_ir::layout::bits_of;
use kernelc_ir::{
    Access, AtomicOp, CachePolicy, CastOp, CompareOp, Eviction, GpuOp, MemoryOrder, MemoryScope, Op, OpKind, Scalar,
    Type, Value, Values,
};
use rustc_hash::FxHashMap;

use super::Lowering;
use super::elementwise::groups;
use crate::gpu::emit::group;

const WORD_BYTES: u32 = 4;
const VECTOR_BYTES: u32 = 16;
/// The workspace is no use to a multiprocessor's own cache.
const PAST_L1: Access = Access { cache: CachePolicy::Cg, eviction: Eviction::Normal, volatile: false };

/// The part of a program that a block runs: the first leg, the second, or with neither all of it.
#[derive(Clone, Copy)]
pub(super) struct Leg {
    pub is_first: Value,
    pub is_second: Value,
    /// The program's number within the last round.
    pub slot: Value,
}

impl Lowering<'_> {
    pub(super) fn leg_of(&self, op: Op) -> Option<Leg> {
        self.leg.filter(|_| self.schedule.relayed().is_some_and(|relayed| relayed.op == op))
    }

    /// The first index of a loop that this block runs, and how many.
    pub(super) fn share_of_loop(&mut self, op: Op) -> (Option<Value>, Value) {
        let count = self.scalar(self.f[op].operands[0]);
        let Some(Leg { is_first, is_second, .. }) = self.leg_of(op) else { return (None, count) };
        let (ty, b) = (self.out.elem(count), &mut self.out);
        let (early, zero) = (b.gpu(GpuOp::Handover, &[])[1], b.int(ty, 0));
        let early = b.resize(early, ty, false);
        let (start, stop) = (b.select(is_second, early, zero), b.select(is_first, early, count));
        (Some(start), b.sub(stop, start))
    }

    /// Runs the function's body. A first leg ends with the relayed loop, and then runs `hand_over`.
    pub(super) fn through_relay(&mut self, run: impl Fn(&mut Self, &[Op]), hand_over: impl Fn(&mut Self, Op, Leg)) {
        let ops = &self.f[self.f.body].ops;
        let Some((place, leg)) = ops.iter().enumerate().find_map(|(place, &op)| Some((place, self.leg_of(op)?))) else {
            return run(self, ops);
        };
        run(self, &ops[..=place]);
        let (before, rings): (_, Vec<usize>) = (self.rings.clone(), (0..self.rings.len()).collect());
        let arms = [true, false].map(|is_first| {
            self.rings = before.clone();
            self.out.open_region(&[], false);
            if is_first {
                hand_over(self, ops[place], leg)
            } else {
                run(self, &ops[place + 1..])
            }
            let turns: Values = self.turns(&rings).collect();
            self.out.close_region(&turns)
        });
        let types = self.out.types(&self.out[arms[0]].yields);
        let turns = self.out.emit(OpKind::If, &[leg.is_first], &types, &arms);
        self.set_turns(&rings, &turns);
    }

    pub(super) fn hand_over(&mut self, op: Op, leg: Leg) {
        let results = &self.f[op].results;
        self.out.set_loc(self.f[op].loc);
        let (words, always) = (self.flatten(results, results), self.out.bool(true));
        for (address, members) in self.places(results, leg) {
            let vector = self.vector(&words, &members);
            self.out.effect(OpKind::VecStore { align: VECTOR_BYTES, access: PAST_L1 }, &[address, vector, always]);
        }
        self.out.gpu(GpuOp::SyncWarp, &[]);
        self.count(leg, 1, MemoryOrder::Release);
    }

    /// The words that a loop starts from: the `initial` ones, or in a second leg those that the first left.
    pub(super) fn take_over(&mut self, op: Op, leg: Leg, initial: &[Value]) -> Values {
        let (mut words, types, always) = (Values::from_slice(initial), self.out.types(initial), self.out.bool(true));
        self.out.open_region(&[], false);
        self.await_first_leg(leg);
        for (address, members) in self.places(&self.f[op].results, leg) {
            let (b, ty) = (&mut self.out, Type::vector(Scalar::I32, members.len().next_power_of_two() as u32));
            let nothing = b.int(ty, 0);
            let vector =
                b.op(OpKind::VecLoad { align: VECTOR_BYTES, access: PAST_L1 }, &[address, always, nothing], ty);
            for (lane, member) in (0..).zip(members) {
                let (word, elem) = (b.extract(vector, lane), types[member].elem);
                let word = b.resize(word, integer_like(elem), false);
                words[member] = b.cast(CastOp::Bitcast, word, elem);
            }
        }
        let resumed = self.out.close_region(&words);
        self.out.open_region(&[], false);
        let fresh = self.out.close_region(initial);
        self.out.emit(OpKind::If, &[leg.is_second], &types, &[resumed, fresh])
    }

    fn vector(&mut self, words: &[Value], members: &[usize]) -> Value {
        let b = &mut self.out;
        let widen = |&member: &usize| {
            let int = integer_like(b.elem(words[member]));
            let bits = b.cast(CastOp::Bitcast, words[member], int);
            b.resize(bits, Scalar::I32, false)
        };
        let mut lanes: Vec<Value> = members.iter().map(widen).collect();
        lanes.resize(members.len().next_power_of_two(), lanes[0]);
        b.pack(&lanes)
    }

    /// The indices of the words of `variables` that each vector holds. They are neighbours among a `wgmma`'s
    /// accumulators, which the assembler then need not move about.
    fn vectors(&self, variables: &[Value]) -> Vec<Vec<usize>> {
        let (mut vectors, mut before) = (Vec::new(), 0);
        for &variable in variables {
            let (shape, layout, packed) = (self.f.shape(variable), self.home(variable), self.word_bits(variable));
            let mut bits: Vec<u32> = bits_of(layout.registers).filter(|bit| !packed.contains(bit)).collect();
            bits.sort_by_key(|&bit| ((0..shape.rank()).map(|axis| shape.coordinate(bit, axis)).max(), Reverse(bit)));
            bits.truncate((VECTOR_BYTES / WORD_BYTES).ilog2() as usize);
            let index_of: FxHashMap<u32, usize> = groups(&layout, shape, &packed).zip(before..).collect();
            let members = |first| group(first, &bits).filter_map(|position| index_of.get(&position).copied()).collect();
            vectors.extend(groups(&layout, shape, &[&packed[..], &bits].concat()).map(members));
            before += index_of.len();
        }
        vectors
    }

    /// Each of this thread's vectors, after its address. A warp's lie side by side.
    fn places(&mut self, variables: &[Value], leg: Leg) -> Vec<(Value, Vec<usize>)> {
        let (vectors, row_bytes) = (self.vectors(variables), VECTOR_BYTES << self.out.thread_bits);
        let bytes = vectors.len() as u32 * row_bytes;
        self.out.history.relayed_bytes = bytes;
        let (thread, b) = (self.out.thread_id(), &mut self.out);
        let workspace = b.gpu(GpuOp::Handover, &[])[0];
        let program = b.ptr_add(workspace, leg.slot, bytes);
        let own = b.ptr_add(program, thread, VECTOR_BYTES);
        let addresses = (0..).map(|row| b.ptr_add_bytes(own, (Relay::COUNTER_BYTES + row * row_bytes).into()));
        vectors.into_iter().zip(addresses).map(|(members, address)| (address, members)).collect()
    }

    /// The warp's first lane adds to its counter, and gets the old count. The others get zero.
    fn count(&mut self, leg: Leg, change: i32, order: MemoryOrder) -> Value {
        let (warp, first_lane, b) = (self.out.uniform_warp(), self.out.thread_bits_clear(31), &mut self.out);
        let (workspace, change) = (b.gpu(GpuOp::Handover, &[])[0], b.i32(change));
        let program = b.ptr_add(workspace, leg.slot, Relay::COUNTERS_EACH * WORD_BYTES);
        let counter = b.ptr_add(program, warp, WORD_BYTES);
        let add = OpKind::Atomic { op: AtomicOp::Add, order, scope: MemoryScope::Device };
        b.op(add, &[counter, change, first_lane], Scalar::I32)
    }

    /// Lowers the counter, and waits until the first leg has raised it, which leaves it at zero for the next launch.
    fn await_first_leg(&mut self, leg: Leg) {
        self.count(leg, -1, MemoryOrder::Relaxed);
        self.out.open_region(&[], true);
        let (seen, b) = (self.count(leg, 0, MemoryOrder::Acquire), &mut self.out);
        let is_early = b.compare_imm(CompareOp::LtS, seen, 0);
        let test = b.close_region(&[is_early]);
        b.open_region(&[], true);
        let again = b.close_region(&[]);
        b.emit(OpKind::While, &[], &[], &[test, again]);
        b.gpu(GpuOp::SyncWarp, &[]);
    }
}

fn integer_like(elem: Scalar) -> Scalar {
    Scalar::int(elem.bits()).expect("a word has an integer's width")
}
