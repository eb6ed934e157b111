//! Branches and loops, which pass each tile as its registers.

use kernelc_ir::{Block, CompareOp, Op, OpKind, Type, Value, Values};

use super::Lowering;
use super::elementwise::{groups, packing_order};
use super::in_flight::InFlight;
use super::pipeline::Prefetcher;
use crate::flow::is_loop;
use crate::gpu::emit::{Registers, group};

impl Lowering<'_> {
    pub(super) fn branch(&mut self, op: Op) {
        let (data, rings, before) = (&self.f[op], self.rings_within(op), self.rings.clone());
        let mut types = Vec::new();
        let arm = |&region: &Block| {
            self.rings = before.clone();
            self.out.open_region(&[], false);
            if self.f.ops_within(region).into_iter().any(|inner| is_loop(&self.f[inner].kind)) {
                // What one arm's loops prepare would hold registers all through the other's.
                self.out.seal_region();
            }
            self.block(region);
            self.wait_through(|_| true);
            let mut yields = self.flatten(&self.f[region].yields, &data.results);
            yields.extend(self.turns(&rings));
            types = self.out.types(&yields).to_vec();
            self.out.close_region(&yields)
        };
        let regions: Vec<Block> = data.regions.iter().map(arm).collect();
        let condition = self.scalar(data.operands[0]);
        let results = self.out.emit(OpKind::If, &[condition], &types, &regions);
        let results = self.set_turns(&rings, &results);
        self.unflatten(&data.results, results, &[]);
    }

    pub(super) fn counted_loop(&mut self, op: Op) {
        let (f, data, body) = (self.f, &self.f[op], self.f[op].regions[0]);
        let (rings, carried, mut prefetcher) = (self.rings_within(op), self.carried_dots(op), self.fill_pipeline(op));
        let mut operands = self.flatten(&data.operands, &f[body].params);
        let (start, count) = self.share_of_loop(op);
        if let Some(leg) = self.leg_of(op) {
            operands = [count].into_iter().chain(self.take_over(op, leg, &operands[1..])).collect();
        }
        let own_words = operands.len();
        operands.extend(prefetcher.iter().flat_map(|prefetcher| prefetcher.variables.clone()));
        operands.extend(self.turns(&rings));
        let types = self.out.types(&operands);
        let turn = self.turn_of(op);
        if turn.is_some() {
            self.start_turns();
        }

        let params = self.out.open_region(&types, true);
        self.turn = turn;
        let (words, ahead) = self.set_turns(&rings, &params).split_at(own_words);
        prefetcher.iter_mut().for_each(|prefetcher| prefetcher.variables = ahead.into());
        self.resume_dots(&carried, &f[body].params[1..], params[0]);
        let resumed: Values = self.in_flight.iter().filter_map(|group| group.tile).collect();
        let mut words = Values::from_slice(words);
        words[0] = start.map_or(words[0], |start| self.out.add(start, words[0]));
        self.unflatten(&f[body].params, &words, &resumed);
        self.loop_body(body, &carried, prefetcher.as_mut(), params[0]);
        self.wait_through(|group| carried.iter().all(|&(dot, _)| dot != group.dot));
        let running = std::mem::take(&mut self.in_flight);
        let mut yields = self.flatten(&f[body].yields, &data.results);
        yields.extend(prefetcher.into_iter().flat_map(|prefetcher| prefetcher.variables));
        yields.extend(self.turns(&rings));
        let region = self.out.close_region(&yields);

        self.out.touch(Vec::new());
        let results = self.out.emit(data.kind.clone(), &operands, &types[1..], &[region]);
        if self.turn.take().is_some() {
            self.end_turns();
        }
        let words = self.set_turns(&rings, &results);
        self.resume_dots(&carried, &data.results, operands[0]);
        self.in_flight.iter_mut().zip(running).for_each(|(group, last)| group.buffers = last.buffers);
        let resumed: Values = self.in_flight.iter().filter_map(|group| group.tile).collect();
        self.unflatten(&data.results, words, &resumed);
        self.wait_through(|_| true);
    }

    /// Takes the `carried` dots to be running still, into `sinks`, unless `iterations` is zero.
    fn resume_dots(&mut self, carried: &[(Op, usize)], sinks: &[Value], iterations: Value) {
        let any = self.out.compare_imm(CompareOp::Ne, iterations, 0);
        for (place, &(dot, index)) in carried.iter().enumerate() {
            let mut loads = self.loads_read_by(dot);
            loads.dedup();
            loads.retain(|load| {
                carried[place + 1..].iter().all(|&(later, _)| !self.loads_read_by(later).contains(load))
            });
            let rings: Vec<usize> = loads.into_iter().filter_map(|load| self.ring_of(load)).collect();
            let releases = rings.into_iter().map(|ring| self.last_slot(ring, any)).collect();
            let tile = Some(sinks[index]);
            self.in_flight.push(InFlight {
                tile,
                releases,
                from_last_iteration: true,
                ..InFlight::new(dot, Vec::new())
            });
        }
    }

    fn loop_body(
        &mut self,
        body: Block,
        carried: &[(Op, usize)],
        mut prefetcher: Option<&mut Prefetcher>,
        index: Value,
    ) {
        let deferred: Vec<Value> = carried.iter().flat_map(|&(dot, _)| self.loads_read_by(dot)).collect();
        let around = self.nesting.owner(body).expect("it is a loop's");
        self.prefetch_ahead(around, index);
        if let Some(prefetcher) = &prefetcher {
            self.await_copies(prefetcher, index);
        }
        let read_late = deferred.iter().any(|&load| self.ring_of(load).is_none());
        let lean = self.schedule.pipelines.get(&around).filter(|pipeline| pipeline.lean);
        let mut readers: Vec<Op> =
            lean.iter().flat_map(|pipeline| &pipeline.loads).map(|load| self.schedule.staged[load].users[1]).collect();
        if let Some(prefetcher) = prefetcher.take_if(|_| !read_late && readers.is_empty()) {
            self.refill_pipeline(prefetcher, index);
        }
        for &op in &self.f[body].ops {
            self.op_between_turns(op, &deferred);
            readers.retain(|&reader| reader != op);
            // A slot is free once it has been read, by the last iteration's dots too, in every warp.
            let is_free = readers.is_empty() && self.in_flight.iter().all(|group| !group.from_last_iteration);
            if let Some(prefetcher) = prefetcher.take_if(|_| is_free) {
                self.out.effect(OpKind::Barrier, &[]);
                self.refill_pipeline(prefetcher, index);
            }
        }
    }

    pub(super) fn conditional_loop(&mut self, op: Op) {
        let data = &self.f[op];
        let operands = self.flatten(&data.operands, &data.results);
        let types = self.out.types(&operands);
        let f = self.f;
        let region = |(&block, sinks): (&Block, &[Value])| {
            let params = self.out.open_region(&types, true);
            self.unflatten(&self.f[block].params, &params, &[]);
            self.block(block);
            self.wait_through(|_| true);
            let yields = self.flatten(&self.f[block].yields, sinks);
            self.out.close_region(&yields)
        };
        let sinks = [&f[data.regions[0]].yields[..], &data.results[..]];
        let regions: Vec<Block> = data.regions.iter().zip(sinks).map(region).collect();
        let results = self.out.emit(OpKind::While, &operands, &types, &regions);
        self.unflatten(&data.results, &results, &[]);
    }

    /// The register bits whose elements travel together in one word.
    pub(super) fn word_bits(&self, value: Value) -> Vec<u32> {
        let Type { elem, shape } = self.f.ty(value);
        let per_word = if elem.bits() == 1 { 1 } else { (32 / elem.bits()).max(1) };
        packing_order(&self.home(value), shape).into_iter().take(per_word.ilog2() as usize).collect()
    }

    /// The words of `values`, each in the layout of its sink.
    pub(super) fn flatten(&mut self, values: &[Value], sinks: &[Value]) -> Values {
        let mut words = Values::new();
        for (&value, &sink) in values.iter().zip(sinks) {
            let (layout, bits) = (self.home(sink), self.word_bits(sink));
            let mut tile = self.fetch(value, &layout);
            if self.accumulating.contains(&sink) {
                tile = self.hide_bits(value, tile);
            }
            for first in groups(&layout, self.f.shape(sink), &bits) {
                let elements = self.out.gather(&tile, first, &bits);
                words.extend(self.out.words(&elements));
            }
        }
        words
    }

    /// Undoes [`flatten`](Self::flatten). Tiles that are `in_flight` are defined only when their wait comes.
    fn unflatten(&mut self, sinks: &[Value], words: &[Value], in_flight: &[Value]) {
        let mut words = words.iter().copied();
        for &sink in sinks {
            let (Type { elem, shape }, layout, bits) = (self.f.ty(sink), self.home(sink), self.word_bits(sink));
            let mut tile = Registers::empty(layout.clone(), elem);
            for (first, word) in groups(&layout, shape, &bits).zip(words.by_ref()) {
                let elements = self.out.elements(&[word], elem);
                group(first, &bits).zip(elements).for_each(|(position, element)| tile.set(position, element));
            }
            if in_flight.contains(&sink) {
                self.tiles[sink] = vec![tile];
            } else {
                self.define(sink, tile.trimmed(shape));
            }
        }
    }
}
