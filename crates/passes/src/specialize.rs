//! Finds what is worth knowing about a kernel's arguments, and compiles such knowledge in.

use kernelc_ir::{AtomicOp, BinaryOp, CompareOp, Function, Op, OpKind, Rewrite, Rewriter, Shape, Value};
use rustc_hash::FxHashSet;

use crate::analysis::{Analysis, Step};
use crate::blocks::expand_blocks;
use crate::flow::{Nesting, is_loop};
use crate::gpu::views::View;

/// The widest access that a GPU thread makes.
pub(crate) const VECTOR_BYTES: u32 = 16;

/// Tiles whose rows start on a cache line take half the requests to load.
pub(crate) const LINE_BYTES: u32 = 128;

/// The shortest tile whose masked-off end is worth variants, and the parts of it that they cover.
const LONG_ROW: u32 = 4096;
const ROW_EIGHTHS: [u32; 2] = [5, 6];

/// The properties of one argument that can change the code. Variants are keyed on these alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demand {
    /// The largest power of two that is worth testing it for.
    pub divisor: u32,
    /// A larger one that is worth it too, though none between the two is: it puts a dot's operands on cache lines.
    pub line_divisor: u32,
    /// It is a stride, so whether it equals one matters.
    pub one: bool,
    /// It is the length of a row in a tile of this extent, so it matters whether a large part is masked off.
    pub row: Option<u32>,
}

/// What a variant may assume of one argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Known {
    pub divisor: u32,
    pub one: bool,
    /// It is from 1 to this.
    pub at_most: Option<u32>,
}

impl Demand {
    pub const NOTHING: Demand = Demand { divisor: 1, line_divisor: 1, one: false, row: None };

    /// As much as this wants to know of an argument. Zero is the most ordinary one.
    pub fn observe(self, bits: u64) -> Known {
        let limits = self.row.into_iter().flat_map(|extent| ROW_EIGHTHS.map(|eighths| extent / 8 * eighths));
        let divisor = 1 << (bits | u64::from(self.divisor)).trailing_zeros();
        Known {
            divisor: if bits.is_multiple_of(self.line_divisor.into()) {
                divisor.max(self.line_divisor)
            } else {
                divisor
            },
            one: self.one && bits == 1,
            at_most: limits.into_iter().find(|&limit| (1..=limit.into()).contains(&bits)),
        }
    }

    /// A byte that is equal for arguments exactly where what is observed of them is.
    pub fn class_of(self, bits: u64) -> u8 {
        let Known { divisor, one, at_most } = self.observe(bits);
        let eighths = at_most.zip(self.row).map_or(0, |(limit, extent)| limit / (extent / 8));
        if one { u8::MAX } else { (eighths << 4 | divisor.ilog2()) as u8 }
    }
}

impl Known {
    pub const NOTHING: Known = Known { divisor: 1, one: false, at_most: None };

    pub fn admits(self, bits: u64) -> bool {
        bits.is_multiple_of(self.divisor.into())
            && (!self.one || bits == 1)
            && self.at_most.is_none_or(|limit| (1..=limit.into()).contains(&bits))
    }
}

/// Follows every tile access back to the parameters that decide how wide it can be.
pub fn demands(f: &Function) -> Vec<Demand> {
    let f = &expand_blocks(f);
    let (analysis, nesting) = (Analysis::of(f), Nesting::of(f));
    let dots = f.ops_within(f.body).into_iter().filter(|&op| matches!(f[op].kind, OpKind::Dot { .. }));
    let is_operand: FxHashSet<Value> =
        dots.flat_map(|dot| &f[dot].operands[..2]).map(|&operand| View::of(f, operand).source).collect();
    let mut pending = Vec::new();
    f.walk(f.body, &mut |op| {
        let needs = Need::of_access(f, &analysis, op);
        pending.extend(needs.into_iter().flatten());
        let feeds_dots =
            |around: Op| is_loop(&f[around].kind) && f[op].results.iter().any(|tile| is_operand.contains(tile));
        if let Some([need, _]) = needs.filter(|_| nesting.enclosing(nesting.block_of(op)).any(feeds_dots)) {
            pending.push(Need { divisor: LINE_BYTES, for_lines: true, ..need });
        }
    });

    let mut demands = vec![Demand::NOTHING; f.params.len()];
    for data in
        f.ops_within(f.body).into_iter().map(|op| &f[op]).filter(|op| op.kind == OpKind::Compare(CompareOp::LtS))
    {
        let is_row = f.producer(data.operands[0]).is_some_and(|op| op.kind == OpKind::Iota);
        let length = f.param_values().iter().position(|&param| f.uniform(data.operands[1]) == Some(param));
        if let Some(index) = length.filter(|_| is_row && f.shape(data.operands[0])[0] >= LONG_ROW) {
            demands[index].row = Some(f.shape(data.operands[0])[0]);
        }
    }
    for need in trace_back(f, &analysis, &nesting, pending) {
        if let Some(index) = f.param_values().iter().position(|&param| param == need.value) {
            let demand = &mut demands[index];
            let divisor = if need.for_lines { &mut demand.line_divisor } else { &mut demand.divisor };
            *divisor = need.divisor.max(*divisor);
            demand.one |= need.one && f.elem(need.value).is_int();
        }
    }
    demands
}

/// The loaded scalars that decide how wide the accesses among `ops` can be, and what they should be multiples of.
pub(crate) fn loaded_divisors(f: &Function, analysis: &Analysis, nesting: &Nesting, ops: &[Op]) -> Vec<(Value, u32)> {
    let needs = ops.iter().filter_map(|&op| Need::of_access(f, analysis, op)).flatten().collect();
    let is_loaded = |need: &Need| {
        let is_load = f.producer(need.value).is_some_and(|op| matches!(op.kind, OpKind::Load(_)));
        is_load && f.ty(need.value).is_scalar() && f.elem(need.value).bits() >= 32 && need.divisor > 1
    };
    let loaded = trace_back(f, analysis, nesting, needs).into_iter().filter(is_loaded);
    let mut divisors: Vec<_> = loaded.map(|need| (need.value, need.divisor)).collect();
    divisors.sort_by_key(|&(value, divisor)| (value, std::cmp::Reverse(divisor)));
    divisors.dedup_by_key(|(value, _)| *value);
    divisors
}

/// These needs, and all that follow from them.
fn trace_back(f: &Function, analysis: &Analysis, nesting: &Nesting, mut pending: Vec<Need>) -> FxHashSet<Need> {
    let mut seen = FxHashSet::default();
    while let Some(need) = pending.pop() {
        if f.elem(need.value).is_float() || !seen.insert(need) {
            continue;
        }
        match nesting.channel_into(f, need.value) {
            Some(channel) => pending.extend(channel.sources.iter().map(|&value| Need { value, ..need })),
            None => need.pass_to_operands(f, analysis, &mut pending),
        }
    }
    seen
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Need {
    value: Value,
    divisor: u32,
    /// A bit for each axis along which the access could be a vector.
    axes: u32,
    /// The value multiplies a coordinate along one of those axes.
    one: bool,
    for_lines: bool,
}

impl Need {
    /// What the pointers and the mask of an access need, if it could move vectors.
    fn of_access(f: &Function, analysis: &Analysis, op: Op) -> Option<[Need; 2]> {
        let data = &f[op];
        let (mask, ty) = match data.kind {
            OpKind::Load(_) => (data.operands[1], f.ty(data.results[0])),
            OpKind::Store(_) | OpKind::Atomic { op: AtomicOp::FAdd, .. } => (data.operands[2], f.ty(data.operands[1])),
            _ => return None,
        };
        let axes_where = |test: &dyn Fn(Step) -> bool| {
            axis_set(ty.shape.long_axes().filter(|&axis| test(analysis.step(data.operands[0], axis))))
        };
        let contiguous = axes_where(&|step| step == Step::Const(ty.elem.bytes().into()));
        let axes = if contiguous != 0 { contiguous } else { axes_where(&|step| !matches!(step, Step::Const(_))) };
        let need = Need { value: data.operands[0], divisor: VECTOR_BYTES, axes, one: false, for_lines: false };
        (axes != 0).then_some([need, Need { value: mask, divisor: VECTOR_BYTES / ty.elem.bytes(), ..need }])
    }

    fn pass_to_operands(self, f: &Function, analysis: &Analysis, pending: &mut Vec<Need>) {
        let Some(op) = f.producer(self.value) else { return };
        let shape = f.shape(self.value);
        let axes = || (0..shape.rank()).filter(move |axis| self.axes >> axis & 1 == 1);
        let varies = |value| axes().any(|axis| analysis.step(value, axis) != Step::Const(0));
        for (index, &value) in op.operands.iter().enumerate() {
            let same = Need { value, ..self };
            pending.push(match op.kind {
                OpKind::Compare(_) if !varies(self.value) => continue,
                OpKind::PtrAdd { scale } if index == 1 => {
                    Need { divisor: (self.divisor / scale.max(1)).max(1), ..same }
                }
                OpKind::Binary(BinaryOp::Mul) => {
                    let other = op.operands[1 - index];
                    let divisor = (self.divisor / analysis.facts(other).divisor).max(1);
                    Need { divisor, one: self.one || varies(other), ..same }
                }
                OpKind::Transpose { order } => Need { axes: axis_set(axes().map(|axis| order[axis] as usize)), ..same },
                OpKind::Reshape => Need { axes: reshaped_axes(self.axes, shape, f.shape(value)), ..same },
                OpKind::Splat | OpKind::Broadcast | OpKind::Slice { .. } | OpKind::Hint { .. } | OpKind::Cast(_) => {
                    same
                }
                _ if op.kind.is_elementwise() => Need { one: false, ..same },
                _ => continue,
            });
        }
    }
}

fn axis_set(axes: impl Iterator<Item = usize>) -> u32 {
    axes.fold(0, |set, axis| set | 1 << axis)
}

/// The axes of `from` that become the given axes of `to`; all of them unless only extents of one differ.
fn reshaped_axes(axes: u32, to: Shape, from: Shape) -> u32 {
    match to.axis_pairs(from) {
        Some(pairs) => axis_set(pairs.filter(|(new, _)| axes >> new & 1 == 1).map(|(_, old)| old)),
        None => axis_set(from.long_axes()),
    }
}

/// Compiles `known` into a copy of `f` that has the same parameters.
pub fn specialize(f: &Function, known: &[Known]) -> Function {
    let mut rewriter = Rewriter::new(f);
    for (&param, known) in f.param_values().iter().zip(known) {
        let own = rewriter.get(param);
        let bounded = match known.at_most {
            _ if known.one => rewriter.builder.int(f.ty(param), 1),
            Some(limit) => rewriter.builder.binary_imm(BinaryOp::MinS, own, limit.into()),
            None => own,
        };
        rewriter.bind(&[param], &[bounded]);
    }
    rewriter.rewrite_body();
    let mut specialized = rewriter.builder.finish();
    for (param, known) in specialized.params.iter_mut().zip(known) {
        param.divisor = param.divisor.max(known.divisor);
    }
    specialized
}
