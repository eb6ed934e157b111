//! What a dot prefetches as it works. Each register block takes some rows of each upcoming tile, and asks for them a few
//! lines in each *turn*, which is a run of steps along K. A turn's addresses take only additions, because other integer
//! instructions compete with the multiply-adds for their ports.

use kernelc_ir::{BinaryOp, Builder, CompareOp, OpKind, Value};

use super::buffer::CACHE_LINE;
use super::plain::InPlace;

const STEPS_PER_TURN: std::ops::RangeInclusive<u32> = 4..=8;

/// More requests at once would wait for each other, and hold up the arithmetic.
const LINES_PER_TURN: u32 = 8;

/// The rows of a tile's next run.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    pub first: Value,
    /// In bytes, like `length`.
    pub pitch: Value,
    pub rows: u32,
    pub length: u32,
}

/// The register blocks of a dot.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub strips: u32,
    pub height: u32,
    pub panels: u32,
    /// Whether all panels of a strip come before the next strip.
    pub by_strips: bool,
}

/// When a tile is asked for.
#[derive(Clone, Copy)]
pub(super) enum Timing {
    Always,
    /// If this scalar is true.
    When(Value),
    /// It is the dot's own left operand, which is being read from here.
    ByStrips(InPlace),
}

pub(super) struct Lookahead {
    upcoming: Vec<(Lines, Timing)>,
    schedule: Schedule,
    /// The steps in a turn, and the turns in a block.
    pub steps: u32,
    turns: u32,
}

/// What one block asks for in each of its turns.
pub(super) struct Share {
    is_wanted: Value,
    first: Value,
    /// The bytes by which `first` moves in each turn.
    advance: Value,
    pitch: Value,
    rows: u32,
    /// In bytes, along each row.
    offsets: Vec<u32>,
    /// An offset that is left until the turns are over.
    last: Option<u32>,
}

impl Lookahead {
    pub fn new(upcoming: Vec<(Lines, Timing)>, schedule: Schedule, depth: u32) -> Lookahead {
        let count = |(lines, _): &(Lines, _)| u64::from(lines.rows) * u64::from(lines.length.div_ceil(CACHE_LINE));
        let (lines, blocks) = (
            upcoming.iter().filter(|(_, timing)| !matches!(timing, Timing::When(_))).map(count).sum::<u64>(),
            schedule.blocks(),
        );
        let keeps_up = |steps: u32| lines <= blocks * u64::from(depth / steps) * u64::from(LINES_PER_TURN);
        let divisors = || STEPS_PER_TURN.filter(|&steps| depth.is_multiple_of(steps));
        let steps = divisors().rfind(|&steps| keeps_up(steps)).or(divisors().next()).unwrap_or(1);
        Lookahead { upcoming, schedule, steps, turns: depth / steps }
    }

    /// The shares of the block at `strip` and `panel`, where only `live_strips` are computed.
    pub fn shares(&self, b: &mut Builder, strip: Value, live_strips: Value, panel: Value) -> Vec<Share> {
        let Schedule { strips, height, panels, by_strips } = self.schedule;
        let share = |&(lines, timing): &(Lines, Timing)| {
            let (lines, number, blocks) = match timing {
                Timing::ByStrips(own) => (next_strip(b, lines, own, strip, live_strips, height), panel, panels.into()),
                _ => {
                    let (outer, inner, count) = if by_strips { (strip, panel, panels) } else { (panel, strip, strips) };
                    let before = b.binary_imm(BinaryOp::Mul, outer, count.into());
                    (lines, b.add(before, inner), self.schedule.blocks())
                }
            };
            let is_wanted = if let Timing::When(is_wanted) = timing { is_wanted } else { b.bool(true) };
            let rows = u64::from(lines.rows).div_ceil(blocks) as u32;
            let row = b.binary_imm(BinaryOp::Mul, number, rows.into());
            let row = b.binary_imm(BinaryOp::MinU, row, (lines.rows - rows).into());
            let first = down(b, lines.first, row, lines.pitch);
            self.spread(b, Lines { first, rows, ..lines }, is_wanted)
        };
        self.upcoming.iter().map(share).collect()
    }

    /// Divides a block's rows among its turns. A row that does not start on a line ends in one more.
    fn spread(&self, b: &mut Builder, Lines { first, pitch, rows, length }: Lines, is_wanted: Value) -> Share {
        let most = 2 * LINES_PER_TURN;
        let starts = |bytes: u32| (0..bytes).step_by(CACHE_LINE as usize).take(most as usize);
        if rows < self.turns.min(most) {
            let piece = length.div_ceil(self.turns);
            let (advance, offsets): (_, Vec<u32>) = (b.bits(b.ty(pitch), piece.into()), starts(piece).collect());
            let rows = rows.min(most / offsets.len() as u32);
            return Share { is_wanted, first, advance, pitch, rows, offsets, last: Some(length - 1) };
        }
        let (rows, offsets): (_, Vec<u32>) = (rows.div_ceil(self.turns), starts(length).chain([length - 1]).collect());
        let advance = b.binary_imm(BinaryOp::Mul, pitch, rows.into());
        let rows = rows.min(most.div_ceil(offsets.len() as u32));
        Share { is_wanted, first, advance, pitch, rows, offsets, last: None }
    }
}

impl Schedule {
    fn blocks(self) -> u64 {
        u64::from(self.strips) * u64::from(self.panels)
    }
}

/// The rows of the left operand to ask for during `strip`. Where it is read in place, they are those of the next strip,
/// which crowds the cache less than a whole tile. Where it is copied, they are the same strip of the next tile.
fn next_strip(b: &mut Builder, next: Lines, own: InPlace, strip: Value, live_strips: Value, height: u32) -> Lines {
    let (following, zero) = (b.binary_imm(BinaryOp::Add, strip, 1), b.bits(b.ty(strip), 0));
    let is_inside = b.compare(CompareOp::LtU, following, live_strips);
    let (stays, in_next) = (b.and(own.is_in_tensor, is_inside), b.select(own.is_in_tensor, zero, strip));
    let (tile, number) = (b.select(stays, own.in_tensor, next.first), b.select(stays, following, in_next));
    let row = b.binary_imm(BinaryOp::Mul, number, height.into());
    Lines { first: down(b, tile, row, next.pitch), rows: height, ..next }
}

fn down(b: &mut Builder, first: Value, rows: Value, pitch: Value) -> Value {
    let bytes = b.mul(rows, pitch);
    b.ptr_add(first, bytes, 1)
}

impl Share {
    pub fn ask(&self, b: &mut Builder, turn: Value) {
        let first = down(b, self.first, turn, self.advance);
        self.ask_from(b, first, &self.offsets);
    }

    pub fn finish(&self, b: &mut Builder) {
        self.last.into_iter().for_each(|last| self.ask_from(b, self.first, &[last]));
    }

    fn ask_from(&self, b: &mut Builder, mut row: Value, offsets: &[u32]) {
        b.when(self.is_wanted, |b| {
            for _ in 0..self.rows {
                for &offset in offsets {
                    let address = b.ptr_add_bytes(row, offset.into());
                    b.effect(OpKind::Prefetch { level: 2 }, &[address]);
                }
                row = b.ptr_add(row, self.pitch, 1);
            }
        });
    }
}
