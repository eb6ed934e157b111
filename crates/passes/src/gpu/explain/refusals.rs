//! Puts into words why a load does not use TMA, or does not run ahead at all.

use kernelc_ir::{Op, OpKind, Value};

use super::blame::Blame;
use super::{Grade, Language, Note, Remark, Reporter, counted, size};
use crate::gpu::access::AccessPattern;
use crate::gpu::schedule::Refusal;
use crate::gpu::{Speculation, Transformation};

const NOT_TMA: &str = "not TMA";
const NOT_AHEAD: &str = "not ahead";

impl Reporter<'_> {
    pub(super) fn why_not_ahead(&self, op: Op, pattern: &AccessPattern, remark: &mut Remark) {
        let refusals = &self.draft.schedule.refusals;
        let find = |refused: &[(Op, Refusal)]| refused.iter().find(|(load, _)| *load == op).map(|(_, why)| *why);
        let repeats = self.loop_around(op).is_some();
        let yields = &self.f[self.draft.context.nesting.block_of(op)].yields;
        let is_carried = repeats && self.f[op].results.first().is_some_and(|result| yields.contains(result));
        if is_carried && find(&refusals.ahead).is_some() && self.rewrites.contains(&Transformation::LoadEarly) {
            return remark.notes.push(Note::new("ahead", "it is made one iteration early, and waits in registers"));
        }
        let mut add = |label, why: Refusal| {
            use Refusal::*;
            let by_design =
                matches!(why, NotAsked | Small | NotGlobal | NotInLoop | NoWgmma | NothingRepeats | BesideUnpacking)
                    || why == Unavailable && !self.target.hopper;
            remark.grade = if repeats && !by_design { Grade::Costly } else { remark.grade };
            remark.notes.extend(self.refusal(label, why, pattern, repeats));
        };
        match find(&refusals.ahead) {
            Some(why) if repeats => add(NOT_AHEAD, why),
            Some(why) if self.target.hopper => add(NOT_TMA, why),
            Some(_) => {}
            None if matches!(self.f[op].kind, OpKind::Load(_)) => {
                let (tensor, own) = (find(&refusals.tensor_copy), find(&refusals.async_copy).filter(|_| repeats));
                // With one stage nothing could run ahead, whatever else were changed.
                let is_moot = own == Some(Refusal::OneStage) && tensor == Some(Refusal::NothingRepeats);
                tensor.filter(|_| !is_moot && tensor != own).into_iter().for_each(|why| add(NOT_TMA, why));
                own.into_iter().for_each(|why| add(NOT_AHEAD, why));
            }
            None if self.target.hopper => {
                let text = "a store uses TMA only at the end of each of a block's many matrix products";
                remark.notes.push(Note::new(NOT_TMA, text))
            }
            None => {}
        }
    }

    fn refusal(&self, label: &'static str, why: Refusal, pattern: &AccessPattern, repeats: bool) -> Vec<Note> {
        let note = |text: &str| Note::new(label, text);
        let advised = |text: &str, advice: &str| note(text).advising(advice.to_string());
        let blaming = |text: &str, value: Value| note(&format!("{text} {}", self.name(value))).at(self.origin(value));
        let blame = Blame { context: self.draft.context, length: 1 };
        let or = |notes: Vec<Note>, text: &str| if notes.is_empty() { vec![note(text)] } else { notes };
        let staged_loop = match self.language {
            Language::Triton => "`tl.range(..., num_stages=3)`",
            Language::TileLang => "`T.Pipelined(..., num_stages=3)`",
        };
        vec![match why {
            Refusal::NotAsked if repeats => {
                advised("it feeds no dot, and its loop asks for no stages", &format!("write the loop as {staged_loop}"))
            }
            Refusal::NotAsked => note("it feeds no dot, and is in no loop"),
            Refusal::Small => note("the tile is too small to give every thread a vector"),
            Refusal::Fill => note("an asynchronous copy can fill masked elements only with zeros")
                .advising(self.for_triton("load with `other=0`, and apply the other value with `tl.where`")),
            Refusal::NotGlobal => note("it reads shared memory"),
            Refusal::Volatile => note("it is volatile"),
            Refusal::Outlives => advised(
                "its tile is carried to the next iteration, or out of its loop or branch",
                "use each tile in the iteration that loads it, and leave running ahead to `num_stages`",
            ),
            Refusal::Disturbed(op) => {
                let obstacle = match self.f[op].kind {
                    OpKind::Store(_) => format!("a store to {}", self.memory(self.f[op].operands[0])),
                    OpKind::Atomic { .. } | OpKind::CompareExchange { .. } => {
                        format!("an atomic on {}", self.memory(self.f[op].operands[0]))
                    }
                    OpKind::Barrier => "a barrier".into(),
                    OpKind::Load(_) => "a volatile load".into(),
                    _ => "code with side effects".into(),
                };
                note(&format!("running ahead would move it across {obstacle}")).at(self.trace(self.f[op].loc))
            }
            Refusal::NotInLoop => note("it is in no loop"),
            Refusal::OneStage if self.stages_wanted() > 1 && self.draft.schedule.stages().is_none() => {
                advised("a second stage does not fit in shared memory", "use smaller tiles")
            }
            Refusal::OneStage => advised("its loop has one stage", "ask for `num_stages=2` or more"),
            Refusal::Conditional => {
                advised("it is inside a branch or a `while` loop", "put it directly in a `for` loop, with a mask")
            }
            Refusal::Narrow => note("`cp.async` moves at least 4 aligned bytes"),
            Refusal::Late(value) => blaming("its addresses or mask cannot be computed early: they need", value)
                .advising("compute them from the loop's index".to_string()),
            Refusal::Unavailable if !self.target.hopper => note(&format!("{} code has no TMA", self.target.arch())),
            Refusal::Unavailable if !self.options.allows(Transformation::TensorMaps) => {
                note("`tensor-maps` is disabled")
            }
            Refusal::Unavailable => {
                debug_assert!(self.options.speculation != Speculation::Everything);
                let text = "this variant serves launches that fail a check of the first: that rows start on 16 bytes, \
                            and that no offset is negative or overflows 32 bits";
                return or(self.unaligned_rows(pattern, label), text);
            }
            Refusal::NoWgmma => note("TMA is used only in kernels that have a dot on `wgmma`"),
            Refusal::BesideUnpacking => note(
                "another tile of the loop is copied and converted by all threads, so a producer warp would not pay",
            ),
            Refusal::ManyWarps => advised("the block has no room for a producer warp", &self.warps_option(16)),
            Refusal::ShortRows => {
                let (extent, bytes) = (pattern.shape[pattern.axis], pattern.element_bytes);
                let row = format!("a row of the tile, {} or {},", counted(extent, "element"), size(extent * bytes));
                advised(&format!("{row} is no multiple of 16 bytes"), "make it one")
            }
            Refusal::NothingRepeats => note("no load that could use TMA is in a loop with 2 or more stages"),
            Refusal::Unproducible => {
                note("its place or its loop's length depends on a tile, or on memory that the kernel may write")
            }
            Refusal::NotAffine => {
                let causes = pattern.shape.long_axes().flat_map(|axis| {
                    let blame = Blame { length: pattern.shape[axis], ..blame };
                    let ends = blame.irregular((pattern.pointers, Some(axis)));
                    let is_cause = |end: &_| blame.stride_of(*end).is_none() && end.0 != pattern.pointers;
                    ends.into_iter().filter(is_cause).collect::<Vec<_>>()
                });
                let text = "its addresses are not a base plus indices times strides";
                return or(causes.map(|(cause, _)| blaming(&format!("{text}: they involve"), cause)).collect(), text);
            }
            Refusal::Mask(value) => blaming("TMA can only clip a tile at its edges, and the mask involves", value)
                .advising("join tests of the form `index < limit` with `&`, one limit to an axis".to_string()),
            Refusal::Repeats(axis) => {
                advised(&format!("its addresses repeat along axis {axis}"), "load one slice, and broadcast it")
            }
            Refusal::NotContiguous => {
                let causes = self.not_consecutive(label, pattern, pattern.shape[pattern.axis]);
                return or(causes, "no axis is contiguous");
            }
            Refusal::Unaligned => {
                let text = "each 16 bytes of a row must be aligned, and masked as a whole";
                return or(self.unaligned_rows(pattern, label), text);
            }
            Refusal::Varies(cause) => {
                let text =
                    "a tensor map's strides, and the argument that it starts from, are the same for a whole launch";
                let blamed =
                    |value| blaming(&format!("{text}, and these depend on"), blame.unforeseeable(value, false));
                cause.map_or(
                    note("its pointers must come from one argument, with strides that a launch can compute"),
                    blamed,
                )
            }
            Refusal::Unbounded(cause) => {
                let text = "a launch must prove that its offsets are not negative and fit in 32 bits";
                let blamed = |value| blaming(&format!("{text}, and they depend on"), blame.unforeseeable(value, true));
                cause.map_or(note(text), blamed)
            }
            Refusal::Boxes => advised(
                "the tile does not split into 16 or fewer aligned boxes",
                "use extents that are powers of two, or a smaller tile",
            ),
            Refusal::Rank => note("it would need a tensor map of more than 5 axes"),
        }]
    }
}
