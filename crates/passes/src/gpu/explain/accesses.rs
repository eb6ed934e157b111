//! Loads, stores and atomics: how each moves its tile, and why not in wider pieces.

use kernelc_ir::layout::Layout;
use kernelc_ir::{BinaryOp, CompareOp, Def, Op, OpKind, Value};

use super::blame::{Along, Blame, Indivisible, argument};
use super::{Grade, Note, Picture, Remark, Reporter, Trace, counted, extents, size, tile};
use crate::flow::{Root, roots};
use crate::gpu::access::{AccessPattern, Limit};
use crate::gpu::schedule::{Staged, TensorCopy};
use crate::specialize::VECTOR_BYTES;

const NOT_WIDER: &str = "not wider";

impl Reporter<'_> {
    pub(super) fn access(&self, op: Op) -> Option<Remark> {
        let (data, draft) = (&self.f[op], self.draft);
        let pattern = draft.schedule.pattern_of(draft.context, op, self.is_used(op))?;
        let (kind, moved) = match data.kind {
            OpKind::Load(_) => ("load", data.results[0]),
            OpKind::Store(_) => ("store", data.operands[1]),
            _ => ("atomic", data.operands[1]),
        };
        let subject = format!("{}, {}", self.memory(pattern.pointers), tile(self.f.ty(moved)));
        if pattern.shape.count() == 1 {
            return Some(self.remark(data.loc, kind, subject, "one element".into(), Grade::Plain));
        }
        let staged = draft.schedule.staged.get(&moved).filter(|_| kind == "load");
        let mut remark = self.remark(data.loc, kind, subject, String::new(), Grade::Best);
        if let Some(Staged { produced: Some((_, copy)), .. }) = staged {
            self.by_tensor_copy(&mut remark, &pattern, self.slots(moved), copy);
            return Some(remark);
        }

        if let Some(plan) = draft.schedule.tensor_store_of(op) {
            let boxes = extents(plan.copy.map.tile[..2].iter().rev().copied());
            remark.outcome = "TMA, while the next tile is computed".into();
            remark.notes.push(Note::new("boxes", format!("each warp starts its own, of {boxes} elements")));
            return Some(remark);
        }

        let layout = draft.layouts.of_op(op);
        let (length, bits) = (pattern.vector_in(layout), pattern.vector_bits(layout));
        let (bytes, count) = (length * pattern.element_bytes, instructions(&pattern, layout));
        remark.outcome =
            format!("{count} × {} in each thread{}", size(bytes), if staged.is_some() { " by `cp.async`" } else { "" });
        if let Some(pipeline) =
            draft.schedule.pipelines.values().find(|it| staged.is_some() && it.loads.contains(&moved))
        {
            remark.outcome += &format!(", {} ahead", counted(pipeline.stages - 1, "iteration"));
        }
        let edged = draft.schedule.edges_in(op, layout);
        if edged.is_some() {
            let cut = if pattern.shifted { "each vector is cut from two aligned ones, and " } else { "" };
            remark.notes.push(Note::new("edges", format!("{cut}those at a row's edges move element by element")));
        }
        let narrow = AccessPattern::on_target(draft.context, data, self.is_used(op))?;
        let limits =
            if edged.is_some() && bytes >= VECTOR_BYTES { vec![] } else { self.why_narrow(op, &narrow, layout) };
        remark.grade = match length {
            _ if bytes >= VECTOR_BYTES => Grade::Best,
            _ if limits.iter().any(|(grade, _)| *grade == Grade::Costly) => Grade::Costly,
            _ => Grade::Plain,
        };
        remark.notes.extend(limits.into_iter().map(|(_, note)| note));
        self.why_not_ahead(op, &pattern, &mut remark);
        if let Some(prefetch) = draft.schedule.prefetches.values().find(|it| it.loads.iter().any(|load| load.0 == op)) {
            let ahead =
                format!("the L2 cache is asked {} ahead on small grids", counted(prefetch.distance, "iteration"));
            remark
                .notes
                .push(Note::new("prefetch", ahead + if prefetch.always { ", and 1 on large ones" } else { "" }));
        }
        let label = if staged.is_some() { "who copies each element" } else { "who holds each element" };
        remark.pictures.push(Picture { vector: bits.iter().sum(), ..Picture::new(label, pattern.shape, layout) });
        Some(remark)
    }

    /// Whether `op` is an atomic whose old values are used.
    fn is_used(&self, op: Op) -> bool {
        matches!(self.f[op].kind, OpKind::Atomic { .. }) && self.f.use_counts()[self.f[op].results[0]] > 0
    }

    /// What `pointers` point into.
    pub(super) fn memory(&self, pointers: Value) -> String {
        let name = |root| match root {
            Root::Param(index) => format!("`{}`", self.f.params[index].name),
            Root::Alloc(_) => "a shared buffer".into(),
            Root::Unknown => "a computed address".into(),
        };
        roots(self.f, self.draft.context.nesting, pointers).into_iter().map(name).collect::<Vec<_>>().join(" or ")
    }

    fn by_tensor_copy(&self, remark: &mut Remark, pattern: &AccessPattern, slots: u32, copy: &TensorCopy) {
        let own_axes = copy.map.tile.iter().take(pattern.shape.long_axes().count()).rev().copied();
        remark.outcome = if slots > 1 { format!("TMA, into a ring of {slots} buffers") } else { "TMA".into() };
        let swizzle = match copy.map.swizzle_bytes {
            0 => "no swizzle".into(),
            bytes => format!("a {bytes}-byte swizzle"),
        };
        let boxes = format!("{} of {} elements", copy.boxes.len(), extents(own_axes));
        remark.notes.push(Note::new("boxes", format!("{boxes}, started by the producer warp with {swizzle}")));
        let doubts = self.unaligned_rows(pattern, "but");
        if !doubts.is_empty() {
            remark.grade = Grade::Costly;
            remark.notes.extend(doubts);
            let same = |other: &&Remark| other.loc == remark.loc && other.subject == remark.subject;
            let instead = self.fallback.iter().find(same).map(|other| format!(", which loads {}", other.outcome));
            let text = format!(
                "a launch whose rows do not start on 16 bytes runs another variant{}",
                instead.unwrap_or_default()
            );
            remark.notes.push(Note::new("otherwise", text));
        }
    }

    /// What keeps each row of a tile from being known to start on 16 bytes.
    pub(super) fn unaligned_rows(&self, pattern: &AccessPattern, label: &'static str) -> Vec<Note> {
        let blame = Blame { context: self.draft.context, length: (VECTOR_BYTES / pattern.element_bytes).max(1) };
        let causes = blame.indivisible((pattern.pointers, Some(pattern.axis)), VECTOR_BYTES);
        self.indivisible(label, "rows must start on 16 bytes", &causes)
    }

    /// The conditions that keep the vectors short, since all of them would have to be lifted.
    fn why_narrow(&self, op: Op, pattern: &AccessPattern, layout: &Layout) -> Vec<(Grade, Note)> {
        let (context, axis) = (self.draft.context, pattern.axis);
        let (mut widest, length) = (VECTOR_BYTES / pattern.element_bytes, pattern.vector_in(layout));
        let mut found: Vec<(Grade, Note)> = Vec::new();
        if !matches!(self.f[op].kind, OpKind::Load(_) | OpKind::Store(_)) {
            let most = AccessPattern::widest_atomic(context, &self.f[op], self.is_used(op));
            let text = match most {
                1 => "only additions of floats whose old values are unused can be vectors, where the card has those",
                _ => "the card has no wider atomic addition of this type",
            };
            found.extend((length == most && most < widest).then(|| (Grade::Plain, Note::new(NOT_WIDER, text))));
            widest = most;
        }
        let share = 1u32 << pattern.shape.position_bits().saturating_sub(context.thread_bits);
        let limits = pattern.limits(context.analysis);
        let allowed = |wanted| limits.iter().find(|(limit, _)| *limit == wanted).map_or(widest, |(_, most)| *most);
        if length >= widest {
            return found;
        }

        let wanted = widest.min(share.max(length)).min(pattern.shape[axis].next_power_of_two());
        let (blame, mut notes) = (Blame { context, length: wanted }, Vec::new());
        if allowed(Limit::Extent) < widest {
            let text = format!("axis {axis} of the tile has {}", counted(pattern.shape[axis], "element"));
            notes.push(Note::new(NOT_WIDER, text).advising(format!("make that extent a multiple of {widest}")));
        }
        if allowed(Limit::Run) < wanted {
            notes.extend(self.not_consecutive(NOT_WIDER, pattern, wanted));
        } else if allowed(Limit::Alignment) < wanted {
            let bytes = wanted * pattern.element_bytes;
            let causes = blame.indivisible((pattern.pointers, Some(axis)), bytes);
            notes.extend(self.indivisible(NOT_WIDER, &format!("a vector must start on {bytes} bytes"), &causes));
        }
        // Variants are not keyed on the mask of an access that is not contiguous, so nothing is known of its limits.
        if allowed(Limit::Mask) < wanted && allowed(Limit::Run) > 1 {
            notes.extend(
                blame.changing((pattern.mask, Some(axis))).into_iter().flat_map(|it| self.mask_edge(&blame, it)),
            );
        }
        let grade = if pattern.vector < wanted { Grade::Costly } else { Grade::Plain };
        for note in notes {
            found.extend(found.iter().all(|(_, other)| *other != note).then_some((grade, note)));
        }

        if share < widest {
            let (threads, warps) = (1u32 << context.thread_bits, (1u32 << pattern.shape.position_bits()) / widest / 32);
            let text =
                format!("spread over {threads} threads, the tile gives each at most {}", counted(share, "element"));
            let advice = (warps > 0).then(|| self.fill_advice(warps));
            found.push((Grade::Plain, Note::new(NOT_WIDER, text).advising(advice)));
        }
        if length < pattern.vector.min(share) {
            let text = format!(
                "its addresses allow {}, but converting the tile to such a layout was reckoned to cost more than it saves",
                size(pattern.vector * pattern.element_bytes)
            );
            found.push((Grade::Plain, Note::new(NOT_WIDER, text)));
        }
        found
    }

    pub(super) fn not_consecutive(&self, label: &'static str, pattern: &AccessPattern, length: u32) -> Vec<Note> {
        let (context, axis) = (self.draft.context, pattern.axis);
        let facts = context.analysis.facts(pattern.pointers).axes[axis];
        if facts.run > 1 && facts.stride != i64::from(pattern.element_bytes) {
            let text = match facts.stride {
                0 => format!("neighbours along axis {axis} have the same address"),
                stride => format!("no axis is contiguous: neighbours along axis {axis} are {stride} bytes apart"),
            };
            return vec![Note::new(label, text)];
        }
        let blame = Blame { context, length };
        let note = |cause: Along| {
            let (text, advice) = if let Some(stride) = blame.stride_of(cause) {
                let name = self.name(stride);
                (
                    format!("the stride along axis {axis}, {name}, is not known to be 1"),
                    Some("make one axis contiguous".into()),
                )
            } else {
                let promise = format!(
                    "if they are, promise it with `tl.max_contiguous(tl.multiple_of(offsets, {length}), {length})`"
                );
                (
                    format!("its offsets need not be consecutive: they come from {}", self.name(cause.0)),
                    self.for_triton(promise),
                )
            };
            Note::new(label, text).at(self.origin(cause.0)).advising(advice)
        };
        blame.irregular((pattern.pointers, Some(axis))).into_iter().map(note).collect()
    }

    fn mask_edge(&self, blame: &Blame, test: Along) -> Vec<Note> {
        let causes = blame.off_the_edge(test);
        if !causes.is_empty() {
            return self.indivisible(NOT_WIDER, "the mask must not end inside a vector", &causes);
        }
        let kind = self.f.producer(test.0).map(|op| &op.kind);
        let advice = matches!(kind, Some(OpKind::Compare(CompareOp::LeS | CompareOp::LtS)))
            .then(|| "only `index < limit` and `index >= limit` are seen to hold for whole vectors".into());
        let text = format!("the mask may differ between neighbours: it comes from {}", self.name(test.0));
        vec![Note::new(NOT_WIDER, text).at(self.origin(test.0)).advising(advice)]
    }

    /// A note for each cause, which starts with the `rule` that it breaks.
    fn indivisible(&self, label: &'static str, rule: &str, causes: &[Indivisible]) -> Vec<Note> {
        let note = |&Indivisible { value, known, needed }: &Indivisible| {
            let (name, is_pointer) = (self.name(value), self.f.elem(value).is_ptr());
            let fact = match self.f.signed_constant(value) {
                Some(constant) => format!("the constant {constant} is not a multiple of {needed}"),
                None if is_pointer => format!("{name} is not known to be aligned to more than {}", size(known.max(1))),
                None => format!("{name} is not known to be a multiple of {needed}"),
            };
            let advice = match (argument(self.f, value), self.f.producer(value).map(|op| &op.kind)) {
                (Some(_), _) if is_pointer => Some(format!("pass a tensor that starts on {needed} bytes")),
                (Some(_), _) => Some(format!("pad the data so that {name} is a multiple of {needed}")),
                (_, Some(OpKind::Const(_))) => Some(format!("pad the data so that this is a multiple of {needed}")),
                (_, Some(OpKind::ProgramId(_) | OpKind::Iota) | None) => None,
                _ => self.for_triton(format!("if it always is, promise that with `tl.multiple_of(value, {needed})`")),
            };
            Note::new(label, format!("{rule}, and {fact}")).at(self.origin(value)).advising(advice)
        };
        causes.iter().map(note).collect()
    }

    /// A phrase for a value, to go with its [`origin`](Self::origin).
    pub(super) fn name(&self, value: Value) -> String {
        use BinaryOp::*;
        if let Some(name) = argument(self.f, value) {
            return format!("`{name}`");
        }
        let op = match self.f.def(value) {
            Def::Result(op, _) => &self.f[op],
            Def::Param(block, index) => {
                let owner = self.draft.context.nesting.owner(block).map(|op| &self.f[op].kind);
                let counts = index == 0 && matches!(owner, Some(OpKind::For(_)));
                return if counts { "the loop's index" } else { "a variable that the loop carries" }.into();
            }
        };
        match op.kind {
            OpKind::Load(_) => return format!("a load from {}", self.memory(op.operands[0])),
            OpKind::ProgramId(axis) => return format!("the program id along axis {axis}"),
            OpKind::Iota => "an element's index",
            OpKind::Binary(RemS | RemU | FloorMod) => "a remainder",
            OpKind::Binary(DivS | DivU | FloorDiv) => "a division",
            OpKind::Binary(MinS | MinU) => "a minimum",
            OpKind::Binary(MaxS | MaxU) => "a maximum",
            OpKind::Binary(And | Or | Xor | Shl | ShrS | ShrU) => "a bitwise operation",
            OpKind::Binary(Mul) => "a product",
            OpKind::Compare(_) => "a comparison",
            OpKind::Select => "a choice between two values",
            OpKind::Cast(_) => "a conversion",
            OpKind::Atomic { .. } | OpKind::CompareExchange { .. } => "the result of an atomic",
            OpKind::Reduce { .. } => "a reduction",
            OpKind::Scan { .. } => "a scan",
            OpKind::Dot { .. } => "a dot",
            OpKind::Reshape => "a reshape",
            OpKind::If => "the result of a branch",
            OpKind::For(_) | OpKind::While => "the result of a loop",
            _ => "a computed value",
        }
        .into()
    }

    /// Constants are shared among lines, so they have none.
    pub(super) fn origin(&self, value: Value) -> Trace {
        let op = match self.f.def(value) {
            Def::Result(op, _) => Some(op).filter(|_| self.f.constant(value).is_none()),
            Def::Param(block, _) => self.draft.context.nesting.owner(block),
        };
        op.map_or(Trace::new(), |op| self.trace(self.f[op].loc))
    }
}

fn instructions(pattern: &AccessPattern, layout: &Layout) -> usize {
    let covered: u32 = pattern.vector_bits(layout).iter().sum();
    kernelc_ir::layout::subsets_of(layout.registers & !covered).filter(|&first| pattern.shape.holds(first)).count()
}
