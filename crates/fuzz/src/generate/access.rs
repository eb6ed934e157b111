//! Loads, stores and atomics.

use kernelc_ir::{
    Access, AtomicOp, BinaryOp, CachePolicy, CastOp, Eviction, MemoryOrder, MemoryScope, OpKind, Scalar, Shape, Type,
    Value,
};

use super::pool::{Datum, exact_limit};
use super::view::{Request, View};
use super::{Generator, Role};
use crate::case::{Argument, Contents, Tensor};

/// A view that a loop reads one tile after another.
pub struct Stream {
    view: View,
    /// The pointers, or the start along the moving axis, if the loop carries them instead of using its index.
    pub carried: Option<Value>,
}

impl Generator {
    fn access(&mut self) -> Access {
        if !self.oddity(10) {
            return Access::default();
        }
        use CachePolicy::*;
        let cache = self.pick(&[Default, Ca, Cg, Cs, Cv, Wb, Wt]);
        Access {
            cache,
            eviction: self.pick(&[Eviction::Normal, Eviction::First, Eviction::Last]),
            volatile: self.chance(20),
        }
    }

    /// Bools are kept as bytes.
    fn storable(&mut self, datum: Datum) -> Datum {
        if self.b.elem(datum.value) == Scalar::Bool { self.convert(datum, Scalar::I8) } else { datum }
    }

    fn request(&mut self, ty: Type, contents: Contents) -> Request {
        let elem = if ty.elem == Scalar::Bool { Scalar::I8 } else { ty.elem };
        Request { block: !ty.is_scalar() && self.chance(15), ..Request::new(ty.with_elem(elem), contents) }
    }

    pub(super) fn load_statement(&mut self) {
        let ty = Type { elem: self.elem(), shape: self.shape() };
        let contents = self.contents();
        let datum = self.load(ty, contents);
        self.keep(datum);
    }

    pub(super) fn load(&mut self, ty: Type, contents: Contents) -> Datum {
        let request = self.request(ty, contents);
        let view = self.view(request);
        let datum = self.read(&view, None);
        self.convert(datum, ty.elem)
    }

    fn read(&mut self, view: &View, pointers: Option<Value>) -> Datum {
        let Request { ty, contents, block, .. } = view.request;
        let bound = if let Contents::Within(bound) = contents { Some(bound) } else { None };
        let fill = if self.oddity(25) { contents.draw(ty.elem, &mut self.rng) } else { 0 };
        let (fill, access) = (self.bits(ty.elem.into(), fill), self.access());
        let mut datum =
            Datum { value: fill, bound: bound.filter(|&bound| bound <= exact_limit(ty.elem)), any_zero: false };
        if block {
            let (operands, clipped) = self.block_operands(view, fill);
            return datum.with(self.op(OpKind::BlockLoad { clipped, access }, &operands, ty));
        }
        let (pointers, mask) = (pointers.unwrap_or_else(|| self.pointers(view)), self.mask(view));
        let mut other = self.spread(fill, ty.shape);
        if let Some(found) = (bound.is_none() && self.chance(8)).then(|| self.shaped(ty.shape)).flatten() {
            datum = Datum { bound: None, ..self.convert(found, ty.elem) };
            other = datum.value;
        }
        datum.with(self.op(OpKind::Load(access), &[pointers, mask, other], ty))
    }

    pub(super) fn open_stream(&mut self, ty: Type, contents: Contents, axis: usize, trips: u32) -> Stream {
        let written = ty.elem != Scalar::Bool && self.oddity(10);
        let moving = Some((axis, trips + u32::from(written)));
        let request = Request { moving, distinct: written, any_zero: true, ..self.request(ty, contents) };
        let view = self.view(request);
        let carried = match self.rng.u8(..4) {
            0 | 1 if !request.block => Some(self.pointers(&view)),
            0 | 2 => Some(view.axes[axis].start),
            _ => None,
        };
        Stream { view, carried }
    }

    /// The tile at a loop's `index`, and what to carry next.
    pub(super) fn read_stream(
        &mut self,
        stream: &Stream,
        index: Value,
        carried: Option<Value>,
    ) -> (Datum, Option<Value>) {
        let mut view = stream.view.clone();
        let (ty, (moving, _)) = (view.request.ty, view.request.moving.expect("a stream moves"));
        let (axis, step) = (view.axes[moving], i64::from(ty.shape[moving]));
        let pointers = carried.filter(|&carried| self.b.elem(carried).is_ptr());
        view.axes[moving].start = carried.filter(|_| pointers.is_none()).unwrap_or_else(|| {
            let index = self.resize(index, self.b.elem(axis.start));
            let moved = self.binary_imm(BinaryOp::Mul, index, step);
            self.binary(BinaryOp::Add, axis.start, moved)
        });
        let datum = self.read(&view, pointers);
        self.mark_data(datum.value);
        if view.request.distinct {
            self.write_ahead(view.clone(), datum);
        }
        let next = carried.map(|carried| {
            // A step that is loaded in the loop has no closed form, as in block-sparse attention.
            let index = self.b.elem(axis.start);
            let step = if self.loaded_percents[0] > 0 { self.ragged(index, step) } else { self.number(index, step) };
            if pointers.is_none() {
                return self.binary(BinaryOp::Add, carried, step);
            }
            let distance = self.binary(BinaryOp::Mul, axis.stride, step);
            self.ptr_add(carried, distance, ty.elem)
        });
        (datum, next)
    }

    /// Stores the negated tile where the next iteration will read, which must not have been loaded early.
    fn write_ahead(&mut self, mut view: View, tile: Datum) {
        let (ty, (moving, _)) = (view.request.ty, view.request.moving.expect("a stream moves"));
        let wide = self.cast(CastOp::Float, tile.value, if ty.elem.is_float() { Scalar::F64 } else { ty.elem });
        let negated = self.binary_imm(if ty.elem.is_float() { BinaryOp::FMul } else { BinaryOp::Mul }, wide, -1);
        let negated = self.cast(CastOp::Float, negated, ty.elem);
        view.axes[moving].start = self.binary_imm(BinaryOp::Add, view.axes[moving].start, ty.shape[moving].into());
        let (pointers, mask) = (self.pointers(&view), self.mask(&view));
        self.effect(OpKind::Store(Access::default()), &[pointers, negated, mask]);
        self.mark_last(Role::Output);
        self.effect(OpKind::Barrier, &[]);
    }

    pub(super) fn store_statement(&mut self) {
        let datum = self.any();
        self.store(datum);
    }

    pub(super) fn store(&mut self, datum: Datum) {
        let datum = self.storable(datum);
        let request = self.request(self.b.ty(datum.value), Contents::Ordinary);
        let (view, access) =
            (self.view(Request { distinct: true, any_zero: datum.any_zero, ..request }), self.access());
        if request.block {
            let (operands, clipped) = self.block_operands(&view, datum.value);
            self.effect(OpKind::BlockStore { clipped, access, combine: None }, &operands);
        } else {
            let (pointers, mask) = (self.pointers(&view), self.mask(&view));
            self.effect(OpKind::Store(access), &[pointers, datum.value, mask]);
        }
        self.mark_last(Role::Output);
    }

    /// `x[i] = f(x[i])`. In a loop, the next iteration may read what this one wrote.
    pub(super) fn update_in_place(&mut self) {
        let (tile, contents) = (self.any().value, self.contents());
        self.used.remove(&tile);
        let request = self.request(self.b.ty(tile), contents);
        let view = self.view(Request { distinct: true, block: false, any_zero: true, ..request });
        let (pointers, mask, zeros) = (self.pointers(&view), self.mask(&view), self.number(request.ty, 0));
        let old = self.op(OpKind::Load(Access::default()), &[pointers, mask, zeros], request.ty);
        let new = self.transform(Datum::opaque(old));
        let new = self.convert(new, request.ty.elem);
        self.effect(OpKind::Store(Access::default()), &[pointers, new.value, mask]);
        self.mark_last(Role::Output);
    }

    /// Passes a tile through the program's own memory, or through a tensor between barriers, and reads it reordered.
    pub(super) fn store_and_reload(&mut self) {
        let tile = self.any_tile();
        let tile = self.storable(tile);
        let (ty, own) = (self.b.ty(tile.value), self.chance(60));
        let count = ty.shape.count() as i64;
        let base = if own {
            self.op(OpKind::Alloc { bytes: ty.bytes() as u32 }, &[], Scalar::SHARED_PTR)
        } else {
            let programs: i64 = self.programs.iter().map(|program| i64::from(program.count)).product();
            let tensor = self.tensor(ty.elem, (count * programs) as usize, Contents::Ordinary);
            let (mut base, mut size) =
                (self.argument(Argument::Tensor(Tensor { any_zero: true, ..tensor }), Scalar::PTR), count);
            for program in self.programs.clone() {
                let offset = self.binary_imm(BinaryOp::Mul, program.value, size);
                (base, size) = (self.ptr_add(base, offset, ty.elem), size * i64::from(program.count));
            }
            base
        };
        let barrier = |g: &mut Generator| (!own).then(|| g.effect(OpKind::Barrier, &[]));
        let (positions, all) = (self.positions(ty.shape), self.number(ty.with_elem(Scalar::Bool), 1));
        let pointers = self.ptr_add(base, positions, ty.elem);
        barrier(self);
        self.effect(OpKind::Store(Access::default()), &[pointers, tile.value, all]);
        barrier(self);

        let reversed: Shape = ty.shape.iter().rev().copied().collect();
        let mut positions = self.positions(reversed);
        positions = match self.rng.u8(..3) {
            0 => self.transpose(positions, &(0..reversed.rank() as u32).rev().collect::<Vec<_>>()),
            1 => {
                let last = self.number(Scalar::I32, count - 1);
                self.binary(BinaryOp::Sub, last, positions)
            }
            _ => positions,
        };
        let ty = ty.with_shape(self.b.shape(positions));
        let pointers = self.ptr_add(base, positions, ty.elem);
        let value = self.fetch(pointers, ty.elem);
        self.keep(tile.with(value));
    }

    /// The old values are used only where the addresses are distinct; elsewhere the order of updates cannot matter.
    pub(super) fn atomic(&mut self) {
        use AtomicOp::*;
        use Scalar::*;
        let (source, distinct) = (self.any(), self.rng.bool());
        let elem = self.pick(if distinct {
            &[I32, I32, I64, F32, F64, F16, BF16, I16, I8]
        } else {
            &[I32, I32, I64, F32, F64]
        });
        let ty = self.b.ty(source.value).with_elem(elem);
        let (op, values, contents) = match elem.is_float() {
            true => (FAdd, self.bounded(source, elem, 2), Contents::Within(3)),
            false => (
                self.pick(&[Add, Add, Add, And, Or, Xor, MinS, MaxS, MinU, MaxU]),
                self.convert(source, elem),
                self.contents(),
            ),
        };
        let op = if distinct && self.chance(15) { Exchange } else { op };
        let request = Request { distinct, any_zero: true, ..self.request(ty, contents) };
        let view = self.view(request);
        if request.block {
            let (operands, clipped) = self.block_operands(&view, values.value);
            self.effect(OpKind::BlockStore { clipped, access: Access::default(), combine: Some(op) }, &operands);
            return self.mark_last(Role::Output);
        }
        let (pointers, mask) = (self.pointers(&view), self.mask(&view));
        let order = self.pick(&[MemoryOrder::Relaxed, MemoryOrder::Acquire, MemoryOrder::Release, MemoryOrder::AcqRel]);
        let scope = self.pick(&[
            MemoryScope::Device,
            MemoryScope::System,
            if distinct { MemoryScope::Program } else { MemoryScope::Device },
        ]);
        let old = if distinct && elem.is_int() && self.chance(15) {
            let expected = self.number(ty, 1);
            self.op(OpKind::CompareExchange { order, scope }, &[pointers, expected, values.value, mask], ty)
        } else {
            self.op(OpKind::Atomic { op, order, scope }, &[pointers, values.value, mask], ty)
        };
        if distinct && self.chance(75) {
            self.keep(Datum::opaque(old));
        } else {
            self.mark_last(Role::Output);
        }
    }
}
