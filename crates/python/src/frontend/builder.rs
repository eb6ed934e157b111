//! The IR builder as Python sees it.
//!
//! Values and regions are small integers, a type is an element's name and a shape, and an op is its `OpKind` as serde
//! spells it: `"select"`, `{"binary": "add"}`, `{"reduce": {"axis": 0}}`. Everything is checked before it reaches the
//! real builder, so misuse is an exception.

use cranelift_entity::EntityRef;
use kernelc::ir::{self, Block, Def, Location, MAX_NESTING, OpKind, Param, Scalar, Shape, Stage, Type, Value, Values};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyInt, PyString};
use serde_json::Value as Json;

use super::{Function, with_stack};

const MAX_VALUES: usize = 1_000_000;

/// Builds one kernel.
#[pyclass(module = "kernelc._native")]
pub struct Builder {
    pub(super) ir: ir::Builder,
    nesting: usize,
    /// The closed regions that no op has taken yet, each with the block that it was opened in.
    loose: Vec<(Block, Block)>,
    /// How deep the walker's recursion is, and how many statements it has run, across all inlined calls.
    pub(super) walk_depth: usize,
    pub(super) walk_steps: usize,
}

#[pymethods]
impl Builder {
    #[new]
    fn new(name: &str) -> Builder {
        Builder { ir: ir::Builder::new(name, Stage::Tile), nesting: 0, loose: Vec::new(), walk_depth: 0, walk_steps: 0 }
    }

    /// Adds a kernel argument.
    fn param(&mut self, name: &str, elem: &str) -> PyResult<usize> {
        Ok(self.ir.param(Param { name: name.into(), divisor: 1 }, scalar(elem)?).index())
    }

    /// A scalar constant. An integer wraps into its type, and a float is rounded to nearest.
    fn number(&mut self, elem: &str, value: &Bound<'_, PyAny>) -> PyResult<usize> {
        let elem = scalar(elem)?;
        let constant = match elem.is_float() {
            true => self.ir.float(elem, value.extract()?),
            false => self.ir.bits(elem, value.extract::<i128>()? as u64),
        };
        Ok(constant.index())
    }

    /// The bits of a constant, or of a splat of one.
    fn constant(&self, value: u32) -> PyResult<Option<u64>> {
        Ok(self.ir.constant(self.value(value)?))
    }

    /// Whether the value is defined in the innermost open block, rather than around it.
    fn is_local(&self, value: u32) -> PyResult<bool> {
        let here = self.ir.current_block();
        Ok(match self.ir.def(self.value(value)?) {
            Def::Result(op, _) => self.ir[here].ops.iter().rev().any(|&listed| listed == op),
            Def::Param(block, _) => block == here,
        })
    }

    /// An op with one result and no region.
    fn op(&mut self, kind: &Bound<'_, PyAny>, operands: Vec<u32>, elem: &str, shape: Vec<u32>) -> PyResult<usize> {
        let results = self.checked(attributes(kind)?, &self.values(&operands)?, &[tile(elem, shape)?], &[])?;
        Ok(results[0].index())
    }

    /// Any op. Its regions must have been closed in the current block.
    #[pyo3(signature = (kind, operands, types = Vec::new(), regions = Vec::new()))]
    fn emit(
        &mut self,
        kind: &Bound<'_, PyAny>,
        operands: Vec<u32>,
        types: Vec<(String, Vec<u32>)>,
        regions: Vec<usize>,
    ) -> PyResult<Vec<usize>> {
        let regions: Vec<Block> =
            regions.into_iter().map(|region| self.take_region(region)).collect::<PyResult<_>>()?;
        Ok(handles(&self.checked(attributes(kind)?, &self.values(&operands)?, &tiles(types)?, &regions)?))
    }

    /// Starts a region with parameters of these types, and returns them. `repeats` is true for a loop's regions.
    fn open_region(&mut self, types: Vec<(String, Vec<u32>)>, repeats: bool) -> PyResult<Vec<usize>> {
        Ok(handles(&self.open(&tiles(types)?, repeats)?))
    }

    /// Ends the innermost region, and returns it.
    fn close_region(&mut self, yields: Vec<u32>) -> PyResult<usize> {
        let block = self.close(&self.values(&yields)?)?;
        self.loose.push((block, self.ir.current_block()));
        Ok(block.index())
    }

    /// How often Python's `range(start, stop, step)` iterates.
    fn trip_count(&mut self, start: u32, stop: u32, step: u32, signed: bool) -> PyResult<usize> {
        let bounds = self.values(&[start, stop, step])?;
        let ty = self.ir.ty(bounds[0]);
        if !ty.is_scalar() || !ty.elem.is_int() || bounds.iter().any(|&bound| self.ir.ty(bound) != ty) {
            return Err(PyTypeError::new_err("the bounds of a loop must be integer scalars of one type"));
        }
        Ok(self.ir.trip_count(bounds[0], bounds[1], bounds[2], signed).index())
    }

    /// Sets the place of the ops that follow, as a chain of (file, function, line, column), outermost call first.
    fn locate(&mut self, trace: Vec<(String, String, u32, u32)>) {
        let mut caller = None;
        for (file, function, line, column) in trace {
            caller =
                Some(self.ir.intern(Location { file: file.into(), function: function.into(), line, column, caller }));
        }
        self.ir.set_loc(caller.unwrap_or(ir::Loc::UNKNOWN));
    }

    /// The current place, in the form that `locate` takes.
    fn trace(&self) -> Vec<(String, String, u32, u32)> {
        let places = self.ir.diagnostic(self.ir.loc(), "").trace.into_iter();
        places.map(|place| (place.file.to_string(), place.function.to_string(), place.line, place.column)).collect()
    }

    /// Verifies the kernel and returns it, leaving the builder empty. After a failure `trace` says where the fault is.
    fn finish(&mut self) -> PyResult<Function> {
        if self.nesting != 0 {
            return Err(PyValueError::new_err("a region is still open"));
        }
        if let Err(ir::Diagnostic { message, trace }) = with_stack(|| ir::verify(&self.ir)) {
            let loc = trace.last().map_or(ir::Loc::UNKNOWN, |place| self.ir.intern(place.clone()));
            self.ir.set_loc(loc);
            return Err(PyTypeError::new_err(message));
        }
        Ok(Function(std::mem::replace(self, Builder::new("")).ir.finish()))
    }
}

impl Builder {
    pub(super) fn value(&self, handle: u32) -> PyResult<Value> {
        let exists = (handle as usize) < self.ir.value_count();
        exists
            .then(|| Value::new(handle as usize))
            .filter(|&value| self.ir.in_scope(value))
            .ok_or_else(|| PyValueError::new_err("a value is used outside the loop, branch or kernel that computed it"))
    }

    pub(super) fn values(&self, handles: &[u32]) -> PyResult<Values> {
        handles.iter().map(|&handle| self.value(handle)).collect()
    }

    pub(super) fn open(&mut self, types: &[Type], repeats: bool) -> PyResult<Values> {
        if self.nesting == MAX_NESTING {
            return Err(PyValueError::new_err(format!("loops and branches nest more than {MAX_NESTING} deep")));
        }
        self.nesting += 1;
        Ok(self.ir.open_region(types, repeats))
    }

    /// Continues a branch's arm that was closed in the current block.
    pub(super) fn reopen(&mut self, arm: Block) {
        self.nesting += 1;
        self.ir.reopen_region(arm, false);
    }

    pub(super) fn close(&mut self, yields: &[Value]) -> PyResult<Block> {
        self.nesting = self.nesting.checked_sub(1).ok_or_else(|| PyValueError::new_err("no region is open"))?;
        Ok(self.ir.close_region(yields))
    }

    fn take_region(&mut self, handle: usize) -> PyResult<Block> {
        let here = self.ir.current_block();
        let found = self.loose.iter().rposition(|&(block, parent)| block.index() == handle && parent == here);
        let found =
            found.ok_or_else(|| PyValueError::new_err("a region serves one op, in the block it was opened in"))?;
        Ok(self.loose.remove(found).0)
    }

    fn checked(&mut self, kind: OpKind, operands: &[Value], types: &[Type], regions: &[Block]) -> PyResult<Values> {
        if self.ir.value_count() > MAX_VALUES {
            return Err(PyValueError::new_err(format!("the kernel has more than {MAX_VALUES} operations")));
        }
        ir::check_op(&self.ir, &kind, operands, types, regions).map_err(PyTypeError::new_err)?;
        Ok(self.ir.emit(kind, operands, types, regions))
    }
}

pub(super) fn handles(values: &[Value]) -> Vec<usize> {
    values.iter().map(|value| value.index()).collect()
}

/// Reads an op, or one of its attributes, from its serde spelling.
pub(super) fn attributes<T: serde::de::DeserializeOwned>(spelling: &Bound<'_, PyAny>) -> PyResult<T> {
    serde_json::from_value(json(spelling, 8)?).map_err(|error| PyValueError::new_err(format!("{spelling}: {error}")))
}

fn json(object: &Bound<'_, PyAny>, depth_left: u32) -> PyResult<Json> {
    let depth_left = depth_left.checked_sub(1).ok_or_else(|| PyValueError::new_err("no op nests this deep"))?;
    Ok(if let Ok(text) = object.cast::<PyString>() {
        text.to_str()?.into()
    } else if let Ok(fields) = object.cast::<PyDict>() {
        let fields = fields.iter().map(|(key, value)| Ok((key.extract()?, json(&value, depth_left)?)));
        Json::Object(fields.collect::<PyResult<_>>()?)
    } else if let Ok(flag) = object.cast::<PyBool>() {
        flag.is_true().into()
    } else if object.is_instance_of::<PyInt>() {
        object.extract::<u64>()?.into()
    } else if object.is_none() {
        Json::Null
    } else {
        Json::Array(object.try_iter()?.map(|item| json(&item?, depth_left)).collect::<PyResult<_>>()?)
    })
}

fn scalar(name: &str) -> PyResult<Scalar> {
    Scalar::from_name(name).ok_or_else(|| PyValueError::new_err(format!("no element type is called {name:?}")))
}

fn tile(elem: &str, shape: Vec<u32>) -> PyResult<Type> {
    let ty = Type { elem: scalar(elem)?, shape: Shape::try_from(shape).map_err(PyValueError::new_err)? };
    ir::check_type(Stage::Tile, ty).map_err(PyValueError::new_err)?;
    Ok(ty)
}

fn tiles(types: Vec<(String, Vec<u32>)>) -> PyResult<Vec<Type>> {
    types.into_iter().map(|(elem, shape)| tile(&elem, shape)).collect()
}
