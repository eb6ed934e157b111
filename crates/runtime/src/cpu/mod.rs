//! Runs a grid of programs on the CPU's cores.
//!
//! Threads claim runs of programs in order, unless those may be [`waiting`] for each other. A kernel remembers what a
//! program cost last time, and a launch too short to repay waking a team stays on the caller.

mod openmp;
mod pool;
mod waiting;

use std::cell::RefCell;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use openmp::OpenMp;
pub use waiting::pause;

/// Runs the programs with linear ids `first..end`. Gives 0, or one more than the index of the assertion that failed.
pub type Entry =
    unsafe extern "C" fn(arguments: *const u64, grid: *const [u32; 3], first: u64, end: u64, scratch: *mut u8) -> u32;

/// The least work that is worth sharing.
const SHARED_WORK: Duration = Duration::from_micros(12);
/// The least work that is worth a trip to the shared counter, in picoseconds.
const CLAIM_PICOSECONDS: u64 = 1_000_000;
const OUT_OF_MEMORY: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The assertion with this index failed.
    Assertion(usize),
    /// There is no memory for a thread's scratch.
    OutOfMemory,
}

pub struct Kernel {
    entry: Entry,
    scratch_bytes: usize,
    waits: bool,
    /// What one program took in the last launch; the largest value before the first.
    picoseconds: AtomicU64,
}

/// Makes launches safe in the children of later forks. Call it early: a child must not use the OpenMP team that it
/// inherits, whose threads are gone, even if its parent launched nothing.
pub fn watch_forks() {
    extern "C" fn in_child() {
        openmp::abandon_team();
        pool::abandon();
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler only stores to atomics.
    REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// How many threads a large launch from this thread uses.
pub fn thread_count() -> usize {
    OpenMp::loaded().map_or_else(pool::default_size, OpenMp::thread_count)
}

/// Calls `work` here and on the rest of a team of `threads`, and waits for them.
fn on_threads(threads: usize, work: &(dyn Fn() + Sync)) {
    match OpenMp::loaded() {
        _ if threads == 1 => work(),
        Some(openmp) if openmp::has_team() => openmp.run(work),
        _ => pool::run(threads, work),
    }
}

impl Kernel {
    /// The entry `waits` if it may call [`pause`].
    pub fn new(entry: Entry, scratch_bytes: u32, waits: bool) -> Kernel {
        watch_forks();
        Kernel { entry, scratch_bytes: scratch_bytes as usize, waits, picoseconds: AtomicU64::new(u64::MAX) }
    }

    /// Runs every program of `grid`, whose size must fit 63 bits, and waits for them.
    ///
    /// # Safety
    /// The entry must still be loaded, and the arguments valid for it.
    pub unsafe fn launch(&self, grid: [u32; 3], arguments: &[u64]) -> Result<(), Failure> {
        let count = grid.iter().map(|&extent| u64::from(extent)).product();
        let launch = Launch { kernel: self, arguments, grid, count };
        let status = match count {
            _ if self.waits => waiting::run(&launch, launch.seems_long()),
            0 | 1 => launch.run(0, count),
            _ => launch.run_all(),
        };
        match status {
            0 => Ok(()),
            OUT_OF_MEMORY => Err(Failure::OutOfMemory),
            status => Err(Failure::Assertion(status as usize - 1)),
        }
    }

    fn record(&self, time: Duration, programs: u64) {
        if let Some(picoseconds) = (time.as_nanos() as u64).saturating_mul(1000).checked_div(programs) {
            self.picoseconds.store(picoseconds.max(1), Relaxed);
        }
    }
}

/// Exists only within [`Kernel::launch`], whose caller vouches for the arguments.
struct Launch<'a> {
    kernel: &'a Kernel,
    arguments: &'a [u64],
    grid: [u32; 3],
    count: u64,
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

impl Launch<'_> {
    /// By the kernel's last launch.
    fn seems_long(&self) -> bool {
        let expected = self.kernel.picoseconds.load(Relaxed).saturating_mul(self.count);
        Duration::from_nanos(expected / 1000) >= SHARED_WORK
    }

    /// How many programs to try first, since these arguments may ask for far more work than the last ones did.
    fn sample(&self) -> u64 {
        self.count.div_ceil(16)
    }

    fn run_all(&self) -> u32 {
        if self.seems_long() {
            return self.share(0);
        }
        let (start, sample) = (Instant::now(), self.sample());
        let status = self.run(0, sample);
        let time = start.elapsed();
        if status != 0 {
            return status;
        }
        if time >= SHARED_WORK {
            self.kernel.record(time, sample);
            return self.share(sample);
        }
        let status = self.run(sample, self.count);
        self.kernel.record(start.elapsed(), self.count);
        status
    }

    /// Runs the programs from `first` on with every thread's help.
    fn share(&self, first: u64) -> u32 {
        let threads = thread_count();
        let each = self.kernel.picoseconds.load(Relaxed);
        let least = if threads == 1 { self.count } else { (CLAIM_PICOSECONDS / each).max(1) };
        let (next, status, busy_nanoseconds) = (AtomicU64::new(first), AtomicU32::new(0), AtomicU64::new(0));
        // Claims shrink as the end nears, so that uneven programs still finish together.
        let end_of_claim = |from: u64| (from + ((self.count - from) / (2 * threads as u64)).max(least)).min(self.count);
        let work = || {
            let start = Instant::now();
            while status.load(Relaxed) == 0
                && let Ok(from) =
                    next.fetch_update(Relaxed, Relaxed, |from| (from < self.count).then(|| end_of_claim(from)))
            {
                _ = status.compare_exchange(0, self.run(from, end_of_claim(from)), Relaxed, Relaxed);
            }
            busy_nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        };
        on_threads(threads, &work);
        self.kernel.record(Duration::from_nanos(busy_nanoseconds.into_inner()), self.count - first);
        status.into_inner()
    }

    /// Runs some programs on this thread.
    fn run(&self, first: u64, end: u64) -> u32 {
        thread_local! {
            static SCRATCH: RefCell<Vec<CacheLine>> = const { RefCell::new(Vec::new()) };
        }
        if first == end {
            return 0;
        }
        SCRATCH.with_borrow_mut(|scratch| {
            if scratch.try_reserve_exact(self.kernel.scratch_bytes.div_ceil(size_of::<CacheLine>())).is_err() {
                return OUT_OF_MEMORY;
            }
            // SAFETY: the launch's caller vouches for the code and arguments, and the scratch is large enough.
            unsafe { (self.kernel.entry)(self.arguments.as_ptr(), &self.grid, first, end, scratch.as_mut_ptr().cast()) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts each program's runs in the array at argument 0, and fails at the id in argument 1.
    unsafe extern "C" fn tally(
        arguments: *const u64,
        _: *const [u32; 3],
        first: u64,
        end: u64,
        scratch: *mut u8,
    ) -> u32 {
        // SAFETY: `runs` passes two arguments, the first with a counter for every program, and asks for this scratch.
        unsafe {
            scratch.write_bytes(1, 1000);
            for id in first..end {
                if id == *arguments.add(1) || !scratch.addr().is_multiple_of(64) {
                    return 3;
                }
                (*(*arguments as *const AtomicU32).add(id as usize)).fetch_add(1, Relaxed);
            }
        }
        0
    }

    fn runs(kernel: &Kernel, grid: [u32; 3], failing: u64) -> Result<Vec<u32>, Failure> {
        let counters: Vec<_> = (0..grid.iter().product()).map(|_| AtomicU32::new(0)).collect();
        // SAFETY: the arguments are as `tally` wants them.
        unsafe { kernel.launch(grid, &[counters.as_ptr() as u64, failing]) }?;
        Ok(counters.into_iter().map(AtomicU32::into_inner).collect())
    }

    #[test]
    fn every_program_runs_once_whoever_else_is_launching() {
        let kernel = Kernel::new(tally, 1000, false);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    for grid in [[0, 4, 1], [1, 1, 1], [2, 1, 1], [7, 5, 3], [50_000, 1, 2]].repeat(10) {
                        assert!(runs(&kernel, grid, u64::MAX).unwrap().iter().all(|&count| count == 1));
                    }
                });
            }
        });
    }

    #[test]
    fn a_failed_assertion_is_reported_from_any_thread() {
        let kernel = Kernel::new(tally, 1000, false);
        for (count, failing) in [(1, 0), (100_000, 99_999), (3, 0), (3, 2), (100_000, 40_000)] {
            assert_eq!(runs(&kernel, [count, 1, 1], failing), Err(Failure::Assertion(2)));
        }
    }
}
