//! What each op takes and gives, and at which stages.

use super::gpu;
use super::signature::*;
use crate::{AtomicOp, CastOp, Function, OpKind, Scalar, Shape, Stage, Type, eval};

pub(super) fn check(function: &Function, kind: &OpKind, s: Signature) -> Checked {
    use OpKind::*;
    let stage = function.stage;
    ensure!(is_legal(stage, kind), "{} IR does not have this op", stage.name());
    let regions = match kind {
        Reduce { .. } | Scan { .. } | For(_) => 1,
        While | If => 2,
        _ => 0,
    };
    ensure!(s.regions.len() == regions, "it has {regions} regions, not {}", s.regions.len());
    match *kind {
        Const(bits) => {
            let ([], ty) = (s.takes()?, s.result()?);
            ensure!(bits <= ty.elem.mask(), "{bits:#x} does not fit in {ty}");
            scalar("the result", ty)
        }
        ProgramId(axis) | NumPrograms(axis) => {
            let [] = s.takes()?;
            ensure!(axis < 3, "the grid has axes 0, 1 and 2, not {axis}");
            s.gives(Scalar::I32)
        }
        Unary(op) => {
            let [value] = s.takes()?;
            numeric(value, op.is_float())?;
            s.gives(value)
        }
        Binary(op) => {
            let [lhs, rhs] = s.takes()?;
            numeric(same(lhs, rhs)?, op.is_float())?;
            s.gives(lhs)
        }
        Compare(op) => {
            let [lhs, rhs] = s.takes()?;
            if !same(lhs, rhs)?.elem.is_ptr() || op.is_float() {
                numeric(lhs, op.is_float())?;
            }
            s.gives(lhs.with_elem(Scalar::Bool))
        }
        Cast(op) => cast(stage, op, s.takes::<1>()?[0], s.result()?),
        Select => {
            let [condition, if_true, if_false] = s.takes()?;
            expect("the condition", condition, same(if_true, if_false)?.with_elem(Scalar::Bool))?;
            s.gives(if_true)
        }
        Fma => {
            let [a, b, c] = s.takes()?;
            numeric(same(same(a, b)?, c)?, true)?;
            s.gives(a)
        }
        DotBytes { .. } => {
            let [lhs, rhs, sum] = s.takes()?;
            expect("each operand", same(same(lhs, rhs)?, sum)?, sum.with_elem(Scalar::I32))?;
            s.gives(sum)
        }
        PtrAdd { .. } => {
            let [base, offset] = s.takes()?;
            pointer(base)?;
            index("the offset", offset)?;
            one_shape(s.operands)?;
            s.gives(base)
        }
        Libdevice { .. } => one_shape(s.operands.iter().chain([&s.result()?])).map(drop),
        InlineAsm { pack, .. } if stage == Stage::Tile => {
            ensure!(pack > 0, "`pack` must be at least 1");
            one_shape(s.operands.iter().chain(s.results)).map(drop)
        }
        InlineAsm { pack, .. } => {
            ensure!(pack == 1, "`pack` must be 1 in thread IR, not {pack}");
            Ok(())
        }
        Hint { values, .. } => {
            let [value] = s.takes()?;
            let wanted = value.shape.rank().max(1);
            ensure!(values.rank() == wanted, "{value} needs {wanted} numbers, not {values:?}");
            ensure!(!values.contains(&0), "the numbers must be positive, not {values:?}");
            s.gives(value)
        }

        Iota => {
            let ([], ty) = (s.takes()?, s.result()?);
            ensure!(ty.elem == Scalar::I32 && ty.shape.rank() == 1, "the result must be i32 of rank 1, not {ty}");
            Ok(())
        }
        Splat | Broadcast | Reshape | Transpose { .. } | Slice { .. } => rearrange(kind, s.takes::<1>()?[0], s),
        Concat { axis } => {
            let [first, second] = s.takes()?;
            let axis = differ_only_along(first, second, axis)?;
            same(first, first.with_elem(second.elem))?;
            s.gives(first.with_shape(first.shape.with(axis, first.shape[axis].saturating_add(second.shape[axis]))))
        }
        Gather { axis } => {
            let [tile, indices] = s.takes()?;
            expect("the indices", indices, indices.with_elem(Scalar::I32))?;
            differ_only_along(tile, indices, axis)?;
            s.gives(tile.with_shape(indices.shape))
        }
        Reduce { axis } => combine(s, axis, |shape, axis| shape.without(axis)),
        Scan { axis, .. } => combine(s, axis, |shape, _| shape),
        Dot { .. } => dot(s),

        Load(_) => {
            let [pointers, mask, other] = s.takes()?;
            access(pointers, other, mask)?;
            s.gives(other)
        }
        Store(_) => {
            let [pointers, values, mask] = s.takes()?;
            access(pointers, values, mask)?;
            s.gives_nothing()
        }
        Atomic { op, .. } => {
            let [pointers, values, mask] = s.takes()?;
            atomic_operand(op, values)?;
            atomic(stage, pointers, values, mask, s)
        }
        CompareExchange { .. } => {
            let [pointers, expected, desired, mask] = s.takes()?;
            atomic(stage, pointers, same(expected, desired)?, mask, s)
        }
        BlockLoad { clipped, .. } => {
            let tile = s.result()?;
            expect("the fill", block_access(tile, clipped, s)?, tile.elem)
        }
        BlockStore { clipped, combine, .. } => {
            let tile = *s.operands.get(1).ok_or("it takes a base and a tile")?;
            block_access(tile, clipped, s)?;
            combine.map_or(Ok(()), |op| atomic_operand(op, tile))?;
            s.gives_nothing()
        }
        ProgramsBefore | ProgramsAfter => s.takes::<0>().and_then(|_| s.gives(Scalar::I64)),
        Pause => expect("the count", s.takes::<1>()?[0], Scalar::I64).and_then(|()| s.gives_nothing()),
        Alloc { .. } | Scratch => s.takes::<0>().and_then(|_| s.gives(Scalar::SHARED_PTR)),
        Barrier => s.takes::<0>().and_then(|_| s.gives_nothing()),

        Assume => expect("the condition", s.takes::<1>()?[0], Scalar::Bool).and_then(|()| s.gives_nothing()),
        Assert { .. } => {
            let [condition] = s.takes()?;
            expect("the condition", condition, condition.with_elem(Scalar::Bool))?;
            s.gives_nothing()
        }
        Print { coordinates, .. } => {
            let (place, values) = s.operands.split_at_checked(coordinates.into()).ok_or("it lacks a coordinate")?;
            place.iter().try_for_each(|&ty| expect("a coordinate", ty, ty.with_elem(Scalar::I32)))?;
            ensure!(values.len() <= 32, "it prints at most 32 values, not {}", values.len());
            one_shape(s.operands).and_then(|_| s.gives_nothing())
        }
        Inspect(_) => s.gives_nothing(),

        For(_) => {
            let (&count, carried) = s.operands.split_first().ok_or("it takes a count")?;
            scalar("the count", count)?;
            index("the count", count)?;
            s.regions[0].maps(s.operands, carried)?;
            expect_all("the results", s.results, carried)
        }
        While => {
            s.regions[0].maps(s.operands, &[Scalar::Bool.into()])?;
            s.regions[1].maps(s.operands, s.operands)?;
            expect_all("the results", s.results, s.operands)
        }
        If => {
            expect("the condition", s.takes::<1>()?[0], Scalar::Bool)?;
            s.regions.iter().try_for_each(|region| region.maps(&[], s.results))
        }

        Pack => {
            let lane = *s.operands.first().ok_or("it takes at least one lane")?;
            scalar("a lane", lane)?;
            s.operands.iter().try_for_each(|&other| same(lane, other).map(drop))?;
            s.gives(Type::new(lane.elem, &[s.operands.len() as u32]))
        }
        Extract(lane) => {
            let [vector] = s.takes()?;
            ensure!(!vector.is_scalar() && lane < vector.shape[0], "{vector} has no lane {lane}");
            s.gives(vector.elem)
        }
        Permute(ref picks) => {
            let [first, second] = s.takes()?;
            ensure!(!same(first, second)?.is_scalar(), "it takes vectors, not {first}");
            let beyond = picks.iter().find(|&&pick| u64::from(pick) >= 2 * first.shape.count());
            ensure!(beyond.is_none(), "two of {first} have no lane {}", beyond.unwrap_or(&0));
            s.gives(Type::new(first.elem, &[picks.len() as u32]))
        }
        VecLoad { align, .. } => {
            let [address, mask, other] = s.takes()?;
            vector_access(stage, address, other, mask, align)?;
            s.gives(other)
        }
        VecStore { align, .. } => {
            let [address, value, mask] = s.takes()?;
            vector_access(stage, address, value, mask, align)?;
            s.gives_nothing()
        }
        Prefetch { level } => {
            let [address] = s.takes()?;
            ensure!(matches!(level, 1 | 2), "the cache's level is 1 or 2, not {level}");
            pointer(address)?;
            scalar("the address", address).and_then(|_| s.gives_nothing())
        }
        Gpu(op) => gpu::check(function, op, s),
    }
}

fn is_legal(stage: Stage, kind: &OpKind) -> bool {
    use OpKind::*;
    let (tile, thread) = (stage == Stage::Tile, matches!(stage, Stage::Thread { .. }));
    match kind {
        Inspect(_) | Hint { .. } | Broadcast | Reshape | Transpose { .. } => tile,
        Reduce { .. } | Scan { .. } | Dot { .. } | BlockLoad { .. } | BlockStore { .. } | Alloc { .. } => tile,
        Scratch | Pack | Extract(_) | Permute(_) | VecLoad { .. } | VecStore { .. } => !tile,
        Load(_) | Store(_) | Concat { .. } | Slice { .. } | Gather { .. } => !thread,
        InlineAsm { .. } => tile || thread,
        Prefetch { .. } | DotBytes { .. } | ProgramsBefore | ProgramsAfter | Pause => stage == Stage::Loop,
        Gpu(_) => thread,
        _ => true,
    }
}

fn cast(stage: Stage, op: CastOp, from: Type, to: Type) -> Checked {
    let width = |ty: Type| ty.shape.count() * u64::from(ty.elem.bits());
    let thread = matches!(stage, Stage::Thread { .. });
    let legal = match op {
        CastOp::Bitcast if stage != Stage::Tile => !from.elem.is_ptr() && !to.elem.is_ptr() && width(from) == width(to),
        _ if from.shape != to.shape => false,
        CastOp::PtrToInt if thread && from.elem == Scalar::SHARED_PTR => to.elem == Scalar::I32,
        CastOp::IntToPtr if thread && to.elem == Scalar::SHARED_PTR => from.elem == Scalar::I32,
        _ => eval::cast_is_legal(op, from.elem, to.elem),
    };
    ensure!(legal, "it cannot turn {from} into {to}");
    Ok(())
}

fn rearrange(kind: &OpKind, from: Type, s: Signature) -> Checked {
    let to = s.result()?;
    let fits = match *kind {
        OpKind::Splat => from.is_scalar(),
        OpKind::Broadcast => {
            from.shape.rank() == to.shape.rank()
                && from.shape.iter().zip(to.shape.iter()).all(|(&old, &new)| old == new || old == 1)
        }
        OpKind::Transpose { order } => {
            let rank = from.shape.rank();
            let permutes = order.rank() == rank && (0..rank as u32).all(|axis| order.contains(&axis));
            ensure!(permutes, "{order:?} is not an order of the axes of {from}");
            to.shape == from.shape.permuted(&order)
        }
        OpKind::Slice { axis, start } => {
            let axis = differ_only_along(from, to, axis)?;
            let end = u64::from(start) + u64::from(to.shape[axis]);
            ensure!(end <= from.shape[axis].into(), "{start}..{end} is outside axis {axis} of {from}");
            true
        }
        _ => from.shape.count() == to.shape.count(),
    };
    ensure!(fits && from.elem == to.elem, "it cannot turn {from} into {to}");
    Ok(())
}

fn differ_only_along(first: Type, second: Type, axis: u8) -> Checked<usize> {
    let axis = axis_of(first, axis).and(axis_of(second, axis))?;
    let agree = first.shape.without(axis) == second.shape.without(axis);
    ensure!(agree, "the shapes of {first} and {second} may differ only along axis {axis}");
    Ok(axis)
}

fn combine(s: Signature, axis: u8, result_shape: fn(Shape, usize) -> Shape) -> Checked {
    let axis = axis_of(*s.operands.first().ok_or("it takes at least one tile")?, axis)?;
    let shape = result_shape(one_shape(s.operands)?, axis);
    let scalars: Vec<Type> = s.operands.iter().map(|tile| tile.elem.into()).collect();
    s.regions[0].maps(&scalars.repeat(2), &scalars)?;
    let results: Vec<Type> = s.operands.iter().map(|tile| tile.with_shape(shape)).collect();
    expect_all("the results", s.results, &results)
}

fn dot(s: Signature) -> Checked {
    let [a, b, accumulator] = s.takes()?;
    let rank = a.shape.rank();
    ensure!(rank >= 2 && b.shape.rank() == rank, "{a} and {b} must have the same rank, at least 2");
    let (rows, columns) = (rank - 2, rank - 1);
    ensure!(a.shape[..rows] == b.shape[..rows], "the batch axes of {a} and {b} must be the same");
    ensure!(a.shape[columns] == b.shape[rows], "the columns of {a} must be as many as the rows of {b}");
    let alike = a.elem == b.elem || (a.elem.is_fp8() && b.elem.is_fp8());
    ensure!(alike && !a.elem.is_ptr() && a.elem != Scalar::Bool, "it cannot multiply {a} by {b}");
    let product = a.shape.with(columns, b.shape[columns]);
    ensure!(accumulator.shape == product, "{a} by {b} gives shape {product:?}, but the accumulator is {accumulator}");
    let suits = if a.elem.is_float() { accumulator.elem.is_float() } else { accumulator.elem.is_int() };
    ensure!(suits && accumulator.elem.bits() >= a.elem.bits(), "{a} by {b} cannot accumulate in {accumulator}");
    s.gives(accumulator)
}

fn storable(ty: Type) -> Checked {
    ensure!(ty.elem != Scalar::Bool, "{ty} cannot live in memory: use i8");
    Ok(())
}

fn access(pointers: Type, values: Type, mask: Type) -> Checked {
    pointer(pointers)?;
    storable(values)?;
    one_shape([&pointers, &values])?;
    expect("the mask", mask, pointers.with_elem(Scalar::Bool))
}

fn atomic_operand(op: AtomicOp, values: Type) -> Checked {
    if op == AtomicOp::Exchange { Ok(()) } else { numeric(values, op == AtomicOp::FAdd) }
}

fn atomic(stage: Stage, pointers: Type, values: Type, mask: Type, s: Signature) -> Checked {
    ensure!(
        !matches!(stage, Stage::Thread { .. }) || values.is_scalar(),
        "an atomic in thread IR takes a scalar, not {values}"
    );
    access(pointers, values, mask)?;
    s.gives(values)
}

/// Checks what block loads and stores share, and returns the second operand.
fn block_access(tile: Type, clipped: u8, s: Signature) -> Checked<Type> {
    let rank = tile.shape.rank();
    storable(tile)?;
    ensure!(rank > 0, "a block must be a tile, not {tile}");
    ensure!(u32::from(clipped) >> rank == 0, "{tile} does not have all the axes in `clipped` = {clipped:#b}");
    let count = s.operands.len();
    ensure!(count == 2 + 3 * rank, "a block of {tile} takes {} operands, not {count}", 2 + 3 * rank);
    pointer(s.operands[0])?;
    scalar("the base", s.operands[0])?;
    for &operand in &s.operands[2..] {
        scalar("an extent, stride or origin", operand)?;
        index("an extent, stride or origin", operand)?;
    }
    Ok(s.operands[1])
}

fn vector_access(stage: Stage, address: Type, value: Type, mask: Type, align: u32) -> Checked {
    pointer(address)?;
    scalar("the address", address)?;
    storable(value)?;
    ensure!(align.is_power_of_two(), "the alignment must be a power of two, not {align}");
    if stage == Stage::Loop && !mask.is_scalar() {
        return expect("the mask", mask, value.with_elem(Scalar::Bool));
    }
    expect("the mask", mask, Scalar::Bool)
}
