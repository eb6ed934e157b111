//! Writes kernels in Rust. [`Function::build`] hands its closure a [`Builder`], whose [`Tile`]s have operators.
//!
//! Element types are Rust's to check: nothing converts implicitly, so use [`Tile::cast`]. Shapes are checked as the
//! kernel is built, and broadcast as NumPy's do. The first mistake becomes `Function::build`'s error, with the file and
//! line of the call that made it, and the calls after it do nothing.
//!
//! Extents are `i32`s, as indices are, so one constant serves as both. They need not be powers of two.

mod arithmetic;
mod control;
mod items;
mod memory;
mod shapes;

use std::cell::RefCell;
use std::marker::PhantomData;
use std::{fmt, panic};

use kernelc_ir::{self as ir, Diagnostic, Location, OpKind, Param, Scalar, Shape, Stage, Type, Value};

pub use control::Tiles;
pub use items::{Bits, Float, Integer, Item, Number, Offset, Operand};
pub use memory::View;

use crate::{Element, Error, Function, Ptr, error};

/// Adds parameters, constants and control flow to the kernel being built.
///
/// Its lifetime belongs to that kernel alone, so using one kernel's tile in another does not compile.
#[derive(Clone, Copy)]
pub struct Builder<'k> {
    draft: &'k RefCell<Draft>,
    invariant: PhantomData<fn(&'k ()) -> &'k ()>,
}

/// An array of `T`s that one program holds, or with no axes a scalar. Operators work element by element.
#[derive(Clone, Copy)]
pub struct Tile<'k, T> {
    builder: Builder<'k>,
    /// It means nothing once the draft has a mistake.
    value: Value,
    item: PhantomData<T>,
}

/// The kernel so far.
struct Draft {
    ir: ir::Builder,
    type_names: Vec<String>,
    mistake: Option<Diagnostic>,
}

type Built<T = Value> = Result<T, String>;

impl Function {
    /// Makes the kernel that `body` writes. See the [`builder`](crate::builder) module.
    pub fn build(name: &str, body: impl for<'k> FnOnce(Builder<'k>)) -> Result<Function, Error> {
        let draft =
            RefCell::new(Draft { ir: ir::Builder::new(name, Stage::Tile), type_names: Vec::new(), mistake: None });
        error::with_stack(|| body(Builder { draft: &draft, invariant: PhantomData }));
        let Draft { ir, type_names, mistake } = draft.into_inner();
        mistake.map_or(Ok(()), Err)?;
        let function = ir.finish();
        error::with_stack(|| ir::verify(&function))?;
        Ok(Function { ir: function, type_names })
    }
}

impl<'k> Builder<'k> {
    /// The next parameter, a number.
    #[track_caller]
    pub fn scalar<T: Element + Item>(self, name: &str) -> Tile<'k, T> {
        self.make(|draft| draft.param(name, T::SCALAR, T::DTYPE.name().into()))
    }

    /// The next parameter, a tensor's address.
    #[track_caller]
    pub fn pointer<T: Element + Item>(self, name: &str) -> Tile<'k, Ptr<T>> {
        self.make(|draft| draft.param(name, Scalar::PTR, format!("*{}", T::DTYPE)))
    }

    /// This program's index along axis 0, 1 or 2 of the grid.
    #[track_caller]
    pub fn program_id(self, axis: usize) -> Tile<'k, i32> {
        self.make(|draft| draft.op(OpKind::ProgramId(narrow(axis)), &[], Scalar::I32.into()))
    }

    /// The extent of the grid along an axis.
    #[track_caller]
    pub fn num_programs(self, axis: usize) -> Tile<'k, i32> {
        self.make(|draft| draft.op(OpKind::NumPrograms(narrow(axis)), &[], Scalar::I32.into()))
    }

    /// A scalar.
    #[track_caller]
    pub fn constant<T: Element + Item>(self, value: T) -> Tile<'k, T> {
        self.make(|draft| Ok(draft.ir.bits(T::SCALAR, value.bits())))
    }

    /// A tile with `value` in every element.
    #[track_caller]
    pub fn full<T: Item>(self, shape: impl AsRef<[i32]>, value: impl Operand<'k, T>) -> Tile<'k, T> {
        value.into_tile(self).broadcast(shape)
    }

    /// A tile of zeros.
    #[track_caller]
    pub fn zeros<T: Element + Item>(self, shape: impl AsRef<[i32]>) -> Tile<'k, T> {
        self.full(shape, T::default())
    }

    /// The tile 0, 1, … `extent - 1`.
    #[track_caller]
    pub fn arange(self, extent: i32) -> Tile<'k, i32> {
        self.make(|draft| draft.op(OpKind::Iota, &[], Type { elem: Scalar::I32, shape: shape_of(&[extent])? }))
    }

    /// Stops the kernel with an error unless every element of `condition` is true.
    #[track_caller]
    pub fn assert(self, condition: Tile<'k, bool>, message: &str) {
        self.attempt(|draft| draft.effect(OpKind::Assert { message: message.into() }, &[condition.value]));
    }

    /// Orders this program's earlier memory accesses before its later ones.
    #[track_caller]
    pub fn barrier(self) {
        self.attempt(|draft| draft.effect(OpKind::Barrier, &[]));
    }

    /// Takes one step at the caller's line, unless there has been a mistake. It must not call the user's code.
    #[track_caller]
    fn attempt<R>(self, step: impl FnOnce(&mut Draft) -> Built<R>) -> Option<R> {
        self.attempt_at(panic::Location::caller(), step)
    }

    fn attempt_at<R>(self, caller: &panic::Location, step: impl FnOnce(&mut Draft) -> Built<R>) -> Option<R> {
        let mut draft = self.draft.borrow_mut();
        if draft.mistake.is_some() {
            return None;
        }
        let (file, function) = (caller.file().into(), draft.ir.name.as_str().into());
        let loc = draft.ir.intern(Location {
            file,
            function,
            line: caller.line(),
            column: caller.column() - 1,
            caller: None,
        });
        draft.ir.set_loc(loc);
        step(&mut draft).map_err(|message| draft.mistake = Some(draft.ir.diagnostic(loc, message))).ok()
    }

    #[track_caller]
    fn make<T>(self, step: impl FnOnce(&mut Draft) -> Built) -> Tile<'k, T> {
        self.tile(self.attempt(step))
    }

    fn tile<T>(self, value: Option<Value>) -> Tile<'k, T> {
        Tile { builder: self, value: value.unwrap_or(Value::from_u32(0)), item: PhantomData }
    }
}

impl<T: Item> Tile<'_, T> {
    /// Its extents: none for a scalar, or after a mistake.
    pub fn shape(self) -> Vec<i32> {
        let shape = self.builder.attempt(|draft| Ok(draft.ir.shape(self.value))).unwrap_or_default();
        shape.iter().map(|&extent| extent as i32).collect()
    }
}

impl<T: Item> fmt::Debug for Tile<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tile<{}>{:?}", std::any::type_name::<T>(), self.shape())
    }
}

/// An axis for an op. One that does not fit stays out of range.
fn narrow(axis: usize) -> u8 {
    axis.try_into().unwrap_or(u8::MAX)
}

fn shape_of(extents: &[i32]) -> Built<Shape> {
    let positive = extents.iter().map(|&extent| u32::try_from(extent).ok().filter(|&extent| extent > 0));
    positive.collect::<Option<Vec<_>>>().ok_or_else(|| format!("extents must be positive, not {extents:?}"))?.try_into()
}

impl Draft {
    fn param(&mut self, name: &str, scalar: Scalar, type_name: String) -> Built {
        if self.ir.params.iter().any(|param| *param.name == *name) {
            return Err(format!("there is already a parameter named '{name}'"));
        }
        self.type_names.push(type_name);
        Ok(self.ir.param(Param { name: name.into(), divisor: 1 }, scalar))
    }

    fn in_scope(&self, values: &[Value]) -> Built<()> {
        match values.iter().all(|&value| self.ir.in_scope(value)) {
            true => Ok(()),
            false => Err("this tile was made in a loop or branch that has ended: return it from the closure".into()),
        }
    }

    fn emit(&mut self, kind: OpKind, operands: &[Value], types: &[Type], regions: &[ir::Block]) -> Built<ir::Values> {
        self.in_scope(operands)?;
        ir::check_op(&self.ir, &kind, operands, types, regions)?;
        Ok(self.ir.emit(kind, operands, types, regions))
    }

    fn op(&mut self, kind: OpKind, operands: &[Value], ty: Type) -> Built {
        Ok(self.emit(kind, operands, &[ty], &[])?[0])
    }

    fn effect(&mut self, kind: OpKind, operands: &[Value]) -> Built<()> {
        self.emit(kind, operands, &[], &[]).map(drop)
    }

    /// Repeats `value` over `shape`, with which its last axes line up.
    fn stretch(&mut self, value: Value, shape: Shape) -> Built {
        let ty = self.ir.ty(value);
        if ty.is_scalar() {
            return self.op(OpKind::Splat, &[value], ty.with_shape(shape));
        }
        let fits = ty.shape.iter().rev().zip(shape.iter().rev()).all(|(&old, &new)| old == new || old == 1);
        let added = shape.rank().checked_sub(ty.shape.rank()).filter(|_| fits);
        let added = added.ok_or_else(|| format!("the shape {:?} does not broadcast to {shape:?}", ty.shape))?;
        let ranked = std::iter::repeat_n(1, added).chain(ty.shape.iter().copied()).collect();
        let ranked = self.op(OpKind::Reshape, &[value], ty.with_shape(ranked))?;
        self.op(OpKind::Broadcast, &[ranked], ty.with_shape(shape))
    }

    /// The values, broadcast to one shape.
    fn align<const N: usize>(&mut self, mut values: [Value; N]) -> Built<[Value; N]> {
        let shapes = values.map(|value| self.ir.shape(value));
        let rank = shapes.iter().map(Shape::rank).max().unwrap_or(0);
        let mut common = vec![1; rank];
        for shape in &shapes {
            for (extent, &own) in common.iter_mut().rev().zip(shape.iter().rev()) {
                if *extent != own && *extent != 1 && own != 1 {
                    return Err(format!("the shapes {shapes:?} do not broadcast together"));
                }
                *extent = own.max(*extent);
            }
        }
        for value in &mut values {
            *value = self.stretch(*value, Shape::new(&common))?;
        }
        Ok(values)
    }

    /// An op on broadcast operands, whose result has their shape.
    fn elementwise<const N: usize>(&mut self, kind: OpKind, operands: [Value; N], elem: Scalar) -> Built {
        let operands = self.align(operands)?;
        self.op(kind, &operands, self.ir.ty(operands[0]).with_elem(elem))
    }
}
