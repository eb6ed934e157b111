//! LLVM's values, types and blocks as untyped handles.

// Every call here is safe for one reason: a handle never outlives the `Llvm` that made it.
#![allow(clippy::undocumented_unsafe_blocks)]

use inkwell::llvm_sys::LLVMTypeKind;
use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::{LLVMBasicBlockRef, LLVMTypeRef, LLVMValueRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Val(pub(super) LLVMValueRef);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Ty(pub(super) LLVMTypeRef);

/// A basic block.
#[derive(Clone, Copy)]
pub(crate) struct Label(pub(super) LLVMBasicBlockRef);

/// A slice of handles, as the C API takes it. LLVM never writes to one.
pub(super) fn raw<Handle, Raw>(handles: &[Handle]) -> *mut Raw {
    handles.as_ptr().cast_mut().cast()
}

impl Ty {
    fn kind(self) -> LLVMTypeKind {
        unsafe { LLVMGetTypeKind(self.0) }
    }

    /// `None` for a scalar.
    pub fn lanes(self) -> Option<u32> {
        (self.kind() == LLVMTypeKind::LLVMVectorTypeKind).then(|| unsafe { LLVMGetVectorSize(self.0) })
    }

    pub fn elem(self) -> Ty {
        if self.lanes().is_some() { Ty(unsafe { LLVMGetElementType(self.0) }) } else { self }
    }

    pub fn vector(self, lanes: u32) -> Ty {
        Ty(unsafe { LLVMVectorType(self.0, lanes) })
    }

    pub fn array(self, length: u32) -> Ty {
        Ty(unsafe { LLVMArrayType2(self.0, length.into()) })
    }

    /// A scalar or vector of `elem`, as this is.
    pub fn with_elem(self, elem: Ty) -> Ty {
        self.lanes().map_or(elem, |lanes| elem.vector(lanes))
    }

    /// Neither a vector nor an aggregate.
    pub fn is_scalar(self) -> bool {
        use LLVMTypeKind::*;
        !matches!(self.kind(), LLVMVectorTypeKind | LLVMStructTypeKind | LLVMArrayTypeKind)
    }

    pub fn is_pointer(self) -> bool {
        self.elem().kind() == LLVMTypeKind::LLVMPointerTypeKind
    }

    /// The width of an element.
    pub fn bits(self) -> u32 {
        match self.elem().kind() {
            LLVMTypeKind::LLVMIntegerTypeKind => unsafe { LLVMGetIntTypeWidth(self.elem().0) },
            LLVMTypeKind::LLVMHalfTypeKind | LLVMTypeKind::LLVMBFloatTypeKind => 16,
            LLVMTypeKind::LLVMFloatTypeKind => 32,
            _ => 64,
        }
    }

    /// Integers of this many bits, in as many lanes as this has.
    pub fn with_int(self, bits: u32) -> Ty {
        self.with_elem(Ty(unsafe { LLVMIntTypeInContext(LLVMGetTypeContext(self.0), bits) }))
    }

    pub fn poison(self) -> Val {
        Val(unsafe { LLVMGetPoison(self.0) })
    }

    pub fn zero(self) -> Val {
        Val(unsafe { LLVMConstNull(self.0) })
    }

    /// These bits in every lane.
    pub fn constant(self, bits: u64) -> Val {
        let (elem, width) = (self.elem(), self.bits());
        let int = unsafe { LLVMConstInt(elem.with_int(width).0, bits & u64::MAX >> 64u32.saturating_sub(width), 0) };
        let scalar =
            unsafe { if elem.is_pointer() { LLVMConstIntToPtr(int, elem.0) } else { LLVMConstBitCast(int, elem.0) } };
        self.lanes().map_or(Val(scalar), |lanes| Val::vector(&vec![Val(scalar); lanes as usize]))
    }

    pub fn float(self, value: f64) -> Val {
        let scalar = Val(unsafe { LLVMConstReal(self.elem().0, value) });
        self.lanes().map_or(scalar, |lanes| Val::vector(&vec![scalar; lanes as usize]))
    }

    /// The type of a function that returns this.
    pub fn function(self, parameters: &[Ty], variadic: bool) -> Ty {
        Ty(unsafe { LLVMFunctionType(self.0, raw(parameters), parameters.len() as u32, variadic.into()) })
    }
}

impl Val {
    pub fn from_raw(value: LLVMValueRef) -> Val {
        Val(value)
    }

    /// A vector of constants.
    pub fn vector(lanes: &[Val]) -> Val {
        Val(unsafe { LLVMConstVector(raw(lanes), lanes.len() as u32) })
    }

    pub fn ty(self) -> Ty {
        Ty(unsafe { LLVMTypeOf(self.0) })
    }

    /// The type of a function or of what a global holds.
    pub fn global_type(self) -> Ty {
        Ty(unsafe { LLVMGlobalGetValueType(self.0) })
    }

    pub fn is_constant(self) -> bool {
        unsafe { LLVMIsConstant(self.0) != 0 }
    }

    /// Whether an integer is a constant with every bit set.
    pub fn is_all_ones(self) -> bool {
        self.is_constant() && self.0 == unsafe { LLVMConstAllOnes(self.ty().0) }
    }

    pub fn is_zero(self) -> bool {
        self.is_constant() && self == self.ty().zero()
    }

    pub fn parameter(self, index: u32) -> Val {
        Val(unsafe { LLVMGetParam(self.0, index) })
    }

    pub fn aligned(self, bytes: u32) -> Val {
        unsafe { LLVMSetAlignment(self.0, bytes) };
        self
    }

    pub fn volatile(self, volatile: bool) -> Val {
        unsafe { LLVMSetVolatile(self.0, volatile.into()) };
        self
    }

    /// Adds fast-math flags, unless the operation was folded away.
    pub fn with_flags(self, flags: u32) -> Val {
        unsafe {
            if !LLVMIsAInstruction(self.0).is_null() && LLVMCanValueUseFastMathFlags(self.0) != 0 {
                LLVMSetFastMathFlags(self.0, flags);
            }
        }
        self
    }

    /// Tells a phi its value on the edge from `label`.
    pub fn add_incoming(self, value: Val, label: Label) {
        unsafe { LLVMAddIncoming(self.0, raw(&[value]), raw(&[label]), 1) }
    }

    /// Makes stack space hold this many of its type.
    pub fn set_local_count(self, count: Val) {
        unsafe { LLVMSetOperand(self.0, 0, count.0) }
    }

    pub fn set_calling_convention(self, convention: u32) {
        unsafe { LLVMSetFunctionCallConv(self.0, convention) }
    }

    /// What was bitcast to make this, or else this.
    pub fn before_bitcast(self) -> Val {
        unsafe { if LLVMIsABitCastInst(self.0).is_null() { self } else { Val(LLVMGetOperand(self.0, 0)) } }
    }
}
