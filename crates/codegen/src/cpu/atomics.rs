//! Atomics. A locked instruction costs about as much for 16 bytes as for one, so a vector of neighbours is updated in
//! pieces of that size, each by a compare-and-swap.

use kernelc_ir::{AtomicOp, MemoryOrder, OpKind, Scalar};

use super::Cpu;
use crate::llvm::{Int, Opcode, Val};

impl Cpu<'_> {
    /// The operands are all scalars, or all vectors, whose lanes then take effect in order.
    pub(super) fn atomic(&self, kind: &OpKind, operands: &[Val], elem: Scalar) -> Option<Val> {
        let adds_floats = matches!(kind, OpKind::Atomic { op: AtomicOp::FAdd, .. });
        if elem == Scalar::Bool || adds_floats && elem.is_fp8() {
            return None;
        }
        let (ll, pointers, values, mask) = (self.ll, operands[0], operands[1], *operands.last()?);
        let Some(lanes) = values.ty().lanes() else { return self.on_one(kind, operands, elem) };
        let piece = self.widest_swap().min(lanes * elem.bytes());
        let (&OpKind::Atomic { op, order, .. }, true) = (kind, lanes.is_power_of_two() && !elem.is_ptr()) else {
            return self.on_each(kind, operands, elem);
        };

        let (addresses, first) = (ll.to_bits(pointers), ll.extract(pointers, 0));
        let offsets: Vec<Val> = (0..lanes).map(|lane| ll.int(64).constant((lane * elem.bytes()).into())).collect();
        let aligned = ll.op_imm(Opcode::LLVMAnd, ll.to_bits(first), !u64::from(piece - 1));
        let neighbours = ll.op(Opcode::LLVMAdd, ll.splat(aligned, lanes), Val::vector(&offsets));
        let in_line = ll.op(Opcode::LLVMAnd, ll.icmp(Int::LLVMIntEQ, addresses, neighbours), mask);
        let (together, apart, after) = (ll.label(), ll.label(), ll.label());
        ll.branch(ll.apply("llvm.vector.reduce.and", &[in_line]), together, apart);

        ll.enter(together);
        let (count, mut old) = (piece / elem.bytes(), Vec::new());
        // No load gets past a locked instruction, so all the guesses come first.
        let guesses = ll.load(values.ty(), first, piece).volatile(true);
        for start in (0..lanes).step_by(count as usize) {
            let [part, guess] = [values, guesses].map(|whole| ll.shuffle(whole, whole, start..start + count));
            let address = ll.offset(first, ll.i32(start), elem.bytes());
            let before = self.swap_until_done(address, [guess, part], op, elem, order)?;
            old.extend((0..count).map(|lane| ll.extract(before, lane)));
        }
        let (old, first_end) = (ll.pack(&old), ll.jump(after));
        ll.enter(apart);
        let (singly, second_end) = (self.on_each(kind, operands, elem)?, ll.jump(after));
        ll.enter(after);
        let merged = ll.phi(old, first_end);
        merged.add_incoming(singly, second_end);
        Some(merged)
    }

    /// The bytes of the widest compare-and-swap.
    fn widest_swap(&self) -> u32 {
        let target = self.target;
        let is_wide = !target.is_x86() || target.has_feature("cx16") || target.cpu.starts_with("x86-64-v");
        if is_wide { 16 } else { 8 }
    }

    /// A loop over the lanes, which are read from the stack.
    fn on_each(&self, kind: &OpKind, operands: &[Val], elem: Scalar) -> Option<Val> {
        let (ll, ty) = (self.ll, operands[1].ty());
        let (lanes, (&mask, data)) = (ty.lanes()?, operands.split_last()?);
        let spill = |vector: Val| {
            let slot = ll.local(vector.ty(), 8);
            ll.store(slot, vector, 8);
            (slot, vector.ty().elem())
        };
        let slots: Vec<_> = data.iter().copied().chain([ll.resize(mask, 8, false)]).map(spill).collect();
        // A locked instruction waits for those before it, so their cache misses would not overlap.
        (0..lanes).for_each(|lane| self.prefetch(ll.load(ll.pointer(0), ll.offset(slots[0].0, ll.i32(lane), 8), 8), 1));

        let (results, body, after) = (ll.local(ty, 8), ll.label(), ll.label());
        let before = ll.jump(body);
        ll.enter(body);
        let lane = ll.phi(ll.i32(0), before);
        let bytes = |ty: crate::llvm::Ty| if ty.is_pointer() { 8 } else { ty.bits() / 8 };
        let mut scalars: Vec<Val> =
            slots.iter().map(|&(slot, ty)| ll.load(ty, ll.offset(slot, lane, bytes(ty)), 1)).collect();
        let wanted = scalars.last_mut()?;
        *wanted = ll.icmp_imm(Int::LLVMIntNE, *wanted, 0);
        let old = self.on_one(kind, &scalars, elem)?;
        ll.store(ll.offset(results, lane, elem.bytes()), old, 1);
        let next = ll.op_imm(Opcode::LLVMAdd, lane, 1);
        lane.add_incoming(next, ll.branch(ll.icmp_imm(Int::LLVMIntNE, next, lanes.into()), body, after));
        ll.enter(after);
        Some(ll.load(ty, results, 8))
    }

    fn on_one(&self, kind: &OpKind, operands: &[Val], elem: Scalar) -> Option<Val> {
        let (ll, pointer, value) = (self.ll, operands[0], operands[1]);
        ll.when(*operands.last()?, Some(value.ty().zero()), || match *kind {
            OpKind::Atomic { op: op @ AtomicOp::FAdd, order, .. } => {
                let guess = ll.load(value.ty(), pointer, elem.bytes()).volatile(true);
                self.swap_until_done(pointer, [guess, value], op, elem, order)
            }
            OpKind::Atomic { op, order, .. } => {
                Some(ll.reinterpret(ll.atomic(op, pointer, ll.to_bits(value), order, ""), value.ty()))
            }
            OpKind::CompareExchange { order, .. } => Some(ll.compare_exchange(pointer, value, operands[2], order, "")),
            _ => None,
        })
    }

    /// Combines `values` with those at `address`, which is aligned to their size, and gives the old ones. A `guess`
    /// at those that is stale or torn only costs another attempt.
    fn swap_until_done(
        &self,
        address: Val,
        [guess, values]: [Val; 2],
        op: AtomicOp,
        elem: Scalar,
        order: MemoryOrder,
    ) -> Option<Val> {
        let (ll, ty) = (self.ll, values.ty());
        let bits = ll.int(ty.lanes().unwrap_or(1) * elem.bits());
        let guess = ll.bitcast(guess, bits);
        let (attempt, after) = (ll.label(), ll.label());
        let before = ll.jump(attempt);
        ll.enter(attempt);
        let expected = ll.phi(guess, before);
        let old = ll.bitcast(expected, ty);
        let new = match op.combiner() {
            None => values,
            Some(_) if elem.is_float() && elem.bits() == 16 => {
                self.narrow(ll.op(Opcode::LLVMFAdd, self.widen(old, elem), self.widen(values, elem)), elem)
            }
            Some(_) if elem.is_float() => ll.op(Opcode::LLVMFAdd, old, values),
            Some(op) => self.arithmetic.elementwise(&OpKind::Binary(op), &[old, values], elem, elem, ty)?,
        };
        let found = ll.compare_exchange(address, expected, ll.bitcast(new, bits), order, "");
        expected.add_incoming(found, ll.branch(ll.icmp(Int::LLVMIntEQ, found, expected), after, attempt));
        ll.enter(after);
        Some(old)
    }
}
