//! Reductions and scans.
//!
//! Along the vectors' axis, lanes accumulate apart and meet at the end of the row. Along another axis, each row is
//! combined with the one before it in the result's buffer.

use kernelc_ir::{BinaryOp, Block, CompareOp, Op, OpData, OpKind, Scalar, Shape, Type, Value, Values};

use super::buffer::Buffer;
use super::lowering::{Home, Lowering};
use super::nest::{Nest, Place, Point, Sweep};
use super::overview::Use;
use super::term::{Coordinate, Term};
use crate::narrow_sums::sole_combiner;

/// The operands of a reduction or scan, and its region.
struct Combining {
    terms: Vec<Term>,
    region: Block,
    /// The region's only op, if it is a built-in one with an identity.
    simple: Option<BinaryOp>,
    /// Where the one operand is stored as it goes by.
    copy: Option<Buffer>,
}

struct Scanning<'a> {
    combining: &'a Combining,
    results: &'a [Buffer],
    reverse: bool,
}

impl<'f> Lowering<'f> {
    /// A reduction of the result of `producer`, in the same block, that needs nothing else, and so can run while that
    /// result is being stored.
    pub fn reduction_of(&self, producer: Op) -> Option<Op> {
        let block_of = |op| self.overview.nesting.block_of(op);
        self.overview.uses(self.f[producer].results[0]).iter().find_map(|usage| {
            let &Use::Operand(op, _) = usage else { return None };
            let is_simple = matches!(self.f[op].kind, OpKind::Reduce { .. }) && self.simple_op(&self.f[op]).is_some();
            (is_simple && block_of(op) == block_of(producer)).then_some(op)
        })
    }

    fn simple_op(&self, op: &OpData) -> Option<BinaryOp> {
        sole_combiner(self.f, op).filter(|&kind| identity(kind, self.f.elem(op.results[0])).is_some())
    }

    /// Whether the region can run on vectors, and on lanes that hold garbage.
    fn is_vectorisable(&self, region: Block) -> bool {
        self.f.ops_within(region).into_iter().map(|op| &self.f[op]).all(|op| {
            let is_plain = op.kind.is_elementwise() || matches!(op.kind, OpKind::Const(_) | OpKind::If);
            is_plain && op.results.iter().all(|&result| self.f.ty(result).is_scalar())
        })
    }

    /// `stored` is a buffer for the operand, with the axis of its rows.
    fn combining(&mut self, op: &OpData, axis: usize, stored: Option<(Buffer, usize)>) -> (Combining, Nest) {
        let (shape, region) = (self.f.shape(op.operands[0]), op.regions[0]);
        let terms: Vec<Term> = op.operands.iter().map(|&operand| Term::whole(self.f, operand)).collect();
        let nest = if self.is_vectorisable(region) {
            let vector_axis = stored.map_or_else(|| self.best_axis(shape, &terms), |(_, axis)| axis);
            self.nest(shape, vector_axis, &terms)
        } else {
            self.scalar_nest(shape, axis, &terms)
        };
        (Combining { terms, region, simple: self.simple_op(op), copy: stored.map(|(buffer, _)| buffer) }, nest)
    }

    pub fn reduce(&mut self, op: &OpData, stored: Option<(Buffer, usize)>) {
        let OpKind::Reduce { axis } = op.kind else { unreachable!("it is a reduction") };
        let axis = usize::from(axis);
        let (mut combining, nest) = self.combining(op, axis, stored);
        if nest.shape.rank() == 1 {
            return self.each_row(&nest, &mut |this, row| {
                let totals = this.reduce_row(&mut combining, row);
                this.bind_scalars(&op.results, &totals);
            });
        }

        let (shape, along_rows) = (nest.shape.without(axis), nest.axis == axis);
        let row_axis = if along_rows { Nest::default_axis(shape) } else { nest.axis - usize::from(nest.axis > axis) };
        let mut view = [Coordinate::default(); kernelc_ir::MAX_RANK];
        (0..shape.rank()).for_each(|kept| view[kept].axis = Some((kept + usize::from(kept >= axis)) as u8));
        let buffers: Vec<Buffer> =
            op.results.iter().map(|&value| self.new_buffer(self.f.ty(value), row_axis)).collect();
        let results: Vec<Buffer> =
            buffers.iter().map(|buffer| buffer.viewed(Term { value: op.results[0], view }, nest.shape)).collect();
        let lanes = nest.lanes;
        if along_rows
            && combining.simple.is_some()
            && lanes >= Nest::SHORTEST_ROW
            && shape[row_axis].is_multiple_of(lanes)
        {
            self.reduce_rows_together(&mut combining, &nest, results[0], row_axis + usize::from(row_axis >= axis));
        } else if along_rows {
            self.each_row(&nest, &mut |this, row| {
                let totals = this.reduce_row(&mut combining, row);
                results.iter().zip(totals).for_each(|(result, total)| result.write(&mut this.b, &row.place, total));
            });
        } else {
            let start = combining.simple.and_then(|op| identity(op, buffers[0].elem));
            start.into_iter().for_each(|bits| self.fill_with(buffers[0], row_axis, bits));
            self.each_vector(&nest, &mut |this, point| {
                let is_first = match start {
                    Some(_) => this.b.bool(false),
                    None => this.b.compare_imm(CompareOp::Eq, point.place.index[axis], 0),
                };
                let earlier = point.place.clone();
                this.combine_rows(&combining, &results, is_first, &earlier, point);
            });
        }
        op.results.iter().zip(buffers).for_each(|(&value, buffer)| self.homes[value] = Home::Buffer(buffer));
    }

    pub fn scan(&mut self, op: &OpData) {
        let OpKind::Scan { axis, reverse } = op.kind else { unreachable!("it is a scan") };
        let axis = usize::from(axis);
        let (combining, mut nest) = self.combining(op, axis, None);
        nest.reversed = reverse.then_some(axis);
        let results: Vec<Buffer> =
            op.results.iter().map(|&value| self.new_buffer(self.f.ty(value), nest.axis)).collect();
        if nest.axis == axis {
            let unused: Values = results.iter().map(|result| self.b.bits(result.elem, 0)).collect();
            self.each_row(&nest, &mut |this, row| {
                this.sweep(row, &unused, &mut Scanning { combining: &combining, results: &results, reverse });
            });
        } else {
            self.each_vector(&nest, &mut |this, point| {
                let (index, mut earlier) = (point.place.index[axis], point.place.clone());
                let is_first =
                    this.b.compare_imm(CompareOp::Eq, index, if reverse { nest.shape[axis] - 1 } else { 0 }.into());
                earlier.index[axis] = this.b.binary_imm(BinaryOp::Add, index, if reverse { 1 } else { -1 });
                this.combine_rows(&combining, &results, is_first, &earlier, point);
            });
        }
        op.results.iter().zip(results).for_each(|(&value, buffer)| self.homes[value] = Home::Buffer(buffer));
    }

    /// Writes to `results` the combination of what they hold at `earlier` with the operands at `point`.
    fn combine_rows(
        &mut self,
        combining: &Combining,
        results: &[Buffer],
        is_first: Value,
        earlier: &Place,
        point: &mut Point,
    ) {
        let next = combining.operands(self, point);
        let combined = self.branch(is_first, &mut |this, is_first| {
            if is_first {
                return next.clone();
            }
            let so_far: Values = results.iter().map(|result| result.read(&mut this.b, earlier)).collect();
            combining.combine(this, &so_far, &next)
        });
        results.iter().zip(combined).for_each(|(result, value)| result.write(&mut self.b, &point.place, value));
    }

    /// Leaves a vector of partial results for each row. Then as many rows as there are lanes, neighbours along `across`,
    /// are finished together, which takes a third of the shuffles.
    fn reduce_rows_together(&mut self, combining: &mut Combining, nest: &Nest, result: Buffer, across: usize) {
        let (axis, lanes) = (nest.axis, nest.lanes);
        let partials = self.new_buffer(Type { elem: result.elem, shape: nest.shape.with(axis, lanes) }, axis);
        self.each_row(nest, &mut |this, row| {
            let partial = this.partial_results(combining, row)[0];
            partials.write(&mut this.b, &Place { lanes, ..row.place.clone() }, partial);
        });
        let groups = nest.shape.with(axis, 1).with(across, nest.shape[across] / lanes);
        let origin = Values::from_elem(self.index(0), groups.rank());
        self.each_index(groups, 0, origin, &mut |this, mut index| {
            index[across] = this.b.binary_imm(BinaryOp::Mul, index[across], lanes.into());
            let read = |row: u32| {
                let first = partials.part(across, row, 1);
                first.read(&mut this.b, &Place { index: index.clone(), axis, lanes, end: None })
            };
            let mut vectors: Vec<Value> = (0..lanes).map(read).collect();
            while vectors.len() > 1 {
                let halve = |pair: &[Value]| {
                    let picks = |parity| (0..lanes).map(|lane| 2 * lane + parity).collect();
                    let [even, odd] = [0, 1].map(|parity| this.pick(pair[0], pair[1], picks(parity)));
                    combining.combine(this, &[even], &[odd])[0]
                };
                vectors = vectors.chunks(2).map(halve).collect();
            }
            result.write(&mut this.b, &Place { index, axis: across, lanes, end: None }, vectors[0]);
        });
    }

    /// What each lane has gathered by the end of the row.
    fn partial_results(&mut self, combining: &mut Combining, row: &Point) -> Values {
        let start = |term: &Term| {
            let ty = Type::vector(self.f.elem(term.value), row.nest.lanes);
            self.b.bits(ty, combining.simple.and_then(|op| identity(op, ty.elem)).unwrap_or(0))
        };
        let initial: Values = combining.terms.iter().map(start).collect();
        self.sweep(row, &initial, combining)
    }

    fn reduce_row(&mut self, combining: &mut Combining, row: &Point) -> Values {
        let (mut partial, mut lanes) = (self.partial_results(combining, row), row.nest.lanes);
        let mut filled = if combining.simple.is_some() { lanes } else { lanes.min(row.nest.extent()) };
        while lanes > 1 {
            lanes /= 2;
            let [low, high] = [0, lanes].map(|start| {
                partial
                    .iter()
                    .map(|&vector| self.pick(vector, vector, (start..start + lanes).collect()))
                    .collect::<Values>()
            });
            partial = combining.combine(self, &low, &high);
            if filled < 2 * lanes {
                let picks = || (0..lanes).map(|lane| if lane + lanes < filled { lane } else { lane + lanes }).collect();
                partial = partial.iter().zip(low).map(|(&both, alone)| self.pick(both, alone, picks())).collect();
            }
            filled = lanes;
        }
        partial
    }

    /// These lanes of two vectors laid end to end. One lane gives a scalar.
    fn pick(&mut self, first: Value, second: Value, lanes: Box<[u32]>) -> Value {
        let ty = self.b.ty(first);
        match *lanes {
            [lane] if u64::from(lane) < ty.shape.count() => self.b.extract(first, lane),
            [lane] => self.b.extract(second, lane - ty.shape.count() as u32),
            _ => {
                let ty = Type::vector(ty.elem, lanes.len() as u32);
                self.b.op(OpKind::Permute(lanes), &[first, second], ty)
            }
        }
    }

    /// Runs a region of scalar ops with vectors for some of its values. Both arms of a branch run.
    fn vectorise(&mut self, region: Block) -> Values {
        let f = self.f;
        for op in f[region].ops.iter().map(|&op| &f[op]) {
            let operands: Values = op.operands.iter().map(|&operand| self.scalar(operand)).collect();
            let results: Values = if op.kind == OpKind::If {
                let (first, second) = (self.vectorise(op.regions[0]), self.vectorise(op.regions[1]));
                let choose = |(a, c)| self.elementwise(&OpKind::Select, &[operands[0], a, c], self.b.elem(a));
                first.into_iter().zip(second).map(choose).collect()
            } else {
                Values::from_slice(&[self.elementwise(&op.kind, &operands, f.elem(op.results[0]))])
            };
            self.bind_scalars(&op.results, &results);
        }
        f[region].yields.iter().map(|&value| self.scalar(value)).collect()
    }
}

impl Combining {
    fn operands(&self, lowering: &mut Lowering, point: &mut Point) -> Values {
        let values: Values = self.terms.iter().map(|&term| lowering.evaluate_wide(term, point)).collect();
        if let Some(copy) = self.copy {
            copy.write(&mut lowering.b, &point.place, values[0]);
        }
        values
    }

    fn combine(&self, lowering: &mut Lowering, earlier: &[Value], later: &[Value]) -> Values {
        let (region, shape): (_, Shape) = (&lowering.f[self.region], lowering.b.shape(later[0]));
        lowering.bind_scalars(&region.params, &[earlier, later].concat());
        if shape.is_empty() {
            lowering.block(self.region);
            return region.yields.iter().map(|&value| lowering.scalar(value)).collect();
        }
        lowering.vectorise(self.region).into_iter().map(|value| lowering.b.broadcast(value, shape)).collect()
    }
}

impl<'f> Sweep<'f> for Combining {
    fn step(&mut self, lowering: &mut Lowering<'f>, point: &mut Point, state: &[Value]) -> Values {
        let next = self.operands(lowering, point);
        let is_first = match self.simple {
            Some(_) => lowering.b.bool(false),
            None => lowering.b.compare_imm(CompareOp::Eq, point.place.index[point.place.axis], 0),
        };
        lowering.branch(is_first, &mut |lowering, is_first| {
            if is_first {
                return next.clone();
            }
            let combined = self.combine(lowering, state, &next);
            match point.place.in_tile(&mut lowering.b) {
                Some(in_tile) => {
                    combined.iter().zip(state).map(|(&new, &old)| lowering.b.select(in_tile, new, old)).collect()
                }
                None => combined,
            }
        })
    }

    fn can_split(&self) -> bool {
        self.simple.is_some()
    }

    fn merge(&mut self, lowering: &mut Lowering<'f>, first: &[Value], second: &[Value]) -> Values {
        self.combine(lowering, first, second)
    }

    fn settles(&mut self, lowering: &mut Lowering<'f>, point: &mut Point) -> bool {
        use BinaryOp::*;
        let (Some(op), None) = (self.simple, self.copy) else { return false };
        // The value is only looked at: a region that no op takes is dropped.
        lowering.b.open_region(&[], false);
        let value = lowering.evaluate(self.terms[0], point);
        lowering.b.close_region(&[]);
        lowering.b.constant(value).is_some_and(|bits| !matches!(op, Add | Mul | Xor | FAdd | FMul) || bits == 0)
    }
}

impl<'f> Sweep<'f> for Scanning<'_> {
    /// Scans the lanes by doubling distances, then brings in the total of the vectors before, which is the state.
    fn step(&mut self, lowering: &mut Lowering<'f>, point: &mut Point, state: &[Value]) -> Values {
        let mut prefixes = self.combining.operands(lowering, point);
        let (place, extent) = (&point.place, point.nest.extent());
        let lanes = place.lanes;
        for distance in (0..lanes.ilog2()).map(|power| 1 << power) {
            let source = |lane: u32| match self.reverse {
                true => Some(lane + distance).filter(|&source| source < lanes),
                false => lane.checked_sub(distance),
            };
            let sources = || (0..lanes).map(|lane| source(lane).unwrap_or(lane)).collect();
            let earlier: Values = prefixes.iter().map(|&vector| lowering.pick(vector, vector, sources())).collect();
            let combined = self.combining.combine(lowering, &earlier, &prefixes);
            for (prefix, mut combined) in prefixes.iter_mut().zip(combined) {
                if self.reverse && place.end.is_some() {
                    let sources = place.coordinates(&mut lowering.b, distance);
                    let in_tile = lowering.b.compare_imm(CompareOp::LtU, sources, extent.into());
                    combined = lowering.b.select(in_tile, combined, *prefix);
                }
                let picks = (0..lanes).map(|lane| if source(lane).is_some() { lane } else { lane + lanes });
                *prefix = lowering.pick(combined, *prefix, picks.collect());
            }
        }
        let first = if self.reverse { (extent - 1) / lanes * lanes } else { 0 };
        let is_first = lowering.b.compare_imm(CompareOp::Eq, place.index[place.axis], first.into());
        let prefixes = lowering.branch(is_first, &mut |lowering, is_first| {
            let totals: Values = state.iter().map(|&total| place.widen(&mut lowering.b, total)).collect();
            if is_first { prefixes.clone() } else { self.combining.combine(lowering, &totals, &prefixes) }
        });
        self.results.iter().zip(&prefixes).for_each(|(result, &value)| result.write(&mut lowering.b, place, value));
        prefixes.iter().map(|&value| lowering.b.extract(value, if self.reverse { 0 } else { lanes - 1 })).collect()
    }
}

/// The bits of the value that `op` leaves everything unchanged by.
pub(super) fn identity(op: BinaryOp, elem: Scalar) -> Option<u64> {
    use BinaryOp::*;
    let float = |value: f64| kernelc_ir::float::encode(elem, value);
    Some(match op {
        Add | Or | Xor | MaxU => 0,
        Mul => 1,
        And | MinU => elem.mask(),
        MinS => elem.mask() >> 1,
        MaxS => (elem.mask() >> 1) + 1,
        FAdd => float(-0.0),
        FMul => float(1.0),
        FMin | FMax => float(f64::NAN),
        FMinNan => float(f64::INFINITY),
        FMaxNan => float(f64::NEG_INFINITY),
        _ => return None,
    })
}
