//! Element types, shapes, and the type of a value.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// The most axes that a tile can have.
pub const MAX_RANK: usize = 8;

/// Where a pointer points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Space {
    /// The tensors' memory, which all programs see.
    Global,
    /// Memory of one program: shared memory on a GPU, per-thread scratch on a CPU.
    Shared,
}

/// The type of one element. Integers have no sign and pointers no pointee: ops say how to read them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scalar {
    /// A one-bit integer. It never lives in memory.
    Bool,
    I8,
    I16,
    I32,
    I64,
    /// No infinities; all ones is NaN.
    F8E4M3,
    /// The top byte of an [`F16`](Self::F16).
    F8E5M2,
    /// Bias 8, no infinities; the pattern of -0 is NaN.
    F8E4M3Fnuz,
    /// Bias 16, no infinities; the pattern of -0 is NaN.
    F8E5M2Fnuz,
    /// Bias 15, with neither infinities nor NaN.
    F8E4M3B15,
    F16,
    BF16,
    F32,
    F64,
    Ptr(Space),
}

impl Scalar {
    /// A pointer to global memory.
    pub const PTR: Scalar = Scalar::Ptr(Space::Global);
    /// A pointer to the program's own memory.
    pub const SHARED_PTR: Scalar = Scalar::Ptr(Space::Shared);

    const NAMES: [(Scalar, &'static str); 16] = [
        (Scalar::Bool, "bool"),
        (Scalar::I8, "i8"),
        (Scalar::I16, "i16"),
        (Scalar::I32, "i32"),
        (Scalar::I64, "i64"),
        (Scalar::F8E4M3, "f8e4m3"),
        (Scalar::F8E5M2, "f8e5m2"),
        (Scalar::F8E4M3Fnuz, "f8e4m3fnuz"),
        (Scalar::F8E5M2Fnuz, "f8e5m2fnuz"),
        (Scalar::F8E4M3B15, "f8e4m3b15"),
        (Scalar::F16, "f16"),
        (Scalar::BF16, "bf16"),
        (Scalar::F32, "f32"),
        (Scalar::F64, "f64"),
        (Scalar::PTR, "ptr"),
        (Scalar::SHARED_PTR, "shared_ptr"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(scalar, _)| *scalar == self).expect("every scalar is listed").1
    }

    pub fn from_name(name: &str) -> Option<Scalar> {
        Self::NAMES.iter().find(|(_, known)| *known == name).map(|(scalar, _)| *scalar)
    }

    /// The integer type of this width.
    pub fn int(bits: u32) -> Option<Scalar> {
        [Scalar::Bool, Scalar::I8, Scalar::I16, Scalar::I32, Scalar::I64].into_iter().find(|int| int.bits() == bits)
    }

    #[inline]
    pub fn bits(self) -> u32 {
        use Scalar::*;
        match self {
            Bool => 1,
            I8 | F8E4M3 | F8E5M2 | F8E4M3Fnuz | F8E5M2Fnuz | F8E4M3B15 => 8,
            I16 | F16 | BF16 => 16,
            I32 | F32 => 32,
            I64 | F64 | Ptr(_) => 64,
        }
    }

    #[inline]
    pub fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// True for [`Bool`](Self::Bool) too.
    #[inline]
    pub fn is_int(self) -> bool {
        matches!(self, Scalar::Bool | Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64)
    }

    #[inline]
    pub fn is_ptr(self) -> bool {
        matches!(self, Scalar::Ptr(_))
    }

    #[inline]
    pub fn is_float(self) -> bool {
        !self.is_int() && !self.is_ptr()
    }

    #[inline]
    pub fn is_fp8(self) -> bool {
        self.is_float() && self.bits() == 8
    }

    /// The bits that a value of this type occupies in a `u64`.
    #[inline]
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// Reads `bits` as a signed integer of this width.
    #[inline]
    pub fn signed(self, bits: u64) -> i64 {
        let spare = 64 - self.bits();
        ((bits << spare) as i64) >> spare
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One number for each axis of a tile, usually its extent. Extents need not be powers of two.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "Vec<u32>", try_from = "Vec<u32>")]
pub struct Shape {
    rank: u8,
    extents: [u32; MAX_RANK],
}

impl Shape {
    pub const SCALAR: Shape = Shape { rank: 0, extents: [0; MAX_RANK] };

    /// Panics past [`MAX_RANK`]; `try_from` is the checked form.
    pub fn new(extents: &[u32]) -> Shape {
        extents.iter().copied().collect()
    }

    pub fn rank(&self) -> usize {
        self.rank.into()
    }

    /// The number of elements, saturating.
    pub fn count(&self) -> u64 {
        self.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent.into()))
    }

    pub fn with(mut self, axis: usize, extent: u32) -> Shape {
        self.extents[..usize::from(self.rank)][axis] = extent;
        self
    }

    pub fn without(self, axis: usize) -> Shape {
        self.iter().enumerate().filter(|(other, _)| *other != axis).map(|(_, &extent)| extent).collect()
    }

    /// The axes whose extent is not 1.
    pub fn long_axes(self) -> impl Iterator<Item = usize> + Clone {
        (0..self.rank()).filter(move |&axis| self[axis] > 1)
    }

    /// Each long axis with its counterpart in `other`, if the two shapes differ only in axes of extent 1.
    pub fn axis_pairs(self, other: Shape) -> Option<impl Iterator<Item = (usize, usize)>> {
        let same = self.long_axes().map(|axis| self[axis]).eq(other.long_axes().map(|axis| other[axis]));
        same.then(|| self.long_axes().zip(other.long_axes()))
    }

    /// Entry `i` of the result is entry `order[i]` of this.
    pub fn permuted(self, order: &[u32]) -> Shape {
        order.iter().map(|&axis| self[axis as usize]).collect()
    }
}

impl Deref for Shape {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.extents[..self.rank()]
    }
}

impl FromIterator<u32> for Shape {
    fn from_iter<I: IntoIterator<Item = u32>>(extents: I) -> Shape {
        let mut shape = Shape::SCALAR;
        for extent in extents {
            shape.extents[shape.rank()] = extent;
            shape.rank += 1;
        }
        shape
    }
}

impl TryFrom<Vec<u32>> for Shape {
    type Error = String;

    fn try_from(extents: Vec<u32>) -> Result<Shape, String> {
        if extents.len() > MAX_RANK {
            return Err(format!("a tile has at most {MAX_RANK} axes, not {}", extents.len()));
        }
        Ok(Shape::new(&extents))
    }
}

impl From<Shape> for Vec<u32> {
    fn from(shape: Shape) -> Vec<u32> {
        shape.to_vec()
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}

/// A scalar (rank 0) or a tile. In the lowered stages the only tiles are rank-1 machine vectors.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Type {
    pub elem: Scalar,
    pub shape: Shape,
}

impl Type {
    pub fn new(elem: Scalar, extents: &[u32]) -> Type {
        Type { elem, shape: Shape::new(extents) }
    }

    /// A machine vector, or a scalar if there is one lane.
    pub fn vector(elem: Scalar, lanes: u32) -> Type {
        if lanes == 1 { elem.into() } else { Type::new(elem, &[lanes]) }
    }

    pub fn is_scalar(&self) -> bool {
        self.shape.is_empty()
    }

    pub fn with_elem(self, elem: Scalar) -> Type {
        Type { elem, ..self }
    }

    pub fn with_shape(self, shape: Shape) -> Type {
        Type { shape, ..self }
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        self.shape.count().saturating_mul(self.elem.bytes().into())
    }
}

impl From<Scalar> for Type {
    fn from(elem: Scalar) -> Type {
        Type { elem, shape: Shape::SCALAR }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_scalar() { write!(f, "{}", self.elem) } else { write!(f, "{}{:?}", self.elem, self.shape) }
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
