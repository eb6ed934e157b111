//! Borrows the threads of the libgomp that PyTorch has loaded. They spin after each of PyTorch's own operators, so a
//! second pool would fight them for the cores.

use std::ffi::{CStr, CString, c_int, c_uint, c_void};
use std::ops::ControlFlow;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::libraries;

type Parallel = unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);
type MaxThreads = unsafe extern "C" fn() -> c_int;

static FORKED: AtomicBool = AtomicBool::new(false);

pub struct OpenMp {
    parallel: Parallel,
    max_threads: MaxThreads,
}

pub fn abandon_team() {
    FORKED.store(true, Relaxed);
}

/// False after a fork, when libgomp would wait for threads that no longer exist.
pub fn has_team() -> bool {
    !FORKED.load(Relaxed)
}

impl OpenMp {
    pub fn loaded() -> Option<&'static OpenMp> {
        static FOUND: OnceLock<OpenMp> = OnceLock::new();
        if FOUND.get().is_none() {
            let found = OpenMp::open(&find_new_library()?)?;
            if is_forked_child() {
                abandon_team();
            }
            _ = FOUND.set(found);
        }
        FOUND.get()
    }

    fn open(path: &CStr) -> Option<OpenMp> {
        // SAFETY: the library is already loaded and is never closed, and these are the types of its functions.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let symbol = |name: &CStr| Some(libc::dlsym(library, name.as_ptr())).filter(|address| !address.is_null());
            if library.is_null() {
                return None;
            }
            Some(OpenMp {
                parallel: std::mem::transmute::<*mut c_void, Parallel>(symbol(c"GOMP_parallel")?),
                max_threads: std::mem::transmute::<*mut c_void, MaxThreads>(symbol(c"omp_get_max_threads")?),
            })
        }
    }

    /// What `torch.set_num_threads` last chose.
    pub fn thread_count(&self) -> usize {
        // SAFETY: it has no preconditions.
        unsafe { (self.max_threads)() }.max(1) as usize
    }

    /// Calls `work` on every thread of the team, this one included.
    pub fn run(&self, mut work: &(dyn Fn() + Sync)) {
        unsafe extern "C" fn call(work: *mut c_void) {
            // SAFETY: `run` passes its `work`, and waits for the team.
            unsafe { (*work.cast::<&(dyn Fn() + Sync)>())() }
        }
        // SAFETY: see `call`. A count of 0 asks for the usual team; any other would make libgomp rebuild its pool.
        unsafe { (self.parallel)(call, (&raw mut work).cast(), 0, 0) }
    }
}

/// The path of libgomp, PyTorch's if there are several, unless nothing has been loaded since the last search.
fn find_new_library() -> Option<CString> {
    static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);
    let (seen, mut found) = (LOADS_SEEN.load(Relaxed), None);
    libraries::for_each(|object| {
        if object.dlpi_adds == seen {
            return ControlFlow::Break(());
        }
        LOADS_SEEN.store(object.dlpi_adds, Relaxed);
        let path = libraries::path(object);
        let text = path.to_string_lossy();
        if text.contains("/libgomp") && (found.is_none() || text.contains("torch")) {
            found = Some(path.to_owned());
        }
        ControlFlow::Continue(())
    });
    found
}

/// Sees a fork that came before this library was loaded, from the kernel's `PF_FORKNOEXEC` flag.
fn is_forked_child() -> bool {
    let status = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let flags = status.rsplit(')').next().and_then(|fields| fields.split_whitespace().nth(6)?.parse::<u32>().ok());
    flags.is_some_and(|flags| flags & 0x40 != 0)
}
