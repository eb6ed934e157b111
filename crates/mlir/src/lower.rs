//! MLIR's own way down to LLVM IR, which shares no lowering with ours and so checks it.

use std::ffi::{CStr, c_char};
use std::sync::Once;

use melior::Context;
use melior::ir::Module;
use melior::pass::PassManager;

/// The passes that take an exported module to the `llvm` dialect, for `mlir-opt --pass-pipeline`.
pub const PIPELINE: &str = "builtin.module(\
    one-shot-bufferize{allow-return-allocs-from-loops unknown-type-conversion=identity-layout-map},\
    convert-linalg-to-loops,canonicalize,ownership-based-buffer-deallocation,canonicalize,\
    buffer-deallocation-simplification,bufferization-lower-deallocations,convert-bufferization-to-memref,\
    expand-strided-metadata,lower-affine,arith-expand,convert-scf-to-cf,convert-math-to-llvm{approximate-log1p=false},\
    convert-math-to-libm,convert-arith-to-llvm,finalize-memref-to-llvm,convert-cf-to-llvm,convert-ub-to-llvm,convert-func-to-llvm,\
    reconcile-unrealized-casts)";

/// One by one: registering them all would link them all.
fn register_passes() {
    use mlir_sys::*;
    // SAFETY: registration takes no arguments, and happens once.
    unsafe {
        mlirRegisterBufferizationOneShotBufferizePass();
        mlirRegisterLinalgConvertLinalgToLoopsPass();
        mlirRegisterTransformsCanonicalizer();
        mlirRegisterBufferizationOwnershipBasedBufferDeallocationPass();
        mlirRegisterBufferizationBufferDeallocationSimplificationPass();
        mlirRegisterBufferizationLowerDeallocationsPass();
        mlirRegisterConversionConvertBufferizationToMemRefPass();
        mlirRegisterMemRefExpandStridedMetadataPass();
        mlirRegisterConversionLowerAffinePass();
        mlirRegisterArithArithExpandOpsPass();
        mlirRegisterConversionSCFToControlFlowPass();
        mlirRegisterConversionConvertMathToLibmPass();
        mlirRegisterConversionConvertMathToLLVMPass();
        mlirRegisterConversionArithToLLVMConversionPass();
        mlirRegisterConversionFinalizeMemRefToLLVMConversionPass();
        mlirRegisterConversionConvertControlFlowToLLVMPass();
        mlirRegisterConversionUBToLLVMConversionPass();
        mlirRegisterConversionConvertFuncToLLVMPass();
        mlirRegisterConversionReconcileUnrealizedCastsPass();
    }
}

unsafe extern "C" {
    fn LLVMDisposeMessage(message: *mut c_char);
}

pub(crate) fn to_llvm_ir(context: &Context, module: &mut Module) -> Option<String> {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(register_passes);
    let manager = PassManager::new(context);
    melior::utility::parse_pass_pipeline(manager.as_operation_pass_manager(), PIPELINE).expect("the pipeline parses");
    manager.run(module).ok()?;
    let module = module.as_operation();
    // The translation does not survive an op that the passes have left behind.
    let text = module.to_string();
    let left_behind = ["arith.", "math.", "memref.", "builtin.unrealized"].into_iter().any(|name| text.contains(name));
    if left_behind {
        return None;
    }
    // SAFETY: the module is live, and the string is ours to free.
    let program = unsafe {
        let raw = mlir_sys::mlirTranslateModuleToLLVMIRToString(module.to_raw());
        let program = CStr::from_ptr(raw).to_string_lossy().into_owned();
        LLVMDisposeMessage(raw);
        program
    };
    Some(program)
}
