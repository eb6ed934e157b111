//! Tile IR to upstream MLIR dialects, and from there, by MLIR's own passes, to LLVM IR.
//!
//! A tile is a tensor, an elementwise op is a `linalg.generic`, and a pointer argument is a `memref` into which pointer
//! values are indices. An access to a box of a strided array is a copy from or to a view. The function takes the
//! kernel's arguments, then the grid's three extents, then the program's three indices.

mod dialects;
mod emit;
mod export;
mod lower;
mod memory;
mod pointers;
mod runtime;
mod scalars;
mod tiles;
mod views;

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use kernelc_ir::{Diagnostic, Function, Loc, OpKind, Stage};
use kernelc_passes::{expand_blocks_where, lift_blocks, numerics, print_coordinates, widen_narrow_sums};
use melior::Context;
use melior::ir::Module;
use melior::ir::operation::OperationLike;

pub use self::lower::PIPELINE;
use self::pointers::Pointers;
use self::runtime::Runtime;

/// A verified module, as text.
pub fn export(function: &Function) -> Result<String, Diagnostic> {
    with_module(function, &function.name, None, |_, module| Some(module.as_operation().to_string()))
}

/// The exported module after [`PIPELINE`], as LLVM IR with the entry point of a CPU kernel.
pub fn to_llvm_ir(function: &Function) -> Result<String, Diagnostic> {
    let runtime = RefCell::new(Runtime::new(function));
    let program = with_module(function, runtime::PROGRAM, Some(&runtime), lower::to_llvm_ir)?;
    Ok(runtime.borrow().link(&program, function))
}

/// Tile IR with only the ops that the exporter knows, and with a block access wherever a view can serve.
fn prepare(function: &Function, runs: bool) -> Function {
    let lifted = lift_blocks(&widen_narrow_sums(function));
    let pointers = Pointers::of(&lifted);
    let expanded = expand_blocks_where(&lifted, |op| {
        pointers.array(op.operands[0]).is_none() || matches!(op.kind, OpKind::BlockStore { combine: Some(_), .. })
    });
    numerics::for_export(&if runs { print_coordinates(expanded) } else { expanded })
}

/// Builds and verifies the module, and gives it to `finish`, which fails by way of MLIR's diagnostics.
fn with_module(
    function: &Function,
    symbol: &str,
    runtime: Option<&RefCell<Runtime>>,
    finish: impl FnOnce(&Context, &mut Module) -> Option<String>,
) -> Result<String, Diagnostic> {
    if function.stage != Stage::Tile {
        return Err(function.diagnostic(Loc::UNKNOWN, "only tile IR can be exported to MLIR"));
    }
    kernelc_ir::verify(function)?;
    let (function, context) = (&prepare(function, runtime.is_some()), dialects::context());
    let messages = Arc::new(Mutex::new(String::new()));
    let sink = messages.clone();
    context.attach_diagnostic_handler(move |message| {
        *sink.lock().unwrap_or_else(PoisonError::into_inner) += &format!("\n{}: {message}", message.location());
        true
    });
    let mut module = export::module(&context, function, symbol, runtime)?;
    module.as_operation().verify().then(|| finish(&context, &mut module)).flatten().ok_or_else(|| {
        let messages = messages.lock().unwrap_or_else(PoisonError::into_inner);
        function.diagnostic(Loc::UNKNOWN, format!("internal error: MLIR refused the kernel{messages}"))
    })
}
