//! A context with only the dialects that an export and its lowering use.
//!
//! Registering all of them links them all, which is a quarter of the wheel. MLIR's C API registers single dialects but
//! not the interfaces that bufferization needs, so those are called by their C++ names.

use std::ffi::c_void;

use melior::Context;
use melior::dialect::{DialectHandle, DialectRegistry};
use mlir_sys::*;

/// Declares C++ functions that take a `DialectRegistry&`, and `register_interfaces`, which calls them all.
macro_rules! interfaces {
    ($($name:ident = $path:literal,)*) => {
        unsafe extern "C" {$(
            #[link_name = concat!("_ZN4mlir", $path, "ERNS_15DialectRegistryE")]
            fn $name(registry: *mut c_void);
        )*}

        fn register_interfaces(registry: &DialectRegistry) {
            // SAFETY: the C API's handle is a pointer to the C++ registry, which is how a reference is passed.
            unsafe { $($name(registry.to_raw().ptr);)* }
        }
    };
}

interfaces! {
    arith_bufferization = "5arith45registerBufferizableOpInterfaceExternalModels",
    arith_deallocation = "5arith51registerBufferDeallocationOpInterfaceExternalModels",
    arith_view_flow = "5arith47registerBufferViewFlowOpInterfaceExternalModels",
    arith_bounds = "5arith44registerValueBoundsOpInterfaceExternalModels",
    cf_bufferization = "2cf45registerBufferizableOpInterfaceExternalModels",
    cf_deallocation = "2cf51registerBufferDeallocationOpInterfaceExternalModels",
    func_bufferization = "13bufferization8func_ext45registerBufferizableOpInterfaceExternalModels",
    linalg_bufferization = "6linalg45registerBufferizableOpInterfaceExternalModels",
    linalg_subsets = "6linalg39registerSubsetOpInterfaceExternalModels",
    linalg_bounds = "6linalg44registerValueBoundsOpInterfaceExternalModels",
    memref_allocation = "6memref43registerAllocationOpInterfaceExternalModels",
    memref_view_flow = "6memref47registerBufferViewFlowOpInterfaceExternalModels",
    memref_bounds = "6memref44registerValueBoundsOpInterfaceExternalModels",
    scf_bufferization = "3scf45registerBufferizableOpInterfaceExternalModels",
    scf_deallocation = "3scf51registerBufferDeallocationOpInterfaceExternalModels",
    scf_bounds = "3scf44registerValueBoundsOpInterfaceExternalModels",
    tensor_bufferization = "6tensor45registerBufferizableOpInterfaceExternalModels",
    tensor_shapes = "6tensor42registerInferTypeOpInterfaceExternalModels",
    tensor_subsets = "6tensor39registerSubsetOpInterfaceExternalModels",
    tensor_bounds = "6tensor44registerValueBoundsOpInterfaceExternalModels",
    builtin_translation = "33registerBuiltinDialectTranslation",
    llvm_translation = "30registerLLVMDialectTranslation",
}

pub(crate) fn context() -> Context {
    let registry = DialectRegistry::new();
    for handle in [
        mlirGetDialectHandle__arith__,
        mlirGetDialectHandle__bufferization__,
        mlirGetDialectHandle__cf__,
        mlirGetDialectHandle__func__,
        mlirGetDialectHandle__linalg__,
        mlirGetDialectHandle__llvm__,
        mlirGetDialectHandle__math__,
        mlirGetDialectHandle__memref__,
        mlirGetDialectHandle__scf__,
        mlirGetDialectHandle__tensor__,
        mlirGetDialectHandle__vector__,
    ] {
        // SAFETY: each gives a handle to static data.
        unsafe { DialectHandle::from_raw(handle()) }.insert_dialect(&registry);
    }
    register_interfaces(&registry);
    let context = Context::new_with_registry(&registry, false);
    context.load_all_available_dialects();
    context
}
