//! Why a kernel could not be lowered.

use kernelc_ir::Diagnostic;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LowerError {
    #[error(transparent)]
    Unsupported(#[from] Diagnostic),
    #[error("out of {resource}: the kernel needs {required}, and the limit is {limit}")]
    OutOfResources { resource: &'static str, required: u64, limit: u64 },
}
