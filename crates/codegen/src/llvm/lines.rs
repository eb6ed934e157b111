//! Source lines as `.file` and `.loc` directives, with no other debug information.

use std::ffi::{c_char, c_uint};
use std::ptr::{null, null_mut};

use inkwell::llvm_sys::LLVMModuleFlagBehavior::LLVMModuleFlagBehaviorWarning;
use inkwell::llvm_sys::core::{LLVMAddModuleFlag, LLVMSetCurrentDebugLocation2, LLVMValueAsMetadata};
use inkwell::llvm_sys::debuginfo::*;
use inkwell::llvm_sys::prelude::{LLVMBool, LLVMDIBuilderRef, LLVMMetadataRef};
use kernelc_ir::Location;
use rustc_hash::FxHashMap;

use super::{Llvm, Val};

unsafe extern "C" {
    /// The bindings' enum lacks [`DIRECTIVES_ONLY`]; any other kind marks PTX as `debug`, which stops its optimisation.
    #[link_name = "LLVMDIBuilderCreateCompileUnit"]
    #[allow(clashing_extern_declarations)]
    fn create_compile_unit(
        builder: LLVMDIBuilderRef,
        language: LLVMDWARFSourceLanguage,
        file: LLVMMetadataRef,
        producer: *const c_char,
        producer_length: usize,
        optimized: LLVMBool,
        flags: *const c_char,
        flags_length: usize,
        runtime_version: c_uint,
        split_name: *const c_char,
        split_name_length: usize,
        kind: c_uint,
        split_id: c_uint,
        split_inlining: LLVMBool,
        for_profiling: LLVMBool,
        root: *const c_char,
        root_length: usize,
        sdk: *const c_char,
        sdk_length: usize,
    ) -> LLVMMetadataRef;
}

const DIRECTIVES_ONLY: c_uint = 3;

/// The line table of one function. It is complete once dropped.
pub(crate) struct Lines<'a> {
    ll: &'a Llvm,
    builder: LLVMDIBuilderRef,
    subprogram: LLVMMetadataRef,
    scopes: FxHashMap<&'a str, LLVMMetadataRef>,
}

/// The assembler reads only plain ASCII strings.
fn describe_file(builder: LLVMDIBuilderRef, path: &str) -> LLVMMetadataRef {
    let plain = |c: char| (c.is_ascii_graphic() || c == ' ') && !matches!(c, '"' | '\\');
    let path: String = path.chars().map(|c| if plain(c) { c } else { '?' }).collect();
    let path = if path.is_empty() { "?" } else { &path };
    // SAFETY: the builder is live and copies the string.
    unsafe { LLVMDIBuilderCreateFile(builder, path.as_ptr().cast(), path.len(), null(), 0) }
}

impl<'a> Lines<'a> {
    /// `first` is the place where `function` begins.
    pub fn new(ll: &'a Llvm, function: Val, name: &str, first: &'a Location) -> Lines<'a> {
        let (name, length, line) = (name.as_ptr().cast(), name.len(), first.line);
        let language = LLVMDWARFSourceLanguage::LLVMDWARFSourceLanguageC;
        // SAFETY: every handle is of this module, and every string is passed with its length.
        let (builder, subprogram) = unsafe {
            let (module, key) = (ll.module.as_mut_ptr(), "Debug Info Version");
            let version = LLVMValueAsMetadata(ll.i32(LLVMDebugMetadataVersion()).0);
            LLVMAddModuleFlag(module, LLVMModuleFlagBehaviorWarning, key.as_ptr().cast(), key.len(), version);
            let builder = LLVMCreateDIBuilder(module);
            let (file, none) = (describe_file(builder, &first.file), null());
            #[rustfmt::skip]
            create_compile_unit(
                builder, language, file, none, 0, 1, none, 0, 0, none, 0, DIRECTIVES_ONLY, 0, 0, 0, none, 0, none, 0,
            );
            let ty = LLVMDIBuilderCreateSubroutineType(builder, file, null_mut(), 0, 0);
            let subprogram = LLVMDIBuilderCreateFunction(
                builder, file, name, length, name, length, file, line, ty, 0, 1, line, 0, 1,
            );
            LLVMSetSubprogram(function.0, subprogram);
            (builder, subprogram)
        };
        let mut lines = Lines { ll, builder, subprogram, scopes: [(&*first.file, subprogram)].into_iter().collect() };
        lines.set(first);
        lines
    }

    /// Attributes the instructions that follow to `place`, if it is known.
    pub fn set(&mut self, place: &'a Location) {
        if place.line == 0 {
            return;
        }
        // SAFETY: every handle is of this module.
        unsafe {
            let scope = *self.scopes.entry(&place.file).or_insert_with(|| {
                let file = describe_file(self.builder, &place.file);
                LLVMDIBuilderCreateLexicalBlockFile(self.builder, self.subprogram, file, 0)
            });
            let (context, column) = (self.ll.context.raw(), place.column.saturating_add(1));
            let location = LLVMDIBuilderCreateDebugLocation(context, place.line, column, scope, null_mut());
            LLVMSetCurrentDebugLocation2(self.ll.builder.as_mut_ptr(), location);
        }
    }
}

impl Drop for Lines<'_> {
    fn drop(&mut self) {
        // SAFETY: the builder is ours, and the module outlives it.
        unsafe {
            LLVMDIBuilderFinalize(self.builder);
            LLVMDisposeDIBuilder(self.builder);
        }
    }
}
