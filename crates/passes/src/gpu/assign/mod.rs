//! Chooses every tile's layout, once and by cost.
//!
//! Tiles that elementwise ops or control flow connect form one node and share a layout. Each access, reduction and
//! scan is a node too. An edge costs what converting between its ends costs. Recomputable tiles, views and loads that
//! arrive in shared memory have no node: they take whatever layout their user has.

mod solve;

use cranelift_entity::SecondaryMap;
use kernelc_ir::layout::{Layout, LinearMap};
use kernelc_ir::{Block, Def, Function, Op, OpKind, Shape, Value};

use super::access::AccessPattern;
use super::dots::DotPlans;
use super::schedule::{Context, SMALL_BYTES, Schedule};
use super::views::{View, dropping, halves_bit};
use crate::analysis::Analysis;
use crate::flow;

/// How much more an op counts for each loop around it.
const LOOP_WEIGHT: f32 = 16.0;

#[derive(Default)]
pub(super) struct Layouts {
    nodes: Vec<Node>,
    of_value: SecondaryMap<Value, Option<usize>>,
    of_op: SecondaryMap<Op, Option<usize>>,
    wanted_in_loops: SecondaryMap<Value, Vec<Layout>>,
}

impl Layouts {
    pub fn choose(context: Context, schedule: &Schedule) -> Layouts {
        let Context { f, analysis, dots, thread_bits, .. } = context;
        let (uses, (layouts, edges, weights, early, scans)) = (f.use_counts(), Default::default());
        let mut graph =
            Graph { context, f, analysis, dots, schedule, thread_bits, uses, layouts, edges, weights, early, scans };
        graph.add_block(f.body, 1.0);
        graph.solve();
        for &(value, edge) in &graph.early {
            let Edge { consumer, map, .. } = &graph.edges[edge];
            let layout = graph.layouts.settled(Some(*consumer)).through(map, f.shape(value).position_bits());
            graph.layouts.wanted_in_loops[value].push(layout);
        }
        graph.layouts
    }

    /// The layout in which a tile is kept.
    pub fn of_value(&self, value: Value) -> &Layout {
        self.settled(self.of_value[value])
    }

    /// The same, unless the tile has no registers of its own.
    pub fn kept_in(&self, value: Value) -> Option<&Layout> {
        self.of_value[value].map(|node| self.settled(Some(node)))
    }

    /// The layout in which an access, reduction or scan works.
    pub fn of_op(&self, op: Op) -> &Layout {
        self.settled(self.of_op[op])
    }

    /// The layouts in which loops read a tile from before them. It is converted once, where it is made.
    pub fn wanted_in_loops(&self, value: Value) -> &[Layout] {
        &self.wanted_in_loops[value]
    }

    fn settled(&self, node: Option<usize>) -> &Layout {
        self.nodes[self.root(node.expect("it has a node"))].layout.as_ref().expect("every node is settled")
    }

    fn root(&self, mut node: usize) -> usize {
        while let Some(parent) = self.nodes[node].merged_into {
            node = parent;
        }
        node
    }
}

struct Node {
    shape: Shape,
    weight: f32,
    work: Work,
    layout: Option<Layout>,
    merged_into: Option<usize>,
    edges: Vec<usize>,
}

enum Work {
    Holds,
    Accesses(AccessPattern),
    /// A reduction or scan over these position bits.
    Combines(u32),
    /// Part of a dot or of an asynchronous copy, which has no choice.
    Fixed(Layout),
}

/// Data flows from `producer` to `consumer`.
struct Edge {
    value: Value,
    /// Where in `value` the part that is read starts.
    offset: u32,
    producer: usize,
    consumer: usize,
    /// From the consumer's positions to the producer's or, if `reduces`, the other way.
    map: LinearMap,
    reduces: bool,
    element_bytes: u32,
    weight: f32,
}

struct Graph<'f> {
    context: Context<'f>,
    f: &'f Function,
    analysis: &'f Analysis,
    dots: &'f DotPlans,
    schedule: &'f Schedule,
    thread_bits: u32,
    uses: SecondaryMap<Value, u32>,
    layouts: Layouts,
    edges: Vec<Edge>,
    /// The weight of the place where each tile is made.
    weights: SecondaryMap<Value, f32>,
    /// Tiles that an edge reads inside a loop that they are made outside of.
    early: Vec<(Value, usize)>,
    /// The shapes that are scanned, and along which axis.
    scans: Vec<(Shape, usize)>,
}

impl Graph<'_> {
    fn add_block(&mut self, block: Block, weight: f32) {
        let f = self.f;
        for &op in &f[block].ops {
            let data = &f[op];
            let inner_weight = if flow::is_loop(&data.kind) { weight * LOOP_WEIGHT } else { weight };
            if let OpKind::If | OpKind::For(_) | OpKind::While = data.kind {
                let channels: Vec<_> =
                    flow::channels(f, op).filter(|channel| !f.ty(channel.sinks[0]).is_scalar()).collect();
                let nodes: Vec<_> = channels.iter().map(|channel| self.holder(&channel.sinks, inner_weight)).collect();
                data.regions.iter().for_each(|&region| self.add_block(region, inner_weight));
                data.results.iter().for_each(|&result| self.weights[result] = weight);
                for (channel, node) in channels.iter().zip(nodes) {
                    self.join(node, channel.sources[0], weight);
                    self.join(node, channel.sources[1], inner_weight);
                }
            } else {
                self.add_op(op, weight);
            }
        }
    }

    fn add_op(&mut self, op: Op, weight: f32) {
        let (f, data) = (self.f, &self.f[op]);
        let staged = data.results.first().and_then(|result| self.schedule.staged.get(result));
        let is_kept = |&result: &Value| {
            !self.analysis.recomputable(result) && View::step(f, result).is_none() && staged.is_none()
        };
        let kept = data.results.first().is_some_and(is_kept).then(|| self.holder(&data.results, weight));
        let pattern = self.schedule.pattern_of(self.context, op, data.results.iter().any(|&old| self.uses[old] > 0));
        let shape = data.operands.first().map_or(Shape::SCALAR, |&operand| f.shape(operand));
        let work = match data.kind {
            _ if let Some(pattern) = pattern.filter(|_| staged.is_some()) => {
                self.weights[data.results[0]] = weight;
                Work::Fixed(pattern.coalesced(self.thread_bits))
            }
            _ if let Some(pattern) = pattern => Work::Accesses(pattern),
            OpKind::Reduce { axis } | OpKind::Scan { axis, .. } => Work::Combines(shape.axis_mask(axis.into())),
            OpKind::Print { .. } | OpKind::Assert { .. } => Work::Holds,
            _ => return self.add_computation(op, kept, weight),
        };
        if let OpKind::Scan { axis, .. } = data.kind {
            self.scans.push((shape, axis.into()));
        }
        let node = self.node(shape, weight, work);
        self.layouts.of_op[op] = Some(node);
        data.operands.iter().for_each(|&operand| self.read(node, operand, None, weight));
        if kept.is_some() && self.is_loaded_for_later(op) {
            // A conversion would wait for the load at once.
            self.join(node, data.results[0], weight);
        } else if let Some(consumer) = kept {
            let map = match data.kind {
                OpKind::Reduce { axis } => dropping(shape, axis.into()),
                _ => LinearMap::identity(shape.position_bits()),
            };
            let element_bytes = f.elem(data.results[0]).bytes();
            self.edges.push(Edge {
                value: data.results[0],
                offset: 0,
                producer: node,
                consumer,
                map,
                reduces: true,
                element_bytes,
                weight,
            });
        }
    }

    /// Whether `op` is a small load that only the next iteration of a loop uses.
    fn is_loaded_for_later(&self, op: Op) -> bool {
        let (f, nesting, data) = (self.f, self.context.nesting, &self.f[op]);
        let (block, result) = (nesting.block_of(op), data.results[0]);
        matches!(data.kind, OpKind::Load(_))
            && f.ty(result).bytes() <= SMALL_BYTES << self.thread_bits
            && self.uses[result] == 1
            && f[block].yields.contains(&result)
            && nesting.owner(block).is_some_and(|around| flow::is_loop(&f[around].kind))
    }

    /// Connects the operands of an op that works in the layout of its result. Any other op goes through shared memory
    /// and has no wishes.
    fn add_computation(&mut self, op: Op, result: Option<usize>, weight: f32) {
        let (f, data) = (self.f, &self.f[op]);
        let Some(node) = result else { return };
        let shape = f.shape(data.results[0]);
        match data.kind {
            OpKind::Concat { axis } if halves_bit(f, &data.operands, shape, axis.into()).is_some() => {
                let map = shape.map_to(f.shape(data.operands[0]), Some);
                data.operands.iter().for_each(|&operand| self.read(node, operand, Some(&map), weight));
            }
            OpKind::Gather { .. } => self.join(node, data.operands[1], weight),
            OpKind::Dot { .. } => {
                let plan = &self.dots[&op];
                self.join(node, data.operands[2], weight);
                for fragment in plan.operands.iter().filter(|fragment| fragment.in_registers) {
                    let operand = self.node(fragment.shape, weight, Work::Fixed(fragment.layout.clone()));
                    self.read(operand, fragment.value, None, weight);
                }
                let root = self.layouts.root(node);
                if let Work::Holds | Work::Accesses(_) = self.layouts.nodes[root].work {
                    self.layouts.nodes[root].work = Work::Fixed(plan.layout.clone());
                }
            }
            _ if data.kind.is_elementwise() || matches!(data.kind, OpKind::InlineAsm { .. }) => {
                data.operands.iter().for_each(|&operand| self.join(node, operand, weight));
            }
            _ => {}
        }
    }

    fn node(&mut self, shape: Shape, weight: f32, work: Work) -> usize {
        self.layouts.nodes.push(Node { shape, weight, work, layout: None, merged_into: None, edges: Vec::new() });
        self.layouts.nodes.len() - 1
    }

    fn holder(&mut self, values: &[Value], weight: f32) -> usize {
        let node = self.node(self.f.shape(values[0]), weight, Work::Holds);
        for &value in values {
            (self.layouts.of_value[value], self.weights[value]) = (Some(node), weight);
        }
        node
    }

    /// Makes `operand` share the layout of `node`, if it has a layout of its own.
    fn join(&mut self, node: usize, operand: Value, weight: f32) {
        let Some(other) = self.layouts.of_value[operand] else { return self.read(node, operand, None, weight) };
        let (ours, theirs) = (self.layouts.root(node), self.layouts.root(other));
        if ours != theirs {
            let (kept, merged) = (ours.min(theirs), ours.max(theirs));
            let nodes = &mut self.layouts.nodes;
            nodes[merged].merged_into = Some(kept);
            nodes[kept].weight = nodes[kept].weight.max(nodes[merged].weight);
            if let (Work::Holds, _) | (Work::Accesses(_), Work::Fixed(_)) = (&nodes[kept].work, &nodes[merged].work) {
                nodes[kept].work = std::mem::replace(&mut nodes[merged].work, Work::Holds);
            }
        }
    }

    /// The node of the load that brings `tile` to shared memory. Without dots, its layout is the best one to read in.
    fn copier_of(&self, tile: Value) -> Option<usize> {
        let Def::Result(load, _) = self.f.def(tile) else { return None };
        self.layouts.of_op[load].filter(|_| self.dots.is_empty() && self.schedule.staged.contains_key(&tile))
    }

    /// Records that `consumer` needs `operand`, whose positions `map` gives if they are not its own.
    fn read(&mut self, consumer: usize, operand: Value, map: Option<&LinearMap>, weight: f32) {
        let view = View::of(self.f, operand);
        if let Some(producer) = self.layouts.of_value[view.source].or_else(|| self.copier_of(view.source)) {
            let map = map.map_or_else(|| view.map.clone(), |map| map.then(&view.map));
            if self.weights[view.source] < weight && self.layouts.of_value[view.source].is_some() {
                self.early.push((view.source, self.edges.len()));
            }
            let (element_bytes, weight) = (self.f.elem(operand).bytes(), weight.min(self.weights[view.source]));
            self.edges.push(Edge {
                value: view.source,
                offset: view.offset,
                producer,
                consumer,
                map,
                reduces: false,
                element_bytes,
                weight,
            });
        }
    }
}
