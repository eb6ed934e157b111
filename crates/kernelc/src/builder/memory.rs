//! Pointers, and the loads, stores and atomics through them.

use std::ops;

use kernelc_ir::{Access, AtomicOp, CastOp, CompareOp, MemoryOrder, MemoryScope, OpKind, Scalar, Type, Value};

use super::{Built, Draft, Integer, Item, Number, Offset, Operand, Tile, shape_of};
use crate::{Element, Ptr};

impl Draft {
    /// A bool is a byte in memory.
    fn widen_bool(&mut self, value: Value) -> Built {
        match self.ir.elem(value) {
            Scalar::Bool => self.elementwise(OpKind::Cast(CastOp::Zext), [value], Scalar::I8),
            _ => Ok(value),
        }
    }

    fn read_as(&mut self, loaded: Value, elem: Scalar) -> Built {
        if elem != Scalar::Bool {
            return Ok(loaded);
        }
        let zero = self.ir.int(Scalar::I8, 0);
        self.elementwise(OpKind::Compare(CompareOp::Ne), [loaded, zero], elem)
    }

    /// Pointers, values and a mask, in the pointers' shape: several values for one address are a mistake.
    fn writing(&mut self, [pointers, values, mask]: [Value; 3]) -> Built<[Value; 3]> {
        let (shape, values) = (self.ir.shape(pointers), self.widen_bool(values)?);
        Ok([pointers, self.stretch(values, shape)?, self.stretch(mask, shape)?])
    }
}

impl<'k, T: Element + Item, R: Offset<'k>> ops::Add<R> for Tile<'k, Ptr<T>> {
    type Output = Self;

    #[track_caller]
    fn add(self, offset: R) -> Self {
        let (kind, offset) = (OpKind::PtrAdd { scale: T::DTYPE.bytes() }, offset.into_tile(self.builder));
        self.builder.make(|draft| draft.elementwise(kind, [self.value, offset.value], Scalar::PTR))
    }
}

impl<'k, T: Element + Item, R: Offset<'k>> ops::AddAssign<R> for Tile<'k, Ptr<T>> {
    #[track_caller]
    fn add_assign(&mut self, offset: R) {
        *self = *self + offset;
    }
}

impl<'k, T: Element + Item, R: Offset<'k>> ops::Sub<R> for Tile<'k, Ptr<T>> {
    type Output = Self;

    #[track_caller]
    fn sub(self, offset: R) -> Self {
        self + -offset.into_tile(self.builder).cast::<i64>()
    }
}

impl<'k, T: Element + Item> Tile<'k, Ptr<T>> {
    /// The elements at these addresses.
    #[track_caller]
    pub fn load(self) -> Tile<'k, T> {
        self.load_masked(true, T::default())
    }

    /// The elements at these addresses where `mask` is true, and `other` elsewhere, where nothing is read.
    #[track_caller]
    pub fn load_masked(self, mask: impl Operand<'k, bool>, other: impl Operand<'k, T>) -> Tile<'k, T> {
        let (mask, other) = (mask.into_tile(self.builder), other.into_tile(self.builder));
        self.builder.make(|draft| {
            let other = draft.widen_bool(other.value)?;
            let loaded = draft.elementwise(
                OpKind::Load(Access::default()),
                [self.value, mask.value, other],
                draft.ir.elem(other),
            )?;
            draft.read_as(loaded, T::SCALAR)
        })
    }

    /// Writes `values`, which broadcast to the pointers' shape.
    #[track_caller]
    pub fn store(self, values: impl Operand<'k, T>) {
        self.store_masked(true, values);
    }

    /// Writes `values` where `mask` is true.
    #[track_caller]
    pub fn store_masked(self, mask: impl Operand<'k, bool>, values: impl Operand<'k, T>) {
        let operands = [self.value, values.into_tile(self.builder).value, mask.into_tile(self.builder).value];
        self.builder.attempt(|draft| {
            let operands = draft.writing(operands)?;
            draft.effect(OpKind::Store(Access::default()), &operands)
        });
    }

    /// The row-major tensor of this shape that starts at a scalar pointer.
    #[track_caller]
    pub fn view<const RANK: usize>(self, shape: [Tile<'k, i32>; RANK]) -> View<'k, T, RANK> {
        let mut strides = [self.builder.constant(1i64); RANK];
        for axis in (1..RANK).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].cast::<i64>();
        }
        View { base: self, shape, strides }
    }
}

const ORDER: MemoryOrder = MemoryOrder::AcqRel;
const SCOPE: MemoryScope = MemoryScope::Device;

macro_rules! atomics {
    ($($(#[$doc:meta])* $name:ident = $op:expr;)*) => {$(
        $(#[$doc])*
        ///
        /// It acts where `mask` is true, and gives the old values there and zero elsewhere. It acquires and releases,
        /// for the whole device.
        #[track_caller]
        pub fn $name(self, mask: impl Operand<'k, bool>, values: impl Operand<'k, T>) -> Tile<'k, T> {
            self.atomic($op, mask.into_tile(self.builder), values.into_tile(self.builder))
        }
    )*};
}

impl<'k, T: Number> Tile<'k, Ptr<T>> {
    #[track_caller]
    fn atomic(self, op: AtomicOp, mask: Tile<'k, bool>, values: Tile<'k, T>) -> Tile<'k, T> {
        self.builder.make(|draft| {
            let operands = draft.writing([self.value, values.value, mask.value])?;
            draft.elementwise(OpKind::Atomic { op, order: ORDER, scope: SCOPE }, operands, T::SCALAR)
        })
    }

    atomics! {
        /// Adds atomically.
        atomic_add = if T::SCALAR.is_float() { AtomicOp::FAdd } else { AtomicOp::Add };
        /// Replaces atomically.
        atomic_exchange = AtomicOp::Exchange;
    }

    /// Atomically writes `desired` where `mask` is true and the bits are those of `expected`. It gives the old values,
    /// as the other atomics do.
    #[track_caller]
    pub fn compare_exchange(
        self,
        mask: impl Operand<'k, bool>,
        expected: impl Operand<'k, T>,
        desired: impl Operand<'k, T>,
    ) -> Tile<'k, T> {
        let (k, kind) = (self.builder, OpKind::CompareExchange { order: ORDER, scope: SCOPE });
        let (mask, expected, desired) = (mask.into_tile(k), expected.into_tile(k), desired.into_tile(k));
        k.make(|draft| {
            let [pointers, desired, mask] = draft.writing([self.value, desired.value, mask.value])?;
            let expected = draft.stretch(expected.value, draft.ir.shape(pointers))?;
            draft.elementwise(kind, [pointers, expected, desired, mask], T::SCALAR)
        })
    }
}

impl<'k, T: Integer> Tile<'k, Ptr<T>> {
    atomics! {
        /// Keeps the lesser atomically.
        atomic_min = if T::IS_SIGNED { AtomicOp::MinS } else { AtomicOp::MinU };
        /// Keeps the greater atomically.
        atomic_max = if T::IS_SIGNED { AtomicOp::MaxS } else { AtomicOp::MaxU };
        /// `&=`, atomically.
        atomic_and = AtomicOp::And;
        /// `|=`, atomically.
        atomic_or = AtomicOp::Or;
        /// `^=`, atomically.
        atomic_xor = AtomicOp::Xor;
    }
}

/// A tensor in memory that knows its shape, and so does the addressing and masking of whole blocks.
/// [`Tile::view`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct View<'k, T: Element + Item, const RANK: usize> {
    base: Tile<'k, Ptr<T>>,
    shape: [Tile<'k, i32>; RANK],
    strides: [Tile<'k, i64>; RANK],
}

impl<'k, T: Element + Item, const RANK: usize> View<'k, T, RANK> {
    const EVERY_AXIS: u8 = if RANK < 8 { (1 << RANK) - 1 } else { u8::MAX };

    /// The same tensor with these strides, in elements.
    #[track_caller]
    pub fn with_strides<I: Integer>(mut self, strides: [Tile<'k, I>; RANK]) -> Self {
        for (own, given) in self.strides.iter_mut().zip(strides) {
            *own = given.cast();
        }
        self
    }

    /// The block of this shape that starts at `origin`. Elements outside the tensor are zero.
    #[track_caller]
    pub fn load(self, origin: [Tile<'k, i32>; RANK], shape: [i32; RANK]) -> Tile<'k, T> {
        self.base.builder.make(|draft| {
            let elem = if T::SCALAR == Scalar::Bool { Scalar::I8 } else { T::SCALAR };
            let (kind, fill) =
                (OpKind::BlockLoad { clipped: Self::EVERY_AXIS, access: Access::default() }, draft.ir.bits(elem, 0));
            let loaded = draft.op(kind, &self.operands(fill, origin), Type { elem, shape: shape_of(&shape)? })?;
            draft.read_as(loaded, T::SCALAR)
        })
    }

    /// Writes a block at `origin`. Elements outside the tensor are dropped.
    #[track_caller]
    pub fn store(self, origin: [Tile<'k, i32>; RANK], block: Tile<'k, T>) {
        self.base.builder.attempt(|draft| {
            if draft.ir.shape(block.value).rank() != RANK {
                return Err(format!(
                    "the block must have {RANK} axes, not the shape {:?}",
                    draft.ir.shape(block.value)
                ));
            }
            let block = draft.widen_bool(block.value)?;
            let kind = OpKind::BlockStore { clipped: Self::EVERY_AXIS, access: Access::default(), combine: None };
            draft.effect(kind, &self.operands(block, origin))
        });
    }

    fn operands(self, second: Value, origin: [Tile<'k, i32>; RANK]) -> Vec<Value> {
        let lists =
            [self.shape.map(|tile| tile.value), self.strides.map(|tile| tile.value), origin.map(|tile| tile.value)];
        [&[self.base.value, second], lists.as_flattened()].concat()
    }
}
