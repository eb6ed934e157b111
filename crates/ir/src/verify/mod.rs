//! Checks that a function is well formed.
//!
//! - Every value is defined once, before its uses, in the same block or one around it.
//! - Every op has the operands, results and regions that [`OpKind`] describes, and is legal at the function's stage.
//! - Parameters are scalars, and the body yields nothing.
//! - No extent is zero, no tile has more than [`MAX_TILE_ELEMENTS`], and regions nest at most [`MAX_NESTING`] deep.
//! - The launch needs name only parameters and axes that exist.

mod gpu;
mod needs;
mod rules;
mod signature;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use crate::{Block, Def, Diagnostic, Function, Loc, Op, OpKind, Scalar, Stage, Type, Value};
use signature::{Checked, Region, Signature, ensure};

/// The most elements that one tile can have.
pub const MAX_TILE_ELEMENTS: u64 = 1 << 20;
/// How deep regions can nest.
pub const MAX_NESTING: usize = 200;
/// The most threads that a GPU block can have.
const MAX_THREADS: u32 = 1024;

/// Finds the first thing wrong with `function`.
pub fn verify(function: &Function) -> Result<(), Diagnostic> {
    check_header(function).map_err(|message| function.diagnostic(Loc::UNKNOWN, message))?;
    Verifier { function, states: SecondaryMap::new() }.block(function.body, Loc::UNKNOWN, 0)
}

/// Checks one op that `function` could take next, given closed `regions`. It does not look at scopes.
pub fn check_op(
    function: &Function,
    kind: &OpKind,
    operands: &[Value],
    results: &[Type],
    regions: &[Block],
) -> Result<(), String> {
    let region = |&block: &Block| Region {
        params: function.types(&function[block].params),
        yields: function.types(&function[block].yields),
    };
    let operands: SmallVec<[Type; 4]> = operands.iter().map(|&operand| function.ty(operand)).collect();
    let regions: Vec<Region> = regions.iter().map(region).collect();
    let signature = Signature { operands: &operands, results, regions: &regions };
    results
        .iter()
        .try_for_each(|&ty| check_type(function.stage, ty))
        .and_then(|()| rules::check(function, kind, signature))
        .map_err(|problem| format!("`{}`: {problem}", kind.name()))
}

/// Checks that a value can have this type at this stage.
pub fn check_type(stage: Stage, ty: Type) -> Result<(), String> {
    ensure!(!ty.shape.contains(&0), "a tile cannot be empty, but this one is {ty}");
    let count = ty.shape.count();
    ensure!(count <= MAX_TILE_ELEMENTS, "a tile has at most {MAX_TILE_ELEMENTS} elements, but {ty} has {count}");
    ensure!(stage == Stage::Tile || ty.shape.rank() <= 1, "lowered IR has only scalars and vectors, not {ty}");
    Ok(())
}

fn check_header(function: &Function) -> Checked {
    let (values, declared) = (function.param_values(), function.params.len());
    ensure!(values.len() == declared, "the kernel has {declared} parameters, but its body takes {}", values.len());
    for (param, &value) in function.params.iter().zip(values) {
        let (name, ty) = (&param.name, function.ty(value));
        let passable = ty.is_scalar() && ty.elem != Scalar::SHARED_PTR;
        ensure!(passable, "parameter `{name}` must be a scalar or a global pointer, not {ty}");
        ensure!(param.divisor.is_power_of_two(), "the divisor of `{name}` is {}, not a power of two", param.divisor);
    }
    ensure!(function[function.body].yields.is_empty(), "a kernel's body yields nothing");
    if let Stage::Thread { threads } = function.stage {
        let whole_warps = threads.is_multiple_of(32) && (32..=MAX_THREADS).contains(&threads);
        ensure!(whole_warps, "a block has whole warps and at most {MAX_THREADS} threads, not {threads}");
    }
    needs::check(function)
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Undefined,
    InScope,
    OutOfScope,
}

struct Verifier<'f> {
    function: &'f Function,
    states: SecondaryMap<Value, State>,
}

impl Verifier<'_> {
    /// `loc` is that of the op whose region this is.
    fn block(&mut self, block: Block, loc: Loc, depth: usize) -> Result<(), Diagnostic> {
        let function = self.function;
        let here = |message: String| function.diagnostic(loc, message);
        if depth > MAX_NESTING {
            return Err(here(format!("loops and branches nest at most {MAX_NESTING} deep")));
        }
        let data = &function[block];
        for (index, &param) in data.params.iter().enumerate() {
            check_type(function.stage, function.ty(param)).map_err(here)?;
            self.define(param, Def::Param(block, index)).map_err(here)?;
        }
        for &op in &data.ops {
            for &region in &function[op].regions {
                self.block(region, function[op].loc, depth + 1)?;
            }
            self.op(op).map_err(|message| function.diagnostic(function[op].loc, message))?;
        }
        self.uses("a region yields", &data.yields).map_err(here)?;
        for &value in data.params.iter().chain(data.ops.iter().flat_map(|&op| &function[op].results)) {
            self.states[value] = State::OutOfScope;
        }
        Ok(())
    }

    fn op(&mut self, op: Op) -> Checked {
        let data = &self.function[op];
        self.uses("it uses", &data.operands).map_err(|problem| format!("`{}`: {problem}", data.kind.name()))?;
        check_op(self.function, &data.kind, &data.operands, &self.function.types(&data.results), &data.regions)?;
        data.results.iter().enumerate().try_for_each(|(index, &result)| self.define(result, Def::Result(op, index)))
    }

    fn define(&mut self, value: Value, def: Def) -> Checked {
        let ty = self.function.ty(value);
        ensure!(self.states[value] == State::Undefined, "a value of type {ty} is defined twice");
        ensure!(self.function.def(value) == def, "a value of type {ty} is listed elsewhere than where it was made");
        self.states[value] = State::InScope;
        Ok(())
    }

    fn uses(&self, subject: &str, values: &[Value]) -> Checked {
        for &value in values {
            let problem = match self.states[value] {
                State::InScope => continue,
                State::Undefined => "before it is defined",
                State::OutOfScope => "outside the region that defines it",
            };
            let origin = self.function.producer(value).map_or("a region's parameter".into(), |op| op.kind.name());
            return Err(format!("{subject} a value of type {} ({origin}) {problem}", self.function.ty(value)));
        }
        Ok(())
    }
}
