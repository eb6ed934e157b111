//! The memory in which a launch's blocks hand programs on to each other.
//!
//! Launches share a workspace only if one follows the other: on one stream, and in one captured graph or in none. A
//! launch that gets none is slower, and gives the same bits.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys::{self, CUstreamCaptureStatus as Status};
use cudarc::driver::{DriverError, result};
use kernelc_ir::launch::Relay;

use super::kernel::RelaxedCapture;
use super::{Device, Stream};

/// Enough for the largest accumulators: half of a multiprocessor's registers.
const BYTES_PER_MULTIPROCESSOR: u64 = 128 << 10;
/// Each stream keeps its own for good, so streams may take only half of them.
const MOST: usize = 8;
/// This handle means another stream in each thread.
const PER_THREAD_STREAM: usize = 2;

#[derive(Default)]
pub(super) struct Workspaces(Mutex<Vec<Workspace>>);

struct Workspace {
    /// `None` if there was no memory for it, which is not worth asking for again.
    address: Option<u64>,
    user: User,
    /// Set by the driver once the user's graph and all its instances are gone.
    is_free: &'static AtomicBool,
}

/// The driver never gives out one of these numbers twice.
#[derive(Clone, Copy, PartialEq, Eq)]
struct User {
    stream: u64,
    capture: Option<u64>,
}

impl Workspaces {
    /// The address of `bytes` for the next launch on `stream`.
    ///
    /// # Safety
    /// The stream must be valid on the device, whose context is current.
    pub unsafe fn lend(&self, device: &Device, stream: Stream, bytes: u64) -> Option<u64> {
        let size = BYTES_PER_MULTIPROCESSOR * u64::from(device.multiprocessors);
        // SAFETY: the caller's promise.
        let (user, graph) = (bytes <= size).then(|| unsafe { user_of(stream) })??;
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(own) = all.iter().find(|workspace| workspace.user == user) {
            return own.address;
        }
        let streams = all.iter().filter(|workspace| workspace.user.capture.is_none()).count();
        (user.capture.is_some() || streams < MOST / 2).then_some(())?;
        let place = all.iter().position(|workspace| workspace.is_free.load(Ordering::Acquire)).or_else(|| {
            (all.len() < MOST).then(|| {
                let is_free = Box::leak(Box::new(AtomicBool::new(true)));
                let nobody = User { stream: u64::MAX, capture: Some(u64::MAX) };
                // SAFETY: the context is current.
                all.push(Workspace { address: unsafe { allocate(size) }.ok(), user: nobody, is_free });
                all.len() - 1
            })
        })?;
        let workspace = &mut all[place];
        // The graph outlives its capture, so it cannot set the flag before the next line clears it.
        if user.capture.is_some() {
            // SAFETY: the graph is the one being captured.
            unsafe { set_when_destroyed(graph, workspace.is_free) }.ok()?;
        }
        workspace.is_free.store(false, Ordering::Release);
        workspace.user = user;
        workspace.address
    }
}

/// Who launches on `stream` now, and the graph that it is being captured into.
unsafe fn user_of(stream: Stream) -> Option<(User, sys::CUgraph)> {
    let (stream, mut status) = (stream.0 as sys::CUstream, Status::CU_STREAM_CAPTURE_STATUS_NONE);
    let (mut id, mut capture, mut graph) = (0, 0, ptr::null_mut());
    // SAFETY: the caller vouches for the stream, and the pointers are to locals or optional.
    unsafe {
        sys::cuStreamGetCaptureInfo_v2(stream, &mut status, &mut capture, &mut graph, ptr::null_mut(), ptr::null_mut())
            .result()
            .ok()?;
        match status {
            Status::CU_STREAM_CAPTURE_STATUS_NONE => {
                sys::cuStreamGetId(stream, &mut id).result().ok()?;
                Some((User { stream: id, capture: None }, graph))
            }
            // A stream's id cannot be asked for during a capture, but its handle does as well for that long.
            Status::CU_STREAM_CAPTURE_STATUS_ACTIVE if stream as usize != PER_THREAD_STREAM => {
                Some((User { stream: stream as u64, capture: Some(capture) }, graph))
            }
            _ => None,
        }
    }
}

/// New memory with its counters at zero. It touches no other stream, as one may be capturing.
unsafe fn allocate(bytes: u64) -> Result<u64, DriverError> {
    let _relaxed = RelaxedCapture::begin();
    let stream = result::stream::create(result::stream::StreamKind::NonBlocking)?;
    // SAFETY: the memory and the stream are new.
    unsafe {
        let cleared = result::malloc_sync(bytes as usize).and_then(|address| {
            result::memset_d8_async(address, 0, Relay::COUNTER_BYTES as usize, stream)?;
            result::stream::synchronize(stream).map(|()| address)
        });
        result::stream::destroy(stream).and(cleared)
    }
}

unsafe fn set_when_destroyed(graph: sys::CUgraph, flag: &'static AtomicBool) -> Result<(), DriverError> {
    unsafe extern "C" fn set(flag: *mut c_void) {
        // SAFETY: it is the static flag below.
        unsafe { &*flag.cast::<AtomicBool>() }.store(true, Ordering::Release);
    }
    let (mut object, flag) = (ptr::null_mut(), ptr::from_ref(flag).cast_mut().cast());
    let unsynchronised = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
    let moved = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
    // SAFETY: the caller vouches for the graph, which takes over the object's one reference.
    unsafe {
        sys::cuUserObjectCreate(&mut object, flag, Some(set), 1, unsynchronised).result()?;
        sys::cuGraphRetainUserObject(graph, object, 1, moved).result()
    }
}
