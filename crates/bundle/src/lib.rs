//! Launch kernels that kernelc compiled ahead of time, with neither Python nor LLVM.
//!
//! `python -m kernelc compile` and `kernelc::Export` write bundles. This crate wraps the runtime that C programs use,
//! so a bundle behaves alike in both. Building it takes only a C compiler.
//!
//! ```no_run
//! use kernelc_bundle::{Bundle, Queue};
//!
//! let softmax = Bundle::open("softmax.kcb")?;
//! let (scores, mut weights) = (vec![1.0f32; 4 * 100], vec![0.0f32; 4 * 100]);
//! // SAFETY: the bundle is our own, and its kernel touches a row of 100 for each program.
//! unsafe { softmax.launch(Some([4, 1, 1]), (&scores, &mut weights, 100), Queue::Host) }?;
//! # Ok::<(), kernelc_bundle::Error>(())
//! ```

#![deny(missing_docs)]

mod argument;
mod element;
mod ffi;

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fmt, ptr};

#[doc(hidden)]
pub use argument::Memory;
pub use argument::{Argument, Arguments, Parameter, Ptr};
pub use element::{DType, Element, F8E4M3, F8E5M2};
pub use half::{bf16, f16};

/// The names and contents of the C runtime's files.
#[doc(hidden)]
pub const C_RUNTIME: [(&str, &str); 2] = [
    ("kernelc.h", include_str!("../c/kernelc.h")),
    ("kernelc.c", include_str!(concat!(env!("OUT_DIR"), "/kernelc.c"))),
];

/// Why a bundle was refused or a launch failed. It displays as the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The classes of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The file cannot be read.
    Unreadable,
    /// It is no bundle, or is cut short or altered.
    Damaged,
    /// It is in a later format than this crate reads.
    TooNew,
    /// It has no code for this processor or GPU.
    WrongTarget,
    /// The arguments or the grid are refused. Nothing ran.
    BadArgument,
    /// The CUDA driver is missing, or reported an error.
    Cuda,
    /// The kernel stopped itself on the CPU.
    Assertion,
    /// The host has no memory left.
    OutOfMemory,
}

impl Error {
    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    fn bad_argument(message: String) -> Error {
        Error { kind: ErrorKind::BadArgument, message }
    }

    fn check(status: c_int) -> Result<(), Error> {
        use ErrorKind::*;
        const KINDS: [ErrorKind; 8] =
            [Unreadable, Damaged, TooNew, WrongTarget, BadArgument, Cuda, Assertion, OutOfMemory];
        let Some(index) = (status as usize).checked_sub(1) else { return Ok(()) };
        // SAFETY: the message is a string of this thread's.
        Err(Error { kind: KINDS[index], message: unsafe { string(ffi::kernelc_error()) } })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// # Safety
/// `text` must be a live C string.
unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// Where a launch goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Queue {
    /// The CPU's cores, or `OMP_NUM_THREADS` of them. A launch returns when the kernel has finished.
    Host,
    /// A `CUstream` of the calling thread's current context, or 0 for its default one. A launch returns once the
    /// kernel is queued.
    Cuda(usize),
}

impl From<Queue> for ffi::Queue {
    fn from(queue: Queue) -> ffi::Queue {
        match queue {
            Queue::Host => ffi::Queue { is_cuda: 0, stream: ptr::null_mut() },
            Queue::Cuda(stream) => ffi::Queue { is_cuda: 1, stream: stream as *mut _ },
        }
    }
}

/// A kernel's launch plan, and its code for one or more targets. Threads may share it.
///
/// Dropping it unloads its code from the current CUDA context.
#[derive(Debug)]
pub struct Bundle {
    raw: *mut ffi::Bundle,
    name: String,
    parameters: Vec<Parameter>,
    /// The positions of the tensors whose sizes the plan knows.
    shaped: Vec<usize>,
    targets: Vec<String>,
}

// SAFETY: the runtime locks what it changes in a bundle, and keeps the rest of its state for each thread.
unsafe impl Send for Bundle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Bundle {}

impl Bundle {
    /// Reads and checks a bundle's file. None of its code runs, and the CUDA driver does not start.
    pub fn open(path: impl AsRef<Path>) -> Result<Bundle, Error> {
        let unreadable = |_| Error { kind: ErrorKind::Unreadable, message: "the path holds a NUL".into() };
        let path = CString::new(path.as_ref().as_os_str().as_bytes()).map_err(unreadable)?;
        // SAFETY: the path is a C string.
        Bundle::opened_by(|raw| unsafe { ffi::kernelc_open(path.as_ptr(), raw) })
    }

    /// As [`open`](Self::open), from memory such as `include_bytes!` gives.
    pub fn from_bytes(bytes: &[u8]) -> Result<Bundle, Error> {
        // SAFETY: the runtime reads only the slice, and copies it.
        Bundle::opened_by(|raw| unsafe { ffi::kernelc_open_memory(bytes.as_ptr(), bytes.len(), raw) })
    }

    fn opened_by(open: impl FnOnce(&mut *mut ffi::Bundle) -> c_int) -> Result<Bundle, Error> {
        let mut raw = ptr::null_mut();
        Error::check(open(&mut raw))?;
        // SAFETY: the bundle is open, so what it gives is null or valid.
        unsafe {
            let listed: Vec<_> = (0..).map_while(|index| ffi::kernelc_parameter_at(raw, index).as_ref()).collect();
            let parameter = |at: &&ffi::Parameter| Parameter::new(&string(at.name), &string(at.ty), at.is_written != 0);
            let targets = (0..).map(|index| ffi::kernelc_target_at(raw, index)).take_while(|name| !name.is_null());
            Ok(Bundle {
                raw,
                name: string(ffi::kernelc_name(raw)),
                parameters: listed.iter().map(parameter).collect(),
                shaped: (0..listed.len()).filter(|&index| listed[index].has_shape != 0).collect(),
                targets: targets.map(|name| string(name)).collect(),
            })
        }
    }

    /// The kernel's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What a launch takes.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// The machines that it has code for, such as `sm_90` and `x86-64-v3`.
    pub fn targets(&self) -> &[String] {
        &self.targets
    }

    /// Whether a launch must be given its grid. Otherwise the plan computes it.
    pub fn takes_grid(&self) -> bool {
        // SAFETY: the bundle is open.
        unsafe { ffi::kernelc_takes_grid(self.raw) != 0 }
    }

    /// Loads all of its code for this processor or the current context. Otherwise launches load it as needed.
    ///
    /// # Safety
    /// The bundle must come from someone whose code you would link: the driver does not check GPU code.
    pub unsafe fn load(&self, queue: Queue) -> Result<(), Error> {
        // SAFETY: the caller's promise, and the bundle is open.
        Error::check(unsafe { ffi::kernelc_load(self.raw, queue.into()) })
    }

    /// The bytes that the tensor at `index` spans for these arguments, of which only the numbers are read. A TileLang
    /// kernel's tensors have an answer.
    pub fn tensor_bytes<'a>(&self, index: usize, arguments: impl Arguments<'a>) -> Result<u64, Error> {
        self.span(index, &arguments.into_vec().iter().map(Argument::bits).collect::<Vec<_>>())
    }

    fn span(&self, index: usize, bits: &[u64]) -> Result<u64, Error> {
        let mut bytes = 0;
        // SAFETY: the bundle is open, and the count is the slice's.
        Error::check(unsafe { ffi::kernelc_tensor_bytes(self.raw, index, bits.as_ptr(), bits.len(), &mut bytes) })?;
        Ok(bytes)
    }

    /// Launches the first variant that suits the arguments. `grid` is `None` unless the bundle
    /// [takes one](Self::takes_grid). It refuses an argument of the wrong type, a shared borrow that the kernel
    /// writes, host memory on a GPU, and a slice that is shorter than its declared shape.
    ///
    /// # Safety
    /// The bundle must come from someone whose code you would link. Every access that its kernel makes must be to
    /// memory that it may use, and that memory and the bundle must stay so until the kernel ends.
    pub unsafe fn launch<'a>(
        &self,
        grid: Option<[u32; 3]>,
        arguments: impl Arguments<'a>,
        queue: Queue,
    ) -> Result<(), Error> {
        let (arguments, is_reachable) =
            (arguments.into_vec(), |on: Option<usize>| on.is_none() == (queue == Queue::Host));
        let bits =
            Parameter::bind(&self.name, &self.parameters, &arguments, &is_reachable).map_err(Error::bad_argument)?;
        for &index in &self.shaped {
            let Some(Memory { bytes, .. }) = arguments[index].memory() else { continue };
            let (needed, name) = (self.span(index, &bits)?, &self.parameters[index].name);
            if bytes < needed {
                let message =
                    format!("{}: argument '{name}' has {bytes} bytes, but its shape spans {needed}", self.name);
                return Err(Error::bad_argument(message));
            }
        }
        // SAFETY: the caller's promise.
        Error::check(unsafe { ffi::kernelc_launch(self.raw, queue.into(), grid.as_ref(), bits.as_ptr(), bits.len()) })
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        // SAFETY: the bundle is open, and nothing else has it.
        unsafe { ffi::kernelc_close(self.raw) }
    }
}

/// The target and assumptions of the code that this thread launched last; at first, nothing.
pub fn last_variant() -> String {
    // SAFETY: it is a string of this thread's.
    unsafe { string(ffi::kernelc_last_variant()) }
}
