//! MLIR's own way down to LLVM IR, which shares no lowering with ours and so checks it.

use std::ffi::{CStr, c_char};
use std::fmt::Write;
use std::sync::Once;

use kernelc_ir::{Function, Scalar};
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

/// The kernel's symbol in a module that is to run.
pub(crate) const PROGRAM: &str = "kernelc_program";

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

pub(crate) fn to_llvm_ir(context: &Context, module: &mut Module, function: &Function) -> Option<String> {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(register_passes);
    melior::utility::register_all_llvm_translations(context);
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
    Some(program + &entry(function) + ROUND_TO_BF16)
}

/// The loop over programs. A `memref` is passed as two pointers, an offset, a length and a stride.
fn entry(function: &Function) -> String {
    let (mut loads, mut arguments) = (String::new(), String::new());
    for (index, &param) in function.param_values().iter().enumerate() {
        let (elem, value) = (function.elem(param), format!("%argument{index}"));
        let ty = match elem {
            Scalar::Ptr(_) => "ptr".into(),
            Scalar::F16 => "half".into(),
            Scalar::BF16 => "bfloat".into(),
            Scalar::F32 => "float".into(),
            Scalar::F64 => "double".into(),
            _ => format!("i{}", elem.bits()),
        };
        _ = writeln!(
            loads,
            "  %slot{index} = getelementptr i64, ptr %slots, i64 {index}\n  {value} = load {ty}, ptr %slot{index}"
        );
        _ = match elem {
            Scalar::Ptr(_) => write!(arguments, "ptr {value}, ptr {value}, i64 0, i64 {}, i64 1, ", i64::MAX),
            _ => write!(arguments, "{ty} {value}, "),
        };
    }
    for axis in 0..3 {
        _ = write!(
            loads,
            "  %place{axis} = getelementptr i32, ptr %grid, i64 {axis}
  %extent{axis} = load i32, ptr %place{axis}
  %wide{axis} = zext i32 %extent{axis} to i64
  %remainder{axis} = urem i64 %rest{axis}, %wide{axis}
  %index{axis} = trunc i64 %remainder{axis} to i32
  %rest{} = udiv i64 %rest{axis}, %wide{axis}
",
            axis + 1
        );
    }
    format!(
        "
define i32 @kernelc_entry(ptr %slots, ptr %grid, i64 %first, i64 %end, ptr %scratch) {{
start:
  br label %test
test:
  %rest0 = phi i64 [%first, %start], [%next, %run]
  %more = icmp ult i64 %rest0, %end
  br i1 %more, label %run, label %done
run:
{loads}  call void @{PROGRAM}({arguments}i32 %extent0, i32 %extent1, i32 %extent2, i32 %index0, i32 %index1, i32 %index2)
  %next = add i64 %rest0, 1
  br label %test
done:
  ret i32 0
}}
"
    )
}

/// LLVM calls this where a processor has no instruction for it, and older C run-time libraries lack it.
const ROUND_TO_BF16: &str = "
define hidden bfloat @__truncsfbf2(float %value) {
  %bits = bitcast float %value to i32
  %high = lshr i32 %bits, 16
  %odd = and i32 %high, 1
  %almost = add i32 %bits, 32767
  %sum = add i32 %almost, %odd
  %rounded = lshr i32 %sum, 16
  %nan = fcmp uno float %value, 0.0
  %wide = select i1 %nan, i32 32767, i32 %rounded
  %narrow = trunc i32 %wide to i16
  %result = bitcast i16 %narrow to bfloat
  ret bfloat %result
}
";
