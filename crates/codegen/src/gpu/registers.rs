//! How values lie in PTX registers.
//!
//! A vector is a list of registers and never an LLVM vector, which the back end would have to take apart again. Lanes
//! of 8 or 16 bits are packed, low lane first, into integers of up to 32 bits; any other lane has a register of its
//! own. Taking a register apart and putting it together again cancel here, so that neither reaches the PTX.

use kernelc_ir::{Scalar, Space, Type};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::GLOBAL_SPACE;
use crate::llvm::{Llvm, Opcode, Ty, Val};
use crate::translate::Parts;

pub(super) struct Registers<'a> {
    ll: &'a Llvm,
    /// For a half that was split off: the whole, and which half it is.
    wholes: FxHashMap<Val, (Val, usize)>,
    /// For a whole that was joined: its halves.
    halves: FxHashMap<Val, [Val; 2]>,
    /// The results of conversions to two 8-bit floats.
    byte_pairs: FxHashSet<Val>,
}

/// The width of the integers that a vector is packed into, if it is.
pub(super) fn packed_bits(ty: Type) -> Option<u32> {
    let (bits, lanes) = (ty.elem.bits(), ty.shape.count());
    (matches!(bits, 8 | 16) && lanes > 1).then_some(if (bits, lanes) == (8, 2) { 16 } else { 32 })
}

impl<'a> Registers<'a> {
    pub fn new(ll: &'a Llvm) -> Registers<'a> {
        Registers { ll, wholes: FxHashMap::default(), halves: FxHashMap::default(), byte_pairs: FxHashSet::default() }
    }

    /// ptxas fuses such a conversion with a `mov` that joins it, and leaves its other uses undefined. So they are
    /// joined in another way.
    pub fn note_byte_pairs(&mut self, pairs: &[Val]) {
        self.byte_pairs.extend(pairs);
    }

    pub fn scalar(&self, elem: Scalar) -> Ty {
        match elem {
            Scalar::F16 => self.ll.f16(),
            Scalar::BF16 => self.ll.bf16(),
            Scalar::F32 => self.ll.f32(),
            Scalar::F64 => self.ll.f64(),
            Scalar::Ptr(Space::Global) => self.ll.pointer(GLOBAL_SPACE),
            Scalar::Ptr(Space::Shared) => self.ll.int(32),
            _ => self.ll.int(elem.bits()),
        }
    }

    /// The register that a lane was split off, and which half of it the lane is.
    pub fn origin(&self, lane: Val) -> Option<(Val, usize)> {
        self.wholes.get(&self.ll.to_bits(lane)).copied()
    }

    fn half(&mut self, whole: Val, index: usize) -> Val {
        if let Some(halves) = self.halves.get(&whole) {
            return halves[index];
        }
        let (ll, bits) = (self.ll, whole.ty().bits() / 2);
        let half = match index {
            _ if bits == 16 && !whole.is_constant() => {
                ll.extract(ll.bitcast(whole, ll.int(16).vector(2)), index as u32)
            }
            0 => ll.resize(whole, bits, false),
            _ => ll.resize(ll.op_imm(Opcode::LLVMLShr, whole, bits.into()), bits, false),
        };
        if !half.is_constant() {
            self.wholes.insert(half, (whole, index));
        }
        half
    }

    fn join(&mut self, low: Val, high: Val) -> Val {
        if let (Some(&(whole, 0)), Some(&(other, 1))) = (self.wholes.get(&low), self.wholes.get(&high))
            && whole == other
        {
            return whole;
        }
        let (ll, bits) = (self.ll, low.ty().bits());
        // Fusing a conversion with the `mov`, ptxas loses any `and` that stands between them, or never ends.
        let is_fragile = |half: Val| self.byte_pairs.contains(&half) || bits == 16 && half.may_alter_a_conversion();
        let whole = if is_fragile(low) || is_fragile(high) {
            let text = "{ .reg .b32 l, h; cvt.u32.u16 l, $1; cvt.u32.u16 h, $2; prmt.b32 $0, l, h, 0x5410; }";
            ll.asm(text, "=r,h,h", &[ll.int(32)], &[low, high], true)[0]
        } else if bits == 16 && !(low.is_constant() && high.is_constant()) {
            ll.bitcast(ll.pack(&[low, high]), ll.int(32))
        } else {
            let [low, high] = [low, high].map(|half| ll.resize(half, 2 * bits, false));
            ll.op(Opcode::LLVMOr, low, ll.op_imm(Opcode::LLVMShl, high, bits.into()))
        };
        if !whole.is_constant() {
            self.halves.insert(whole, [low, high]);
        }
        whole
    }

    /// The bits of `values` as integers of another width, low bits first, padded with zeros.
    pub fn regroup(&mut self, values: &[Val], bits: u32) -> Vec<Val> {
        let mut values: Vec<Val> = values.iter().map(|&value| self.ll.to_bits(value)).collect();
        while values[0].ty().bits() > bits {
            values = values.iter().flat_map(|&whole| [0, 1].map(|index| self.half(whole, index))).collect();
        }
        while values[0].ty().bits() < bits {
            let zero = values[0].ty().zero();
            values = values.chunks(2).map(|pair| self.join(pair[0], *pair.get(1).unwrap_or(&zero))).collect();
        }
        values
    }

    /// The value of type `ty` whose bits come first in `values`.
    pub fn assemble(&mut self, values: &[Val], ty: Type) -> Parts {
        let (scalar, lanes) = (self.scalar(ty.elem), ty.shape.count() as u32);
        match packed_bits(ty) {
            Some(bits) => self.regroup(values, bits)[..(lanes * scalar.bits()).div_ceil(bits) as usize].into(),
            None => {
                let ints = self.regroup(values, scalar.bits());
                ints[..lanes as usize].iter().map(|&bits| self.ll.reinterpret(bits, scalar)).collect()
            }
        }
    }

    /// `None` for bools, which have no place in a register's bits.
    pub fn bitcast(&mut self, parts: &[Val], from: Type, to: Type) -> Option<Parts> {
        (from.elem != Scalar::Bool && to.elem != Scalar::Bool).then(|| self.assemble(parts, to))
    }

    pub fn lane(&mut self, parts: &[Val], ty: Type, lane: u32) -> Val {
        let Some(bits) = packed_bits(ty) else { return parts[lane as usize] };
        let mut lanes = bits / ty.elem.bits();
        let mut value = parts[(lane / lanes) as usize];
        while lanes > 1 {
            lanes /= 2;
            value = self.half(value, usize::from(lane & lanes != 0));
        }
        self.ll.bitcast(value, self.scalar(ty.elem))
    }

    pub fn lanes(&mut self, parts: &[Val], ty: Type) -> Vec<Val> {
        if packed_bits(ty).is_none() {
            return parts.to_vec();
        }
        let ints = self.regroup(parts, ty.elem.bits());
        ints[..ty.shape.count() as usize].iter().map(|&bits| self.ll.bitcast(bits, self.scalar(ty.elem))).collect()
    }

    pub fn pack(&mut self, lanes: &[Val], ty: Type) -> Parts {
        match lanes {
            [only] => smallvec![*only],
            _ => packed_bits(ty).map_or_else(|| lanes.into(), |bits| self.regroup(lanes, bits).into()),
        }
    }
}
