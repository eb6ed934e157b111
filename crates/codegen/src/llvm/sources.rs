//! Looks back at how a value was made.

// Every call here is safe for one reason: a handle never outlives the `Llvm` that made it.
#![allow(clippy::undocumented_unsafe_blocks)]

use inkwell::llvm_sys::core::*;

use super::{Opcode, Val};

const MOST_STEPS: usize = 64;

enum Step {
    /// A constant, a parameter, an access or float arithmetic.
    Opaque,
    /// A rounding, or pure inline assembly.
    Converts,
    /// Keeps some of its first operand's bits as they are.
    Moves,
    Alters,
    /// Not all of its operands exist yet.
    Unknown,
}

impl Val {
    fn step(self) -> Step {
        use Opcode::*;
        if unsafe { LLVMIsAInstruction(self.0) }.is_null() {
            return Step::Opaque;
        }
        match unsafe { LLVMGetInstructionOpcode(self.0) } {
            LLVMFAdd | LLVMFSub | LLVMFMul | LLVMFPToSI | LLVMFPToUI | LLVMICmp | LLVMFCmp => Step::Opaque,
            LLVMFPTrunc => Step::Converts,
            LLVMBitCast | LLVMTrunc | LLVMExtractElement | LLVMExtractValue => Step::Moves,
            LLVMPHI => Step::Unknown,
            LLVMCall => match unsafe { LLVMIsAInlineAsm(LLVMGetCalledValue(self.0)) } {
                assembly if assembly.is_null() => Step::Alters,
                assembly if unsafe { LLVMGetInlineAsmHasSideEffects(assembly) } != 0 => Step::Opaque,
                _ => Step::Converts,
            },
            _ => Step::Alters,
        }
    }

    /// Whether it may be the result of a conversion with some bits changed.
    pub fn may_alter_a_conversion(self) -> bool {
        let mut pending = vec![(self, false)];
        for _ in 0..MOST_STEPS {
            let Some((value, is_altered)) = pending.pop() else { return false };
            let operand = |index| Val(unsafe { LLVMGetOperand(value.0, index as u32) });
            match value.step() {
                Step::Unknown => return true,
                Step::Converts if is_altered => return true,
                Step::Opaque | Step::Converts => {}
                Step::Moves => pending.push((operand(0), is_altered)),
                Step::Alters => {
                    pending.extend((0..unsafe { LLVMGetNumOperands(value.0) }).map(|index| (operand(index), true)));
                }
            }
        }
        true
    }
}
