//! Everything that can go wrong, the compiler's own faults included.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::Once;

use kernelc_ir::Diagnostic;
use kernelc_passes::LowerError;
use kernelc_runtime::cuda;

/// Why a kernel could not be built, compiled or launched.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel is wrong, or uses something that its target cannot do.
    #[error(transparent)]
    Compile(#[from] Diagnostic),
    /// The kernel is too large for its target.
    #[error("out of {resource}: the kernel needs {required}, and the limit is {limit}")]
    OutOfResources {
        /// What ran out, such as `shared memory`.
        resource: &'static str,
        /// How much of it the kernel needs.
        required: u64,
        /// How much there is.
        limit: u64,
    },
    /// NVIDIA's assembler refused the PTX, with these messages.
    #[error("the PTX did not assemble: {0}")]
    Assembler(String),
    /// The options, arguments, grid or queue do not suit the kernel. Nothing was launched.
    #[error("{0}")]
    Usage(String),
    /// [`Options::cached_only`](crate::Options::cached_only) is set, and this kernel needs compiling.
    #[error("{0} is not in the cache, and compiling is turned off")]
    NotCached(String),
    /// The CUDA driver is missing or too old, or has reported an error.
    #[error(transparent)]
    Cuda(#[from] cuda::Error),
    /// The kernel stopped while running on the host: an assertion failed, or the interpreter caught a fault.
    #[error("{0}")]
    Execution(Diagnostic),
    /// A fault in kernelc itself.
    #[error("internal error: {message}\nThis is a fault in kernelc. Please report it{}.", attachment(.reproducer))]
    Internal {
        /// What went wrong.
        message: String,
        /// A file with the kernel's IR and options.
        reproducer: Option<PathBuf>,
    },
}

fn attachment(reproducer: &Option<PathBuf>) -> String {
    reproducer.as_ref().map_or(String::new(), |path| format!(", attaching {}", path.display()))
}

impl Error {
    pub(crate) fn internal(message: impl Into<String>) -> Error {
        Error::Internal { message: message.into(), reproducer: None }
    }
}

#[doc(hidden)]
impl From<LowerError> for Error {
    fn from(error: LowerError) -> Error {
        match error {
            LowerError::Unsupported(diagnostic) => Error::Compile(diagnostic),
            LowerError::OutOfResources { resource, required, limit } => {
                Error::OutOfResources { resource, required, limit }
            }
        }
    }
}

/// Passes, ours and LLVM's, recurse over regions and chains of values, and the caller's stack may be small. So they get
/// one of their own. It is address space: only the pages that are touched take memory.
pub(crate) fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(128 << 20, 256 << 20, work)
}

thread_local! {
    static CONTAINING: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs part of the compiler. A panic becomes an internal error, and any internal error gets `reproducer` saved.
pub(crate) fn contain<T>(reproducer: impl Fn() -> String, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    match quietly(work).unwrap_or_else(|message| Err(Error::internal(message))) {
        Err(Error::Internal { message, reproducer: None }) => {
            Err(Error::Internal { message, reproducer: quietly(reproducer).ok().and_then(|text| save(&text)) })
        }
        result => result,
    }
}

/// Gives a panic's message and place instead of printing them. Other panics reach the previous hook as before.
fn quietly<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !CONTAINING.get() || std::env::var_os("RUST_BACKTRACE").is_some_and(|value| value != "0") {
                previous(panic);
            }
            _ = LAST_PANIC.try_with(|last| last.replace(panic.to_string().replacen('\n', " ", 1)));
        }));
    });
    let outer = CONTAINING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(|| with_stack(work)));
    CONTAINING.set(outer);
    result.map_err(|_| LAST_PANIC.take())
}

fn save(text: &str) -> Option<PathBuf> {
    let mut file = tempfile::Builder::new().prefix("kernelc-").suffix(".ir").tempfile().ok()?;
    file.write_all(text.as_bytes()).ok()?;
    Some(file.keep().ok()?.1)
}
