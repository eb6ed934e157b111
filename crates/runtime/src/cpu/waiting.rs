//! Runs a grid whose programs may wait for each other.
//!
//! Threads claim one program at a time. A waiting program calls [`pause`], and if no program has started since its last
//! pause, an extra thread starts the next one. So as many programs are resident as the kernel turns out to need.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::thread::{self, Scope};
use std::time::Duration;

use super::{Launch, on_threads, thread_count};

/// A wait first yields this many times, and then sleeps for longer and longer.
const YIELDS: u64 = 16;
const LONGEST_SLEEP_MICROSECONDS: u64 = 4000;
/// More programs than any GPU holds at once.
const MOST_EXTRA_THREADS: u32 = 8192;
const NEVER: u64 = u64::MAX;

type Handler<'a> = &'a dyn Fn(u64) -> u32;

thread_local! {
    /// What a pause means in the launch that this thread is working for.
    static ON_PAUSE: Cell<Option<Handler<'static>>> = const { Cell::new(None) };
}

/// What compiled code calls for the `count`th time in one wait. Gives 0, or the status with which the launch has failed.
pub extern "C" fn pause(count: u64) -> u32 {
    let status = ON_PAUSE.get().map_or(0, |handler| handler(count));
    if count < YIELDS {
        thread::yield_now();
    } else {
        thread::sleep(Duration::from_micros((count.saturating_mul(count) / 16).min(LONGEST_SLEEP_MICROSECONDS)));
    }
    status
}

pub(super) fn run(launch: &Launch) -> u32 {
    let [status, extra_threads] = [0, 0].map(AtomicU32::new);
    let crew = Crew { launch, next: AtomicU64::new(0), hired_at: AtomicU64::new(NEVER), status, extra_threads };
    thread::scope(|scope| on_threads(thread_count(), &|| crew.work(scope, false)));
    crew.status.into_inner()
}

struct Crew<'a> {
    launch: &'a Launch<'a>,
    /// The first program that no thread has claimed.
    next: AtomicU64,
    /// What `next` was when a thread was last hired, so that one stall hires one thread.
    hired_at: AtomicU64,
    status: AtomicU32,
    extra_threads: AtomicU32,
}

impl Crew<'_> {
    /// An extra thread leaves after a program that had to wait, since the stall that it was hired for is then over.
    fn work<'s>(&'s self, scope: &'s Scope<'s, '_>, is_extra: bool) {
        let next_at_last_sleep = Cell::new(NEVER);
        let on_pause = |count: u64| {
            let next = self.next.load(Relaxed);
            if count >= YIELDS && next_at_last_sleep.replace(next) == next && next < self.launch.count {
                self.hire(scope, next);
            }
            self.status.load(Relaxed)
        };
        // SAFETY: the handler is removed below, and running a program cannot unwind.
        ON_PAUSE.set(Some(unsafe { std::mem::transmute::<Handler<'_>, Handler<'static>>(&on_pause) }));
        while self.status.load(Relaxed) == 0 && !(is_extra && next_at_last_sleep.get() != NEVER) {
            let program = self.next.fetch_add(1, Relaxed);
            if program >= self.launch.count {
                break;
            }
            _ = self.status.compare_exchange(0, self.launch.run(program, program + 1), Relaxed, Relaxed);
        }
        ON_PAUSE.set(None);
    }

    fn hire<'s>(&'s self, scope: &'s Scope<'s, '_>, next: u64) {
        if self.extra_threads.load(Relaxed) >= MOST_EXTRA_THREADS || self.hired_at.swap(next, Relaxed) == next {
            return;
        }
        self.extra_threads.fetch_add(1, Relaxed);
        let work = move || {
            self.work(scope, true);
            self.extra_threads.fetch_sub(1, Relaxed);
        };
        if thread::Builder::new().name("kernelc".into()).spawn_scoped(scope, work).is_err() {
            // The system has no thread to spare, so a later pause tries again.
            self.extra_threads.fetch_sub(1, Relaxed);
            self.hired_at.store(NEVER, Relaxed);
        }
    }
}
