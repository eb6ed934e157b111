//! Work on tiles in registers: dots, reductions, scans, and moves between layouts.

use kernelc_ir::layout::Layout;
use kernelc_ir::{DotPrecision, Function, GpuOp, Loc, Op, OpKind, Param, Scalar, Shape};

use super::{Grade, Note, Picture, Remark, Reporter, counted, extents, listed, size, tile};
use crate::gpu::access::AccessPattern;
use crate::gpu::conversion::stays_in_warps;
use crate::gpu::dots::{Instruction, Shortfall};
use crate::gpu::emit::{Emitter, Move, Registers};

/// The instructions of one thread that move data between threads.
#[derive(Default)]
struct Traffic {
    shuffles: u32,
    writes: u32,
    reads: u32,
    barriers: u32,
    bytes: u32,
}

impl Traffic {
    fn of(code: &Function, loc: Loc) -> Traffic {
        let mut traffic = Traffic::default();
        for op in code.ops_within(code.body).into_iter().map(|op| &code[op]).filter(|op| op.loc == loc) {
            let is_shared = || code.elem(op.operands[0]) == Scalar::SHARED_PTR;
            match op.kind {
                OpKind::Gpu(GpuOp::Shuffle(_)) => traffic.shuffles += 1,
                OpKind::Gpu(GpuOp::StoreMatrix { .. }) | OpKind::VecStore { .. } if is_shared() => traffic.writes += 1,
                OpKind::Gpu(GpuOp::LoadMatrix { .. }) | OpKind::VecLoad { .. } if is_shared() => traffic.reads += 1,
                OpKind::Barrier => traffic.barriers += 1,
                OpKind::Alloc { bytes } => traffic.bytes += bytes,
                _ => {}
            }
        }
        traffic
    }

    fn words(&self) -> String {
        let parts = [
            (self.shuffles, "shuffle"),
            (self.writes, "shared store"),
            (self.reads, "shared load"),
            (self.barriers, "barrier"),
        ];
        listed(
            &parts
                .into_iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, noun)| counted(count, noun))
                .collect::<Vec<_>>(),
        )
    }
}

impl Reporter<'_> {
    pub(super) fn dot(&self, op: Op) -> Option<Remark> {
        let (plan, data) = (self.draft.context.dots.get(&op)?, &self.f[op]);
        let (shape, [a, b]) = (self.f.shape(data.results[0]), &plan.operands);
        let subject = format!("{} by {}", tile(self.f.ty(a.value)), tile(self.f.ty(b.value)));
        let instruction = match plan.instruction {
            Instruction::Wgmma => "`wgmma`",
            Instruction::Mma => "`mma.sync`",
            Instruction::Fma => "multiply-adds, without tensor cores",
        };
        let outcome =
            format!("{instruction}, with {} in each thread", counted(held(shape, &plan.layout), "accumulator"));
        let grade = match plan.shortfall {
            None | Some(Shortfall::Card | Shortfall::Doubles) => Grade::Best,
            Some(_) => Grade::Costly,
        };
        let mut remark = self.remark(data.loc, "dot", subject, outcome, grade);
        remark.notes.extend(plan.shortfall.and_then(|shortfall| self.shortfall(op, shortfall)));
        if plan.layout.copies() != 0 {
            let copies = 1u32 << plan.layout.copies().count_ones();
            let text = format!("the result is too small for the block, so {copies} threads compute each element");
            remark.notes.push(Note::new("repeated", text).advising(self.fill_advice(self.warps() / copies)));
        }
        remark.pictures.push(Picture::new("the accumulator", shape, &plan.layout));
        for (fragment, side) in [(a, "the left operand"), (b, "the right operand")] {
            remark.pictures.extend(fragment.in_registers.then(|| Picture::new(side, fragment.shape, &fragment.layout)));
        }
        Some(remark)
    }

    fn shortfall(&self, op: Op, shortfall: Shortfall) -> Option<Note> {
        let (plan, shape) = (&self.draft.context.dots[&op], self.f.shape(self.f[op].results[0]));
        let (a, rank) = (&plan.operands[0], shape.rank());
        let note = |text: String| Note::new("not wgmma", text);
        Some(match shortfall {
            Shortfall::Types
                if plan.types.a == Scalar::F32
                    && self.f[op].kind == (OpKind::Dot { precision: DotPrecision::Ieee }) =>
            {
                Note::new("no tensor cores", "they cannot multiply in full fp32 precision")
                    .advising(self.for_triton(r#"`input_precision="tf32"`, or `"tf32x3"` for nearly full precision"#))
            }
            Shortfall::Types => {
                Note::new("no tensor cores", format!("they have no product of {} and {}", plan.types.a, plan.types.b))
            }
            Shortfall::Card => return None,
            Shortfall::Doubles => note("it has no fp64 form".into()),
            Shortfall::Warps => note("it needs a warpgroup of 4 warps".into()).advising(self.warps_option(4)),
            Shortfall::Batch => note(format!("the dot has a batch of {}", extents(shape[..rank - 2].iter().copied()))),
            Shortfall::Rows(least) => {
                note(format!("M is {}", shape[rank - 2])).advising(format!("make it {least} or more"))
            }
            Shortfall::Columns(unit) => {
                note(format!("N is {}", shape[rank - 1])).advising(format!("make it a multiple of {unit}"))
            }
            Shortfall::Depth => note(format!("K is {}", a.shape[a.depth_axis]))
                .advising(format!("make it a multiple of {}", plan.depth)),
        })
    }

    /// A reduction or scan.
    pub(super) fn combination(&self, op: Op) -> Option<Remark> {
        let data = &self.f[op];
        let (kind, axis) = match data.kind {
            OpKind::Reduce { axis } => ("reduction", axis),
            OpKind::Scan { axis, .. } => ("scan", axis),
            _ => return None,
        };
        let (ty, layout) = (self.f.ty(data.operands[0]), self.draft.layouts.of_op(op));
        let spans =
            |bits: &[u32]| 1u32 << bits.iter().filter(|&bit| bit & ty.shape.axis_mask(axis.into()) != 0).count();
        let outcome = match (spans(layout.lanes()), spans(layout.warps())) {
            (1, 1) => "within each thread".into(),
            (lanes, 1) => format!("across {lanes} lanes of a warp"),
            (1, warps) => format!("across {warps} warps"),
            (lanes, warps) => format!("across {lanes} lanes and {warps} warps"),
        };
        let mut remark = self.remark(data.loc, kind, format!("{} along axis {axis}", tile(ty)), outcome, Grade::Plain);
        let words = Traffic::of(self.draft.code, data.loc).words();
        // Instructions know only their place in the source, which unrolled copies share.
        let twins = self.f.ops_within(self.f.body).into_iter().filter(|&other| {
            self.f[other].loc == data.loc && matches!(self.f[other].kind, OpKind::Reduce { .. } | OpKind::Scan { .. })
        });
        let scope = if twins.count() > 1 { ", for all of those at this place" } else { "" };
        remark.notes.extend((!words.is_empty()).then(|| Note::new("cost", format!("{words} in each thread{scope}"))));
        remark.pictures.push(Picture::new("who holds each element", ty.shape, layout));
        Some(remark)
    }

    /// Nothing, for a move that needs no other thread.
    pub(super) fn moved(&self, moved: &Move) -> Option<Remark> {
        let (ty, from) = (self.f.ty(moved.value), &moved.from);
        let ops = self.f.ops_within(self.f.body);
        let place = ops.iter().rposition(|&op| self.f[op].loc == moved.loc);
        let (earlier, later) = ops.split_at(place.map_or(0, |place| place + 1));
        let repeats = earlier.last().is_some_and(|&op| self.loop_around(op).is_some());
        let here = earlier.last().into_iter();
        let mut remark = self.remark(moved.loc, "conversion", tile(ty), String::new(), Grade::Plain);
        remark.pictures.push(Picture::new("before", ty.shape, from));
        remark.notes.extend(self.owner_of("from", ty.shape, from, earlier.iter().rev().chain(later)));
        let Some(to) = &moved.to else {
            remark.outcome = format!("from registers to {} of shared memory", size(ty.bytes()));
            return Some(remark).filter(|_| ty.shape.count() > 1);
        };

        // Converting once more, into an empty function, gives this conversion's own instructions.
        let (thread_bits, draft) = (self.draft.context.thread_bits, self.draft);
        let mut out = Emitter::new(self.f, *self.target, thread_bits, draft.budget.threads, draft.conversion_bytes);
        let registers = Registers::build(from, ty.shape, ty.elem, |_| {
            out.param(Param { name: "register".into(), divisor: 1 }, ty.elem)
        });
        out.convert(&registers, to, &|position| ty.shape.holds(position));
        let traffic = Traffic { barriers: 0, ..Traffic::of(&out.finish().0, Loc::UNKNOWN) };
        let crosses_warps = traffic.bytes > 0 && !stays_in_warps(from, to);
        remark.outcome = match traffic {
            _ if ty.shape.count() == 1 => return None,
            Traffic { shuffles: 0, bytes: 0, .. } => return None,
            Traffic { bytes: 0, .. } => "by shuffles within each warp".into(),
            Traffic { bytes, .. } if crosses_warps => {
                format!("through {} of shared memory, with a barrier", size(bytes))
            }
            Traffic { bytes, .. } => format!("through {} of shared memory, within each warp", size(bytes)),
        };
        let often = if repeats { ", in every iteration" } else { "" };
        remark.grade = if repeats && crosses_warps { Grade::Costly } else { Grade::Plain };
        remark.notes.extend(self.owner_of("to", ty.shape, to, here.chain(later).chain(earlier.iter().rev())));
        remark.notes.push(Note::new("cost", format!("{} in each thread{often}", traffic.words())));
        remark.pictures.push(Picture::new("after", ty.shape, to));
        Some(remark)
    }

    /// The first of `ops` that works in this layout.
    fn owner_of<'a>(
        &self,
        label: &'static str,
        shape: Shape,
        layout: &Layout,
        mut ops: impl Iterator<Item = &'a Op>,
    ) -> Option<Note> {
        let (f, context) = (self.f, self.draft.context);
        let of_dot = |&op: &Op| {
            let plan = context.dots.get(&op)?;
            let takes = plan.operands.iter().any(|it| it.in_registers && it.shape == shape && it.layout == *layout);
            let gives = f.shape(f[op].results[0]) == shape && plan.layout == *layout;
            (gives || takes).then(|| (op, format!("a dot's {}", if gives { "accumulator" } else { "operand" })))
        };
        let of_access = |&op: &Op| {
            let pattern = AccessPattern::of(f, context.analysis, &f[op]).filter(|pattern| pattern.shape == shape)?;
            let what = match f[op].kind {
                OpKind::Load(_) if self.draft.schedule.staged.contains_key(&f[op].results[0]) => return None,
                OpKind::Load(_) => "the load from",
                OpKind::Store(_) => "the store to",
                _ => "the atomic on",
            };
            (self.draft.layouts.of_op(op) == layout).then(|| (op, format!("{what} {}", self.memory(pattern.pointers))))
        };
        let (op, owner) = ops.find_map(|op| of_dot(op).or_else(|| of_access(op)))?;
        Some(Note::new(label, format!("the layout of {owner}")).at(self.trace(f[op].loc)))
    }
}

/// The registers of a thread that hold an element in some thread.
fn held(shape: Shape, layout: &Layout) -> u32 {
    kernelc_ir::layout::subsets_of(layout.registers).filter(|&position| shape.holds(position)).count() as u32
}
