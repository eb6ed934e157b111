//! Finds cheap layouts for the graph's nodes.
//!
//! Nodes are settled from the largest to the smallest, each in the cheapest of the layouts that it or a settled
//! neighbour suggests, and then reconsidered with all neighbours known. Changing one node at a time cannot move a whole
//! kernel to another kind of layout, so the search is made from several starts, and the cheapest end is kept.

use std::cmp::Reverse;
use std::collections::VecDeque;

use kernelc_ir::layout::Layout;
use rustc_hash::FxHashSet;

use super::{Edge, Graph, Node, Work};
use crate::gpu::access::AccessPattern;
use crate::gpu::conversion::Conversion;
use crate::gpu::views::row_major;

/// What holding and computing one more register costs a node, beside a pass through the memory pipeline.
const REGISTER_COST: f32 = 0.25;
/// What the address and the mask of one more instruction cost, when whole searches are compared.
const ADDRESSING_COST: f32 = 1.5;
/// From this many reductions and scans on, keeping them within threads may be worth converting every access.
const MANY_COMBINES: usize = 16;

/// The layout that accesses have when a search begins.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    /// Coalesced, with vectors of at most this many elements.
    Vectors(u32),
    /// Each thread has one run of neighbours, as a sorting network wants.
    Runs,
}

const WIDEST: Start = Start::Vectors(u32::MAX);

impl Graph<'_> {
    pub(super) fn solve(&mut self) {
        let mut seen = FxHashSet::default();
        for (index, edge) in self.edges.iter_mut().enumerate() {
            (edge.producer, edge.consumer) = (self.layouts.root(edge.producer), self.layouts.root(edge.consumer));
            // Each part of a tile is converted once for all the ops of a node.
            if !seen.insert((edge.value, edge.offset, edge.consumer, edge.map.clone(), edge.weight.to_bits())) {
                edge.weight = 0.0;
            }
            self.layouts.nodes[edge.producer].edges.push(index);
            self.layouts.nodes[edge.consumer].edges.push(index);
        }
        // Among nodes of one size a dot leads, or else the most frequent and widest access.
        let mut seeds: Vec<usize> =
            (0..self.layouts.nodes.len()).filter(|&node| self.layouts.root(node) == node).collect();
        seeds.sort_by_key(|&node| {
            let Node { shape, weight, work, .. } = &self.layouts.nodes[node];
            let vector = if let Work::Accesses(pattern) = work { pattern.vector } else { 0 };
            Reverse((shape.position_bits(), matches!(work, Work::Fixed(_)), vector != 0, weight.to_bits(), vector))
        });
        let width = |&node: &usize| match &self.layouts.nodes[node].work {
            Work::Accesses(pattern) => Some(pattern.vector_in(&pattern.coalesced(self.thread_bits))),
            _ => None,
        };
        let mut widths: Vec<u32> = seeds.iter().filter_map(width).filter(|&width| width > 1).collect();
        widths.sort_by_key(|&width| Reverse(width));
        widths.dedup();
        let combines = self.layouts.nodes.iter().filter(|node| matches!(node.work, Work::Combines(_))).count();
        let narrower = widths.into_iter().skip(1).map(Start::Vectors);
        let starts = [WIDEST].into_iter().chain(narrower).chain((combines >= MANY_COMBINES).then_some(Start::Runs));
        let attempts = starts.map(|start| {
            self.settle_all(&seeds, start);
            let cost = self.total_cost(&seeds);
            (cost, self.layouts.nodes.iter_mut().map(|node| node.layout.take()).collect::<Vec<_>>())
        });
        let (_, best) = attempts.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is one attempt");
        self.layouts.nodes.iter_mut().zip(best).for_each(|(node, layout)| node.layout = layout);
    }

    fn settle_all(&mut self, seeds: &[usize], start: Start) {
        let sizes: Vec<u32> = self.layouts.nodes.iter().map(|node| node.shape.position_bits()).collect();
        let mut order = Vec::new();
        let is_fixed = |node: &&usize| matches!(self.layouts.nodes[**node].work, Work::Fixed(_));
        for fixed in seeds.iter().filter(is_fixed).copied().collect::<Vec<_>>() {
            self.settle(fixed, start);
        }
        for peers in seeds.chunk_by(|&a, &b| sizes[a] == sizes[b]) {
            // What a larger tile repeats starts in that tile's layout, or it would never find its way there.
            let is_repeated = |&&node: &&usize| {
                let mut edges = self.layouts.nodes[node].edges.iter().map(|&edge| &self.edges[edge]);
                edges.any(|edge| !edge.reduces && sizes[edge.consumer] > sizes[node])
            };
            let (repeated, others): (Vec<usize>, Vec<usize>) = peers.iter().partition(is_repeated);
            repeated.into_iter().chain(others).for_each(|seed| self.settle_from(seed, start, &mut order));
        }
        for &node in order.iter().rev().chain(&order) {
            self.settle(node, WIDEST);
        }
    }

    /// Settles `seed`, and then all that it reaches through nodes of its size.
    fn settle_from(&mut self, seed: usize, start: Start, order: &mut Vec<usize>) {
        let size = self.layouts.nodes[seed].shape.position_bits();
        let neighbours = |graph: &Self, node: usize| -> Vec<usize> {
            let edges = graph.layouts.nodes[node].edges.iter().map(|&edge| &graph.edges[edge]);
            edges.flat_map(|edge| [edge.producer, edge.consumer]).collect()
        };
        let mut queue = VecDeque::from([seed]);
        queue.extend(neighbours(self, seed));
        while let Some(node) = queue.pop_front() {
            let Node { layout, shape, .. } = &self.layouts.nodes[node];
            if layout.is_none() && shape.position_bits() == size {
                queue.extend(neighbours(self, node));
                self.settle(node, start);
                order.push(node);
            }
        }
    }

    fn settle(&mut self, node: usize, start: Start) {
        let Node { shape, work, layout, edges, .. } = &self.layouts.nodes[node];
        if let Work::Fixed(fixed) = work {
            self.layouts.nodes[node].layout = Some(fixed.clone());
            return;
        }
        let mut candidates: Vec<Layout> = layout.iter().cloned().collect();
        let mut found: Vec<Layout> =
            edges.iter().filter_map(|&edge| self.suggestion(node, &self.edges[edge])).collect();
        if let Work::Accesses(pattern) = work {
            let Start::Vectors(widest) = start else {
                self.layouts.nodes[node].layout =
                    Some(AccessPattern { vector: u32::MAX, ..*pattern }.coalesced(self.thread_bits));
                return;
            };
            let pattern = AccessPattern { vector: pattern.vector.min(widest), ..*pattern };
            let within_warps: Vec<Layout> = found.iter().map(|other| pattern.coalesced_within(other)).collect();
            let scans = self.scans.iter().filter(|&&(scanned, axis)| scanned == *shape && axis != pattern.axis);
            let coalesced = pattern.coalesced(self.thread_bits);
            let coalesced = scans.fold(coalesced, |layout, &(_, axis)| layout.with_runs_along(*shape, axis));
            found.extend([coalesced].into_iter().chain(within_warps));
        }
        for layout in found.into_iter().chain([Layout::blocked(*shape, &row_major(*shape), 1, self.thread_bits)]) {
            if !candidates.contains(&layout) {
                candidates.push(layout);
            }
        }
        let costed = candidates.into_iter().map(|layout| (self.cost(node, &layout), layout));
        self.layouts.nodes[node].layout = costed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, layout)| layout);
    }

    /// The layout of `node` that makes `edge` free, if its other end is settled.
    fn suggestion(&self, node: usize, edge: &Edge) -> Option<Layout> {
        let other = &self.layouts.nodes[if edge.producer == node { edge.consumer } else { edge.producer }];
        let (theirs, bits) = (other.layout.as_ref()?, self.layouts.nodes[node].shape.position_bits());
        if (edge.producer == node) != edge.reduces {
            return Some(theirs.through(&edge.map, bits));
        }
        let back = edge.map.transposed(other.shape.position_bits());
        Some(theirs.through(&back, bits).spread_over(!back.support()))
    }

    fn total_cost(&self, nodes: &[usize]) -> f32 {
        let settled = |node: usize| self.layouts.settled(Some(node));
        let addressing = |node: usize| match &self.layouts.nodes[node] {
            Node { work: Work::Accesses(pattern), weight, .. } => {
                (settled(node).register_count() / pattern.vector_in(settled(node))) as f32 * ADDRESSING_COST * weight
            }
            _ => 0.0,
        };
        let own = nodes.iter().map(|&node| self.own_cost(node, settled(node)) + addressing(node));
        let edges = self.edges.iter().map(|edge| self.edge_cost(edge, settled(edge.producer), settled(edge.consumer)));
        own.chain(edges).sum()
    }

    /// Of `node` in `layout`, with the edges whose other ends are settled.
    fn cost(&self, node: usize, layout: &Layout) -> f32 {
        let end = |end: usize| if end == node { Some(layout) } else { self.layouts.nodes[end].layout.as_ref() };
        let edges = self.layouts.nodes[node].edges.iter().map(|&edge| &self.edges[edge]);
        let edges = edges.filter_map(|edge| Some(self.edge_cost(edge, end(edge.producer)?, end(edge.consumer)?)));
        self.own_cost(node, layout) + edges.sum::<f32>()
    }

    fn own_cost(&self, node: usize, layout: &Layout) -> f32 {
        let (Node { work, weight, .. }, registers) = (&self.layouts.nodes[node], layout.register_count() as f32);
        let once = match work {
            Work::Holds | Work::Fixed(_) => registers * REGISTER_COST,
            Work::Accesses(pattern) => pattern.cost(layout),
            Work::Combines(bits) => {
                let partials = (1 << (layout.registers & !bits).count_ones()) as f32;
                registers * REGISTER_COST + partials * (layout.threads.support() & bits).count_ones() as f32
            }
        };
        once * weight
    }

    fn edge_cost(&self, edge: &Edge, from: &Layout, to: &Layout) -> f32 {
        let bits = |node: usize| self.layouts.nodes[node].shape.position_bits();
        let (_, cost) = if edge.reduces {
            Conversion::between(&from.through(&edge.map, bits(edge.consumer)), to, edge.element_bytes)
        } else {
            Conversion::between(from, &to.through(&edge.map, bits(edge.producer)), edge.element_bytes)
        };
        cost * edge.weight
    }
}
