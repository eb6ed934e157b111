//! Finds programs that touch the same global memory with nothing to order them.
//!
//! Programs run one at a time. Another one's access counts as ordered if that program later released through an
//! atomic, and an earlier op of the current one has acquired from an atomic that is no older than the access. What an op
//! acquires does not order that op itself, since it runs whatever it reads. So a report is always a true race.

use std::ops::Range;

use kernelc_ir::{Loc, MemoryOrder, OpKind};
use rustc_hash::FxHashMap;

use crate::code::Call;

const PAGE: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Load,
    Store,
    Atomic,
}

impl Kind {
    pub fn verb(self) -> &'static str {
        match self {
            Kind::Load => "load",
            Kind::Store => "store",
            Kind::Atomic => "atomic",
        }
    }
}

/// One op's accesses.
#[derive(Clone, Copy)]
pub struct Event {
    pub program: [u32; 3],
    pub loc: Loc,
    pub kind: Kind,
    released: bool,
}

/// Events are numbered from 1, leaving 0 for none.
#[derive(Clone, Copy, Default)]
struct Record {
    /// The latest store or atomic.
    write: u32,
    /// The earliest load that no later one is known to follow, and likewise the earliest store.
    load: u32,
    store: u32,
}

/// A record for each `1 << shift` bytes, the smallest element that has been accessed here.
struct Page {
    shift: u32,
    records: Vec<Record>,
}

/// What a program takes along when it is set aside.
#[derive(Default)]
pub struct History {
    /// Its events of earlier turns that it has not released.
    unreleased: Vec<Range<usize>>,
    /// The newest atomic that it has acquired from.
    acquired: u32,
}

#[derive(Default)]
pub struct Races {
    events: Vec<Event>,
    pages: Vec<Page>,
    page_indices: FxHashMap<u64, usize>,
    recent_page: Option<(u64, usize)>,
    /// The op that is running, until it has an event; whether it acquires; and whether it only reads.
    pending: Option<Event>,
    acquires: bool,
    loads: bool,
    history: History,
    /// How many events there were when this turn began, and at its last release.
    earlier: usize,
    published: usize,
    /// The newest atomic that this program had acquired from before the running op.
    horizon: u32,
}

impl Races {
    pub fn begin_turn(&mut self, history: History) {
        (self.earlier, self.published, self.history) = (self.events.len(), self.events.len(), history);
    }

    pub fn end_turn(&mut self) -> History {
        self.history.unreleased.push(self.published..self.events.len());
        std::mem::take(&mut self.history)
    }

    /// Starts a memory op. Volatile accesses count as atomics, since they are how kernels spin on a flag.
    pub fn begin(&mut self, call: &Call, program: [u32; 3]) {
        use MemoryOrder::*;
        let (kind, order) = match call.kind {
            OpKind::Atomic { order, .. } | OpKind::CompareExchange { order, .. } => (Kind::Atomic, order),
            OpKind::BlockStore { combine: Some(_), .. } => (Kind::Atomic, Relaxed),
            OpKind::Load(access) | OpKind::BlockLoad { access, .. } if access.volatile => (Kind::Atomic, Acquire),
            OpKind::Store(access) | OpKind::BlockStore { access, .. } if access.volatile => (Kind::Atomic, Release),
            OpKind::Load(_) | OpKind::BlockLoad { .. } => (Kind::Load, Relaxed),
            _ => (Kind::Store, Relaxed),
        };
        if matches!(order, Release | AcqRel) {
            for numbers in self.history.unreleased.drain(..).chain(std::iter::once(self.published..self.events.len())) {
                self.events[numbers].iter_mut().for_each(|event| event.released = true);
            }
            self.published = self.events.len();
        }
        self.horizon = self.history.acquired;
        self.pending = Some(Event { program, loc: call.loc, kind, released: false });
        self.loads = matches!(call.kind, OpKind::Load(_) | OpKind::BlockLoad { .. });
        self.acquires = matches!(order, Acquire | AcqRel);
    }

    /// Records one element of the current op. A write that has not `changed` the memory can harm no earlier access.
    #[inline]
    pub fn access(&mut self, address: u64, len: usize, changed: bool) -> Result<(), Event> {
        self.events.extend(self.pending.take());
        let index = self.page(address / PAGE as u64, len.trailing_zeros());
        let (events, page) = (&self.events, &mut self.pages[index]);
        let (number, Event { kind, program, .. }) = (events.len() as u32, events[events.len() - 1]);
        for record in &mut page.records[(address as usize % PAGE) >> page.shift..][..len >> page.shift] {
            let event = |number: u32| events[number as usize - 1];
            let both_atomic = kind == Kind::Atomic && record.write != 0 && event(record.write).kind == Kind::Atomic;
            if both_atomic && self.acquires {
                self.history.acquired = self.history.acquired.max(record.write);
            }
            let concurrent = |number: u32| {
                (1..=self.earlier).contains(&(number as usize))
                    && event(number).program != program
                    && !(event(number).released && number <= self.horizon)
            };
            if concurrent(record.write) && !both_atomic && (changed || kind != Kind::Store) {
                return Err(event(record.write));
            }
            // An atomic or an equal store may have taken its place as the latest write.
            match concurrent(record.store) {
                true if changed => return Err(event(record.store)),
                false if kind == Kind::Store => record.store = number,
                _ => {}
            }
            match (kind, concurrent(record.load)) {
                (Kind::Load, false) => record.load = number,
                _ if self.loads => {}
                (_, true) if changed => return Err(event(record.load)),
                _ => record.write = number,
            }
        }
        Ok(())
    }

    /// The index of a page whose records are at most `1 << shift` bytes each.
    #[inline]
    fn page(&mut self, number: u64, shift: u32) -> usize {
        let index = match self.recent_page {
            Some((recent, index)) if recent == number => index,
            _ => *self.page_indices.entry(number).or_insert_with(|| {
                self.pages.push(Page { shift, records: vec![Record::default(); PAGE >> shift] });
                self.pages.len() - 1
            }),
        };
        self.recent_page = Some((number, index));
        let page = &mut self.pages[index];
        if page.shift > shift {
            let split = |&record| std::iter::repeat_n(record, 1 << (page.shift - shift));
            *page = Page { shift, records: page.records.iter().flat_map(split).collect() };
        }
        index
    }
}
