//! Instructions on untyped handles.
//!
//! inkwell has a Rust type for each class of LLVM value, which would make every rule of the translation three rules:
//! for scalars, vectors and pointers. These methods go to its C bindings instead.

// Every call here is safe for one reason: handles come only from the `Llvm` that is given them, and none outlives it.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::ffi::{CString, c_char};

use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::{LLVMBasicBlockRef, LLVMBuilderRef, LLVMContextRef, LLVMTypeRef, LLVMValueRef};
use inkwell::llvm_sys::{LLVMAtomicOrdering, LLVMAtomicRMWBinOp, LLVMInlineAsmDialect, LLVMLinkage, LLVMTypeKind};
pub(crate) use inkwell::llvm_sys::{LLVMIntPredicate as Int, LLVMOpcode as Opcode, LLVMRealPredicate as Float};
use kernelc_ir::{AtomicOp, MemoryOrder};

use super::Llvm;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Val(pub(super) LLVMValueRef);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Ty(LLVMTypeRef);

/// A basic block.
#[derive(Clone, Copy)]
pub(crate) struct Label(LLVMBasicBlockRef);

const UNNAMED: *const c_char = c"".as_ptr();

/// A slice of handles, as the C API takes it. LLVM never writes to one.
fn raw<Handle, Raw>(handles: &[Handle]) -> *mut Raw {
    handles.as_ptr().cast_mut().cast()
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("symbols have no NUL")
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

    pub fn set_calling_convention(self, convention: u32) {
        unsafe { LLVMSetFunctionCallConv(self.0, convention) }
    }

    /// What was bitcast to make this, or else this.
    pub fn before_bitcast(self) -> Val {
        unsafe { if LLVMIsABitCastInst(self.0).is_null() { self } else { Val(LLVMGetOperand(self.0, 0)) } }
    }
}

/// What an attribute describes.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Function,
    Parameter(u32),
}

impl Llvm {
    fn b(&self) -> LLVMBuilderRef {
        self.builder.as_mut_ptr()
    }

    fn c(&self) -> LLVMContextRef {
        self.context.raw()
    }

    pub fn void(&self) -> Ty {
        Ty(unsafe { LLVMVoidTypeInContext(self.c()) })
    }

    pub fn int(&self, bits: u32) -> Ty {
        Ty(unsafe { LLVMIntTypeInContext(self.c(), bits) })
    }

    pub fn f16(&self) -> Ty {
        Ty(unsafe { LLVMHalfTypeInContext(self.c()) })
    }

    pub fn bf16(&self) -> Ty {
        Ty(unsafe { LLVMBFloatTypeInContext(self.c()) })
    }

    pub fn f32(&self) -> Ty {
        Ty(unsafe { LLVMFloatTypeInContext(self.c()) })
    }

    pub fn f64(&self) -> Ty {
        Ty(unsafe { LLVMDoubleTypeInContext(self.c()) })
    }

    pub fn pointer(&self, space: u32) -> Ty {
        Ty(unsafe { LLVMPointerTypeInContext(self.c(), space) })
    }

    pub fn i32(&self, value: u32) -> Val {
        self.int(32).constant(value.into())
    }

    /// The function of this name, declared if it is new.
    pub fn function(&self, name: &str, ty: Ty) -> Val {
        let (module, name) = (self.module.as_mut_ptr(), c_string(name));
        let known = unsafe { LLVMGetNamedFunction(module, name.as_ptr()) };
        Val(if known.is_null() { unsafe { LLVMAddFunction(module, name.as_ptr(), ty.0) } } else { known })
    }

    pub fn external_global(&self, name: &str, ty: Ty, space: u32) -> Val {
        Val(unsafe { LLVMAddGlobalInAddressSpace(self.module.as_mut_ptr(), ty.0, c_string(name).as_ptr(), space) })
    }

    /// The address of a constant C string.
    pub fn string(&self, text: &str, space: u32) -> Val {
        let bytes = Val(unsafe { LLVMConstStringInContext2(self.c(), text.as_ptr().cast(), text.len(), 0) });
        self.constant_global("__text", bytes, space)
    }

    /// The address of a constant table, which the module holds once.
    pub fn table(&self, name: &str, words: &[u32], space: u32) -> Val {
        let known = unsafe { LLVMGetNamedGlobal(self.module.as_mut_ptr(), c_string(name).as_ptr()) };
        if !known.is_null() {
            return Val(known);
        }
        let words: Vec<Val> = words.iter().map(|&word| self.i32(word)).collect();
        let array = Val(unsafe { LLVMConstArray2(self.int(32).0, raw(&words), words.len() as u64) });
        self.constant_global(name, array, space).aligned(4)
    }

    fn constant_global(&self, name: &str, contents: Val, space: u32) -> Val {
        let global = self.external_global(name, contents.ty(), space);
        unsafe {
            LLVMSetInitializer(global.0, contents.0);
            LLVMSetGlobalConstant(global.0, 1);
            LLVMSetLinkage(global.0, LLVMLinkage::LLVMPrivateLinkage);
        }
        global
    }

    fn attach(&self, target: Val, place: Place, attribute: inkwell::llvm_sys::prelude::LLVMAttributeRef) {
        let index = match place {
            Place::Function => u32::MAX,
            Place::Parameter(index) => index + 1,
        };
        unsafe {
            if LLVMIsAFunction(target.0).is_null() {
                LLVMAddCallSiteAttribute(target.0, index, attribute);
            } else {
                LLVMAddAttributeAtIndex(target.0, index, attribute);
            }
        }
    }

    fn attribute_kind(name: &str) -> u32 {
        let kind = unsafe { LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()) };
        assert_ne!(kind, 0, "{name} is an attribute");
        kind
    }

    /// Gives a function or a call one of LLVM's own attributes.
    pub fn attribute(&self, target: Val, place: Place, name: &str, value: u64) {
        self.attach(target, place, unsafe { LLVMCreateEnumAttribute(self.c(), Self::attribute_kind(name), value) });
    }

    pub fn type_attribute(&self, target: Val, place: Place, name: &str, ty: Ty) {
        self.attach(target, place, unsafe { LLVMCreateTypeAttribute(self.c(), Self::attribute_kind(name), ty.0) });
    }

    pub fn string_attribute(&self, target: Val, place: Place, name: &str, value: &str) {
        let (name_length, length) = (name.len() as u32, value.len() as u32);
        let attribute = unsafe {
            LLVMCreateStringAttribute(self.c(), name.as_ptr().cast(), name_length, value.as_ptr().cast(), length)
        };
        self.attach(target, place, attribute);
    }

    /// Attaches a node of constants to an instruction.
    pub fn annotate(&self, instruction: Val, kind: &str, constants: &[Val]) -> Val {
        unsafe {
            let mut items: Vec<_> = constants.iter().map(|constant| LLVMValueAsMetadata(constant.0)).collect();
            let node = LLVMMDNodeInContext2(self.c(), items.as_mut_ptr(), items.len());
            let kind = LLVMGetMDKindIDInContext(self.c(), kind.as_ptr().cast(), kind.len() as u32);
            LLVMSetMetadata(instruction.0, kind, LLVMMetadataAsValue(self.c(), node));
        }
        instruction
    }

    /// Starts the body of `function`.
    pub fn begin(&self, function: Val) {
        self.go_to(Label(unsafe { LLVMAppendBasicBlockInContext(self.c(), function.0, UNNAMED) }));
    }

    /// A new block. [`enter`](Self::enter) places it, so that blocks lie in the order of the source.
    pub fn label(&self) -> Label {
        Label(unsafe { LLVMAppendBasicBlockInContext(self.c(), LLVMGetBasicBlockParent(self.here().0), UNNAMED) })
    }

    pub fn here(&self) -> Label {
        Label(unsafe { LLVMGetInsertBlock(self.b()) })
    }

    fn go_to(&self, label: Label) {
        unsafe { LLVMPositionBuilderAtEnd(self.b(), label.0) }
    }

    /// Places `label` after the current block, and goes on there.
    pub fn enter(&self, label: Label) {
        unsafe { LLVMMoveBasicBlockAfter(label.0, self.here().0) };
        self.go_to(label);
    }

    /// Ends the current block, and returns it.
    pub fn jump(&self, to: Label) -> Label {
        unsafe { LLVMBuildBr(self.b(), to.0) };
        self.here()
    }

    /// Ends the current block, and returns it.
    pub fn branch(&self, condition: Val, if_true: Label, if_false: Label) -> Label {
        unsafe { LLVMBuildCondBr(self.b(), condition.0, if_true.0, if_false.0) };
        self.here()
    }

    pub fn ret(&self, value: Option<Val>) {
        unsafe { value.map_or_else(|| LLVMBuildRetVoid(self.b()), |value| LLVMBuildRet(self.b(), value.0)) };
    }

    /// A phi with its first edge.
    pub fn phi(&self, value: Val, from: Label) -> Val {
        let phi = Val(unsafe { LLVMBuildPhi(self.b(), value.ty().0, UNNAMED) });
        phi.add_incoming(value, from);
        phi
    }

    /// Runs `then` only if `condition` holds. Gives its value, or `otherwise`; both or neither are `None`.
    pub fn when(&self, condition: Val, otherwise: Option<Val>, then: impl FnOnce() -> Option<Val>) -> Option<Val> {
        if condition.is_all_ones() {
            return then();
        }
        let (taken, after) = (self.label(), self.label());
        let before = self.branch(condition, taken, after);
        self.enter(taken);
        let value = then();
        let end = self.jump(after);
        self.enter(after);
        let phi = self.phi(otherwise?, before);
        phi.add_incoming(value?, end);
        Some(phi)
    }

    pub fn op(&self, opcode: Opcode, lhs: Val, rhs: Val) -> Val {
        Val(unsafe { LLVMBuildBinOp(self.b(), opcode, lhs.0, rhs.0, UNNAMED) })
    }

    pub fn op_imm(&self, opcode: Opcode, lhs: Val, bits: u64) -> Val {
        self.op(opcode, lhs, lhs.ty().constant(bits))
    }

    pub fn fneg(&self, value: Val) -> Val {
        Val(unsafe { LLVMBuildFNeg(self.b(), value.0, UNNAMED) })
    }

    pub fn icmp(&self, predicate: Int, lhs: Val, rhs: Val) -> Val {
        Val(unsafe { LLVMBuildICmp(self.b(), predicate, lhs.0, rhs.0, UNNAMED) })
    }

    pub fn icmp_imm(&self, predicate: Int, lhs: Val, bits: u64) -> Val {
        self.icmp(predicate, lhs, lhs.ty().constant(bits))
    }

    pub fn fcmp(&self, predicate: Float, lhs: Val, rhs: Val) -> Val {
        Val(unsafe { LLVMBuildFCmp(self.b(), predicate, lhs.0, rhs.0, UNNAMED) })
    }

    /// A constant condition costs nothing, so neither do guards on constants.
    pub fn select(&self, condition: Val, if_true: Val, if_false: Val) -> Val {
        match () {
            () if condition.is_all_ones() => if_true,
            () if condition.is_zero() => if_false,
            () => Val(unsafe { LLVMBuildSelect(self.b(), condition.0, if_true.0, if_false.0, UNNAMED) }),
        }
    }

    /// A cast to the value's own type is no instruction.
    pub fn cast(&self, opcode: Opcode, value: Val, ty: Ty) -> Val {
        Val(unsafe { LLVMBuildCast(self.b(), opcode, value.0, ty.0, UNNAMED) })
    }

    pub fn bitcast(&self, value: Val, ty: Ty) -> Val {
        if value.ty() == ty { value } else { self.cast(Opcode::LLVMBitCast, value.before_bitcast(), ty) }
    }

    /// The same bits, as integers.
    pub fn to_bits(&self, value: Val) -> Val {
        let ints = value.ty().with_int(value.ty().bits());
        if value.ty().is_pointer() { self.cast(Opcode::LLVMPtrToInt, value, ints) } else { self.bitcast(value, ints) }
    }

    /// Integers, read as `ty`.
    pub fn reinterpret(&self, bits: Val, ty: Ty) -> Val {
        if ty.is_pointer() { self.cast(Opcode::LLVMIntToPtr, bits, ty) } else { self.bitcast(bits, ty) }
    }

    /// Truncates or extends integers.
    pub fn resize(&self, value: Val, bits: u32, signed: bool) -> Val {
        Val(unsafe { LLVMBuildIntCast2(self.b(), value.0, value.ty().with_int(bits).0, signed.into(), UNNAMED) })
    }

    /// A scalar counts as every lane.
    pub fn extract(&self, vector: Val, lane: u32) -> Val {
        if vector.ty().lanes().is_some() { self.extract_at(vector, self.i32(lane)) } else { vector }
    }

    pub fn extract_at(&self, vector: Val, lane: Val) -> Val {
        Val(unsafe { LLVMBuildExtractElement(self.b(), vector.0, lane.0, UNNAMED) })
    }

    pub fn insert(&self, vector: Val, value: Val, lane: u32) -> Val {
        self.insert_at(vector, value, self.i32(lane))
    }

    pub fn insert_at(&self, vector: Val, value: Val, lane: Val) -> Val {
        Val(unsafe { LLVMBuildInsertElement(self.b(), vector.0, value.0, lane.0, UNNAMED) })
    }

    pub fn pack(&self, lanes: &[Val]) -> Val {
        let empty = lanes[0].ty().vector(lanes.len() as u32).poison();
        lanes.iter().zip(0..).fold(empty, |vector, (&value, lane)| self.insert(vector, value, lane))
    }

    pub fn shuffle(&self, first: Val, second: Val, picks: impl IntoIterator<Item = u32>) -> Val {
        let picks = Val::vector(&picks.into_iter().map(|pick| self.i32(pick)).collect::<Vec<_>>());
        Val(unsafe { LLVMBuildShuffleVector(self.b(), first.0, second.0, picks.0, UNNAMED) })
    }

    pub fn splat(&self, scalar: Val, lanes: u32) -> Val {
        let first = self.pack(&[scalar]);
        self.shuffle(first, first.ty().poison(), (0..lanes).map(|_| 0))
    }

    pub fn field(&self, aggregate: Val, index: u32) -> Val {
        Val(unsafe { LLVMBuildExtractValue(self.b(), aggregate.0, index, UNNAMED) })
    }

    /// `pointer` plus `index` × `scale` bytes, wrapping.
    pub fn offset(&self, pointer: Val, index: Val, scale: u32) -> Val {
        let unit = if matches!(scale, 1 | 2 | 4 | 8) { self.int(8 * scale) } else { self.int(8).array(scale) };
        Val(unsafe { LLVMBuildGEP2(self.b(), unit.0, pointer.0, raw(&[index]), 1, UNNAMED) })
    }

    /// Stack space, reserved once at the function's entry.
    pub fn local(&self, ty: Ty, align: u32) -> Val {
        unsafe {
            let entry = LLVMGetEntryBasicBlock(LLVMGetBasicBlockParent(self.here().0));
            let builder = self.context.create_builder();
            LLVMPositionBuilder(builder.as_mut_ptr(), entry, LLVMGetFirstInstruction(entry));
            Val(LLVMBuildAlloca(builder.as_mut_ptr(), ty.0, UNNAMED)).aligned(align)
        }
    }

    pub fn load(&self, ty: Ty, pointer: Val, align: u32) -> Val {
        Val(unsafe { LLVMBuildLoad2(self.b(), ty.0, pointer.0, UNNAMED) }).aligned(align)
    }

    pub fn store(&self, pointer: Val, value: Val, align: u32) -> Val {
        Val(unsafe { LLVMBuildStore(self.b(), value.0, pointer.0) }).aligned(align)
    }

    fn sync_scope(&self, name: &str) -> u32 {
        unsafe { LLVMGetSyncScopeID(self.c(), name.as_ptr().cast(), name.len()) }
    }

    /// Gives the old value. The empty scope is the whole system.
    pub fn atomic(&self, op: AtomicOp, pointer: Val, value: Val, order: MemoryOrder, scope: &str) -> Val {
        use LLVMAtomicRMWBinOp::*;
        let op = match op {
            AtomicOp::Add => LLVMAtomicRMWBinOpAdd,
            AtomicOp::FAdd => LLVMAtomicRMWBinOpFAdd,
            AtomicOp::And => LLVMAtomicRMWBinOpAnd,
            AtomicOp::Or => LLVMAtomicRMWBinOpOr,
            AtomicOp::Xor => LLVMAtomicRMWBinOpXor,
            AtomicOp::MinS => LLVMAtomicRMWBinOpMin,
            AtomicOp::MaxS => LLVMAtomicRMWBinOpMax,
            AtomicOp::MinU => LLVMAtomicRMWBinOpUMin,
            AtomicOp::MaxU => LLVMAtomicRMWBinOpUMax,
            AtomicOp::Exchange => LLVMAtomicRMWBinOpXchg,
        };
        let (order, scope) = (ordering(order), self.sync_scope(scope));
        Val(unsafe { LLVMBuildAtomicRMWSyncScope(self.b(), op, pointer.0, value.0, order, scope) })
    }

    /// Compares bits, and gives the old value.
    pub fn compare_exchange(&self, pointer: Val, expected: Val, desired: Val, order: MemoryOrder, scope: &str) -> Val {
        let acquires = matches!(order, MemoryOrder::Acquire | MemoryOrder::AcqRel);
        let failure = ordering(if acquires { MemoryOrder::Acquire } else { MemoryOrder::Relaxed });
        let (old, new, scope) = (self.to_bits(expected).0, self.to_bits(desired).0, self.sync_scope(scope));
        let pair =
            unsafe { LLVMBuildAtomicCmpXchgSyncScope(self.b(), pointer.0, old, new, ordering(order), failure, scope) };
        self.reinterpret(self.field(Val(pair), 0), expected.ty())
    }

    fn call_as(&self, ty: Ty, callee: LLVMValueRef, arguments: &[Val]) -> Val {
        Val(unsafe { LLVMBuildCall2(self.b(), ty.0, callee, raw(arguments), arguments.len() as u32, UNNAMED) })
    }

    pub fn call(&self, function: Val, arguments: &[Val]) -> Val {
        self.call_as(function.global_type(), function.0, arguments)
    }

    /// Calls the external function whose parameters are like `arguments`.
    pub fn call_external(&self, name: &str, result: Ty, arguments: &[Val]) -> Val {
        let ty = result.function(&types_of(arguments), false);
        self.call_as(ty, self.function(name, ty).0, arguments)
    }

    /// Whether `function` takes these arguments and gives this result.
    pub fn has_signature(&self, function: Val, result: Ty, arguments: &[Val]) -> bool {
        function.global_type() == result.function(&types_of(arguments), false)
    }

    pub fn intrinsic(&self, name: &str, overloads: &[Ty], arguments: &[Val]) -> Val {
        let id = unsafe { LLVMLookupIntrinsicID(name.as_ptr().cast(), name.len()) };
        assert_ne!(id, 0, "{name} is an intrinsic");
        let function =
            unsafe { LLVMGetIntrinsicDeclaration(self.module.as_mut_ptr(), id, raw(overloads), overloads.len()) };
        self.call(Val(function), arguments)
    }

    /// An intrinsic that is overloaded on the type of its first argument alone.
    pub fn apply(&self, name: &str, arguments: &[Val]) -> Val {
        self.intrinsic(name, &[arguments[0].ty()], arguments)
    }

    /// Inline assembly. Unless it is pure, it keeps its place among memory accesses and other impure assembly.
    pub fn asm(&self, text: &str, constraints: &str, results: &[Ty], arguments: &[Val], pure: bool) -> Vec<Val> {
        let result = match results {
            [] => self.void(),
            [only] => *only,
            _ => Ty(unsafe { LLVMStructTypeInContext(self.c(), raw(results), results.len() as u32, 0) }),
        };
        let ty = result.function(&types_of(arguments), false);
        let callee = unsafe {
            let (text, length) = (text.as_ptr().cast(), text.len());
            let (constraints, count) = (constraints.as_ptr().cast(), constraints.len());
            let dialect = LLVMInlineAsmDialect::LLVMInlineAsmDialectATT;
            LLVMGetInlineAsm(ty.0, text, length, constraints, count, (!pure).into(), 0, dialect, 0)
        };
        let call = self.call_as(ty, callee, arguments);
        let attributes: &[&str] =
            if pure { &["nounwind", "willreturn", "memory"] } else { &["nounwind", "convergent"] };
        for name in attributes {
            self.attribute(call, Place::Function, name, 0);
        }
        if results.len() == 1 {
            vec![call]
        } else {
            (0..results.len() as u32).map(|index| self.field(call, index)).collect()
        }
    }
}

fn types_of(values: &[Val]) -> Vec<Ty> {
    values.iter().map(|value| value.ty()).collect()
}

fn ordering(order: MemoryOrder) -> LLVMAtomicOrdering {
    match order {
        MemoryOrder::Relaxed => LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic,
        MemoryOrder::Acquire => LLVMAtomicOrdering::LLVMAtomicOrderingAcquire,
        MemoryOrder::Release => LLVMAtomicOrdering::LLVMAtomicOrderingRelease,
        MemoryOrder::AcqRel => LLVMAtomicOrdering::LLVMAtomicOrderingAcquireRelease,
    }
}
