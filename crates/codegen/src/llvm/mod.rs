//! One LLVM module under construction, and its way to machine code.

mod build;
mod handles;
mod lines;
mod sources;
mod uses;

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::builder::Builder;
use inkwell::context::Context;
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;
use inkwell::llvm_sys::{LLVMDiagnosticSeverity, prelude::LLVMDiagnosticInfoRef};
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::support::LLVMString;
use inkwell::targets::{CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple};

pub(crate) use build::{Float, Int, Opcode, Place};
pub(crate) use handles::{Label, Ty, Val};
pub(crate) use lines::Lines;

/// Registers the back ends. It is cheap after the first call.
pub(crate) fn initialize() {
    static DONE: Once = Once::new();
    DONE.call_once(|| {
        let config = InitializationConfig { asm_parser: false, disassembler: false, ..Default::default() };
        Target::initialize_nvptx(&config);
        Target::initialize_x86(&config);
        Target::initialize_aarch64(&config);
        let arguments = [
            c"kernelc",
            // Without the coalescer, every accumulator of a `wgmma` is copied, and the assembler then waits for each one.
            c"-optimize-regalloc",
            // With LLVM's own limits, these analyses take quadratic time or worse on long unrolled kernels.
            c"-scev-addops-inline-threshold=8",
            c"-scalar-evolution-huge-expr-threshold=48",
            c"-cgpp-huge-func=200",
            // This pass aborts on a plain access that was once a masked one, and so has no known size.
            c"-x86-disable-avoid-SFB",
        ]
        .map(std::ffi::CStr::as_ptr);
        // SAFETY: the strings are static, and this copy of LLVM is private and not yet in use.
        unsafe { LLVMParseCommandLineOptions(arguments.len() as i32, arguments.as_ptr(), c"".as_ptr()) };
    });
}

thread_local! {
    /// What LLVM has reported on this thread. Without a handler it would print an error and exit.
    static ERRORS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

extern "C" fn record_error(info: LLVMDiagnosticInfoRef, _: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic, and the description is ours to free.
    unsafe {
        if LLVMGetDiagInfoSeverity(info) == LLVMDiagnosticSeverity::LLVMDSError {
            let text = LLVMGetDiagInfoDescription(info);
            ERRORS.with_borrow_mut(|errors| errors.push(std::ffi::CStr::from_ptr(text).to_string_lossy().into()));
            LLVMDisposeMessage(text);
        }
    }
}

/// The errors that LLVM has reported since the last call, if any.
pub(crate) fn reported_errors() -> Result<(), String> {
    let errors = ERRORS.take();
    if errors.is_empty() { Ok(()) } else { Err(errors.join("\n")) }
}

pub(crate) fn target_machine(
    triple: &str,
    cpu: &str,
    features: &str,
    level: OptimizationLevel,
) -> Result<Rc<TargetMachine>, String> {
    thread_local! {
        /// A machine builds its tables when it is first used, which takes a tenth of a small CPU kernel's compile.
        static LAST: RefCell<Option<(String, Rc<TargetMachine>)>> = const { RefCell::new(None) };
    }
    let name = format!("{triple} {cpu} {features} {level:?}");
    let known = LAST.take().filter(|(known, _)| *known == name).map(|(_, machine)| Ok(machine));
    let machine = known.unwrap_or_else(|| new_machine(triple, cpu, features, level).map(Rc::new))?;
    // NVPTX's keeps the names of everything that it has compiled.
    LAST.set((!triple.starts_with("nvptx")).then(|| (name, machine.clone())));
    Ok(machine)
}

fn new_machine(triple: &str, cpu: &str, features: &str, level: OptimizationLevel) -> Result<TargetMachine, String> {
    initialize();
    let unknown = || format!("there is no code generator for {triple}");
    if [triple, cpu, features].iter().any(|name| name.contains('\0')) {
        return Err(unknown());
    }
    let triple = TargetTriple::create(triple);
    let target = Target::from_triple(&triple).map_err(|_| unknown())?;
    target.create_target_machine(&triple, cpu, features, level, RelocMode::PIC, CodeModel::Default).ok_or_else(unknown)
}

/// A module, the machine that it is for, and a place in it to append instructions.
pub(crate) struct Llvm {
    pub module: Module<'static>,
    builder: Builder<'static>,
    machine: Rc<TargetMachine>,
    /// Last, so that it is dropped after what it owns.
    pub context: Context,
}

impl Llvm {
    pub fn new(machine: Rc<TargetMachine>) -> Llvm {
        ERRORS.take();
        let context = Context::create();
        // SAFETY: the handler uses no state but its thread's, and the context outlives the module and the builder.
        let (module, builder) = unsafe {
            LLVMContextSetDiagnosticHandler(context.raw(), Some(record_error), std::ptr::null_mut());
            let module = Module::new(LLVMModuleCreateWithNameInContext(c"kernel".as_ptr(), context.raw()));
            (module, Builder::new(LLVMCreateBuilderInContext(context.raw())))
        };
        module.set_triple(&machine.get_triple());
        module.set_data_layout(&machine.get_target_data().get_data_layout());
        Llvm { module, builder, machine, context }
    }

    /// Adds the definitions in a module's text.
    pub fn include(&self, text: &str) -> Result<(), String> {
        let describe = |error: LLVMString| error.to_string_lossy().into_owned();
        let buffer = MemoryBuffer::create_from_memory_range_copy(text.as_bytes(), "module");
        let parsed = ManuallyDrop::new(self.context.create_module_from_ir(buffer).map_err(describe)?);
        // SAFETY: the module changes owner, and linking consumes it while its context is live.
        self.link(unsafe { Module::new(parsed.as_mut_ptr()) })
    }

    /// Adds the definitions of another module of this context.
    pub fn link(&self, other: Module<'static>) -> Result<(), String> {
        other.set_triple(&self.module.get_triple());
        other.set_data_layout(&self.module.get_data_layout());
        self.module.link_in_module(other).map_err(|error| error.to_string_lossy().into_owned())?;
        // Linking has put inkwell's handler, whose state is now gone, in the place of ours.
        // SAFETY: as in `new`.
        unsafe { LLVMContextSetDiagnosticHandler(self.context.raw(), Some(record_error), std::ptr::null_mut()) };
        Ok(())
    }

    /// Verifies the module, then runs a pipeline in the syntax of `opt -passes`.
    pub fn optimize(&self, passes: &str) -> Result<(), String> {
        self.module
            .verify()
            .map_err(|error| format!("internal error: invalid LLVM IR: {}", error.to_string_lossy()))?;
        let outcome = self.module.run_passes(passes, &self.machine, PassBuilderOptions::create());
        outcome.map_err(|error| error.to_string_lossy().into_owned())?;
        reported_errors()
    }

    pub fn emit(&self, kind: FileType) -> Result<Vec<u8>, String> {
        let buffer = self.machine.write_to_memory_buffer(&self.module, kind);
        reported_errors()?;
        Ok(buffer.map_err(|error| error.to_string_lossy().into_owned())?.as_slice().to_vec())
    }

    pub fn assembly(&self) -> Result<String, String> {
        Ok(String::from_utf8_lossy(&self.emit(FileType::Assembly)?).trim_end_matches('\0').to_owned())
    }

    pub fn text(&self) -> String {
        self.module.print_to_string().to_string_lossy().into_owned()
    }
}
