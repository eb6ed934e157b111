//! Tiles in scratch memory.

use kernelc_ir::{Access, Builder, CastOp, CompareOp, MAX_RANK, OpKind, Scalar, Shape, Type, Value};

use super::nest::Place;
use super::spaced::{Spaced, WIDEST_SPACING};
use super::term::{Term, long_axes};

pub(super) const CACHE_LINE: u32 = 64;

/// Rows that are a multiple of this many bytes apart crowd into a few sets of the cache.
const CROWDED_PITCH: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Buffer {
    /// The result of an `Alloc`, which also names the buffer.
    pub base: Value,
    pub elem: Scalar,
    pub shape: Shape,
    /// In elements, like `offset`. It is 0 along an axis that repeats or has one element.
    pub strides: [u32; MAX_RANK],
    pub offset: u32,
    /// Each row has room for a whole number of vectors.
    pub padded: bool,
}

impl Buffer {
    /// A buffer with rows along `axis`, for vectors of `lanes` elements.
    pub fn with_rows(b: &mut Builder, ty: Type, axis: usize, lanes: u32) -> Buffer {
        let bytes = u64::from(ty.elem.bytes());
        let mut pitch = u64::from(ty.shape[axis].next_multiple_of(lanes));
        if (pitch * bytes).is_multiple_of(CROWDED_PITCH) && ty.shape.count() > ty.shape[axis].into() {
            pitch += u64::from(CACHE_LINE) / bytes;
        }
        Buffer { padded: ty.shape[axis] > 1, ..Buffer::allocate(b, ty, axis, pitch) }
    }

    /// A buffer in row-major order with no gaps.
    pub fn dense(b: &mut Builder, ty: Type) -> Buffer {
        let axis = ty.shape.rank() - 1;
        Buffer::allocate(b, ty, axis, ty.shape[axis].into())
    }

    fn allocate(b: &mut Builder, ty: Type, axis: usize, pitch: u64) -> Buffer {
        // A size that saturates is refused when scratch is assigned.
        let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let (mut strides, mut count) = ([0; MAX_RANK], pitch);
        strides[axis] = u32::from(ty.shape[axis] > 1);
        for outer in long_axes(ty.shape).rev().filter(|&outer| outer != axis) {
            strides[outer] = narrow(count);
            count = count.saturating_mul(ty.shape[outer].into());
        }
        let bytes = narrow(count.saturating_mul(ty.elem.bytes().into()));
        let base = b.op(OpKind::Alloc { bytes }, &[], Scalar::SHARED_PTR);
        Buffer { base, elem: ty.elem, shape: ty.shape, strides, offset: 0, padded: false }
    }

    /// The same dense memory under another shape.
    pub fn reshaped(self, shape: Shape) -> Buffer {
        let (mut strides, mut count) = ([0; MAX_RANK], 1u32);
        for axis in long_axes(shape).rev() {
            strides[axis] = count;
            count = count.saturating_mul(shape[axis]);
        }
        Buffer { shape, strides, ..self }
    }

    /// The part of `extent` elements from `start` along `axis`.
    pub fn part(mut self, axis: usize, start: u32, extent: u32) -> Buffer {
        self.offset = self.offset.wrapping_add(start.wrapping_mul(self.strides[axis]));
        self.padded &= self.strides[axis] != 1;
        self.shape = self.shape.with(axis, extent);
        self
    }

    /// This buffer, which holds `term`'s value, indexed by the axes of a nest.
    pub fn viewed(self, term: Term, nest: Shape) -> Buffer {
        let (mut strides, mut offset) = ([0; MAX_RANK], self.offset);
        for (coordinate, stride) in term.view.into_iter().zip(self.strides) {
            offset = offset.wrapping_add(coordinate.offset.wrapping_mul(stride));
            if let Some(axis) = coordinate.axis {
                strides[usize::from(axis)] = stride;
            }
        }
        Buffer { shape: nest, strides, offset, ..self }
    }

    /// Whether both put every index at the same address.
    pub fn coincides(&self, other: &Buffer) -> bool {
        (self.base, self.strides, self.offset) == (other.base, other.strides, other.offset)
    }

    /// The axis along which elements are neighbours.
    pub fn row_axis(&self) -> Option<usize> {
        long_axes(self.shape).rev().find(|&axis| self.strides[axis] == 1)
    }

    /// Booleans are kept as bytes.
    pub fn cell(&self) -> Scalar {
        if self.elem == Scalar::Bool { Scalar::I8 } else { self.elem }
    }

    /// The index along `inner` is added last, so that the rest moves out of its loop.
    pub fn address(&self, b: &mut Builder, index: &[Value], inner: usize) -> Value {
        let bytes = self.elem.bytes();
        let mut address = b.ptr_add_bytes(self.base, i64::from(self.offset) * i64::from(bytes));
        for axis in (0..index.len()).filter(|&axis| axis != inner).chain([inner]) {
            if self.strides[axis] != 0 {
                address = b.ptr_add(address, index[axis], self.strides[axis].wrapping_mul(bytes));
            }
        }
        address
    }

    /// Gives a scalar if the buffer repeats along the place's axis.
    pub fn read(&self, b: &mut Builder, place: &Place) -> Value {
        let address = self.address(b, &place.index, place.axis);
        let cells = match self.strides[place.axis] {
            0 => load_cells(b, address, self.cell(), 1),
            1 => load_cells(b, address, self.cell(), place.lanes),
            _ if let Some((spaced, _)) = self.spaced(b, address, place) => {
                let other = b.bits(Type::vector(self.cell(), place.lanes), 0);
                spaced.load(b, None, other)
            }
            _ => {
                let (pointers, mask) = self.spread(b, address, place);
                let other = b.bits(Type::vector(self.cell(), place.lanes), 0);
                b.op(OpKind::Load(Access::default()), &[pointers, mask, other], b.ty(other))
            }
        };
        self.decode(b, cells)
    }

    pub fn decode(&self, b: &mut Builder, cells: Value) -> Value {
        if self.elem == Scalar::Bool { b.compare_imm(CompareOp::Ne, cells, 0) } else { cells }
    }

    pub fn write(&self, b: &mut Builder, place: &Place, value: Value) {
        let address = self.address(b, &place.index, place.axis);
        let cells = b.cast(CastOp::Zext, value, self.cell());
        let cells = place.widen(b, cells);
        if place.lanes == 1 || self.strides[place.axis] == 1 && self.padded {
            store_cells(b, address, cells);
        } else if let Some((spaced, mask)) = self.spaced(b, address, place) {
            spaced.store(b, cells, mask);
        } else {
            let (pointers, mask) = self.spread(b, address, place);
            b.effect(OpKind::Store(Access::default()), &[pointers, cells, mask]);
        }
    }

    /// A vector whose elements are close together, and its mask.
    fn spaced(&self, b: &mut Builder, first: Value, place: &Place) -> Option<(Spaced, Value)> {
        let (spacing, all) = (self.strides[place.axis], b.bool(true));
        let spaced = Spaced { first, spacing: spacing as i32, access: Access::default() };
        (place.lanes > 1 && spacing <= WIDEST_SPACING.min(place.lanes))
            .then(|| (spaced, place.in_tile(b).unwrap_or(all)))
    }

    /// The pointers and the mask of a vector whose elements are far apart.
    fn spread(&self, b: &mut Builder, address: Value, place: &Place) -> (Value, Value) {
        let all = b.bool(true);
        let mask = place.in_tile(b).unwrap_or(all);
        if place.lanes == 1 {
            return (address, mask);
        }
        let (lanes, first) = (b.iota(place.lanes), place.widen(b, address));
        let offsets = b.binary_imm(kernelc_ir::BinaryOp::Mul, lanes, self.strides[place.axis].into());
        (b.ptr_add(first, offsets, self.elem.bytes()), place.widen(b, mask))
    }
}

/// Reads `lanes` neighbours, which are all there.
pub(super) fn load_cells(b: &mut Builder, address: Value, elem: Scalar, lanes: u32) -> Value {
    let (ty, access) = (Type::vector(elem, lanes), Access::default());
    let operands = [address, b.bool(true), b.bits(ty, 0)];
    b.op(if lanes == 1 { OpKind::Load(access) } else { OpKind::VecLoad { align: elem.bytes(), access } }, &operands, ty)
}

pub(super) fn store_cells(b: &mut Builder, address: Value, cells: Value) {
    let (ty, access, all) = (b.ty(cells), Access::default(), b.bool(true));
    let kind = if ty.is_scalar() { OpKind::Store(access) } else { OpKind::VecStore { align: ty.elem.bytes(), access } };
    b.effect(kind, &[address, cells, all]);
}
