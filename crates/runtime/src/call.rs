//! The launch plan of a whole call: its parameters, symbolic sizes, checks, outputs, and each kernel's grid.
//!
//! A call has one value for each parameter, as bits, and its formulas read those. The launcher sets the values that it
//! is given, and [`Call::bind`] reads the sizes from the tensors' shapes. A C caller has no shapes and passes them all.

use kernelc_ir::launch::Formula;
use kernelc_ir::{BinaryOp, CastOp, CompareOp, Scalar};
use serde::Deserialize;
use smallvec::{SmallVec, smallvec};

#[derive(Clone, Debug, Deserialize)]
pub struct Call {
    pub name: String,
    pub params: Vec<Param>,
    pub checks: Vec<Check>,
    /// The kernels, in the order that they run.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Param {
    pub name: String,
    /// As in a signature, such as `i32` or `*fp16`.
    pub type_name: String,
    pub scalar: Scalar,
    pub role: Role,
    pub tensor: Option<Tensor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Role {
    Given,
    /// An output or a workspace, which a launcher that can allocate makes itself.
    Allocated,
    /// A number that the given tensors' shapes and strides decide.
    Size,
}

/// What a tensor must be like. Its extents and strides count elements, several of which may share a byte.
#[derive(Clone, Debug, Deserialize)]
pub struct Tensor {
    /// The element type in the kernel's own language.
    pub dtype: String,
    pub element_bits: u32,
    pub shape: Vec<Term>,
    pub strides: Vec<Term>,
    /// The strides were not declared, and follow from the shape.
    pub is_contiguous: bool,
}

/// An i64 formula, with its source text.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "(Formula, String)")]
pub struct Term {
    pub formula: Formula,
    pub text: String,
    reads: Vec<usize>,
}

/// A bool that must be true of the values, or nothing runs.
#[derive(Clone, Debug, Deserialize)]
pub struct Check {
    /// Its text is the complaint.
    pub condition: Term,
    /// For the user's own assertion: file, function, line and column, outermost call first.
    pub trace: Vec<(String, String, u32, u32)>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Step {
    /// The position of each of the kernel's parameters among the call's.
    pub arguments: Vec<usize>,
    /// `None` for the grid that the caller gives.
    pub grid: Option<[Term; 3]>,
}

/// A tensor's extents or strides.
pub type Axes = SmallVec<[i64; 6]>;

/// Addresses, and scalars' bits extended with zeros.
pub type Bits = SmallVec<[u64; 32]>;

/// A given tensor, in the elements of its own storage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub shape: Axes,
    pub strides: Axes,
}

/// The bits of each parameter, as far as they are known.
#[derive(Clone, Debug)]
pub struct Values {
    pub bits: Bits,
    is_known: SmallVec<[bool; 32]>,
}

impl Values {
    pub fn unknown(call: &Call) -> Values {
        Values { bits: smallvec![0; call.params.len()], is_known: smallvec![false; call.params.len()] }
    }

    pub fn set(&mut self, position: usize, bits: u64) {
        (self.bits[position], self.is_known[position]) = (bits, true);
    }
}

impl From<(Formula, String)> for Term {
    fn from((formula, text): (Formula, String)) -> Term {
        Term { reads: formula.arguments(), formula, text }
    }
}

impl Term {
    fn is_one_value(&self) -> bool {
        let formula = if let Formula::Cast { value, .. } = &self.formula { value } else { &self.formula };
        matches!(formula, Formula::Argument(_))
    }
}

impl Geometry {
    pub fn contiguous(shape: Axes) -> Geometry {
        let after = |axis: usize| shape[axis + 1..].iter().fold(1, |count: i64, &extent| count.wrapping_mul(extent));
        Geometry { strides: (0..shape.len()).map(after).collect(), shape }
    }
}

impl Tensor {
    /// How many elements share one of the storage's.
    fn packing(&self) -> i64 {
        (8 / self.element_bits).max(1).into()
    }

    /// The bytes from its first element to the end of its last.
    pub fn span(&self) -> Formula {
        let op = |op, lhs, rhs| Formula::binary(op, Scalar::I64, lhs, rhs);
        let (mut elements, mut shortest) = (Formula::Const(1), Formula::Const(1));
        for (extent, stride) in self.shape.iter().zip(&self.strides) {
            let last = op(BinaryOp::Sub, extent.formula.clone(), Formula::Const(1));
            elements = op(BinaryOp::Add, elements, op(BinaryOp::Mul, last, stride.formula.clone()));
            shortest = op(BinaryOp::MinS, shortest, extent.formula.clone());
        }
        let packing = self.packing() as u64;
        let units =
            op(BinaryOp::DivS, op(BinaryOp::Add, Formula::Const(packing - 1), elements), Formula::Const(packing));
        let bytes = op(BinaryOp::Mul, Formula::Const(self.element_bits.div_ceil(8).into()), units);
        let is_empty = Formula::Compare(CompareOp::LeS, Scalar::I64, Box::new([shortest, Formula::Const(0)]));
        Formula::Select(Box::new([is_empty, Formula::Const(0), bytes]))
    }
}

impl Check {
    /// That the integer or address at `position` is a multiple of a power of two.
    pub fn multiple(position: usize, param: &Param, divisor: u32) -> Check {
        let complaint = match param.type_name.starts_with('*') {
            true => format!("argument '{}' must be aligned to {divisor} bytes", param.name),
            false => format!("argument '{}' must be a multiple of {divisor}", param.name),
        };
        Check { condition: (is_multiple(position, param.scalar, divisor), complaint).into(), trace: Vec::new() }
    }
}

/// An argument's bits as an i64.
pub fn argument_bits(position: usize, scalar: Scalar) -> Formula {
    let value = Formula::Argument(position as u32);
    if scalar.bits() == 64 {
        return value;
    }
    Formula::Cast { op: CastOp::Zext, from: scalar, to: Scalar::I64, value: Box::new(value) }
}

/// Whether an argument is a multiple of a power of two.
pub fn is_multiple(position: usize, scalar: Scalar, divisor: u32) -> Formula {
    let low_bits = Formula::Const((divisor - 1).into());
    let rest = Formula::binary(BinaryOp::And, Scalar::I64, argument_bits(position, scalar), low_bits);
    Formula::Compare(CompareOp::Eq, Scalar::I64, Box::new([rest, Formula::Const(0)]))
}

/// One extent or stride of a given tensor.
struct Fact<'a> {
    param: &'a Param,
    what: &'static str,
    axis: usize,
    declared: &'a Term,
    actual: i64,
    /// A stride that is never stepped along may be anything, but can still give a size that nothing else does.
    is_idle: bool,
}

impl Call {
    /// Reads the sizes from `tensors`, which are given with their positions, and refuses a tensor of another shape.
    pub fn bind(&self, values: &mut Values, tensors: &[(usize, Geometry)]) -> Result<(), String> {
        let mut facts: SmallVec<[Fact; 32]> = SmallVec::new();
        for (position, Geometry { shape, strides }) in tensors {
            let param = &self.params[*position];
            let Some(tensor) = &param.tensor else { continue };
            let scale = |axis, is_scaled_if_last| match (axis + 1 == shape.len()) == is_scaled_if_last {
                true => tensor.packing(),
                false => 1,
            };
            let shape: Axes = shape.iter().enumerate().map(|(axis, extent)| extent * scale(axis, true)).collect();
            if shape.len() != tensor.shape.len() {
                let declared = tensor.shape.iter().map(|term| &*term.text).collect::<Vec<_>>().join(", ");
                return Err(format!("argument '{}' must have the shape [{declared}], not {shape:?}", param.name));
            }
            for (axis, (declared, &actual)) in tensor.shape.iter().zip(&shape).enumerate() {
                facts.push(Fact { param, what: "extent", axis, declared, actual, is_idle: false });
            }
            for (axis, (declared, stride)) in tensor.strides.iter().zip(strides).enumerate() {
                let (actual, is_idle) = (stride * scale(axis, false), shape[axis] == 1 || shape.contains(&0));
                if !(is_idle && tensor.is_contiguous) {
                    facts.push(Fact { param, what: "stride", axis, declared, actual, is_idle });
                }
            }
        }
        // A size is read where it stands alone before it is solved for.
        for turn in [(true, false), (true, true), (false, false), (false, true)] {
            let mut facts = facts.iter().filter(|fact| (fact.declared.is_one_value(), fact.is_idle) == turn);
            facts.try_for_each(|fact| self.learn(fact, values))?;
        }
        // A size that only absent tensors have is zero.
        let is_absent = |&(at, param): &(usize, &Param)| param.role == Role::Given && !values.is_known[at];
        let absent: SmallVec<[_; 4]> =
            self.params.iter().enumerate().filter(is_absent).flat_map(|(_, param)| &param.tensor).collect();
        for term in absent.iter().flat_map(|tensor| tensor.shape.iter().chain(&tensor.strides)) {
            term.reads.iter().for_each(|&position| values.is_known[position] = true);
        }
        Ok(())
    }

    fn learn(&self, fact: &Fact, values: &mut Values) -> Result<(), String> {
        let &Fact { param: Param { name, .. }, what, axis, declared, actual, is_idle } = fact;
        let mut unknown = declared.reads.iter().copied().filter(|&position| !values.is_known[position]);
        if let (Some(position), None) = (unknown.next(), unknown.next()) {
            // This solves a formula that is linear in the size. The answer is checked below.
            let [start, further] = [1, 2].map(|guess| {
                values.bits[position] = guess;
                i128::from(declared.formula.evaluate(&values.bits, [0; 3]) as i64)
            });
            let step = further - start;
            let size = if step == 0 { actual.into() } else { 1 + (i128::from(actual) - start).div_euclid(step) };
            let Param { name: size_name, scalar, .. } = &self.params[position];
            if !(0..=i128::from(scalar.mask() >> 1)).contains(&size) {
                let bits = scalar.bits();
                return Err(format!("argument '{name}' makes {size_name} {size}, which is no size of int{bits}"));
            }
            values.set(position, size as u64);
        }
        if is_idle {
            return Ok(());
        }
        match self.value_of(declared, values)? {
            expected if expected == actual => Ok(()),
            expected => {
                let meaning = if declared.reads.is_empty() { String::new() } else { format!(" ({})", declared.text) };
                Err(format!("argument '{name}': {what} {axis} must be {expected}{meaning}, not {actual}"))
            }
        }
    }

    fn need(&self, positions: &[usize], values: &Values) -> Result<(), String> {
        let Some(&missing) = positions.iter().find(|&&position| !values.is_known[position]) else { return Ok(()) };
        Err(format!("`{}` is needed to launch the kernel, but no argument gives it a value", self.params[missing].name))
    }

    fn value_of(&self, term: &Term, values: &Values) -> Result<i64, String> {
        self.need(&term.reads, values)?;
        Ok(term.formula.evaluate(&values.bits, [0; 3]) as i64)
    }

    /// The first check that the values fail.
    pub fn failed_check(&self, values: &Values) -> Result<Option<&Check>, String> {
        for check in &self.checks {
            if self.value_of(&check.condition, values)? == 0 {
                return Ok(Some(check));
            }
        }
        Ok(None)
    }

    /// The shape of a new tensor in the elements of its storage, and its strides unless it is contiguous.
    pub fn allocation(&self, tensor: &Tensor, values: &Values) -> Result<(Axes, Option<Axes>), String> {
        let all = |terms: &[Term]| terms.iter().map(|term| self.value_of(term, values)).collect::<Result<Axes, _>>();
        let (mut shape, packing) = (all(&tensor.shape)?, tensor.packing());
        let mut strides = (!tensor.is_contiguous).then(|| all(&tensor.strides)).transpose()?;
        if let Some(last) = shape.last_mut() {
            *last = last.saturating_add(packing - 1).div_euclid(packing);
        }
        for stride in strides.iter_mut().flat_map(|strides| strides.iter_mut().rev().skip(1)) {
            *stride = stride.saturating_add(packing - 1).div_euclid(packing);
        }
        Ok((shape, strides))
    }

    /// A step's arguments, and its grid unless that is the caller's.
    pub fn launch_of(&self, step: &Step, values: &Values) -> Result<(Bits, Option<[u32; 3]>), String> {
        self.need(&step.arguments, values)?;
        let mut grid = [0; 3];
        for (axis, term) in step.grid.iter().flatten().enumerate() {
            let extent = self.value_of(term, values)?;
            grid[axis] = extent.try_into().map_err(|_| format!("axis {axis} of the grid cannot be {extent}"))?;
        }
        Ok((step.arguments.iter().map(|&position| values.bits[position]).collect(), step.grid.as_ref().map(|_| grid)))
    }
}
