//! Writes tiles to shared memory and reads them back, in any layout.

use kernelc_ir::layout::{Layout, LinearMap, Placement, SharedAccess, subsets_of};
use kernelc_ir::{Access, BinaryOp, GpuOp, OpKind, Scalar, Shape, Value};

use super::words::storage;
use super::{Emitter, Registers, group};
use crate::gpu::barriers::{Touch, TouchKind};

#[derive(Clone)]
pub(in crate::gpu) struct SharedTile {
    /// The `Alloc` that barriers and lifetimes are tracked by.
    pub buffer: Value,
    pub base: Value,
    pub placement: Placement,
    pub elem: Scalar,
}

impl SharedTile {
    pub fn write(&self) -> Touch {
        Touch::shared(self.buffer, TouchKind::Write)
    }

    pub fn read(&self) -> Touch {
        Touch::shared(self.buffer, TouchKind::Read)
    }
}

impl Emitter {
    pub fn shared_tile(&mut self, placement: Placement, elem: Scalar) -> SharedTile {
        let buffer = self.op(OpKind::Alloc { bytes: placement.bytes() }, &[], Scalar::SHARED_PTR);
        SharedTile { buffer, base: buffer, placement, elem }
    }

    /// Writes `tile` with its axes in `order` and no swizzle.
    pub fn spill(&mut self, tile: &Registers, shape: Shape, order: &[usize]) -> SharedTile {
        let shared = self.shared_tile(Placement::dense(shape, order, storage(tile.elem).bytes()), tile.elem);
        self.touch(vec![shared.write()]);
        self.write_shared(&shared, tile, tile.layout.registers, 0);
        self.touch(vec![shared.read()]);
        shared
    }

    /// The address of the position that `positions` gives this thread, combined with `position`.
    pub fn shared_address(&mut self, shared: &SharedTile, positions: &LinearMap, position: u32) -> Value {
        let offsets = positions.then(&shared.placement.offsets);
        let (varying, constant) = (self.of_thread(&offsets), shared.placement.offsets.apply(position));
        // Only the bits that also vary between threads need an instruction: the others go into the immediate.
        let varying = self.binary_imm(BinaryOp::Xor, varying, (constant & offsets.support()).into());
        let address = self.ptr_add(shared.base, varying, 1);
        self.ptr_add_bytes(address, (constant & !offsets.support()).into())
    }

    /// Writes the registers that `bits` reach from `first`. Of threads that hold copies, only one writes. The caller
    /// announces the write.
    pub fn write_shared(&mut self, shared: &SharedTile, tile: &Registers, bits: u32, first: u32) {
        let layout = Layout { registers: bits, ..tile.layout.clone() };
        let access = shared.placement.access(&layout, &[], self.target.hopper && layout.copies() == 0);
        let owner = self.is_owner(&layout);
        for position in instructions(&access, bits, first) {
            if group(position, &access.registers).all(|position| tile.get(position).is_none()) {
                continue;
            }
            let elements = self.gather(tile, position, &access.registers);
            let stored: Vec<Value> = elements.into_iter().map(|element| self.encode(element)).collect();
            let address = self.shared_address(shared, &access.addresses, position);
            if let Some(transpose) = access.matrix {
                let mut operands = self.int_words(&stored);
                let count = operands.len() as u8;
                operands.insert(0, address);
                self.gpu(GpuOp::StoreMatrix { count, transpose }, &operands);
            } else {
                let vector = self.vector_of(&stored);
                let align = self.ty(vector).bytes() as u32;
                self.effect(OpKind::VecStore { align, access: Access::default() }, &[address, vector, owner]);
            }
        }
    }

    /// Fills those registers of `tile` that `bits` reach from `first` and that are `wanted`. The caller announces the
    /// read.
    pub fn read_shared(&mut self, shared: &SharedTile, tile: &mut Registers, part: Part, wanted: &dyn Fn(u32) -> bool) {
        let layout = Layout { registers: part.bits, ..tile.layout.clone() };
        let access = shared.placement.access(&layout, part.preferred, true);
        for position in instructions(&access, part.bits, part.first).filter(|&position| wanted(position)) {
            let address = self.shared_address(shared, &access.addresses, position);
            let count = 1 << access.registers.len();
            let elements = if let Some(transpose) = access.matrix {
                let count = (count * shared.placement.element_bytes / 4) as u8;
                let words = self.gpu(GpuOp::LoadMatrix { count, transpose }, &[address]);
                self.decode_all(&words, shared.elem)
            } else {
                self.load_shared(address, shared.elem, count as usize)
            };
            for (position, element) in group(position, &access.registers).zip(elements) {
                if wanted(position) {
                    tile.set(position, element);
                }
            }
        }
    }

    /// `count` consecutive elements at an address that is aligned for them all.
    pub fn load_shared(&mut self, address: Value, elem: Scalar, count: usize) -> Vec<Value> {
        let zero = self.bits(storage(elem), 0);
        let (other, always) = (self.vector_of(&vec![zero; count]), self.bool(true));
        let ty = self.ty(other);
        let kind = OpKind::VecLoad { align: ty.bytes() as u32, access: Access::default() };
        let vector = self.op(kind, &[address, always, other], ty);
        self.elements_of(vector, elem)
    }
}

/// Some of a tile's registers: those that `bits` reach from `first`.
#[derive(Clone, Copy)]
pub(in crate::gpu) struct Part<'a> {
    pub bits: u32,
    pub first: u32,
    /// The bits that their user packs together, in its order.
    pub preferred: &'a [u32],
}

/// The first position of each instruction.
fn instructions(access: &SharedAccess, bits: u32, first: u32) -> impl Iterator<Item = u32> + use<> {
    subsets_of(bits & !access.registers.iter().sum::<u32>()).map(move |position| first | position)
}
