//! Writes thread IR for tiles in registers. Nothing here knows of tile IR.

mod combine;
mod convert;
mod divide;
mod ranges;
mod registers;
mod scan;
mod shared;
mod words;

use std::ops::{Deref, DerefMut};

pub(super) use combine::Combiner;
use kernelc_ir::layout::{LANE_BITS, Layout, LinearMap};
use kernelc_ir::{
    BinaryOp, Builder, CompareOp, Function, GpuOp, GpuTarget, Loc, OpKind, Scalar, Shape, ShuffleMode, Stage, Value,
};
pub(super) use registers::{Registers, group};
pub(super) use scan::Scan;
pub(super) use shared::{Part, SharedTile};

use super::barriers::{Candidate, Candidates, Touch};

/// What `explain` cannot read off the code.
#[derive(Default)]
pub(super) struct History {
    pub moves: Vec<Move>,
    /// The result of each load that ran ahead, and the buffer that it arrived in.
    pub arrivals: Vec<(Value, Value)>,
    /// The buffer from which TMA stores.
    pub outbox: Option<Value>,
    /// What one block hands on to another of a program.
    pub relayed_bytes: u32,
}

/// A tile that changed its layout, or went to shared memory if it has no new one.
pub(super) struct Move {
    pub loc: Loc,
    /// Of the tile IR.
    pub value: Value,
    pub from: Layout,
    pub to: Option<Layout>,
}

/// A builder of thread IR.
pub(super) struct Emitter {
    builder: Builder,
    pub target: GpuTarget,
    pub thread_bits: u32,
    /// The most shared memory that one conversion may take. A larger tile moves in several rounds.
    pub conversion_bytes: u32,
    /// Threads may be on different paths here, so there can be no barrier.
    pub divergent: bool,
    pub history: History,
    candidates: Candidates,
    warp: Option<Value>,
}

impl Emitter {
    /// `threads` may include some beyond those that `thread_bits` count, which hold no tiles.
    pub fn new(source: &Function, target: GpuTarget, thread_bits: u32, threads: u32, conversion_bytes: u32) -> Emitter {
        let (builder, candidates) = (Builder::like(source, Stage::Thread { threads }), Candidates::default());
        Emitter {
            builder,
            target,
            thread_bits,
            conversion_bytes,
            divergent: false,
            history: History::default(),
            candidates,
            warp: None,
        }
    }

    pub fn record_move(&mut self, value: Value, from: &Layout, to: Option<&Layout>) {
        if Some(from) != to {
            self.history.moves.push(Move { loc: self.loc(), value, from: from.clone(), to: to.cloned() });
        }
    }

    pub fn finish(self) -> (Function, Candidates, History) {
        (self.builder.finish(), self.candidates, self.history)
    }

    /// Announces the accesses that follow, so that they get a barrier if they need one.
    pub fn touch(&mut self, touches: Vec<Touch>) {
        self.candidate(Candidate { touches, needless: false });
    }

    /// Records accesses that are already ordered after all that came before, for the sake of later ones.
    pub fn note(&mut self, touches: Vec<Touch>) {
        self.candidate(Candidate { touches, needless: true });
    }

    fn candidate(&mut self, candidate: Candidate) {
        if !self.divergent {
            self.effect(OpKind::Barrier, &[]);
            let barrier = *self[self.current_block()].ops.last().expect("just added");
            self.candidates.insert(barrier, candidate);
        }
    }

    /// Closes the open region, and runs it only where `condition` holds.
    pub fn close_as_branch(&mut self, condition: Value) {
        let taken = self.close_region(&[]);
        self.open_region(&[], false);
        let skipped = self.close_region(&[]);
        self.emit(OpKind::If, &[condition], &[], &[taken, skipped]);
    }

    /// This warp's index. It comes through a shuffle, which shows the assembler that all lanes agree on it. The first
    /// call must be at the start of the kernel.
    pub fn uniform_warp(&mut self) -> Value {
        if let Some(warp) = self.warp {
            return warp;
        }
        let (thread, first_lane) = (self.thread_id(), self.i32(0));
        let own = self.binary_imm(BinaryOp::ShrU, thread, LANE_BITS as i64);
        let warp = self.gpu(GpuOp::Shuffle(ShuffleMode::Index), &[own, first_lane])[0];
        *self.warp.insert(warp)
    }

    /// As [`of_thread`](Self::of_thread), for a map that ignores the lanes.
    pub fn of_warp(&mut self, map: &LinearMap) -> Value {
        let warp = self.uniform_warp();
        self.image(warp, &map[LANE_BITS..])
    }

    pub fn thread_id(&mut self) -> Value {
        self.op(OpKind::Gpu(GpuOp::ThreadId), &[], Scalar::I32)
    }

    /// The image of this thread's index.
    pub fn of_thread(&mut self, map: &LinearMap) -> Value {
        let thread = self.thread_id();
        self.image(thread, map)
    }

    /// Input bits that move by the same distance share their instructions.
    fn image(&mut self, input: Value, map: &[u32]) -> Value {
        let (mut sum, mut covered) = (self.i32(0), 0);
        for distance in 1 - map.len() as i32..u32::BITS as i32 {
            let moved = |bit: usize| 1u32.checked_shl((bit as i32 + distance) as u32).map_or(0, |to| map[bit] & to);
            let inputs = (0..map.len()).filter(|&bit| moved(bit) != 0).fold(0u32, |all, bit| all | 1 << bit);
            if inputs == 0 {
                continue;
            }
            let outputs = (0..map.len()).fold(0, |all, bit| all | moved(bit));
            let kept = self.binary_imm(BinaryOp::And, input, inputs.into());
            let shift = if distance < 0 { BinaryOp::ShrU } else { BinaryOp::Shl };
            let term = self.binary_imm(shift, kept, distance.abs().into());
            sum = self.binary(if covered & outputs == 0 { BinaryOp::Or } else { BinaryOp::Xor }, sum, term);
            covered |= outputs;
        }
        sum
    }

    /// Whether none of these bits is set in this thread's index.
    pub fn thread_bits_clear(&mut self, bits: u32) -> Value {
        let thread = self.thread_id();
        let set = self.binary_imm(BinaryOp::And, thread, bits.into());
        self.compare_imm(CompareOp::Eq, set, 0)
    }

    /// Whether this thread is the one among the copies that writes.
    pub fn is_owner(&mut self, layout: &Layout) -> Value {
        self.thread_bits_clear(layout.copies())
    }

    /// The layout of a scalar, which every thread has.
    pub fn scalar_layout(&self) -> Layout {
        Layout::blocked(Shape::SCALAR, &[], 1, self.thread_bits)
    }

    /// The coordinate along `axis` of this thread's first register.
    pub fn thread_coordinate(&mut self, threads: &LinearMap, shape: Shape, axis: usize) -> Value {
        self.of_thread(&threads.iter().map(|&column| shape.coordinate(column, axis)).collect())
    }

    /// Whether this thread's register at `position` is inside the tile along `axis`.
    pub fn within(&mut self, threads: &LinearMap, shape: Shape, axis: usize, position: u32) -> Value {
        let room = i64::from(shape[axis]) - i64::from(shape.coordinate(position, axis));
        if room <= 0 || room > shape.coordinate(threads.support(), axis).into() {
            return self.bool(room > 0);
        }
        let coordinate = self.thread_coordinate(threads, shape, axis);
        self.compare_imm(CompareOp::LtS, coordinate, room)
    }

    /// Whether this thread's register at `position` holds an element and not padding.
    pub fn is_element(&mut self, layout: &Layout, shape: Shape, position: u32) -> Value {
        (0..shape.rank()).fold(self.bool(true), |all, axis| {
            let inside = self.within(&layout.threads, shape, axis, position);
            self.and(all, inside)
        })
    }

    /// Whether this thread is the one that acts for the element at `position`.
    pub fn writes(&mut self, layout: &Layout, shape: Shape, position: u32) -> Value {
        let (owner, element) = (self.is_owner(layout), self.is_element(layout, shape, position));
        self.and(owner, element)
    }

    /// The lane of a `layout` that holds `position(this thread) | position`, as far as lanes tell.
    fn lane_holding(&mut self, layout: &Layout, positions: &LinearMap, position: u32) -> Value {
        let lanes: LinearMap = layout.lanes().iter().copied().collect();
        let to_lane = lanes.transposed(u32::BITS);
        // A lane bit that only makes copies stays as it is.
        let own = |bit: usize| if bit < LANE_BITS && lanes[bit] == 0 { 1 << bit } else { 0 };
        let lane =
            self.of_thread(&positions.iter().enumerate().map(|(bit, &to)| to_lane.apply(to) | own(bit)).collect());
        self.binary_imm(BinaryOp::Or, lane, to_lane.apply(position).into())
    }
}

impl Deref for Emitter {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Emitter {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}
