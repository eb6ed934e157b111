//! The types around one op, and the comparisons that its rule is written with.

use smallvec::SmallVec;

use crate::{Scalar, Shape, Type};

pub(super) type Checked<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {{
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)*));
        }
    }};
}
pub(super) use ensure;

pub(super) struct Region {
    pub params: SmallVec<[Type; 2]>,
    pub yields: SmallVec<[Type; 2]>,
}

#[derive(Clone, Copy)]
pub(super) struct Signature<'a> {
    pub operands: &'a [Type],
    pub results: &'a [Type],
    pub regions: &'a [Region],
}

impl Signature<'_> {
    /// The operands, if there are exactly `N`.
    pub fn takes<const N: usize>(self) -> Checked<[Type; N]> {
        self.operands.try_into().map_err(|_| format!("it takes {N} operands, not {}", self.operands.len()))
    }

    /// The only result.
    pub fn result(self) -> Checked<Type> {
        ensure!(self.results.len() == 1, "it has one result, not {}", self.results.len());
        Ok(self.results[0])
    }

    pub fn gives(self, ty: impl Into<Type>) -> Checked {
        expect("the result", self.result()?, ty)
    }

    pub fn gives_nothing(self) -> Checked {
        expect_all("the results", self.results, &[])
    }
}

impl Region {
    pub fn maps(&self, params: &[Type], yields: &[Type]) -> Checked {
        expect_all("the region's parameters", &self.params, params)?;
        expect_all("the region's yields", &self.yields, yields)
    }
}

pub(super) fn expect(what: &str, found: Type, expected: impl Into<Type>) -> Checked {
    let expected = expected.into();
    ensure!(found == expected, "{what} must be {expected}, not {found}");
    Ok(())
}

pub(super) fn expect_all(what: &str, found: &[Type], expected: &[Type]) -> Checked {
    ensure!(found == expected, "{what} must be {expected:?}, not {found:?}");
    Ok(())
}

/// The type that both operands have.
pub(super) fn same(left: Type, right: Type) -> Checked<Type> {
    ensure!(left == right, "the operands must have one type, but are {left} and {right}");
    Ok(left)
}

/// The shape that all of `types` have.
pub(super) fn one_shape<'a>(types: impl IntoIterator<Item = &'a Type>) -> Checked<Shape> {
    let mut types = types.into_iter();
    let Some(first) = types.next() else { return Ok(Shape::SCALAR) };
    for other in types {
        ensure!(other.shape == first.shape, "the shapes of {first} and {other} must be the same");
    }
    Ok(first.shape)
}

pub(super) fn numeric(ty: Type, float: bool) -> Checked {
    let suits = if float { ty.elem.is_float() } else { ty.elem.is_int() };
    ensure!(suits, "it takes {}, not {ty}", if float { "floats" } else { "integers" });
    Ok(())
}

pub(super) fn index(what: &str, ty: Type) -> Checked {
    ensure!(matches!(ty.elem, Scalar::I32 | Scalar::I64), "{what} must be i32 or i64, not {ty}");
    Ok(())
}

pub(super) fn scalar(what: &str, ty: Type) -> Checked {
    ensure!(ty.is_scalar(), "{what} must be a scalar, not {ty}");
    Ok(())
}

pub(super) fn pointer(ty: Type) -> Checked {
    ensure!(ty.elem.is_ptr(), "the address must be a pointer, not {ty}");
    Ok(())
}

pub(super) fn axis_of(ty: Type, axis: u8) -> Checked<usize> {
    ensure!(usize::from(axis) < ty.shape.rank(), "{ty} has no axis {axis}");
    Ok(axis.into())
}
