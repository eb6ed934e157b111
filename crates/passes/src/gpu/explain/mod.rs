//! Says what the lowering did with each line of a kernel, and why.
//!
//! It lowers the kernel again and reads the decisions off the last [`Draft`], so an ordinary compile pays nothing for
//! it. Nothing here decides anything: widths, refusals and costs come from the code that does.

mod accesses;
mod blame;
mod kernel;
mod refusals;
mod tiles;

use kernelc_ir::layout::Layout;
use kernelc_ir::{Function, GpuTarget, Loc, Op, Shape, Type};
use serde::Serialize;

use super::{Draft, Options, Transformation, lower, lower_observed};
use crate::LowerError;
use crate::flow::is_loop;

/// Whose spelling the advice uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Triton,
    TileLang,
}

#[derive(Serialize)]
pub struct Explanation {
    arch: String,
    /// The threads that hold tiles.
    computing: u32,
    stages: u32,
    shared_limit: u32,
    /// On the kernel as a whole.
    notes: Vec<Note>,
    buffers: Vec<Buffer>,
    remarks: Vec<Remark>,
}

/// What became of one op.
#[derive(Serialize)]
struct Remark {
    #[serde(skip)]
    loc: Loc,
    trace: Trace,
    kind: &'static str,
    subject: String,
    outcome: String,
    grade: Grade,
    notes: Vec<Note>,
    pictures: Vec<Picture>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    /// The machine has nothing better.
    Best,
    Plain,
    /// A change to the kernel or its arguments may pay.
    Costly,
}

/// One fact or reason. Code in its texts is between backticks.
#[derive(Clone, PartialEq, Serialize)]
struct Note {
    label: &'static str,
    text: String,
    /// The code that the text points to, if any.
    trace: Trace,
    advice: Option<String>,
}

/// Files and lines, from the outermost call on.
type Trace = Vec<(String, u32)>;

/// A layout to draw.
#[derive(Serialize)]
struct Picture {
    label: String,
    shape: Vec<u32>,
    /// The bit of an element's position that each bit of a thread's index gives, or zero.
    threads: Vec<u32>,
    /// The bits of a position that one instruction covers.
    vector: u32,
}

/// A part of shared memory.
#[derive(Serialize)]
struct Buffer {
    start: u32,
    bytes: u32,
    purpose: String,
    trace: Trace,
}

pub fn explain(
    f: &Function,
    target: &GpuTarget,
    options: &Options,
    language: Language,
) -> Result<Explanation, LowerError> {
    let (mut found, mut refused_bytes, mut fallback) = (None, None, Vec::new());
    if let Some(speculation) = options.speculation.weaker().filter(|_| options.lifts_to_tensor_maps(target)) {
        // A kernel whose fallback does not fit can still be explained.
        fallback = explain(f, target, &Options { speculation, ..*options }, language).map_or(fallback, |it| it.remarks);
    }
    let rewrites = &lower(f, target, options)?.rewrites;
    lower_observed(f, target, options, &mut |draft| {
        let reporter =
            Reporter { f: draft.context.f, draft: &draft, target, options, language, fallback: &fallback, rewrites };
        let ops = reporter.f.ops_within(reporter.f.body);
        let of_op = |&op: &Op| {
            let remark = reporter.access(op).or_else(|| reporter.dot(op)).or_else(|| reporter.combination(op));
            remark.or_else(|| reporter.pipeline(op))
        };
        found = Some(Explanation {
            arch: target.arch(),
            computing: if draft.schedule.roles.is_some() { 32 * reporter.warps() } else { draft.budget.threads },
            stages: draft.schedule.stages().unwrap_or(1),
            shared_limit: target.shared_bytes,
            notes: reporter.kernel_notes(refused_bytes),
            buffers: reporter.buffers(),
            remarks: ops
                .iter()
                .filter_map(of_op)
                .chain(draft.history.moves.iter().filter_map(|it| reporter.moved(it)))
                .collect(),
        });
        refused_bytes = draft.extents.values().map(|extent| extent.end).max();
    })?;
    Ok(found.expect("a lowering that succeeds has a draft"))
}

struct Reporter<'a> {
    f: &'a Function,
    draft: &'a Draft<'a>,
    target: &'a GpuTarget,
    options: &'a Options<'a>,
    language: Language,
    /// The remarks of the variant that runs when a launch cannot use TMA.
    fallback: &'a [Remark],
    rewrites: &'a [Transformation],
}

impl Reporter<'_> {
    fn trace(&self, loc: Loc) -> Trace {
        self.f.diagnostic(loc, "").trace.into_iter().map(|place| (place.file.to_string(), place.line)).collect()
    }

    fn remark(&self, loc: Loc, kind: &'static str, subject: String, outcome: String, grade: Grade) -> Remark {
        Remark { loc, trace: self.trace(loc), kind, subject, outcome, grade, notes: Vec::new(), pictures: Vec::new() }
    }

    fn loop_around(&self, op: Op) -> Option<Op> {
        let nesting = self.draft.context.nesting;
        nesting.enclosing(nesting.block_of(op)).find(|&around| is_loop(&self.f[around].kind))
    }

    /// Of one program.
    fn warps(&self) -> u32 {
        1 << (self.draft.context.thread_bits - 5)
    }

    /// What to do about a tile that fills only `warps`. Asking for fewer is no use where the lowering adds them.
    fn fill_advice(&self, warps: u32) -> String {
        match warps {
            1.. if self.warps() == self.options.warps => format!("a larger tile, or {}", self.warps_option(warps)),
            _ => "a larger tile".into(),
        }
    }

    /// How the user asks for this many warps.
    fn warps_option(&self, warps: u32) -> String {
        match self.language {
            Language::Triton => format!("`num_warps={warps}`"),
            Language::TileLang => format!("`threads={}`", 32 * warps),
        }
    }

    /// Advice that only the Triton language can follow.
    fn for_triton(&self, advice: impl Into<String>) -> Option<String> {
        (self.language == Language::Triton).then(|| advice.into())
    }
}

impl Note {
    fn new(label: &'static str, text: impl Into<String>) -> Note {
        Note { label, text: text.into(), trace: Trace::new(), advice: None }
    }

    fn at(self, trace: Trace) -> Note {
        Note { trace, ..self }
    }

    fn advising(self, advice: impl Into<Option<String>>) -> Note {
        Note { advice: advice.into(), ..self }
    }
}

impl Picture {
    fn new(label: impl Into<String>, shape: Shape, layout: &Layout) -> Picture {
        Picture { label: label.into(), shape: shape.to_vec(), threads: layout.threads.to_vec(), vector: 0 }
    }
}

fn extents(extents: impl IntoIterator<Item = u32>) -> String {
    extents.into_iter().map(|extent| extent.to_string()).collect::<Vec<_>>().join("×")
}

fn tile(ty: Type) -> String {
    format!("{} {}", extents(ty.shape.iter().copied()), ty.elem).trim_start().into()
}

/// `noun` must form its plural with an s.
fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn size(bytes: impl Into<u64>) -> String {
    match bytes.into() {
        bytes @ ..1024 => counted(bytes, "byte"),
        bytes => format!("{} KiB", (bytes as f64 / 102.4).round() / 10.0),
    }
}

fn listed(items: &[String]) -> String {
    match items {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}
