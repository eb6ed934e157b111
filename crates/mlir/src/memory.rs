//! Pointers, and accesses through them.

use kernelc_ir::{AtomicOp, CastOp, OpData, OpKind, Scalar, Value};

use crate::emit::{Val, enumerator, list, quoted, scalar_type, type_of, types_of};
use crate::export::Exporter;

const MEMREF_ATOMICS: &str =
    "addf addi andi assign maximumf maxnumf maxs maxu minimumf minnumf mins minu mulf muli ori xori";
const LLVM_ATOMICS: &str = "assign addi subi andi nand ori xori maxs mins maxu minu addf";
const SEQUENTIALLY_CONSISTENT: &str = "7 : i64";

impl<'c> Exporter<'c> {
    fn element(&self, pointer: Value) -> Scalar {
        self.pointers.array(pointer).map_or(Scalar::I8, |array| array.elem)
    }

    pub fn memory_type(&self, source: Value) -> String {
        format!("memref<?x{}>", scalar_type(self.element(source)))
    }

    fn base_address(&self, memory: Val<'c>) -> Val<'c> {
        self.op("arith.index_cast", &[self.op("memref.extract_aligned_pointer_as_index", &[memory], "index")], "i64")
    }

    /// Records the memory of a parameter or `Alloc`, and gives the pointer to its start.
    pub fn start_of(&self, source: Value, memory: Val<'c>) -> Val<'c> {
        self.memories.borrow_mut()[source] = Some(memory);
        if self.pointers.array(source).is_some() { self.constant(0, "i64") } else { self.base_address(memory) }
    }

    pub fn allocate(&self, source: Value, bytes: u32) -> Val<'c> {
        let length = self.index(bytes.div_ceil(self.element(source).bytes()));
        let attributes = [("operandSegmentSizes", "array<i32: 1, 0>"), ("alignment", "16 : i64")];
        self.start_of(source, self.with("memref.alloc", &[length], &self.memory_type(source), &attributes))
    }

    /// The `memref` that `pointer` indexes, unless it is an address.
    pub fn memory(&self, pointer: Value) -> Option<Val<'c>> {
        self.memories.borrow()[self.pointers.array(pointer).filter(|_| self.f.elem(pointer).is_ptr())?.source]
    }

    /// An `element` of `value`, as an address if it is a pointer.
    pub fn address(&self, value: Value, element: Val<'c>) -> Val<'c> {
        self.memory(value).map_or(element, |memory| {
            let bytes = self.like("arith.muli", &[element, self.constant(self.element(value).bytes(), "i64")]);
            self.like("arith.addi", &[self.base_address(memory), bytes])
        })
    }

    pub fn advance(&self, op: &OpData, pointer: Val<'c>, offset: Val<'c>, scale: u32) -> Val<'c> {
        let unit = self.element(op.operands[0]).bytes();
        let offset = self.cast(CastOp::Sext, offset, Scalar::I32, Scalar::I64);
        let step = match self.f.signed_constant(op.operands[1]) {
            Some(offset) => self.constant(offset.wrapping_mul(scale.into()) / i64::from(unit), "i64"),
            None if scale == unit => offset,
            None => self.like("arith.muli", &[offset, self.constant(scale / unit, "i64")]),
        };
        self.like("arith.addi", &[pointer, step])
    }

    pub fn access(&self, op: &OpData) -> Vec<Val<'c>> {
        let mask = if matches!(op.kind, OpKind::Load(_)) { 1 } else { op.operands.len() - 1 };
        let guarded = |scalars: &[Val<'c>], otherwise: &[Val<'c>]| match self.f.constant(op.operands[mask]) {
            Some(1) => self.access_one(op, scalars),
            _ => self.when(scalars[mask], otherwise, || self.access_one(op, scalars)),
        };
        if let OpKind::Load(_) = op.kind {
            return vec![self.map(op, |scalars| guarded(scalars, &scalars[2..])[0])];
        }
        let zeros: Vec<Val> = op.results.iter().map(|&result| self.bits(self.f.elem(result), 0)).collect();
        self.for_elements(op, &op.results, |scalars| guarded(scalars, &zeros))
    }

    fn access_one(&self, op: &OpData, scalars: &[Val<'c>]) -> Vec<Val<'c>> {
        let data = scalars[if matches!(op.kind, OpKind::Load(_)) { 2 } else { 1 }];
        let ty = &type_of(data);
        let results = if op.results.is_empty() { Vec::new() } else { vec![ty.clone()] };
        let emit = |name, operands: &[Val<'c>], attributes: &[_]| {
            self.append(name, operands, &results, attributes, Vec::new())
        };
        let adds_fp8 = matches!(op.kind, OpKind::Atomic { op: AtomicOp::FAdd, .. }) && ty == "i8";
        if adds_fp8 {
            return vec![self.refuse(op, "an atomic sum of 8-bit floats", ty)];
        }
        if let Some(memory) = self.memory(op.operands[0]) {
            let index = self.op("arith.index_cast", &scalars[..1], "index");
            return match op.kind {
                OpKind::Load(_) => emit("memref.load", &[memory, index], &[]),
                OpKind::Atomic { op, .. } => emit(
                    "memref.atomic_rmw",
                    &[data, memory, index],
                    &[("kind", &enumerator(MEMREF_ATOMICS, atomic_name(op)))],
                ),
                _ => emit("memref.store", &[data, memory, index], &[]),
            };
        }
        let pointer = self.op("llvm.inttoptr", &scalars[..1], "!llvm.ptr");
        let volatility = |volatile: bool| &[("volatile_", "unit")][..usize::from(volatile)];
        match op.kind {
            OpKind::Load(access) => emit("llvm.load", &[pointer], volatility(access.volatile)),
            OpKind::Store(access) => emit("llvm.store", &[data, pointer], volatility(access.volatile)),
            OpKind::Atomic { op, .. } => {
                let kind = enumerator(LLVM_ATOMICS, atomic_name(op));
                let attributes = [("bin_op", &*kind), ("ordering", SEQUENTIALLY_CONSISTENT)];
                let update = |operands: &[Val<'c>]| self.with("llvm.atomicrmw", operands, ty, &attributes);
                vec![self.outlined(atomic_name(op), &[pointer, data], update)]
            }
            _ => {
                let elem = self.f.elem(op.results[0]);
                let int = Scalar::int(elem.bits()).expect("every width has an integer");
                let [expected, desired] = [1, 2].map(|index| self.cast(CastOp::Bitcast, scalars[index], elem, int));
                let old = self.outlined("compare_exchange", &[pointer, expected, desired], |operands| {
                    let orders = ["success_ordering", "failure_ordering"].map(|name| (name, SEQUENTIALLY_CONSISTENT));
                    let pair = self.with("llvm.cmpxchg", operands, &format!("!llvm.struct<({int}, i1)>"), &orders);
                    self.with("llvm.extractvalue", &[pair], int.name(), &[("position", "array<i64: 0>")])
                });
                vec![self.cast(CastOp::Bitcast, old, int, elem)]
            }
        }
    }

    /// Calls a function with this body, whose result is like its last argument. MLIR's deallocation refuses a function
    /// that holds the `llvm` dialect's atomics itself.
    fn outlined(&self, action: &str, arguments: &[Val<'c>], body: impl FnOnce(&[Val<'c>]) -> Val<'c>) -> Val<'c> {
        let parameters = types_of(arguments);
        let result = &parameters[parameters.len() - 1];
        let name = format!("__atomic_{action}_{result}_at");
        self.helpers.borrow_mut().entry(name.clone()).or_insert_with(|| {
            let ty = format!("!llvm.func<{result} ({})>", list(&parameters));
            let attributes = [("sym_name", &*quoted(&name)), ("function_type", &ty)];
            let body = self.region(&parameters, "llvm.return", |arguments| vec![body(arguments)]);
            self.operation("llvm.func", &[], &[], &attributes, vec![body])
        });
        let counts = format!("array<i32: {}, 0>", arguments.len());
        let attributes =
            [("callee", &*format!("@{name}")), ("operandSegmentSizes", &counts), ("op_bundle_sizes", "array<i32>")];
        self.with("llvm.call", arguments, result, &attributes)
    }
}

fn atomic_name(op: AtomicOp) -> &'static str {
    match op {
        AtomicOp::Add => "addi",
        AtomicOp::FAdd => "addf",
        AtomicOp::And => "andi",
        AtomicOp::Or => "ori",
        AtomicOp::Xor => "xori",
        AtomicOp::MinS => "mins",
        AtomicOp::MaxS => "maxs",
        AtomicOp::MinU => "minu",
        AtomicOp::MaxU => "maxu",
        AtomicOp::Exchange => "assign",
    }
}
