//! Runs a grid whose programs may wait for each other.
//!
//! Threads claim one program at a time. A waiting program calls [`pause`], and if no program has started since its last
//! pause, an extra thread starts the next one. So as many programs are resident as the kernel turns out to need.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use super::{Launch, SHARED_WORK, on_threads, thread_count};

/// A wait first yields this many times, and then sleeps.
const YIELDS: u64 = 16;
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
    ON_PAUSE.get().map_or(0, |handler| handler(count))
}

/// Sleeps grow with the wait. Their limit grows with the threads, whose waking would otherwise take all the cores.
fn rest(count: u64, extra_threads: u32) {
    let Some(sleeps) = count.checked_sub(YIELDS) else { return thread::yield_now() };
    let longest = 1000 + 25 * u64::from(extra_threads);
    thread::sleep(Duration::from_micros((16 << (sleeps / 3).min(16)).min(longest)));
}

/// A launch that is not known to be `long` stays on this thread if a sample of it is brief.
pub(super) fn run(launch: &Launch, is_long: bool) -> u32 {
    let [status, extra_threads] = [0, 0].map(AtomicU32::new);
    let crew = Crew { launch, next: AtomicU64::new(0), hired_at: AtomicU64::new(NEVER), status, extra_threads };
    let start = Instant::now();
    let threads = thread::scope(|scope| {
        if !is_long {
            crew.work(scope, launch.sample(), false);
        }
        let is_shared = launch.count > 1 && (is_long || start.elapsed() >= SHARED_WORK);
        let threads = if is_shared { thread_count() } else { 1 };
        on_threads(threads, &|| crew.work(scope, launch.count, false));
        threads
    });
    launch.kernel.record(start.elapsed() * threads as u32, launch.count);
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
    /// Runs programs until none before `end` is left. An extra thread leaves after a program that had to wait, since
    /// the stall that it was hired for is then over.
    fn work<'s>(&'s self, scope: &'s Scope<'s, '_>, end: u64, is_extra: bool) {
        let next_at_last_sleep = Cell::new(NEVER);
        let on_pause = |count: u64| {
            let next = self.next.load(Relaxed);
            if count >= YIELDS && next_at_last_sleep.replace(next) == next && next < self.launch.count {
                self.hire(scope, next);
            }
            rest(count, self.extra_threads.load(Relaxed));
            self.status.load(Relaxed)
        };
        // SAFETY: the handler is removed below, and running a program cannot unwind.
        ON_PAUSE.set(Some(unsafe { std::mem::transmute::<Handler<'_>, Handler<'static>>(&on_pause) }));
        while self.status.load(Relaxed) == 0
            && !(is_extra && next_at_last_sleep.get() != NEVER)
            && let Ok(program) = self.next.fetch_update(Relaxed, Relaxed, |next| (next < end).then_some(next + 1))
        {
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
            self.work(scope, self.launch.count, true);
            self.extra_threads.fetch_sub(1, Relaxed);
        };
        if thread::Builder::new().name("kernelc".into()).spawn_scoped(scope, work).is_err() {
            // The system has no thread to spare, so a later pause tries again.
            self.extra_threads.fetch_sub(1, Relaxed);
            self.hired_at.store(NEVER, Relaxed);
        }
    }
}
