//! Tile IR to upstream MLIR dialects, and from there, by MLIR's own passes, to LLVM IR.
//!
//! A tile is a tensor, an elementwise op is a `linalg.generic`, and a pointer argument is a `memref` into which pointer
//! values are indices. The function takes the kernel's arguments, then the grid's three extents, then the program's
//! three indices.

mod emit;
mod export;
mod lower;
mod memory;
mod pointers;
mod scalars;
mod tiles;

use std::sync::{Arc, Mutex, PoisonError};

use kernelc_ir::{Diagnostic, Function, Loc, OpKind, Stage};
use melior::Context;
use melior::dialect::DialectRegistry;
use melior::ir::Module;
use melior::ir::operation::OperationLike;

pub use lower::PIPELINE;

/// A verified module, as text.
pub fn export(function: &Function) -> Result<String, Diagnostic> {
    with_module(function, &function.name, |_, module| Some(module.as_operation().to_string()))
}

/// The exported module after [`PIPELINE`], as LLVM IR with the entry point of a CPU kernel.
pub fn to_llvm_ir(function: &Function) -> Result<String, Diagnostic> {
    for op in function.ops_within(function.body) {
        // MLIR's own lowering of these ends the process, or needs its run-time library.
        if let OpKind::Assert { .. } | OpKind::Print { .. } = function[op].kind {
            return Err(function.diagnostic(function[op].loc, "assertions and printing cannot run through MLIR"));
        }
    }
    with_module(function, lower::PROGRAM, |context, module| lower::to_llvm_ir(context, module, function))
}

/// Builds and verifies the module, and gives it to `finish`, which fails by way of MLIR's diagnostics.
fn with_module(
    function: &Function,
    symbol: &str,
    finish: impl FnOnce(&Context, &mut Module) -> Option<String>,
) -> Result<String, Diagnostic> {
    if function.stage != Stage::Tile {
        return Err(function.diagnostic(Loc::UNKNOWN, "only tile IR can be exported to MLIR"));
    }
    kernelc_ir::verify(function)?;
    let function = &kernelc_passes::numerics::for_export(&kernelc_passes::expand_blocks(function));
    let registry = DialectRegistry::new();
    melior::utility::register_all_dialects(&registry);
    let context = Context::new_with_registry(&registry, false);
    for dialect in ["arith", "cf", "func", "linalg", "llvm", "math", "memref", "scf", "tensor", "vector"] {
        context.get_or_load_dialect(dialect);
    }
    let messages = Arc::new(Mutex::new(String::new()));
    let sink = messages.clone();
    context.attach_diagnostic_handler(move |message| {
        *sink.lock().unwrap_or_else(PoisonError::into_inner) += &format!("\n{}: {message}", message.location());
        true
    });
    let mut module = export::module(&context, function, symbol)?;
    module.as_operation().verify().then(|| finish(&context, &mut module)).flatten().ok_or_else(|| {
        let messages = messages.lock().unwrap_or_else(PoisonError::into_inner);
        function.diagnostic(Loc::UNKNOWN, format!("internal error: MLIR refused the kernel{messages}"))
    })
}
