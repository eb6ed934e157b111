//! Objects into executable memory, through ORC.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use inkwell::llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy;
use inkwell::llvm_sys::error::{LLVMConsumeError, LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use inkwell::llvm_sys::orc2::lljit::*;
use inkwell::llvm_sys::orc2::*;

/// Runs the programs with linear ids `first..end`. Gives 0, or one more than the index of the `Assert` that failed,
/// counted in the order of [`Function::walk`](kernelc_ir::Function::walk).
pub type CpuEntry =
    unsafe extern "C" fn(arguments: *const u64, grid: *const [u32; 3], first: u64, end: u64, scratch: *mut u8) -> u32;

/// Runs a [`Pause`](kernelc_ir::OpKind::Pause). Gives 0, or a status that the entry then returns at once.
pub type CpuPause = extern "C" fn(count: u64) -> u32;

/// An object from [`compile_cpu`](crate::compile_cpu), in executable memory until this is dropped.
pub struct LoadedObject {
    entry: CpuEntry,
    _session: Session,
}

/// Each object has a session of its own, so that symbols never clash and dropping it frees everything.
struct Session(LLVMOrcLLJITRef);

// SAFETY: ORC's sessions are thread-safe, and this one is only ever disposed of.
unsafe impl Send for Session {}
// SAFETY: as for `Send`.
unsafe impl Sync for Session {}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the session is ours.
        unsafe { LLVMConsumeError(LLVMOrcDisposeLLJIT(self.0)) }
    }
}

/// # Safety
/// `error` is null, or fresh from LLVM.
unsafe fn check(error: LLVMErrorRef) -> Result<(), String> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: this consumes the error and frees its message.
    unsafe {
        let message = LLVMGetErrorMessage(error);
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeErrorMessage(message);
        Err(text)
    }
}

impl LoadedObject {
    pub fn load(object: &[u8], pause: CpuPause) -> Result<LoadedObject, String> {
        crate::llvm::initialize();
        let [symbol, import] = [super::ENTRY, super::PAUSE].map(|name| CString::new(name).expect("the name is plain"));
        let (mut jit, mut libm, mut address) = (null_mut(), null_mut(), 0);
        // SAFETY: the session takes the generator, the definition and the buffer, and the symbol has the type that `compile_cpu` gives it.
        unsafe {
            check(LLVMOrcCreateLLJIT(&mut jit, null_mut()))?;
            let (session, library) = (Session(jit), LLVMOrcLLJITGetMainJITDylib(jit));
            // The process's own symbols are searched too, but need not include libm's.
            let path = c"libm.so.6".as_ptr();
            if check(LLVMOrcCreateDynamicLibrarySearchGeneratorForPath(&mut libm, path, 0, None, null_mut())).is_ok() {
                LLVMOrcJITDylibAddGenerator(library, libm);
            }
            let flags = LLVMJITSymbolFlags {
                GenericFlags: LLVMJITSymbolGenericFlags::LLVMJITSymbolGenericFlagsCallable as u8,
                TargetFlags: 0,
            };
            let mut definition = LLVMOrcCSymbolMapPair {
                Name: LLVMOrcLLJITMangleAndIntern(jit, import.as_ptr()),
                Sym: LLVMJITEvaluatedSymbol { Address: pause as usize as u64, Flags: flags },
            };
            check(LLVMOrcJITDylibDefine(library, LLVMOrcAbsoluteSymbols(&mut definition, 1)))?;
            let buffer =
                LLVMCreateMemoryBufferWithMemoryRangeCopy(object.as_ptr().cast(), object.len(), c"kernel".as_ptr());
            check(LLVMOrcLLJITAddObjectFile(jit, library, buffer))?;
            check(LLVMOrcLLJITLookup(jit, &mut address, symbol.as_ptr()))?;
            Ok(LoadedObject { entry: std::mem::transmute::<usize, CpuEntry>(address as usize), _session: session })
        }
    }

    pub fn entry(&self) -> CpuEntry {
        self.entry
    }
}
