//! What the lowering of one op needs to know of the whole program. It is found once, so that no op walks all the others.

use cranelift_entity::SecondaryMap;
use kernelc_ir::{Function, Op, OpKind, Value, Values};
use rustc_hash::FxHashMap;

use super::term::is_view;
use crate::flow::{self, Nesting};

/// One way in which a tile is used.
#[derive(Clone)]
pub(super) enum Use {
    /// As the operand of this index.
    Operand(Op, usize),
    /// It becomes these values, by way of this loop or branch.
    Passed(Op, Values),
}

pub(super) struct Overview {
    pub nesting: Nesting,
    /// Every op, each before those in its regions.
    order: Vec<Op>,
    /// The index in `order` after each op and its regions.
    ends: SecondaryMap<Op, usize>,
    uses: FxHashMap<Value, Vec<Use>>,
    /// For pointers, the parameter that they are offsets from.
    tensors: SecondaryMap<Value, Option<Value>>,
    /// The parameters that something is loaded through.
    pub loaded_tensors: Vec<Value>,
    /// Whether an atomic, a barrier or a volatile access might show another program the order of this one's stores.
    pub synchronises: bool,
    /// The program's id along axis 0, if it is used.
    pub program_id: Option<Value>,
}

impl Overview {
    pub fn of(f: &Function) -> Overview {
        let mut overview = Overview {
            nesting: Nesting::of(f),
            order: f.ops_within(f.body),
            ends: SecondaryMap::new(),
            uses: FxHashMap::default(),
            tensors: SecondaryMap::new(),
            loaded_tensors: Vec::new(),
            synchronises: false,
            program_id: None,
        };
        f.param_values().iter().for_each(|&param| overview.tensors[param] = Some(param));
        for (position, &op) in overview.order.iter().enumerate().rev() {
            let last_inside = f[op].regions.iter().rev().find_map(|&region| f[region].ops.last());
            overview.ends[op] = last_inside.map_or(position + 1, |&last| overview.ends[last]);
        }
        f.walk(f.body, &mut |op| overview.note(f, op));
        overview
    }

    fn note(&mut self, f: &Function, op: Op) {
        let data = &f[op];
        let mut note_use = |value: Value, usage: Use| {
            if !f.ty(value).is_scalar() {
                self.uses.entry(value).or_default().push(usage);
            }
        };
        if !flow::is_loop(&data.kind) {
            data.operands.iter().enumerate().for_each(|(index, &operand)| note_use(operand, Use::Operand(op, index)));
        }
        for channel in flow::channels(f, op) {
            channel.sources.iter().for_each(|&source| note_use(source, Use::Passed(op, channel.sinks.clone())));
        }
        match data.kind {
            OpKind::ProgramId(0) => self.program_id = self.program_id.or(Some(data.results[0])),
            OpKind::Atomic { .. } | OpKind::CompareExchange { .. } | OpKind::Barrier => self.synchronises = true,
            OpKind::Load(access) | OpKind::Store(access) if access.volatile => self.synchronises = true,
            OpKind::Load(_) => {
                let tensor = self.tensors[data.operands[0]].filter(|tensor| !self.loaded_tensors.contains(tensor));
                self.loaded_tensors.extend(tensor);
            }
            _ if matches!(data.kind, OpKind::PtrAdd { .. } | OpKind::Hint { .. }) || is_view(f, data) => {
                self.tensors[data.results[0]] = self.tensors[data.operands[0]];
            }
            _ => {}
        }
    }

    pub fn all(&self) -> &[Op] {
        &self.order
    }

    /// The ops that follow `op` and its regions, in the order of the text.
    pub fn after(&self, op: Op) -> &[Op] {
        &self.order[self.ends[op]..]
    }

    pub fn uses(&self, tile: Value) -> &[Use] {
        self.uses.get(&tile).map_or(&[], Vec::as_slice)
    }

    /// The kernel's parameter that `pointers` are offsets from.
    pub fn tensor_of(&self, pointers: Value) -> Option<Value> {
        self.tensors[pointers]
    }
}
