//! Which pointers can be indices into a `memref`.
//!
//! Pointers that may stand for one another form a family. A family is indexed if it comes from one argument or
//! allocation, and is used for plain accesses to one type, a whole number of elements apart. The pointers of any other
//! family are addresses, and their accesses are in the `llvm` dialect.

use cranelift_entity::SecondaryMap;
use kernelc_ir::{CastOp, Function, OpData, OpKind, Scalar, Value};

use crate::emit::scalar_type;

/// The memory that an indexed family points into.
#[derive(Clone, Copy)]
pub(crate) struct Array {
    /// The parameter, or the result of the `Alloc`.
    pub source: Value,
    pub elem: Scalar,
}

#[derive(Clone, Default)]
struct Family {
    sources: Vec<Value>,
    elems: Vec<Scalar>,
    /// The OR of every step, in bytes.
    steps: u64,
    needs_addresses: bool,
}

#[derive(Default)]
pub(crate) struct Pointers {
    parents: SecondaryMap<Value, Option<Value>>,
    families: SecondaryMap<Value, Family>,
}

impl Pointers {
    pub fn of(f: &Function) -> Pointers {
        let (mut pointers, ops) = (Pointers::default(), f.ops_within(f.body));
        ops.iter().for_each(|&op| pointers.relate(f, &f[op]));
        f.param_values().iter().for_each(|&param| pointers.family(param).sources.push(param));
        ops.iter().for_each(|&op| pointers.describe(f, &f[op]));
        pointers
    }

    /// `None` if the pointer is an address.
    pub fn array(&self, pointer: Value) -> Option<Array> {
        let family = &self.families[self.leader(pointer)];
        let elem = family.elems.first().copied().unwrap_or(Scalar::I8);
        let uniform = family.elems.iter().all(|&other| scalar_type(other) == scalar_type(elem));
        let indexed = uniform && !family.needs_addresses && family.steps.is_multiple_of(elem.bytes().into());
        (indexed && family.sources.len() == 1).then(|| Array { source: family.sources[0], elem })
    }

    fn leader(&self, value: Value) -> Value {
        std::iter::successors(Some(value), |&value| self.parents[value]).last().expect("it starts with the value")
    }

    fn family(&mut self, value: Value) -> &mut Family {
        let leader = self.leader(value);
        &mut self.families[leader]
    }

    /// Puts the pointers among `values` in one family.
    fn join(&mut self, f: &Function, values: impl IntoIterator<Item = Value>) {
        let leaders: Vec<Value> =
            values.into_iter().filter(|&value| f.elem(value).is_ptr()).map(|value| self.leader(value)).collect();
        let first = leaders.iter().copied().min();
        leaders.into_iter().filter(|&leader| Some(leader) != first).for_each(|leader| self.parents[leader] = first);
    }

    fn relate(&mut self, f: &Function, op: &OpData) {
        use OpKind::*;
        match op.kind {
            // Each list of carried values ends with one for each result, except the condition that a `While` yields.
            For(_) | While | If => {
                let blocks = op.regions.iter().flat_map(|&region| [&f[region].params, &f[region].yields]);
                let lists: Vec<_> = blocks.chain([&op.operands, &op.results]).collect();
                for back in 0..op.results.len() {
                    self.join(f, lists.iter().filter_map(|list| list.iter().rev().nth(back).copied()));
                }
            }
            PtrAdd { .. }
            | Select
            | Hint { .. }
            | Splat
            | Broadcast
            | Reshape
            | Transpose { .. }
            | Concat { .. }
            | Slice { .. } => {
                self.join(f, op.operands.iter().chain(&op.results).copied());
            }
            _ => {}
        }
    }

    fn describe(&mut self, f: &Function, op: &OpData) {
        use OpKind::*;
        let others = match op.kind {
            For(_) | While | If | Select | Hint { .. } | Splat | Broadcast | Reshape | Transpose { .. } => return,
            // These two are given addresses.
            Concat { .. } | Slice { .. } | Compare(_) | Cast(CastOp::PtrToInt) => return,
            Alloc { .. } => return self.family(op.results[0]).sources.push(op.results[0]),
            PtrAdd { scale } => {
                let bytes = f.constant(op.operands[1]).unwrap_or(1).wrapping_mul(scale.into());
                return self.family(op.operands[0]).steps |= bytes;
            }
            Load(access) | Store(access) | BlockLoad { access, .. } | BlockStore { access, .. } if access.volatile => {
                &op.operands[..]
            }
            Load(_) | Store(_) | Atomic { .. } | BlockLoad { .. } | BlockStore { .. } => {
                let data = op.operands[if matches!(op.kind, Load(_)) { 2 } else { 1 }];
                self.family(op.operands[0]).elems.push(f.elem(data));
                &op.operands[1..]
            }
            _ => &op.operands[..],
        };
        let inside = op.regions.iter().flat_map(|&region| f[region].params.iter().chain(&f[region].yields));
        for &value in others.iter().chain(&op.results).chain(inside) {
            self.family(value).needs_addresses = true;
        }
    }
}
