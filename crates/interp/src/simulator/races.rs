//! Finds accesses to shared memory that nothing orders.
//!
//! Each byte remembers its last write, and the accesses since then that no later one is known to follow. Sixteen
//! bytes share one record until an access splits them.

use super::clock::{Agent, WarpClock};
use crate::code::Call;

const CHUNK: usize = 16;
/// In place of a lane: several of them, or the warp as a whole.
pub const ANY_LANE: u8 = u8::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write,
    Atomic,
}

/// How an access reaches memory, as far as proxy fences are concerned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Path {
    Ordinary,
    /// TMA and wgmma, which see ordinary accesses only through a fence.
    Proxy,
    /// cp.async and mbarriers, which need none.
    Exempt,
}

/// One op's accesses. They are complete once `agent` has reached `time`.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub call: &'a Call,
    pub warp: usize,
    pub kind: Kind,
    pub path: Path,
    pub agent: Agent,
    pub time: u32,
}

/// An earlier access that the current one may overtake.
pub struct Conflict<'a> {
    pub earlier: Event<'a>,
    pub lane: u8,
    pub offset: usize,
    /// It is ordered, but lacks a proxy fence.
    pub unfenced: bool,
}

/// Events and nodes are numbered from 1, leaving 0 for none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Record {
    write: u32,
    others: u32,
    write_lane: u8,
    others_lane: u8,
}

/// A link in a list of events. Records share lists.
#[derive(Clone, Copy, Default)]
struct Node {
    event: u32,
    next: u32,
    /// The last event that was added to this list, and the list that it gave.
    extended: (u32, u32),
}

#[derive(Default)]
pub struct Races<'a> {
    events: Vec<Event<'a>>,
    nodes: Vec<Node>,
    /// `None` where the chunk's bytes have records of their own.
    chunks: Vec<Option<Record>>,
    bytes: Vec<Record>,
}

impl<'a> Races<'a> {
    pub fn reset(&mut self, size: usize) {
        self.events.clear();
        self.nodes.clear();
        self.nodes.push(Node::default());
        self.chunks.clear();
        self.chunks.resize(size.div_ceil(CHUNK), Some(Record::default()));
        self.bytes.resize(size.next_multiple_of(CHUNK), Record::default());
    }

    /// Starts the event that the accesses which follow belong to.
    pub fn begin(&mut self, event: Event<'a>) {
        self.events.push(event);
    }

    /// Checks and records an access by the current event. A write that is `redundant` stores what is already there.
    pub fn access(
        &mut self,
        clock: &WarpClock,
        offset: usize,
        len: usize,
        lane: u8,
        redundant: bool,
    ) -> Result<(), Conflict<'a>> {
        let end = offset + len;
        for chunk in offset / CHUNK..end.div_ceil(CHUNK) {
            let start = chunk * CHUNK;
            let span = offset.max(start)..end.min(start + CHUNK);
            if let Some(record) = self.chunks[chunk] {
                if span.len() == CHUNK {
                    self.chunks[chunk] = Some(self.update(record, clock, start, lane, redundant)?);
                    continue;
                }
                self.chunks[chunk] = None;
                self.bytes[start..start + CHUNK].fill(record);
            }
            let mut previous: Option<(Record, Record)> = None;
            let mut alike = span.len() == CHUNK;
            for byte in span {
                let old = self.bytes[byte];
                let new = match previous {
                    Some((seen, new)) if seen == old => new,
                    _ => self.update(old, clock, byte, lane, redundant)?,
                };
                alike &= previous.is_none_or(|(_, before)| before == new);
                previous = Some((old, new));
                self.bytes[byte] = new;
            }
            self.chunks[chunk] = alike.then_some(self.bytes[start]);
        }
        Ok(())
    }

    #[inline]
    fn event(&self, number: u32) -> &Event<'a> {
        &self.events[number as usize - 1]
    }

    #[inline]
    fn update(
        &mut self,
        mut record: Record,
        clock: &WarpClock,
        offset: usize,
        lane: u8,
        redundant: bool,
    ) -> Result<Record, Conflict<'a>> {
        let number = self.events.len() as u32;
        let current = *self.event(number);
        // Whether the earlier access is ordered. One that is not is an error, unless the two commute.
        let check = |earlier: &Event<'a>, earlier_lane: u8| {
            let ordered = earlier.time <= clock.warp.complete.get(earlier.agent)
                || (lane == earlier_lane && lane != ANY_LANE && earlier.time <= clock.own.get(earlier.agent));
            let commutes = earlier.kind == current.kind && (current.kind == Kind::Atomic || redundant);
            let crosses = current.path == Path::Proxy && earlier.path == Path::Ordinary;
            let unfenced = ordered && crosses && earlier.time > clock.warp.fenced.get(earlier.agent);
            if (ordered || commutes) && !unfenced {
                return Ok(ordered);
            }
            Err(Conflict { earlier: *earlier, lane: earlier_lane, offset, unfenced })
        };
        let follows_write = record.write == 0 || check(self.event(record.write), record.write_lane)?;
        if current.kind == Kind::Read {
            let (others, alone) = self.extend(record.others, number, clock);
            let alone = alone && (record.others == 0 || record.others_lane == lane || self.settled(record, clock));
            return Ok(Record { others, others_lane: if alone { lane } else { ANY_LANE }, ..record });
        }
        let mut follows_others = true;
        let mut list = record.others;
        while list != 0 {
            let node = self.nodes[list as usize];
            follows_others &= check(self.event(node.event), record.others_lane)?;
            list = node.next;
        }
        if follows_others {
            record.others = 0;
        }
        if !follows_write {
            (record.others, record.others_lane) = (self.extend(record.others, record.write, clock).0, ANY_LANE);
        }
        Ok(Record { write: number, write_lane: lane, ..record })
    }

    /// Whether the whole warp knows that the record's other accesses are complete.
    fn settled(&self, record: Record, clock: &WarpClock) -> bool {
        let mut list = record.others;
        while list != 0 {
            let node = self.nodes[list as usize];
            let event = self.event(node.event);
            if event.time > clock.warp.complete.get(event.agent) {
                return false;
            }
            list = node.next;
        }
        true
    }

    /// The list with `event` added, less the events that it stands for, and whether it is then the only one.
    #[inline]
    fn extend(&mut self, list: u32, event: u32, clock: &WarpClock) -> (u32, bool) {
        let (known_for, mut extended) = self.nodes[list as usize].extended;
        if known_for != event {
            let (added, mut rest, mut kept) = (*self.event(event), list, 0);
            while rest != 0 {
                let node = self.nodes[rest as usize];
                let earlier = self.event(node.event);
                let follows = earlier.agent == added.agent || earlier.time <= clock.warp.complete.get(earlier.agent);
                if !follows {
                    kept = self.link(node.event, kept);
                }
                rest = node.next;
            }
            extended = self.link(event, kept);
            self.nodes[list as usize].extended = (event, extended);
        }
        (extended, self.nodes[extended as usize].next == 0)
    }

    fn link(&mut self, event: u32, next: u32) -> u32 {
        let number = self.nodes.len() as u32;
        self.nodes.push(Node { event, next, extended: (event, number) });
        number
    }
}
