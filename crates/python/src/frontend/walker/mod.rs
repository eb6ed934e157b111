//! Runs a function's syntax, so that its run-time parts become ops.
//!
//! The walker knows statements and scopes. What a value is, it leaves to a dialect: a Python object whose methods look
//! up, call, test and flatten values (`kernelc/language/_dialect.py`). Values of both kinds, compile-time and
//! run-time, are plain Python objects. When an error leaves the walker, the builder's location is still its place.

mod branches;
mod expressions;
mod loops;
mod statements;

use std::rc::Rc;

use kernelc::ir::{Loc, Location, Value, Values};
use pyo3::exceptions::{PyNotImplementedError, PyRecursionError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::builder::{Builder, handles};
use super::syntax::{MAX_DEPTH, Name, Place, Syntax};
use super::with_stack;

/// Bounds the time that unrolling and inlining can take.
const MAX_STEPS: usize = 200_000;

type Object<'py> = Bound<'py, PyAny>;

/// Builds the body of `syntax` at the builder's current place, and returns what it returns. `lookup` gives the value
/// of a name that is not local.
#[pyfunction]
pub fn inline<'py>(
    builder: Bound<'py, Builder>,
    syntax: &Syntax,
    arguments: &Bound<'py, PyDict>,
    lookup: Object<'py>,
    dialect: Object<'py>,
) -> PyResult<Object<'py>> {
    let call_site = builder.borrow().ir.loc();
    let never = builder.borrow_mut().ir.bool(false);
    let bind = |name: &String| Ok(arguments.get_item(name)?.map_or(Binding::Unset, Binding::Bound));
    let names = syntax.names.iter().map(bind).collect::<PyResult<_>>()?;
    let state = State { names, result: None, skipping: never, stopped: never, returned: never };
    let caller = (call_site != Loc::UNKNOWN).then_some(call_site);
    let mut walker = Walker { builder, syntax, lookup, dialect, caller, state, rests: Vec::new(), carried: None };
    let result = with_stack(|| walker.function())?;
    walker.build().ir.set_loc(call_site);
    Ok(result)
}

struct Walker<'s, 'py> {
    builder: Bound<'py, Builder>,
    syntax: &'s Syntax,
    lookup: Object<'py>,
    dialect: Object<'py>,
    caller: Option<Loc>,
    state: State<'py>,
    /// The branches whose open arm holds the rest of the enclosing scope, outermost first.
    rests: Vec<branches::Rest<'py>>,
    /// The names that the innermost loop carries, unless it is unrolled.
    carried: Option<Vec<Name>>,
}

/// What is known at one point of the function. The three flags are IR bools, usually constants, and each implies the
/// one before it.
#[derive(Clone)]
struct State<'py> {
    names: Vec<Binding<'py>>,
    /// What has been returned, on the paths that have.
    result: Option<Object<'py>>,
    /// A `continue`, `break` or `return` has happened, so the statements that follow must not run.
    skipping: Value,
    /// A `break` or `return` has happened.
    stopped: Value,
    returned: Value,
}

#[derive(Clone)]
enum Binding<'py> {
    Unset,
    Bound(Object<'py>),
    /// Reading the name is an error, for this reason.
    Invalid(Rc<str>),
}

/// A value taken apart by the dialect: its IR values, and a layout from which it can be put together again.
struct Flat<'py> {
    layout: Object<'py>,
    values: Values,
}

impl<'py> Walker<'_, 'py> {
    fn py(&self) -> Python<'py> {
        self.builder.py()
    }

    /// The builder. The borrow must end before any Python code runs.
    fn build(&self) -> PyRefMut<'py, Builder> {
        self.builder.borrow_mut()
    }

    fn locate(&self, Place { line, column }: Place) {
        let (file, function) = (self.syntax.file.clone(), self.syntax.function.clone());
        let ir = &mut self.build().ir;
        let loc = ir.intern(Location { file, function, line, column, caller: self.caller });
        ir.set_loc(loc);
    }

    fn flag(&self, value: bool) -> Value {
        self.build().ir.bool(value)
    }

    /// The value of an IR bool, if it is a constant.
    fn decided(&self, flag: Value) -> Option<bool> {
        self.build().ir.constant(flag).map(|bits| bits != 0)
    }

    /// Runs `walk` one level deeper, within the limit.
    fn nested<T>(&mut self, place: Place, walk: impl FnOnce(&mut Self) -> PyResult<T>) -> PyResult<T> {
        if self.build().walk_depth >= MAX_DEPTH {
            self.locate(place);
            return Err(PyRecursionError::new_err(format!(
                "statements, expressions and calls nest more than {MAX_DEPTH} deep"
            )));
        }
        self.build().walk_depth += 1;
        let result = with_stack(|| walk(self));
        self.build().walk_depth -= 1;
        result
    }

    fn step(&self) -> PyResult<()> {
        let mut builder = self.build();
        builder.walk_steps += 1;
        if builder.walk_steps > MAX_STEPS {
            return Err(PyValueError::new_err(format!("the kernel unrolls to more than {MAX_STEPS} statements")));
        }
        self.py().check_signals()
    }

    fn unsupported<T>(&self, place: Place, construct: &str) -> PyResult<T> {
        self.locate(place);
        Err(PyNotImplementedError::new_err(format!("{construct} is not supported in a kernel")))
    }

    fn ir_values(&self, handles: &Object<'py>) -> PyResult<Values> {
        let handles: Vec<u32> = handles.extract()?;
        self.build().values(&handles)
    }

    /// Takes apart a value, which may belong to an arm that has been closed.
    fn flatten(&self, value: &Object<'py>) -> PyResult<Flat<'py>> {
        let (layout, handles): (Object<'py>, Vec<u32>) = self.dialect.call_method1("flatten", (value,))?.extract()?;
        let count = self.build().ir.value_count();
        let known = |handle: u32| ((handle as usize) < count).then(|| Value::from_u32(handle));
        let values = handles.into_iter().map(known).collect::<Option<_>>();
        Ok(Flat { layout, values: values.ok_or_else(|| PyValueError::new_err("a value belongs to another kernel"))? })
    }

    fn rebuild(&self, layout: &Object<'py>, values: &[Value]) -> PyResult<Object<'py>> {
        self.dialect.call_method1("rebuild", (layout, handles(values)))
    }

    /// Takes apart two values so that their layouts are equal, if turning constants into run-time values can do that.
    fn unify(&self, first: &Object<'py>, second: &Object<'py>) -> PyResult<(Flat<'py>, Flat<'py>, bool)> {
        let (first, second): (Object<'py>, Object<'py>) =
            self.dialect.call_method1("unify", (first, second))?.extract()?;
        let (first, second) = (self.flatten(&first)?, self.flatten(&second)?);
        let agree = first.layout.eq(&second.layout)? && first.values.len() == second.values.len();
        Ok((first, second, agree))
    }

    /// The IR bool that says whether a value is true.
    fn condition(&self, value: &Object<'py>) -> PyResult<Value> {
        let handle = self.dialect.call_method1("condition", (value,))?.extract()?;
        self.build().value(handle)
    }
}
