//! Shares out a value's users among copies of it.

// Every call here is safe for one reason: the handles come from this `Llvm`'s module, and nothing is removed from it.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::iter::successors;

use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::LLVMValueRef;

use super::{Llvm, Val};

/// A linked list of the C API, which ends with null.
fn list<T>(first: *mut T, next: unsafe extern "C" fn(*mut T) -> *mut T) -> impl Iterator<Item = *mut T> {
    let present = |item: *mut T| (!item.is_null()).then_some(item);
    successors(present(first), move |&item| present(unsafe { next(item) }))
}

fn users(value: LLVMValueRef) -> impl Iterator<Item = LLVMValueRef> {
    list(unsafe { LLVMGetFirstUse(value) }, LLVMGetNextUse).map(|found| unsafe { LLVMGetUser(found) })
}

impl Llvm {
    /// Leaves each scalar result in `function` its first `most` users, and gives each further group a `copy`, if one is made.
    pub fn share_out_users(&self, function: Val, most: usize, copy: impl Fn(Val) -> Option<Val>) {
        let blocks = list(unsafe { LLVMGetFirstBasicBlock(function.0) }, LLVMGetNextBasicBlock);
        let instructions = |block| list(unsafe { LLVMGetFirstInstruction(block) }, LLVMGetNextInstruction);
        let is_popular = |&value: &LLVMValueRef| users(value).nth(most).is_some() && Val(value).ty().is_scalar();
        let popular: Vec<_> = blocks.flat_map(instructions).filter(is_popular).collect();
        for value in popular {
            let mut later = list(value, LLVMGetNextInstruction).skip(1);
            let place = later.find(|&next| unsafe { LLVMIsAPHINode(next) }.is_null()).expect("a block has an end");
            unsafe { LLVMPositionBuilderBefore(self.builder.as_mut_ptr(), place) };
            for group in users(value).skip(most).collect::<Vec<_>>().chunks(most) {
                let Some(own) = copy(Val(value)) else { break };
                for &user in group {
                    let operands = 0..unsafe { LLVMGetNumOperands(user) } as u32;
                    for index in operands.filter(|&index| unsafe { LLVMGetOperand(user, index) } == value) {
                        unsafe { LLVMSetOperand(user, index, own.0) };
                    }
                }
            }
        }
    }
}
