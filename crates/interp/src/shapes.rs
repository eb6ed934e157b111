//! The pure ops that are not elementwise: constants, rearrangements and `Dot`.

use kernelc_ir::{OpKind, Shape};

use crate::code::{self, Compute, Operand, Registers, Slot, copy};
use crate::vectors::{decode_all, encode_all, multiply_add};

/// `None` if the op needs a machine.
pub fn compile(kind: &OpKind, operands: &[Operand], result: Operand, lanes: usize) -> Option<Compute> {
    let (to, shape) = (result.slot, result.ty.shape);
    let operand = |index: usize| operands[index];
    let element = |index: usize, position: usize| operand(index).slot.part(position * lanes, lanes);
    Some(match *kind {
        OpKind::Const(bits) => Box::new(move |registers| to.fill(registers, bits)),
        OpKind::Iota => Box::new(move |registers| {
            (0..to.len / lanes).for_each(|index| to.part(index * lanes, lanes).fill(registers, index as u64));
        }),
        OpKind::Splat if lanes == 1 => {
            let scalar = operand(0).slot;
            Box::new(move |registers| to.fill(registers, scalar.first(registers)))
        }
        OpKind::Splat => concatenate(to, vec![operand(0).slot; to.len / lanes]),
        OpKind::Reshape | OpKind::Hint { .. } | OpKind::Pack => {
            concatenate(to, operands.iter().map(|operand| operand.slot).collect())
        }
        OpKind::Extract(position) => concatenate(to, vec![element(0, position as usize)]),
        OpKind::Permute(ref picks) => {
            let length = operand(0).slot.len / lanes;
            concatenate(to, picks.iter().map(|&pick| element(pick as usize / length, pick as usize % length)).collect())
        }
        OpKind::Broadcast => {
            let from = operand(0).ty.shape;
            let steps = strides(from).into_iter().zip(from.iter()).map(|(step, &n)| if n == 1 { 0 } else { step });
            strided(to, shape, operand(0).slot, steps.collect())
        }
        OpKind::Transpose { order } => {
            let steps = strides(operand(0).ty.shape);
            strided(to, shape, operand(0).slot, order.iter().map(|&axis| steps[axis as usize]).collect())
        }
        OpKind::Slice { axis, start } => {
            let (from, steps) = (operand(0).slot, strides(operand(0).ty.shape));
            let skipped = start as usize * steps[usize::from(axis)];
            strided(to, shape, from.part(skipped, from.len - skipped), steps)
        }
        OpKind::Concat { axis } => {
            let (outer, ..) = split_at_axis(shape, axis);
            let piece = |row: usize, from: Slot| from.part(row * (from.len / outer), from.len / outer);
            concatenate(to, (0..outer).flat_map(|row| [0, 1].map(|side| piece(row, operand(side).slot))).collect())
        }
        OpKind::Gather { axis } => gather(to, operand(0), operand(1), axis),
        OpKind::Dot { .. } => dot(result, operand(0), operand(1), operand(2).slot),
        _ => return None,
    })
}

/// The numbers of elements before, along and after `axis`.
pub fn split_at_axis(shape: Shape, axis: u8) -> (usize, usize, usize) {
    let product = |extents: &[u32]| extents.iter().map(|&extent| extent as usize).product();
    let axis = usize::from(axis);
    (product(&shape[..axis]), shape[axis] as usize, product(&shape[axis + 1..]))
}

fn strides(shape: Shape) -> Vec<usize> {
    (0..shape.rank()).map(|axis| split_at_axis(shape, axis as u8).2).collect()
}

fn concatenate(to: Slot, pieces: Vec<Slot>) -> Compute {
    Box::new(move |registers| {
        let mut filled = 0;
        for piece in &pieces {
            copy(to.part(filled, piece.len).of(registers), piece.of(registers));
            filled += piece.len;
        }
    })
}

/// Fills a tile of `shape` by moving through `from` with these steps along each axis.
fn strided(to: Slot, shape: Shape, from: Slot, steps: Vec<usize>) -> Compute {
    fn fill(to: &Registers, from: &Registers, axes: &[(usize, usize)]) {
        match *axes {
            [] | [(_, 1)] => copy(to, from),
            [(_, 0)] => code::fill(to, from[0].get()),
            [(_, step)] => to.iter().enumerate().for_each(|(index, to)| to.set(from[index * step].get())),
            [(extent, step), ref inner @ ..] => {
                to.chunks(to.len() / extent).enumerate().for_each(|(index, to)| fill(to, &from[index * step..], inner));
            }
        }
    }
    let axes: Vec<(usize, usize)> = shape.iter().map(|&extent| extent as usize).zip(steps).collect();
    Box::new(move |registers| fill(to.of(registers), from.of(registers), &axes))
}

fn gather(to: Slot, tile: Operand, indices: Operand, axis: u8) -> Compute {
    let (_, extent, inner) = split_at_axis(tile.ty.shape, axis);
    let (_, picked, _) = split_at_axis(indices.ty.shape, axis);
    Box::new(move |registers| {
        let source = tile.slot.of(registers);
        for (position, (to, index)) in to.of(registers).iter().zip(indices.slot.of(registers)).enumerate() {
            let (outer, index) = (position / (picked * inner), index.get() as usize);
            to.set(if index < extent { source[(outer * extent + index) * inner + position % inner].get() } else { 0 });
        }
    })
}

/// A bitcast between vectors of different lengths.
pub fn regroup_bits(to: Operand, from: Operand, lanes: usize) -> Compute {
    let (to_bits, from_bits) = (to.ty.elem.bits() as usize, from.ty.elem.bits() as usize);
    let mask = to.ty.elem.mask();
    Box::new(move |registers| {
        let source = from.slot.of(registers);
        for (index, target) in to.slot.of(registers).chunks(lanes).enumerate() {
            let (first, shift) = (index * to_bits / from_bits, index * to_bits % from_bits);
            let mut pieces = source[first * lanes..].chunks(lanes).take(to_bits.div_ceil(from_bits)).enumerate();
            let (_, lowest) = pieces.next().expect("the total widths agree");
            target.iter().zip(lowest).for_each(|(to, from)| to.set(from.get() >> shift & mask));
            for (place, piece) in pieces {
                target.iter().zip(piece).for_each(|(to, from)| to.set(to.get() | from.get() << (place * from_bits)));
            }
        }
    })
}

/// Floats are summed in f64 and rounded once.
fn dot(result: Operand, a: Operand, b: Operand, accumulator: Slot) -> Compute {
    let rank = a.ty.shape.rank();
    let [rows, depth, columns] = [a.ty.shape[rank - 2], a.ty.shape[rank - 1], b.ty.shape[rank - 1]].map(|n| n as usize);
    let sum = Operand { slot: accumulator, ..result };
    let elem = result.ty.elem;
    Box::new(move |registers| {
        let to = result.slot.of(registers);
        if elem.is_float() {
            let [a, b, mut sums] = [a, b, sum].map(|tile| -> Vec<f64> {
                let mut values = vec![0.0; tile.slot.len];
                decode_all(tile.ty.elem, tile.slot.of(registers), &mut values);
                values
            });
            let batches = sums.chunks_mut(rows * columns).zip(a.chunks(rows * depth)).zip(b.chunks(depth * columns));
            batches.for_each(|((sums, a), b)| multiply_add(sums, a, b, columns));
            return encode_all(elem, &sums, to);
        }
        let [a, b, mut sums] = [a, b, sum].map(|tile| -> Vec<i64> {
            tile.slot.of(registers).iter().map(|bits| tile.ty.elem.signed(bits.get())).collect()
        });
        for (row, (sums, a)) in sums.chunks_mut(columns).zip(a.chunks(depth)).enumerate() {
            for (&a, b) in a.iter().zip(b[row / rows * depth * columns..].chunks(columns)) {
                sums.iter_mut().zip(b).for_each(|(sum, &b)| *sum = sum.wrapping_add(a.wrapping_mul(b)));
            }
        }
        to.iter().zip(sums).for_each(|(to, sum)| to.set(sum as u64 & elem.mask()));
    })
}
