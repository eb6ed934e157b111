//! The threads that run programs where there is no OpenMP team to borrow. They spin briefly after a job, so that
//! back-to-back launches do not pay to wake them.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{hint, ptr, thread};

const SPIN: Duration = Duration::from_micros(200);

type Work<'a> = &'a (dyn Fn() + Sync);

static POOL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());

#[derive(Default)]
struct Pool {
    state: Mutex<State>,
    posted: Condvar,
    finished: Condvar,
    /// Counts jobs. It changes only under the lock, but workers spin on it without.
    jobs: AtomicU64,
    /// The workers that are inside the current job.
    active: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// From when a job is posted until its last worker has left.
    busy: bool,
    work: Option<Work<'static>>,
    /// How many workers the job wants.
    helpers: usize,
    workers: usize,
}

/// `OMP_NUM_THREADS`, or the cores that the process may use.
pub fn default_size() -> usize {
    static SIZE: OnceLock<usize> = OnceLock::new();
    *SIZE.get_or_init(|| {
        let chosen = std::env::var("OMP_NUM_THREADS").ok().and_then(|count| count.trim().parse().ok());
        chosen.or_else(|| thread::available_parallelism().ok()).map_or(1, usize::from)
    })
}

/// Forgets the pool, whose threads did not survive a fork.
pub fn abandon() {
    POOL.store(ptr::null_mut(), Release);
}

/// Calls `work` here, and on up to `threads - 1` other threads if they are free before it returns.
pub fn run(threads: usize, work: Work<'_>) {
    if POOL.load(Acquire).is_null() {
        _ = POOL.compare_exchange(ptr::null_mut(), Box::into_raw(Box::default()), AcqRel, Acquire);
    }
    // SAFETY: a pool is never freed, and only the sole thread of a new child forgets one.
    let pool: &'static Pool = unsafe { &*POOL.load(Acquire) };
    // SAFETY: `retract` waits until no worker holds the reference, and `work` runs native code that cannot unwind.
    let posted = pool.post(threads - 1, unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) });
    work();
    if posted {
        pool.retract();
    }
}

fn spin_until(done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() && start.elapsed() < SPIN {
        hint::spin_loop();
    }
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// False if another launch has the workers.
    fn post(&'static self, helpers: usize, work: Work<'static>) -> bool {
        let mut state = self.lock();
        if state.busy {
            return false;
        }
        while state.workers < helpers {
            let index = state.workers;
            if thread::Builder::new().name("kernelc".into()).spawn(move || self.serve(index)).is_err() {
                break;
            }
            state.workers += 1;
        }
        (state.busy, state.work, state.helpers) = (true, Some(work), helpers);
        self.jobs.fetch_add(1, Release);
        drop(state);
        self.posted.notify_all();
        true
    }

    fn retract(&self) {
        self.lock().work = None;
        let idle = || self.active.load(Acquire) == 0;
        spin_until(idle);
        self.finished.wait_while(self.lock(), |_| !idle()).unwrap_or_else(PoisonError::into_inner).busy = false;
    }

    fn serve(&self, index: usize) {
        let mut seen = 0;
        loop {
            let has_news = || self.jobs.load(Acquire) != seen;
            spin_until(has_news);
            let state = self.posted.wait_while(self.lock(), |_| !has_news()).unwrap_or_else(PoisonError::into_inner);
            seen = self.jobs.load(Relaxed);
            let Some(work) = state.work.filter(|_| index < state.helpers) else { continue };
            self.active.fetch_add(1, Relaxed);
            drop(state);
            work();
            if self.active.fetch_sub(1, Release) == 1 {
                // Passing through the lock keeps the signal from falling between the caller's test and its sleep.
                drop(self.lock());
                self.finished.notify_one();
            }
        }
    }
}
