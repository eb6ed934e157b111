//! Everything that a launcher must know about a piece of compiled code, as plain data.

use kernelc_ir::launch::{LaunchNeeds, TensorMap};
use kernelc_ir::{Diagnostic, Function, Location, OpKind, Scalar, Stage};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// The kernel's symbol.
    pub entry: String,
    /// Each is passed as a `u64` of zero-extended bits.
    pub params: Vec<Scalar>,
    /// The threads of one program.
    pub threads: u32,
    /// Dynamic shared memory on a GPU, per-thread scratch on a CPU.
    pub scratch_bytes: u32,
    pub needs: LaunchNeeds,
    /// All programs must be resident at once.
    pub cooperative: bool,
    /// The kernel may start before the previous one on its stream ends, because it waits for that one itself.
    pub dependent_launch: bool,
    /// On a CPU, its programs may wait for each other.
    pub waits: bool,
    /// In the order that CPU code numbers them.
    pub assertions: Vec<Assertion>,
}

/// What to report when an `Assert` op fails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assertion {
    message: String,
    /// File, function, line and column, outermost call first.
    trace: Vec<(String, String, u32, u32)>,
}

impl Plan {
    /// The plan for running `function` as it stands.
    pub fn of(function: &Function) -> Plan {
        let (mut assertions, mut waits) = (Vec::new(), false);
        function.walk(function.body, &mut |op| {
            waits |= function[op].kind == OpKind::Pause;
            if let OpKind::Assert { message } = &function[op].kind {
                assertions.push(Assertion::new(function.diagnostic(function[op].loc, &**message)));
            }
        });
        Plan {
            entry: function.name.clone(),
            params: function.param_values().iter().map(|&value| function.elem(value)).collect(),
            threads: if let Stage::Thread { threads } = function.stage { threads } else { 1 },
            scratch_bytes: function.scratch_bytes,
            needs: function.needs.clone(),
            cooperative: false,
            dependent_launch: false,
            waits,
            assertions,
        }
    }

    /// Whether TMA can describe this launch's tensors, by the driver's documented limits.
    pub fn has_legal_tensor_maps(&self, arguments: &[u64], grid: [u32; 3]) -> bool {
        self.needs.tensor_maps.iter().all(|map| Geometry::of(map, arguments, grid).is_legal())
    }
}

impl Assertion {
    fn new(Diagnostic { message, trace }: Diagnostic) -> Assertion {
        let place = |at: Location| (at.file.to_string(), at.function.to_string(), at.line, at.column);
        Assertion { message, trace: trace.into_iter().map(place).collect() }
    }

    pub fn diagnostic(&self) -> Diagnostic {
        let place = |(file, function, line, column): &(String, String, u32, u32)| Location {
            file: file.as_str().into(),
            function: function.as_str().into(),
            line: *line,
            column: *column,
            caller: None,
        };
        let message = format!("assertion failed: {}", self.message);
        Diagnostic { message, trace: self.trace.iter().map(place).collect() }
    }
}

/// The part of a tensor map that depends on the launch.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Geometry {
    pub base: u64,
    pub extents: SmallVec<[u64; 5]>,
    pub strides: SmallVec<[u64; 4]>,
}

impl Geometry {
    pub fn of(map: &TensorMap, arguments: &[u64], grid: [u32; 3]) -> Geometry {
        Geometry {
            base: map.base.evaluate(arguments, grid),
            extents: map.extents.iter().map(|extent| extent.evaluate(arguments, grid)).collect(),
            strides: map.strides.iter().map(|stride| stride.evaluate(arguments, grid)).collect(),
        }
    }

    pub fn is_legal(&self) -> bool {
        self.base != 0
            && self.base.is_multiple_of(16)
            && self.extents.iter().all(|extent| (1..=1 << 32).contains(extent))
            && self.strides.iter().all(|&stride| stride.is_multiple_of(16) && stride < 1 << 40)
    }
}

#[cfg(test)]
mod tests {
    use kernelc_ir::Builder;
    use kernelc_ir::launch::Formula;

    use super::*;

    #[test]
    fn tensor_maps_have_limits() {
        let mut plan = Plan::of(&Builder::new("kernel", Stage::Thread { threads: 128 }).finish());
        plan.needs.tensor_maps.push(TensorMap {
            element_bytes: 2,
            base: Formula::Argument(0),
            extents: vec![Formula::Argument(1), Formula::Const(4)],
            strides: vec![Formula::Argument(2)],
            tile: vec![64, 4],
            swizzle_bytes: 128,
        });
        assert!(plan.has_legal_tensor_maps(&[4096, 100, 208], [7, 1, 1]));
        for arguments in [[4098, 100, 208], [0, 100, 208], [4096, 0, 208], [4096, 100, 200], [4096, 100, -16i64 as u64]]
        {
            assert!(!plan.has_legal_tensor_maps(&arguments, [7, 1, 1]), "{arguments:?}");
        }
    }
}
