//! Loads, stores and atomics, each as predicated PTX, so that a mask costs no branch.

use kernelc_ir::Scalar::*;
use kernelc_ir::{
    Access, AtomicOp, CachePolicy, Eviction, MemoryOrder, MemoryScope, OpData, OpKind, Scalar, Type, Value,
};

use super::inline_asm::Statement;
use super::{Gpu, SHARED_SPACE};
use crate::llvm::Val;
use crate::translate::{Parts, Table};

/// A register and a constant number of bytes.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub base: Val,
    pub offset: i64,
}

impl Address {
    fn is_shared(self) -> bool {
        !self.base.ty().is_pointer()
    }

    fn space(self) -> &'static str {
        if self.is_shared() { "shared" } else { "global" }
    }

    fn plus(self, bytes: usize) -> Address {
        Address { offset: self.offset + bytes as i64, ..self }
    }
}

/// How a run of bytes divides into instructions.
struct Plan {
    bytes: usize,
    /// What one instruction moves.
    step: usize,
    /// The width of what one register holds.
    bits: u32,
}

impl Plan {
    fn new(ty: Type, align: u32) -> Plan {
        let bytes = ty.bytes() as usize;
        let step = 1 << (bytes | align.max(ty.elem.bytes()) as usize | 16).trailing_zeros();
        Plan { bytes, step, bits: 8 * step.min(ty.elem.bytes().max(4) as usize) as u32 }
    }

    /// The offset and registers of each instruction.
    fn steps<'r>(&self, registers: &'r [Val]) -> impl Iterator<Item = (usize, &'r [Val])> + use<'r> {
        (0..self.bytes).step_by(self.step).zip(registers.chunks(8 * self.step / self.bits as usize))
    }

    fn suffix(&self) -> String {
        match 8 * self.step / self.bits as usize {
            1 => format!("b{}", self.bits),
            count => format!("v{count}.b{}", self.bits),
        }
    }
}

pub(super) fn scope_name(scope: MemoryScope) -> &'static str {
    match scope {
        MemoryScope::Program => "cta",
        MemoryScope::Device => "gpu",
        MemoryScope::System => "sys",
    }
}

impl Gpu<'_> {
    /// A scalar pointer, with a constant step folded into the instruction.
    pub(super) fn address(&self, pointer: Value, values: &Table) -> Address {
        if let Some(step) = self.function.producer(pointer)
            && let OpKind::PtrAdd { scale } = step.kind
            && let Some(index) = self.function.signed_constant(step.operands[1])
            && let Some(offset) = index.checked_mul(scale.into()).filter(|offset| offset.unsigned_abs() < 1 << 30)
        {
            return Address { base: values.single(step.operands[0]), offset };
        }
        Address { base: values.single(pointer), offset: 0 }
    }

    pub(super) fn access(&mut self, op: &OpData, values: &Table) -> Option<Vec<Parts>> {
        let (access, align, loads, mask, data) = match (&op.kind, &op.operands[..]) {
            (&OpKind::VecLoad { access, align }, &[_, mask, other]) => (access, align, true, mask, other),
            (&OpKind::VecStore { access, align }, &[_, value, mask]) => (access, align, false, mask, value),
            _ => return None,
        };
        let (ll, ty) = (self.ll, self.function.ty(data));
        let (plan, address, mask) = (Plan::new(ty, align), self.address(op.operands[0], values), values.single(mask));
        let resized =
            |values: &[Val], bits| values.iter().map(|&value| ll.resize(value, bits, false)).collect::<Parts>();
        // A shared pointer takes 8 bytes in memory, and the narrowest register has 16 bits.
        let (data, width) = match ty.elem {
            Scalar::SHARED_PTR => (resized(&values[data], 64), 32),
            _ => (resized(&self.registers.regroup(&values[data], plan.bits), plan.bits.max(16)), plan.bits),
        };
        let transfer = |(offset, registers)| self.transfer(loads, &plan, access, address.plus(offset), mask, registers);
        let loaded: Parts = plan.steps(&data).flat_map(transfer).collect();
        Some(if loads { vec![self.registers.assemble(&resized(&loaded, width), ty)] } else { Vec::new() })
    }

    /// One `ld` whose registers start as `data`, or one `st` of them.
    fn transfer(&self, loads: bool, plan: &Plan, access: Access, at: Address, mask: Val, data: &[Val]) -> Vec<Val> {
        let (qualifiers, policy) = self.qualifiers(loads, access, at);
        let mut statement = Statement::new(self);
        let registers = match loads {
            true if mask.is_all_ones() => statement.outputs(data.iter().map(|value| value.ty())),
            true => statement.updates(data),
            false => statement.inputs(data),
        };
        let (guard, address, suffix) = (statement.guard(mask), statement.address(at), plan.suffix());
        let policy = policy.map_or(String::new(), |policy| format!(", {}", statement.input(policy)));
        statement.finish(&match loads {
            true => format!("{guard}ld.{qualifiers}.{suffix} {registers}, {address}{policy};"),
            false => format!("{guard}st.{qualifiers}.{suffix} {address}, {registers}{policy};"),
        })
    }

    /// The qualifiers of a load or store, and its L2 policy.
    fn qualifiers(&self, loads: bool, access: Access, address: Address) -> (String, Option<Val>) {
        if access.volatile {
            return (format!("volatile.{}", address.space()), None);
        }
        if address.is_shared() {
            return ("shared".into(), None);
        }
        let cache = match (access.cache, loads) {
            (CachePolicy::Cg, _) => ".cg",
            (CachePolicy::Cs, _) => ".cs",
            (CachePolicy::Ca, true) => ".ca",
            (CachePolicy::Cv, true) => ".cv",
            (CachePolicy::Wb, false) => ".wb",
            (CachePolicy::Wt, false) => ".wt",
            _ => "",
        };
        let priority = match access.eviction {
            Eviction::Normal => return (format!("global{cache}"), None),
            Eviction::First => "evict_first",
            Eviction::Last => "evict_last",
        };
        let create = format!("createpolicy.fractional.L2::{priority}.b64 $0, 1.0;");
        let policy = self.ll.asm(&create, "=l", &[self.ll.int(64)], &[], true)[0];
        // A cache operator and an L1 priority exclude each other.
        let first_level = if cache.is_empty() { &format!(".L1::{priority}") } else { cache };
        (format!("global{first_level}.L2::cache_hint"), Some(policy))
    }

    pub(super) fn atomic(&self, op: &OpData, values: &Table) -> Option<Val> {
        let (ll, kind, elem) = (self.ll, &op.kind, self.function.elem(op.results[0]));
        if elem == Scalar::SHARED_PTR || elem.is_fp8() && matches!(kind, OpKind::Atomic { op: AtomicOp::FAdd, .. }) {
            return None;
        }
        let (at, operands) = (self.address(op.operands[0], values), values.singles(&op.operands[1..]));
        let ((&mask, data), used) = (operands.split_last()?, self.uses[op.results[0]] != 0);
        let (op, order, scope) = match *kind {
            OpKind::Atomic { op, order, scope } => (Some(op), order, scope),
            OpKind::CompareExchange { order, scope } => (None, order, scope),
            _ => return None,
        };
        let Some(operation) = self.atomic_operation(op, elem) else {
            return self.emulated_atomic(op, order, scope, at, data, mask);
        };
        let semantics = match order {
            MemoryOrder::Relaxed => "relaxed",
            MemoryOrder::Acquire => "acquire",
            MemoryOrder::Release => "release",
            MemoryOrder::AcqRel => "acq_rel",
        };
        let name = format!("{semantics}.{}.{}.{operation}", scope_name(scope), at.space());
        let reduces = !used
            && matches!(order, MemoryOrder::Relaxed | MemoryOrder::Release)
            && op.is_some_and(|op| op != AtomicOp::Exchange);
        let mut statement = Statement::new(self);
        let zero = ll.int(elem.bits()).zero();
        let start =
            if reduces { format!("red.{name}") } else { format!("atom.{name} {},", statement.updates(&[zero])) };
        let (guard, address) = (statement.guard(mask), statement.address(at));
        let inputs: Vec<String> = data.iter().map(|&value| statement.input(ll.to_bits(value))).collect();
        let old = statement.finish(&format!("{guard}{start} {address}, {};", inputs.join(", ")));
        Some(ll.reinterpret(old.first().copied().unwrap_or(zero), data[0].ty()))
    }

    /// `None` if the target has no such instruction.
    pub(super) fn add_vector(
        &mut self,
        elem: Scalar,
        scope: MemoryScope,
        op: &OpData,
        values: &Table,
    ) -> Option<Vec<Val>> {
        let operands = values.singles(&op.operands[1..]);
        let (&mask, words) = operands.split_last()?;
        (4 * words.len() as u32 <= self.target.atomic_add_bytes(elem)).then_some(())?;
        let count = if words.len() > 1 { format!(".v{}", words.len()) } else { String::new() };
        if words.len() > 1 {
            self.require_version(81);
        }
        let ty = if elem == F32 { format!("{count}.f32") } else { format!(".noftz{count}.{}x2", elem.name()) };
        let mut statement = Statement::new(self);
        let (guard, address) = (statement.guard(mask), statement.address(self.address(op.operands[0], values)));
        let (scope, inputs) = (scope_name(scope), statement.inputs(words));
        Some(statement.finish(&format!("{guard}red.relaxed.{scope}.global.add{ty} {address}, {inputs};")))
    }

    /// The end of the instruction's name, if there is one. No `op` means compare and swap.
    fn atomic_operation(&self, op: Option<AtomicOp>, elem: Scalar) -> Option<String> {
        let bits = elem.bits();
        let stem = match op {
            None if bits >= 16 => "cas.b",
            Some(AtomicOp::FAdd) if elem == F16 => "add.noftz.f",
            Some(AtomicOp::FAdd) if elem == BF16 && self.target.bf16_arithmetic => "add.noftz.bf",
            None | Some(_) if bits < 32 => return None,
            op => match op? {
                AtomicOp::Add => "add.u",
                AtomicOp::FAdd => "add.f",
                AtomicOp::And => "and.b",
                AtomicOp::Or => "or.b",
                AtomicOp::Xor => "xor.b",
                AtomicOp::MinS => "min.s",
                AtomicOp::MaxS => "max.s",
                AtomicOp::MinU => "min.u",
                AtomicOp::MaxU => "max.u",
                AtomicOp::Exchange => "exch.b",
            },
        };
        Some(format!("{stem}{bits}"))
    }

    /// LLVM makes a compare-and-swap loop of an atomic that has no instruction.
    fn emulated_atomic(
        &self,
        op: Option<AtomicOp>,
        order: MemoryOrder,
        scope: MemoryScope,
        at: Address,
        data: &[Val],
        mask: Val,
    ) -> Option<Val> {
        let (ll, ty) = (self.ll, data[0].ty());
        let scope = match scope {
            MemoryScope::Program => "block",
            MemoryScope::Device => "device",
            MemoryScope::System => "",
        };
        let base = if at.is_shared() { ll.reinterpret(at.base, ll.pointer(SHARED_SPACE)) } else { at.base };
        let pointer = ll.offset(base, ll.int(64).constant(at.offset as u64), 1);
        ll.when(mask, Some(ty.zero()), || {
            Some(match op {
                Some(AtomicOp::FAdd) => ll.atomic(AtomicOp::FAdd, pointer, data[0], order, scope),
                Some(op) => ll.bitcast(ll.atomic(op, pointer, ll.to_bits(data[0]), order, scope), ty),
                None => ll.compare_exchange(pointer, data[0], data[1], order, scope),
            })
        })
    }
}
