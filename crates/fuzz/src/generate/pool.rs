//! The values that statements draw from, and how one is made to suit a use.

use kernelc_ir::float::Format;
use kernelc_ir::{BinaryOp, CastOp, CompareOp, Scalar, Shape, Type, Value};

use super::Generator;
use crate::case::{Argument, Contents};

#[derive(Clone, Copy)]
pub struct Datum {
    pub value: Value,
    /// Floats only: the elements are integers of at most this magnitude, which is at least 1.
    pub bound: Option<u32>,
    /// Floats only: the sign of a zero may depend on the target.
    pub any_zero: bool,
}

impl Datum {
    pub fn plain(value: Value) -> Datum {
        Datum { value, bound: None, any_zero: false }
    }

    /// A value of which nothing is known.
    pub fn opaque(value: Value) -> Datum {
        Datum { value, bound: None, any_zero: true }
    }

    /// `value`, whose elements all come from these.
    pub fn either(value: Value, first: Datum, second: Datum) -> Datum {
        let bound = first.bound.zip(second.bound).map(|(first, second)| first.max(second));
        Datum { value, bound, any_zero: first.any_zero || second.any_zero }
    }

    pub fn with(self, value: Value) -> Datum {
        Datum { value, ..self }
    }
}

/// The magnitude up to which a type holds every integer, as far as is ever needed.
pub fn exact_limit(elem: Scalar) -> u32 {
    match elem {
        Scalar::F8E4M3B15 => 1,
        Scalar::I8 => 127,
        _ if elem.is_float() => 2 << Format::of(elem).mantissa_bits.min(23),
        _ => 1 << 24,
    }
}

impl Generator {
    pub(super) fn keep(&mut self, datum: Datum) -> Datum {
        self.mark_data(datum.value);
        self.pool.push(datum);
        datum
    }

    /// Recent values are the likeliest.
    fn draw(&mut self) -> Option<Datum> {
        let reach = if self.chance(60) { self.pool.len().min(2) } else { self.pool.len() };
        (reach > 0).then(|| self.pool[self.pool.len() - 1 - self.rng.usize(..reach)])
    }

    /// A value of any type that passes `suits`, if one turns up.
    pub(super) fn find(&mut self, suits: impl Fn(Type) -> bool) -> Option<Datum> {
        let found = (0..6).find_map(|_| self.draw().filter(|datum| suits(self.b.ty(datum.value))))?;
        self.used.insert(found.value);
        Some(found)
    }

    pub(super) fn any(&mut self) -> Datum {
        self.find(|_| true).unwrap_or_else(|| {
            let ty = Type { elem: self.elem(), shape: self.shape() };
            self.fresh(ty)
        })
    }

    pub(super) fn any_tile(&mut self) -> Datum {
        self.find(|ty| !ty.is_scalar()).unwrap_or_else(|| {
            let (shape, line) = (self.shape(), Shape::new(&[self.extent(1)]));
            let ty = Type { elem: self.elem(), shape: if shape.is_empty() { line } else { shape } };
            self.fresh(ty)
        })
    }

    pub(super) fn operand(&mut self, ty: Type) -> Datum {
        match self.shaped(ty.shape).filter(|_| self.chance(80)) {
            Some(datum) => self.convert(datum, ty.elem),
            None => self.fresh(ty),
        }
    }

    /// A value from the pool, rearranged or repeated into `shape`.
    pub(super) fn shaped(&mut self, shape: Shape) -> Option<Datum> {
        let datum = self.find(|ty| ty.shape.count() == shape.count() || embed(ty.shape, shape).is_some())?;
        let from = self.b.shape(datum.value);
        let value = match embed(from, shape) {
            _ if from.is_empty() => self.spread(datum.value, shape),
            Some(narrow) => {
                let narrow = self.reshape(datum.value, narrow);
                self.spread(narrow, shape)
            }
            None if from.iter().rev().eq(shape.iter()) && self.chance(80) => {
                self.transpose(datum.value, &(0..shape.rank() as u32).rev().collect::<Vec<_>>())
            }
            None => self.reshape(datum.value, shape),
        };
        Some(datum.with(value))
    }

    pub(super) fn contents(&mut self) -> Contents {
        self.pick(&[
            Contents::Within(1),
            Contents::Within(7),
            Contents::Ordinary,
            Contents::Ordinary,
            Contents::Awkward,
        ])
    }

    pub(super) fn fresh(&mut self, ty: Type) -> Datum {
        let contents = self.contents();
        let datum = match self.rng.u8(..20) {
            0..3 => {
                let bits = contents.draw(ty.elem, &mut self.rng);
                let passable = !ty.elem.is_fp8() && self.chance(50);
                let scalar = if passable {
                    self.argument(Argument::Scalar(bits), ty.elem)
                } else {
                    self.bits(ty.elem.into(), bits)
                };
                Datum::plain(self.spread(scalar, ty.shape))
            }
            3..6 => {
                let (positions, counter) = (self.positions(ty.shape), self.counter().value);
                let value = self.binary(BinaryOp::Sub, positions, counter);
                self.convert(Datum::plain(value), ty.elem)
            }
            _ => self.load(ty, contents),
        };
        self.mark_data(datum.value);
        datum
    }

    pub(super) fn convert(&mut self, datum: Datum, elem: Scalar) -> Datum {
        let (value, from) = (datum.value, self.b.elem(datum.value));
        let signed = from != Scalar::Bool && self.chance(75);
        let op = match (from.is_float(), elem.is_float()) {
            _ if from == elem => return datum,
            (true, _) if elem == Scalar::Bool => {
                let wide = self.cast(CastOp::Float, value, if from.is_fp8() { Scalar::F32 } else { from });
                return Datum::plain(self.compare_imm(CompareOp::FLt, wide, 0));
            }
            (false, _) if elem == Scalar::Bool && signed => {
                return Datum::plain(self.compare_imm(CompareOp::LtS, value, 1));
            }
            (true, true) => {
                let op =
                    if elem.bits() < from.bits() && self.chance(15) { CastOp::FloatTowardZero } else { CastOp::Float };
                let bound = datum.bound.filter(|&bound| bound <= exact_limit(elem));
                // The one format without NaN gives a number for it, whose sign nothing promises.
                let value = if elem == Scalar::F8E4M3B15 { self.without_nan(value) } else { value };
                return Datum { value: self.cast(op, value, elem), bound, ..datum };
            }
            (true, false) if signed => CastOp::FloatToSigned,
            (true, false) => CastOp::FloatToUnsigned,
            (false, true) if signed => CastOp::SignedToFloat,
            (false, true) => CastOp::UnsignedToFloat,
            (false, false) if elem.bits() < from.bits() => CastOp::Trunc,
            (false, false) if signed => CastOp::Sext,
            (false, false) => CastOp::Zext,
        };
        Datum::plain(self.cast(op, value, elem))
    }

    /// The 8-bit floats are only moved and converted.
    pub(super) fn arithmetic(&mut self, datum: Datum) -> Datum {
        let wider = self.pick(&[Scalar::F16, Scalar::F32]);
        if self.b.elem(datum.value).is_fp8() { self.convert(datum, wider) } else { datum }
    }

    /// Integers of at most `limit`, made from `datum`.
    pub(super) fn bounded(&mut self, datum: Datum, elem: Scalar, limit: u32) -> Datum {
        if datum.bound.is_some_and(|bound| bound <= limit) && self.b.elem(datum.value).is_float() && elem.is_float() {
            return datum.with(self.cast(CastOp::Float, datum.value, elem));
        }
        let (whole, limit) = (self.convert(datum, Scalar::I32).value, limit.min(6));
        let small = self.binary_imm(BinaryOp::RemS, whole, i64::from(limit) + 1);
        let value =
            if elem.is_float() { self.cast(CastOp::SignedToFloat, small, elem) } else { self.resize(small, elem) };
        Datum { value, bound: Some(limit), any_zero: false }
    }

    /// Makes every zero positive if its sign is in doubt.
    pub(super) fn settled(&mut self, datum: Datum) -> Datum {
        let doubtful = datum.any_zero && self.b.elem(datum.value).is_float();
        let value = if doubtful { self.binary_imm(BinaryOp::FAdd, datum.value, 0) } else { datum.value };
        Datum { value, any_zero: false, ..datum }
    }

    pub(super) fn without_nan(&mut self, value: Value) -> Value {
        let ty = self.b.ty(value);
        let wide = self.cast(CastOp::Float, value, if ty.elem.is_fp8() { Scalar::F32 } else { ty.elem });
        let (is_nan, one) = (self.compare(CompareOp::FNe, wide, wide), self.number(ty, 1));
        self.select(is_nan, one, value)
    }

    /// Stores what the pool has gained since it had this length, unless it was used, and forgets it.
    pub(super) fn store_unused(&mut self, since: usize) {
        for datum in self.pool.split_off(since) {
            if !self.used.contains(&datum.value) {
                self.store(datum);
            }
        }
    }
}

/// `from` with axes of extent 1 added or dropped, so that it broadcasts to `to`.
fn embed(from: Shape, to: Shape) -> Option<Shape> {
    let mut wanted = from.iter().filter(|&&extent| extent != 1).peekable();
    let narrow = to.iter().map(|extent| wanted.next_if_eq(&extent).copied().unwrap_or(1)).collect();
    wanted.next().is_none().then_some(narrow)
}
