//! Branches and loops, which pass each tile as its registers.

use kernelc_ir::{Block, Op, OpKind, Type, Value, Values};

use super::Lowering;
use super::elementwise::{groups, packing_order};
use crate::gpu::emit::{Registers, group};

impl Lowering<'_> {
    pub(super) fn branch(&mut self, op: Op) {
        let data = &self.f[op];
        let mut types = Vec::new();
        let arm = |&region: &Block| {
            self.out.open_region(&[], false);
            self.block(region);
            let yields = self.flatten(&self.f[region].yields, &data.results);
            types = self.out.types(&yields).to_vec();
            self.out.close_region(&yields)
        };
        let regions: Vec<Block> = data.regions.iter().map(arm).collect();
        let condition = self.scalar(data.operands[0]);
        let results = self.out.emit(OpKind::If, &[condition], &types, &regions);
        self.unflatten(&data.results, &results);
    }

    pub(super) fn counted_loop(&mut self, op: Op) {
        let (data, body) = (&self.f[op], self.f[op].regions[0]);
        let operands = self.flatten(&data.operands, &self.f[body].params);
        let types = self.out.types(&operands);
        let region = self.loop_region(body, &types, &data.results);
        let results = self.out.emit(data.kind.clone(), &operands, &types[1..], &[region]);
        self.unflatten(&data.results, &results);
    }

    pub(super) fn conditional_loop(&mut self, op: Op) {
        let data = &self.f[op];
        let operands = self.flatten(&data.operands, &data.results);
        let types = self.out.types(&operands);
        let test = self.loop_region(data.regions[0], &types, &self.f[data.regions[0]].yields);
        let body = self.loop_region(data.regions[1], &types, &data.results);
        let results = self.out.emit(OpKind::While, &operands, &types, &[test, body]);
        self.unflatten(&data.results, &results);
    }

    /// Lowers `block`, whose yields flow into `sinks`.
    fn loop_region(&mut self, block: Block, types: &[Type], sinks: &[Value]) -> Block {
        let params = self.out.open_region(types, true);
        self.unflatten(&self.f[block].params, &params);
        self.block(block);
        let yields = self.flatten(&self.f[block].yields, sinks);
        self.out.close_region(&yields)
    }

    /// The register bits whose elements travel together in one word.
    fn word_bits(&self, value: Value) -> Vec<u32> {
        let Type { elem, shape } = self.f.ty(value);
        let per_word = if elem.bits() == 1 { 1 } else { (32 / elem.bits()).max(1) };
        packing_order(&self.home(value), shape).into_iter().take(per_word.ilog2() as usize).collect()
    }

    /// The words of `values`, each in the layout of its sink.
    pub(super) fn flatten(&mut self, values: &[Value], sinks: &[Value]) -> Values {
        self.elements.clear();
        let mut words = Values::new();
        for (&value, &sink) in values.iter().zip(sinks) {
            let (layout, bits) = (self.home(sink), self.word_bits(sink));
            let tile = self.fetch(value, &layout);
            for first in groups(&layout, self.f.shape(sink), &bits) {
                let elements = self.out.gather(&tile, first, &bits);
                words.extend(self.out.words(&elements));
            }
        }
        words
    }

    /// Undoes [`flatten`](Self::flatten).
    pub(super) fn unflatten(&mut self, sinks: &[Value], words: &[Value]) {
        let mut words = words.iter().copied();
        for &sink in sinks {
            let (Type { elem, shape }, layout, bits) = (self.f.ty(sink), self.home(sink), self.word_bits(sink));
            let mut tile = Registers::empty(layout.clone(), elem);
            for (first, word) in groups(&layout, shape, &bits).zip(words.by_ref()) {
                let elements = self.out.elements(&[word], elem);
                group(first, &bits).zip(elements).for_each(|(position, element)| tile.set(position, element));
            }
            self.define(sink, tile.trimmed(shape));
        }
    }
}
