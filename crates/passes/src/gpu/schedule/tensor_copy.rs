//! Lifts an access through a tile of pointers to a TMA copy.
//!
//! Legal where: the address is an argument plus a sum of coordinates times strides that are fixed for the launch; one
//! axis is contiguous and every row starts on 16 bytes; the mask bounds coordinates by limits that are fixed for the
//! launch, or is a scalar; masked elements are zero; and guards can show that no 32-bit offset wraps and that TMA
//! clips only what the mask does. What remains of the address, such as a batch's offset, becomes one more axis.

use kernelc_ir::launch::{Formula, TensorMap};
use kernelc_ir::layout::{Placement, subsets_of};
use kernelc_ir::{BinaryOp, CompareOp, Function, OpKind, Scalar, Shape, Value};

use super::refusal::{Refusal, require};
use super::window::Window;
use crate::analysis::formulas::Formulas;
use crate::analysis::masks::Conjunction;
use crate::analysis::polynomial::{Atom, AxisMap, Expander, Polynomial};
use crate::analysis::{Analysis, divisor_of};
use crate::flow::Nesting;
use crate::gpu::access::AccessPattern;
use crate::gpu::views::order_from;

pub(super) const ALIGNMENT: u32 = 16;
pub(super) const MAX_RANK: usize = 5;
pub(super) const MAX_BOX: u32 = 256;
const MAX_COORDINATE: i64 = i32::MAX as i64;

pub(in crate::gpu) struct TensorCopy {
    pub map: TensorMap,
    pub guards: Vec<Formula>,
    pub corner: Corner,
    /// Scalars that must all be true, or the whole tile is zeros.
    pub conditions: Vec<Value>,
    pub boxes: Vec<TileBox>,
}

/// Where in the map a tile starts.
pub(in crate::gpu) enum Corner {
    /// The coordinate along each axis, times the axis's unit.
    InTensor(Vec<(Polynomial, u32)>),
    Window(Window),
}

impl Corner {
    /// The scalars that it is computed from.
    pub fn scalars(&self, f: &Function) -> Vec<Value> {
        match self {
            Corner::InTensor(origins) => origins.iter().flat_map(|(origin, _)| origin.scalars()).collect(),
            Corner::Window(window) => window.scalars(f),
        }
    }
}

/// What one instruction moves: its offset in the buffer, and what it adds to the coordinates.
pub(in crate::gpu) type TileBox = (u32, Vec<u32>);

impl TensorCopy {
    /// The boxes that each block of a pair moves for both.
    pub fn halves(&self) -> Option<(&[TileBox], &[TileBox])> {
        self.boxes.len().is_multiple_of(2).then(|| self.boxes.split_at(self.boxes.len() / 2))
    }
}

/// What a mask says of one axis: `coordinate + lower ≥ 0` and `coordinate + upper < 0`.
#[derive(Clone, Default)]
struct Bounds {
    lower: Option<Polynomial>,
    upper: Option<Polynomial>,
}

/// One axis of the map.
struct Axis {
    of_tile: usize,
    stride: Polynomial,
    origin: Polynomial,
    extent: Polynomial,
}

pub(super) struct Lifter<'a> {
    pub f: &'a Function,
    pub analysis: &'a Analysis,
    pub nesting: &'a Nesting,
    pub pattern: AccessPattern,
}

impl Lifter<'_> {
    /// The copy that fills `placement`, whose slabs are `width` bytes wide.
    pub fn lift(&self, placement: &Placement, width: u32) -> Result<TensorCopy, Refusal> {
        let attempt = |thorough| self.attempt(Expander::new(self.f, thorough), placement, width);
        let as_window = |why| match (why, self.lift_as_window(placement, width)) {
            (Refusal::Varies(_) | Refusal::Unbounded(_), lifted) | (_, lifted @ Ok(_)) => lifted,
            _ => Err(why),
        };
        attempt(false).or_else(|_| attempt(true)).or_else(as_window)
    }

    fn attempt(&self, mut expander: Expander, placement: &Placement, width: u32) -> Result<TensorCopy, Refusal> {
        let AccessPattern { pointers, mask, shape, element_bytes, axis: inner, .. } = self.pattern;
        let own_axes: AxisMap = (0..shape.rank()).map(|axis| (shape[axis] > 1).then_some(axis)).collect();
        let address = expander.expand(pointers, &own_axes).ok_or(Refusal::NotAffine)?;
        let mut bounds = vec![Bounds::default(); shape.rank()];
        let offsets = std::mem::take(&mut expander.widened);
        let Conjunction { scalars: conditions, tiles } = Conjunction::of(self.f, mask, own_axes);
        for (test, axes) in tiles {
            self.read_comparison(&mut expander, test, &axes, &mut bounds).ok_or(Refusal::Mask(test))?;
        }

        let mut guards = Vec::new();
        let long_axes = order_from(shape, inner).into_iter().filter(|&axis| shape[axis] > 1);
        let axes: Vec<Axis> =
            long_axes.map(|axis| self.axis(axis, &address, &bounds[axis], &mut guards)).collect::<Result<_, _>>()?;
        let stride = axes.first().and_then(|axis| axis.stride.as_constant());
        require(stride == Some(element_bytes.into()), Refusal::NotContiguous)?;
        let (fixed, moving) = rest(&address, &axes).partition(|atom| self.is_fixed(atom));
        let aligned =
            self.divisor(&axes[0].origin).saturating_mul(element_bytes).min(self.divisor(&moving)) >= ALIGNMENT;
        let moving_base = moving.scalars().find(|&scalar| self.f.elem(scalar).is_ptr());
        require(moving_base.is_none(), Refusal::Varies(moving_base))?;
        require(aligned, Refusal::Unaligned)?;
        // TMA reads a map's base in place of the elements that it clips, so that must be an argument, with no offset.
        let base =
            fixed.scalars().find(|&scalar| self.f.elem(scalar).is_ptr() && self.f.param_values().contains(&scalar));
        let base = Polynomial::atom(Atom::Scalar(base.ok_or(Refusal::Varies(None))?));
        let offset = fixed.plus(&base, -1);
        if self.divisor(&offset) < ALIGNMENT {
            let rest = Formula::binary(
                BinaryOp::And,
                Scalar::I64,
                self.exact(&offset)?,
                Formula::Const(u64::from(ALIGNMENT) - 1),
            );
            guards.push(rest.always_within(Scalar::I64, 0, 0));
        }
        let remainder = moving.plus(&offset, 1);
        for offset in &offsets {
            guards.extend(self.unwrapped_where_active(offset, &axes).ok_or_else(|| self.unbounded(offset))?);
        }
        for compared in &expander.widened {
            guards.extend(self.within(compared, i32::MIN.into(), MAX_COORDINATE)?);
        }

        let exact = |polynomial: &Polynomial| self.exact(polynomial);
        let order: Vec<usize> = axes.iter().map(|axis| axis.of_tile).collect();
        let (tile, boxes) = split_into_boxes(shape, &order, placement, width).ok_or(Refusal::Boxes)?;
        let mut map = TensorMap {
            element_bytes,
            base: exact(&base)?,
            extents: axes.iter().map(|axis| exact(&axis.extent)).collect::<Result<_, _>>()?,
            strides: axes[1..].iter().map(|axis| exact(&axis.stride)).collect::<Result<_, _>>()?,
            tile,
            swizzle_bytes: if width > ALIGNMENT { width } else { 0 },
        };
        let mut corner: Vec<_> = axes.into_iter().map(|axis| (axis.origin, 1)).collect();
        if !remainder.is_zero() {
            guards.extend(self.within(&remainder, 0, (MAX_COORDINATE - 1) * i64::from(ALIGNMENT))?);
            map.extents.push(Formula::Const(MAX_COORDINATE as u64));
            map.strides.push(Formula::Const(ALIGNMENT.into()));
            map.tile.push(1);
            corner.push((remainder, ALIGNMENT));
        }
        require(corner.len() <= MAX_RANK, Refusal::Rank)?;
        Ok(TensorCopy { map, guards, corner: Corner::InTensor(corner), conditions, boxes })
    }

    /// The formula of what must be fixed for a launch.
    pub(super) fn exact(&self, polynomial: &Polynomial) -> Result<Formula, Refusal> {
        let varies = || Refusal::Varies(polynomial.scalars().find(|&value| !self.is_fixed(Atom::Scalar(value))));
        Formulas::exact(self.f, self.nesting).polynomial(polynomial, self.pattern.shape).ok_or_else(varies)
    }

    fn axis(
        &self,
        axis: usize,
        address: &Polynomial,
        bounds: &Bounds,
        guards: &mut Vec<Formula>,
    ) -> Result<Axis, Refusal> {
        let (origin, extent) = match (&bounds.lower, &bounds.upper) {
            (None, None) => (Polynomial::default(), Polynomial::constant(self.pattern.shape[axis].into())),
            (Some(lower), None) => (lower.clone(), Polynomial::constant(MAX_COORDINATE)),
            (Some(lower), Some(upper)) => (lower.clone(), lower.plus(upper, -1)),
            (None, Some(upper)) => {
                let origin = upper.partition(|atom| self.is_fixed(atom)).1;
                (origin.clone(), origin.plus(upper, -1))
            }
        };
        // None of a store's boxes may start at a negative coordinate.
        let (least, most) = match bounds.lower {
            _ if self.pattern.writes => (0, MAX_COORDINATE - i64::from(self.pattern.shape[axis]) + 1),
            Some(_) => (i32::MIN.into(), MAX_COORDINATE),
            None => (0, MAX_COORDINATE),
        };
        guards.extend(self.within(&origin, least, most)?);
        guards.extend(self.within(&extent, 1, MAX_COORDINATE)?);
        let stride = address.stride(axis);
        require(!stride.is_zero(), Refusal::Repeats(axis))?;
        Ok(Axis { of_tile: axis, stride, origin, extent })
    }

    fn read_comparison(
        &self,
        expander: &mut Expander,
        mask: Value,
        axes: &AxisMap,
        bounds: &mut [Bounds],
    ) -> Option<()> {
        // No guard covers the wrapping of narrower integers.
        let f = self.f;
        let op =
            f.producer(mask).filter(|op| op.operands.iter().all(|&side| !matches!(f.elem(side).bits(), 8 | 16)))?;
        let (strict, unsigned) = match op.kind {
            OpKind::Compare(CompareOp::LtS) => (true, false),
            OpKind::Compare(CompareOp::LeS) => (false, false),
            OpKind::Compare(CompareOp::LtU) if self.analysis.range(op.operands[1]).low >= 0 => (true, true),
            _ => return None,
        };
        let left =
            if unsigned { expander.expand(op.operands[0], axes)? } else { expander.widen(op.operands[0], axes)? };
        // The test is `excess < 0`.
        let excess =
            left.plus(&expander.widen(op.operands[1], axes)?, -1).plus(&Polynomial::constant(1), i64::from(strict) - 1);
        let (corner, one) = (excess.at_corner(), Polynomial::constant(1));
        let moving = excess.plus(&corner, -1);
        let coordinate = |axis: usize| Polynomial::atom(Atom::Coordinate(axis));
        let set = |slot: &mut Option<Polynomial>, bound: Polynomial| {
            (*slot.get_or_insert(bound.clone()) == bound).then_some(())
        };
        if let Some(axis) = (0..bounds.len()).find(|&axis| moving == coordinate(axis)) {
            // An i32 origin plus a coordinate can wrap only to what is outside for TMA too.
            let origin = left.at_corner();
            if unsigned {
                (left.plus(&origin, -1) == moving).then_some(())?;
                set(&mut bounds[axis].lower, origin)?;
            }
            return set(&mut bounds[axis].upper, corner);
        }
        let axis = (0..bounds.len()).find(|&axis| moving.plus(&coordinate(axis), 1).is_zero() && !unsigned)?;
        set(&mut bounds[axis].lower, Polynomial::default().plus(&corner.plus(&one, 1), -1))
    }

    /// The guard that `offset` fits an i32 for every element inside the map.
    fn unwrapped_where_active(&self, offset: &Polynomial, axes: &[Axis]) -> Option<Option<Formula>> {
        if self.is_always_within(offset, i32::MIN.into(), MAX_COORDINATE) {
            return Some(None);
        }
        let mut formulas = Formulas::bounding(self.f, self.nesting);
        let (mut rest, mut sum) = (offset.at_corner(), Formula::Const(0));
        for axis in axes.iter().filter(|axis| !offset.stride(axis.of_tile).is_zero()) {
            let stride = offset.stride(axis.of_tile);
            // Bounding by the extent is tighter than by the origin, where the origin cancels.
            let without_origin = rest.plus(&axis.origin.times(&stride), -1);
            let cancels = without_origin.terms().count() < rest.terms().count();
            let count = if cancels {
                axis.extent.clone()
            } else {
                Polynomial::constant(self.pattern.shape[axis.of_tile].into())
            };
            rest = if cancels { without_origin } else { rest };
            let [stride, count] = [&stride, &count].map(|part| formulas.polynomial(part, self.pattern.shape));
            let term = Formula::binary(BinaryOp::Mul, Scalar::I64, stride?, Formula::Below(Box::new(count?)));
            sum = Formula::binary(BinaryOp::Add, Scalar::I64, sum, term);
        }
        let whole = Formula::binary(BinaryOp::Add, Scalar::I64, sum, formulas.polynomial(&rest, self.pattern.shape)?);
        Some(Some(whole.always_within(Scalar::I64, i32::MIN.into(), MAX_COORDINATE)))
    }

    /// The guard for these bounds, if they need one.
    pub(super) fn within(&self, polynomial: &Polynomial, low: i64, high: i64) -> Result<Option<Formula>, Refusal> {
        if self.is_always_within(polynomial, low, high) {
            return Ok(None);
        }
        let formula = Formulas::bounding(self.f, self.nesting).polynomial(polynomial, self.pattern.shape);
        let formula =
            formula.filter(|_| polynomial.as_constant().is_none()).ok_or_else(|| self.unbounded(polynomial))?;
        Ok(Some(formula.always_within(Scalar::I64, low, high)))
    }

    fn unbounded(&self, polynomial: &Polynomial) -> Refusal {
        let has_no_bounds = |&value: &Value| Formulas::bounding(self.f, self.nesting).value(value).is_none();
        Refusal::Unbounded(polynomial.scalars().find(has_no_bounds))
    }

    fn is_always_within(&self, polynomial: &Polynomial, low: i64, high: i64) -> bool {
        let range = self.analysis.polynomial_range(polynomial, self.pattern.shape);
        low <= range.low && range.high <= high
    }

    fn is_fixed(&self, atom: Atom) -> bool {
        matches!(atom, Atom::Scalar(value) if Formulas::exact(self.f, self.nesting).value(value).is_some())
    }

    fn divisor(&self, polynomial: &Polynomial) -> u32 {
        let of_atom =
            |atom: &Atom| if let Atom::Scalar(value) = atom { self.analysis.facts(*value).divisor } else { 1 };
        let terms = polynomial
            .terms()
            .map(|(atoms, factor)| atoms.iter().map(of_atom).fold(divisor_of(factor), u32::saturating_mul));
        terms.min().unwrap_or(u32::MAX)
    }
}

/// The address of the map's own corner.
fn rest(address: &Polynomial, axes: &[Axis]) -> Polynomial {
    axes.iter().fold(address.at_corner(), |rest, axis| rest.plus(&axis.origin.times(&axis.stride), -1))
}

/// A box is one slab wide and at most 256 long, and it lands densely, so only its last axis may be padded.
pub(super) fn split_into_boxes(
    shape: Shape,
    axes: &[usize],
    placement: &Placement,
    width: u32,
) -> Option<(Vec<u32>, Vec<TileBox>)> {
    let (mut tile, mut repeats, mut dense) = (Vec::new(), 0, true);
    for (index, &axis) in axes.iter().enumerate() {
        let extent = shape[axis];
        let length = match index {
            0 => width / placement.element_bytes,
            _ if !dense => 1,
            // Two boxes let two blocks share the load.
            _ if repeats == 0
                && index + 1 == axes.len()
                && (128..=MAX_BOX).contains(&extent)
                && extent.is_power_of_two() =>
            {
                extent / 2
            }
            _ if extent <= MAX_BOX => extent,
            _ => MAX_BOX.min(divisor_of(extent.into())),
        };
        dense &= index == 0 || length == extent.next_power_of_two();
        repeats |= shape.axis_mask(axis) & !shape.position(axis, length.next_power_of_two() - 1);
        tile.push(length);
    }
    let at = |position| {
        (placement.offsets.apply(position), axes.iter().map(|&axis| shape.coordinate(position, axis)).collect())
    };
    let boxes: Vec<TileBox> = subsets_of(repeats).filter(|&position| shape.holds(position)).map(at).collect();
    let on_period = boxes.iter().all(|(offset, _)| offset.is_multiple_of((8 * width).max(128)));
    (on_period && boxes.len() <= 16).then_some((tile, boxes))
}
