//! Instructions on untyped handles.
//!
//! inkwell has a Rust type for each class of LLVM value, which would make every rule of the translation three rules:
//! for scalars, vectors and pointers. These methods go to its C bindings instead.

// Every call here is safe for one reason: handles come only from the `Llvm` that is given them, and none outlives it.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::ffi::{CString, c_char};

use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::{LLVMBuilderRef, LLVMContextRef, LLVMValueRef};
use inkwell::llvm_sys::{LLVMAtomicOrdering, LLVMAtomicRMWBinOp, LLVMInlineAsmDialect, LLVMLinkage};
pub(crate) use inkwell::llvm_sys::{LLVMIntPredicate as Int, LLVMOpcode as Opcode, LLVMRealPredicate as Float};
use kernelc_ir::{AtomicOp, MemoryOrder};

use super::Llvm;
use super::handles::{Label, Ty, Val, raw};

const UNNAMED: *const c_char = c"".as_ptr();

fn c_string(text: &str) -> CString {
    CString::new(text).expect("symbols have no NUL")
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

    pub fn make_private(&self, global: Val) {
        unsafe { LLVMSetLinkage(global.0, LLVMLinkage::LLVMPrivateLinkage) };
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
        }
        self.make_private(global);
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

    /// Goes on at the end of a block that has been placed.
    pub fn go_to(&self, label: Label) {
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

    /// Runs `first` if `condition` holds and otherwise `second`, and gives its value.
    pub fn either(&self, condition: Val, first: impl FnOnce() -> Val, second: impl FnOnce() -> Val) -> Val {
        let (taken, other, after) = (self.label(), self.label(), self.label());
        self.branch(condition, taken, other);
        self.enter(taken);
        let (if_true, first_end) = (first(), self.jump(after));
        self.enter(other);
        let (if_false, second_end) = (second(), self.jump(after));
        self.enter(after);
        let merged = self.phi(if_true, first_end);
        merged.add_incoming(if_false, second_end);
        merged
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
