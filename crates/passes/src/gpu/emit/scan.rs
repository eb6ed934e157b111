//! Scans, in any layout.
//!
//! Each thread first scans its runs of neighbours. Then the axis's other bits are taken from the lowest up, each
//! joining blocks in pairs: the later block adds the earlier one's total to what precedes its runs.

use kernelc_ir::layout::{LANE_BITS, Layout, LinearMap, bits_of, subsets_of};
use kernelc_ir::{BinaryOp, Shape, Value};
use rustc_hash::FxHashMap;

use super::{Combiner, Emitter, Registers};

/// A partial result, unless padding or the start of the axis leaves it empty.
#[derive(Clone)]
struct Partial {
    values: Vec<Value>,
    counts: Value,
}

/// One thread's run of neighbours.
struct Run {
    first: u32,
    /// All that the scan meets before this run, within the block so far.
    before: Partial,
    /// The whole block so far.
    total: Vec<Value>,
}

pub(in crate::gpu) struct Scan {
    pub shape: Shape,
    pub axis: usize,
    pub reverse: bool,
}

impl Scan {
    pub fn emit(&self, combiner: &mut impl Combiner, tiles: &[Registers]) -> Vec<Registers> {
        let (layout, along) = (&tiles[0].layout, self.shape.axis_mask(self.axis));
        let inner = self.shape.position(self.axis, layout.run_length(self.shape, self.axis) - 1);
        let at = |position| tiles.iter().map(|tile| tile.get(position)).collect::<Option<Vec<Value>>>();

        let (mut runs, mut prefixes) = (Vec::new(), Vec::new());
        for first in subsets_of(layout.registers & !inner).filter(|&first| self.shape.holds(first)) {
            let mut positions: Vec<u32> = subsets_of(inner).map(|offset| first | offset).collect();
            if self.reverse {
                positions.reverse();
            }
            let nothing = Partial { values: at(first).expect("an element"), counts: combiner.emitter().bool(false) };
            let mut sum = nothing.clone();
            for (position, values) in positions.into_iter().filter_map(|position| Some((position, at(position)?))) {
                let counts = self.counts(combiner.emitter(), &layout.threads, position);
                sum = join(combiner, &sum, &Partial { values, counts });
                prefixes.push((runs.len(), position, sum.clone()));
            }
            let neutral =
                combiner.identity().map(|it| Partial { values: vec![it], counts: combiner.emitter().bool(true) });
            runs.push(Run { first, before: neutral.unwrap_or(nothing), total: sum.values });
        }

        let mut joined = inner;
        for bit in bits_of(along & !inner) {
            joined |= bit;
            self.join_blocks(combiner, layout, &mut runs, bit, joined);
        }
        let mut results = tiles.to_vec();
        for (run, position, prefix) in prefixes {
            let whole = join(combiner, &runs[run].before, &prefix);
            results.iter_mut().zip(whole.values).for_each(|(tile, value)| tile.set(position, value));
        }
        results
    }

    /// Padding comes last in a forward scan, where it reaches no element.
    fn counts(&self, emitter: &mut Emitter, threads: &LinearMap, position: u32) -> Value {
        if self.reverse { emitter.within(threads, self.shape, self.axis, position) } else { emitter.bool(true) }
    }

    /// Joins the blocks that differ in `bit`. `joined` has the bits that a block spans afterwards.
    fn join_blocks(&self, combiner: &mut impl Combiner, layout: &Layout, runs: &mut [Run], bit: u32, joined: u32) {
        let thread_bit = layout.threads.inputs_where(|column| column == bit);
        let halves = self.halves(combiner, layout, runs, bit, joined);
        let threads: LinearMap = layout.threads.iter().map(|&column| column & !joined).collect();
        for run in runs {
            let (block, emitter) = (run.first & !joined, combiner.emitter());
            let (low, high) = halves[&block].clone();
            let low = Partial { values: low, counts: self.counts(emitter, &threads, block) };
            let high_counts = if self.shape.holds(block | bit) {
                self.counts(emitter, &threads, block | bit)
            } else {
                emitter.bool(false)
            };
            let high = Partial { values: high, counts: high_counts };
            let in_low = if thread_bit == 0 {
                emitter.bool(run.first & bit == 0)
            } else {
                emitter.thread_bits_clear(thread_bit)
            };
            let (earlier, later, in_later) =
                if self.reverse { (high, low, in_low) } else { (low, high, emitter.not(in_low)) };
            let preceding = Partial { counts: emitter.and(earlier.counts, in_later), ..earlier.clone() };
            run.before = join(combiner, &preceding, &run.before);
            run.total = join(combiner, &earlier, &later).values;
        }
    }

    /// The totals of the lower and the higher half of each new block.
    fn halves(&self, combiner: &mut impl Combiner, layout: &Layout, runs: &[Run], bit: u32, joined: u32) -> Halves {
        // Only the later lane needs to know which half is which, unless order or padding matters to their total.
        let unordered = combiner.commutes_exactly() && (!self.reverse || self.shape[self.axis].is_power_of_two());
        let emitter = combiner.emitter();
        let is_first = |run: &&Run| run.first & joined == 0;
        let total_at = |first: u32| runs.iter().find(|run| run.first == first).map(|run| run.total.clone());
        match layout.thread_bit(bit) {
            None => {
                let pair =
                    |run: &Run| (run.total.clone(), total_at(run.first | bit).unwrap_or_else(|| run.total.clone()));
                runs.iter().filter(is_first).map(|run| (run.first, pair(run))).collect()
            }
            Some(lane) if (lane as usize) < LANE_BITS => {
                let mut pair = |own: &[Value]| match (unordered, self.reverse) {
                    (false, _) => emitter.exchange(own, 1 << lane),
                    (true, false) => (emitter.partner(own, 1 << lane), own.to_vec()),
                    (true, true) => (own.to_vec(), emitter.partner(own, 1 << lane)),
                };
                runs.iter().filter(is_first).map(|run| (run.first, pair(&run.total))).collect()
            }
            Some(_) => {
                let without = |bits: u32| layout.threads.iter().map(|&column| column & !bits).collect();
                let from = Layout { threads: without(joined & !bit), registers: layout.registers & !joined };
                let to = Layout { threads: without(joined), registers: from.registers | bit };
                let totals = |index: usize| {
                    let mut tile = Registers::empty(from.clone(), emitter.elem(runs[0].total[index]));
                    runs.iter().filter(is_first).for_each(|run| tile.set(run.first, run.total[index]));
                    tile
                };
                let totals: Vec<Registers> = (0..runs[0].total.len()).map(totals).collect();
                let both = emitter.convert_through_shared(&totals, &to, &|position| self.shape.holds(position & !bit));
                let half = |position: u32| both.iter().map(|tile| tile.at(position)).collect();
                runs.iter().filter(is_first).map(|run| (run.first, (half(run.first), half(run.first | bit)))).collect()
            }
        }
    }
}

type Halves = FxHashMap<u32, (Vec<Value>, Vec<Value>)>;

fn join(combiner: &mut impl Combiner, earlier: &Partial, later: &Partial) -> Partial {
    if combiner.emitter().constant(earlier.counts) == Some(0) {
        return later.clone();
    }
    let with_earlier = combiner.combine_if(earlier.counts, later.counts, &earlier.values, &later.values);
    let emitter = combiner.emitter();
    let values = emitter.select_all(earlier.counts, &with_earlier, &later.values);
    Partial { values, counts: emitter.binary(BinaryOp::Or, earlier.counts, later.counts) }
}
