//! The kernel as a whole: its loops' stages, its roles, its grid and its shared memory.

use std::ops::Range;

use kernelc_ir::{Loc, Op, OpKind, Value};

use super::{Buffer, Grade, Note, Remark, Reporter, counted, listed, size};
use crate::gpu::schedule::{GridOrder, Schedule};
use crate::gpu::{MAX_STAGES, Transformation, transformations};

impl Reporter<'_> {
    /// The schedule if no loop had more than `limit` stages.
    fn schedule_within(&self, limit: u32) -> Schedule {
        Schedule::plan(self.draft.context, self.options, limit)
    }

    /// The most stages that a loop would have with unlimited shared memory.
    pub(super) fn stages_wanted(&self) -> u32 {
        self.schedule_within(MAX_STAGES).stages().unwrap_or(1)
    }

    /// The loads that arrive in shared memory, in program order.
    fn staged_loads(&self) -> impl Iterator<Item = (Op, Value)> {
        let results =
            self.f.ops_within(self.f.body).into_iter().filter_map(|op| Some((op, *self.f[op].results.first()?)));
        results.filter(|(_, result)| self.draft.schedule.staged.contains_key(result))
    }

    /// Loads that share a ring have all of its buffers.
    pub(super) fn slots(&self, load: Value) -> u32 {
        let (schedule, staged) = (self.draft.schedule, &self.draft.schedule.staged[&load]);
        schedule
            .roles
            .as_ref()
            .zip(staged.produced.as_ref())
            .map_or(staged.slots, |(roles, (ring, _))| roles.rings[*ring].slots)
    }

    fn sources(&self, loads: impl Iterator<Item = Value>) -> String {
        let mut names: Vec<String> = Vec::new();
        for name in loads.filter_map(|load| Some(self.memory(self.f.producer(load)?.operands[0]))) {
            names.extend((!names.contains(&name)).then_some(name));
        }
        listed(&names)
    }

    /// A loop whose loads run ahead.
    pub(super) fn pipeline(&self, op: Op) -> Option<Remark> {
        let is_own = |&(load, _): &(Op, Value)| self.loop_around(load) == Some(op);
        let loads: Vec<Value> = crate::flow::is_loop(&self.f[op].kind)
            .then(|| self.staged_loads().filter(is_own).map(|(_, result)| result).collect())?;
        let staged = || loads.iter().map(|load| &self.draft.schedule.staged[load]);
        let (slots, copied) = (staged().map(|staged| staged.slots).max()?, self.draft.schedule.pipelines.get(&op));
        let stages = copied.map_or(slots, |pipeline| pipeline.stages.max(slots));
        let bytes: u32 = staged().map(|staged| staged.placement.bytes()).sum();
        let mut outcome = format!("{} of {}", counted(stages, "stage"), size(bytes));
        if slots < stages {
            outcome += &format!(", in {} so that more blocks fit", counted(slots, "buffer"));
        }
        let grade = if stages > 1 { Grade::Best } else { Grade::Plain };
        Some(self.remark(
            self.f[op].loc,
            "loop",
            format!("over {}", self.sources(loads.iter().copied())),
            outcome,
            grade,
        ))
    }

    /// `refused_bytes` is what the attempt before this one needed.
    pub(super) fn kernel_notes(&self, refused_bytes: Option<u32>) -> Vec<Note> {
        let (schedule, budget, mut notes) = (self.draft.schedule, self.draft.budget, Vec::new());
        let (stages, wanted) = (schedule.stages().unwrap_or(1), self.stages_wanted());
        if stages < wanted {
            let rings = self.schedule_within(stages + 1).least_bytes();
            let fitted = rings <= self.target.shared_bytes.into();
            let needed = refused_bytes.filter(|_| fitted).map_or(rings, u64::from);
            let text = format!(
                "{stages} in place of the {wanted} asked for: {} would take {} of shared memory, and a block has {}",
                stages + 1,
                size(needed),
                size(self.target.shared_bytes)
            );
            notes.push(Note::new("stages", text).advising("use smaller tiles".to_string()));
        }
        if self.warps() > self.options.warps {
            let (warps, asked) = (self.warps(), self.options.warps);
            let why = "its tiles would spill, or one warpgroup would be alone on a multiprocessor";
            notes.push(Note::new("warps", format!("{warps} in place of the {asked} asked for: {why} (`more-warps`)")));
        }
        if schedule.roles.is_some() {
            let warps = self.warps();
            let mut text = format!("{warps} warps compute, and one more starts the TMA copies");
            if let Some((producer, consumer)) = budget.exchange {
                text +=
                    &format!("; its warpgroup keeps {producer} registers a thread, so that the others have {consumer}");
            }
            notes.push(Note::new("roles", text));
        }
        let order = match schedule.order {
            GridOrder::AsLaunched => None,
            GridOrder::InWarps => {
                Some("programs are so small that each gets one warp, which runs many of them and has its own buffers")
            }
            GridOrder::Persistent { paired: false } => {
                Some("only the blocks that fit are launched, and each runs many programs")
            }
            GridOrder::Persistent { paired: true } => Some(
                "only the blocks that fit are launched, in pairs that load common tiles once, and each runs many programs",
            ),
            GridOrder::LongestFirst { .. } => Some("the programs with the most iterations start first"),
        };
        notes.extend(order.map(|text| Note::new("grid", text)));
        if schedule.relayed().is_some() {
            let text = "where it pays, blocks that the last round leaves idle run the first iterations of its programs";
            notes.push(Note::new("relay", text));
        }
        for (name, which) in transformations().iter().filter(|(_, which)| self.rewrites.contains(which)) {
            notes.push(Note::new("rewritten", format!("{} (`{name}`)", effect_of(*which))));
        }
        notes
    }

    pub(super) fn buffers(&self) -> Vec<Buffer> {
        let (f, draft) = (self.f, self.draft);
        let describe = |(buffer, extent): (&Value, &Range<u32>)| {
            let loc = draft.code.producer(*buffer).map_or(Loc::UNKNOWN, |alloc| alloc.loc);
            let arrives = |(_, load): &(Op, Value)| draft.history.arrivals.contains(&(*load, *buffer));
            let loads: Vec<(Op, Value)> = self.staged_loads().filter(arrives).collect();
            let purpose_of = |op: Op| match f[op].kind {
                _ if f[op].loc != loc => None,
                OpKind::Alloc { bytes } if bytes as usize == extent.len() => Some("a buffer of the kernel's own"),
                OpKind::Reduce { .. } => Some("a reduction"),
                OpKind::Scan { .. } => Some("a scan"),
                _ => None,
            };
            let (purpose, loc) = match loads.first() {
                Some(&(first, load)) => {
                    let tiles = counted(self.slots(load), "tile");
                    (format!("{tiles} of {}", self.sources(loads.iter().map(|(_, load)| *load))), f[first].loc)
                }
                None if let Some(plan) =
                    draft.schedule.tensor_store.as_ref().filter(|_| Some(*buffer) == draft.history.outbox) =>
                {
                    ("a tile that TMA stores".into(), f[plan.store].loc)
                }
                None if loc == Loc::UNKNOWN && draft.schedule.roles.is_some() => ("the rings' barriers".into(), loc),
                None => (f.ops_within(f.body).into_iter().find_map(purpose_of).unwrap_or("a conversion").into(), loc),
            };
            Buffer { start: extent.start, bytes: extent.len() as u32, purpose, trace: self.trace(loc) }
        };
        let mut extents: Vec<_> = draft.extents.iter().collect();
        extents.sort_by_key(|(buffer, extent)| (extent.start, **buffer));
        extents.into_iter().map(describe).collect()
    }
}

/// What a reader of the remarks will notice of a rewrite.
fn effect_of(rewrite: Transformation) -> &'static str {
    match rewrite {
        Transformation::Overlap => "a loop's second dot runs under the next iteration, and once more after the loop",
        Transformation::LoadOnce => "a load whose addresses repeat fetches a smaller tile, or takes an earlier one's",
        Transformation::LoadEarly => "small loads are made one iteration early, and once more before their loop",
        Transformation::Versions => {
            "a loop and what follows it are written twice, and the kernel runs the version with wide accesses if the \
             pointers and strides that it loads are aligned"
        }
        Transformation::LongRows => "loaded rows wait in a shared buffer, because they would spill",
        Transformation::SwapOperands => {
            "a dot is computed transposed, so that its second operand can stay in registers"
        }
        Transformation::Divisions => "indices are divided as unsigned 32-bit numbers, if a launch shows that they fit",
        Transformation::CopyAhead => "a loop that only loads and accumulates has stages, though it asks for none",
        Transformation::SplitLoops => {
            "a loop is written several times, for the iterations in which its tests are decided"
        }
        Transformation::HoistDots => "a dot starts beside an earlier one that it does not need",
        _ => "the code was changed",
    }
}
