//! Tiles in shared memory, and the cheapest way for a layout's threads to reach one.

use smallvec::SmallVec;

use super::{LANE_BITS, Layout, LinearMap, bits_of};
use crate::Shape;

const VECTOR_BYTES: u32 = 16;
const BANK_BYTES: u32 = 4;
/// What shared memory serves at once: one word from each bank.
const ROW_BYTES: u32 = 128;

/// Where each position is in a shared buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    /// To byte offsets.
    pub offsets: LinearMap,
    pub element_bytes: u32,
}

/// One instruction, which each thread repeats for its other registers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedAccess {
    /// The register bits that the instruction covers, in the order in which it packs them.
    pub registers: SmallVec<[u32; 4]>,
    /// From the thread index to the position whose address that thread supplies.
    pub addresses: LinearMap,
    /// For `ldmatrix` and `stmatrix`: whether they transpose.
    pub matrix: Option<bool>,
}

impl Placement {
    /// The axes in `order`, innermost first, with no swizzle.
    pub fn dense(shape: Shape, order: &[usize], element_bytes: u32) -> Placement {
        let bits: LinearMap = order.iter().flat_map(|&axis| bits_of(shape.axis_mask(axis))).collect();
        Placement::from_bits(&bits, shape.position_bits(), element_bytes)
    }

    /// What TMA writes and wgmma reads: slabs that are `width` bytes along the first axis of `order` and hold all of
    /// the other axes, with each row's 16-byte pieces permuted by the row's number.
    pub fn slabs(shape: Shape, order: &[usize], width: u32, element_bytes: u32) -> Placement {
        let (inner, in_slab) = (bits_of(shape.axis_mask(order[0])), (width / element_bytes).ilog2() as usize);
        let rows = order[1..].iter().flat_map(|&axis| bits_of(shape.axis_mask(axis)));
        let bits: LinearMap = inner.clone().take(in_slab).chain(rows).chain(inner.skip(in_slab)).collect();
        let plain = Placement::from_bits(&bits, shape.position_bits(), element_bytes);
        let pieces = (width / VECTOR_BYTES).max(1) - 1;
        let swizzle = |&offset: &u32| offset ^ (((offset / ROW_BYTES) & pieces) * VECTOR_BYTES);
        Placement { offsets: plain.offsets.iter().map(swizzle).collect(), element_bytes }
    }

    /// The placement of the bits in `moved` that is cheapest to write in one layout and read in the other.
    pub fn between(writer: &Layout, reader: &Layout, moved: u32, element_bytes: u32, stmatrix: bool) -> Placement {
        let candidates = [writer.registers & reader.registers, reader.registers, writer.registers];
        let placements = candidates.map(|vector| Placement::swizzled(writer, reader, moved, vector, element_bytes));
        let cost = |placement: &Placement| {
            let side = |layout: &Layout, matrices| {
                let layout = Layout { registers: layout.registers & moved, ..layout.clone() };
                let access = placement.access(&layout, &[], matrices);
                (layout.register_count() >> access.registers.len()) * (1 + placement.passes(&access))
            };
            side(writer, stmatrix) + side(reader, true)
        };
        placements.into_iter().min_by_key(cost).expect("there are three")
    }

    /// Puts the lowest bits of `vector` side by side, and gives the lanes of each side banks of their own.
    fn swizzled(writer: &Layout, reader: &Layout, moved: u32, vector: u32, element_bytes: u32) -> Placement {
        // A transposing matrix access also spans the first register bit outside the vector.
        let lanes = |layout: &Layout| {
            let lanes = layout.lanes().iter().copied().filter(|&lane| lane != 0);
            lanes.chain(bits_of(layout.registers & moved)).collect::<Vec<_>>()
        };
        let mut order: Vec<u32> =
            bits_of(vector & moved).take((VECTOR_BYTES / element_bytes).ilog2() as usize).collect();
        let extend = |order: &mut Vec<u32>, bits: &mut dyn Iterator<Item = u32>, bytes: u32| {
            for bit in bits {
                if (element_bytes as u64) << order.len() < bytes.into() && !order.contains(&bit) {
                    order.push(bit);
                }
            }
        };
        extend(&mut order, &mut lanes(writer).into_iter().chain(bits_of(moved)), BANK_BYTES);
        let first_bank = order.len();
        extend(&mut order, &mut lanes(writer).into_iter().chain(lanes(reader)).chain(bits_of(moved)), ROW_BYTES);
        let banks = order[first_bank..].to_vec();
        let mut served: Vec<u32> =
            lanes(reader).into_iter().filter(|lane| !order[..first_bank].contains(lane)).collect();
        served.truncate(banks.len());
        extend(&mut order, &mut bits_of(moved), u32::MAX);

        let position_bits = u32::BITS - moved.leading_zeros();
        let plain = Placement::from_bits(&order.into_iter().collect(), position_bits, element_bytes);
        // A reading lane that would move to another row of the same banks also moves to banks that no other takes.
        let unused = banks.iter().filter(|bank| !served.contains(bank));
        let shifts: Vec<_> = served.iter().filter(|lane| !banks.contains(lane)).zip(unused).collect();
        let column = |bit: u32| {
            let shift = shifts.iter().find(|(lane, _)| **lane == bit).map_or(0, |(_, bank)| **bank);
            plain.offsets.apply(bit | shift)
        };
        Placement {
            offsets: LinearMap::identity(position_bits).iter().map(|&bit| column(bit)).collect(),
            element_bytes,
        }
    }

    /// `bits` lists the position bits from the lowest offset bit up.
    fn from_bits(bits: &LinearMap, position_bits: u32, element_bytes: u32) -> Placement {
        let offsets = bits.transposed(position_bits).iter().map(|element| element * element_bytes).collect();
        Placement { offsets, element_bytes }
    }

    /// The same memory, seen through a map from other positions to these.
    pub fn behind(&self, map: &LinearMap) -> Placement {
        Placement { offsets: map.then(&self.offsets), ..*self }
    }

    pub fn bytes(&self) -> u32 {
        (self.offsets.support() | (self.element_bytes - 1)).wrapping_add(1).next_power_of_two()
    }

    /// The position bits that count through consecutive elements, for up to 16 bytes.
    pub fn consecutive(&self) -> SmallVec<[u32; 4]> {
        let steps = bits_of((VECTOR_BYTES - 1) & !(self.element_bytes - 1));
        let only_source = |step: u32| {
            let sources = self.offsets.inputs_where(|offset| offset & step != 0);
            (sources.is_power_of_two() && self.offsets.apply(sources) == step).then_some(sources)
        };
        steps.map_while(only_source).collect()
    }

    /// The widest instruction for `layout`. Where it may choose registers, it takes those in `preferred` first.
    pub fn access(&self, layout: &Layout, preferred: &[u32], matrices: bool) -> SharedAccess {
        let consecutive = self.consecutive();
        let registers = consecutive.iter().copied().take_while(|bit| layout.registers & bit != 0).collect();
        let vector = SharedAccess { registers, addresses: layout.threads.clone(), matrix: None };
        let matrix = matrices.then(|| self.matrix_access(layout, &consecutive, preferred)).flatten();
        matrix.filter(|matrix| matrix.registers.len() > vector.registers.len()).unwrap_or(vector)
    }

    /// A matrix has eight rows of 16 bytes. Four neighbouring lanes share a row or, transposed, a column.
    fn matrix_access(&self, layout: &Layout, row: &[u32], preferred: &[u32]) -> Option<SharedAccess> {
        if self.element_bytes > BANK_BYTES || self.element_bytes << row.len() != VECTOR_BYTES {
            return None;
        }
        let (word, across) = row.split_at(row.len() - 2);
        let lanes = layout.lanes();
        let mut spare: Vec<u32> = Vec::new();
        for bit in preferred.iter().copied().chain(bits_of(layout.registers)) {
            spare.extend((layout.registers & bit != 0 && !row.contains(&bit) && !spare.contains(&bit)).then_some(bit));
        }
        let (mut registers, rows, transposed) =
            if across == &lanes[..2] && word.iter().all(|bit| layout.registers & bit != 0) {
                (SmallVec::from_slice(word), [lanes[2], lanes[3], lanes[4]], false)
            } else if self.element_bytes == 2 && row == &lanes[2..] && !spare.is_empty() {
                let pair = spare.remove(0);
                (SmallVec::from_slice(&[pair]), [pair, lanes[0], lanes[1]], true)
            } else {
                return None;
            };
        spare.truncate(2);
        registers.extend_from_slice(&spare);
        spare.resize(2, 0);
        let addresses = rows.iter().chain(&spare).chain(layout.warps()).copied().collect();
        Some(SharedAccess { registers, addresses, matrix: Some(transposed) })
    }

    /// How many times over the banks must be visited, beyond what the instruction's bytes need.
    pub fn conflict_degree(&self, access: &SharedAccess) -> u32 {
        let bytes = if access.matrix.is_some() { VECTOR_BYTES } else { self.element_bytes << access.registers.len() };
        let together = ((ROW_BYTES / bytes).ilog2() as usize).min(LANE_BITS);
        let words = access.addresses[..together].iter().map(|&lane| self.offsets.apply(lane) / BANK_BYTES);
        let banks: LinearMap = words.clone().map(|word| word % (ROW_BYTES / BANK_BYTES)).collect();
        1 << (words.collect::<LinearMap>().rank() - banks.rank())
    }

    fn passes(&self, access: &SharedAccess) -> u32 {
        (self.element_bytes << access.registers.len()).div_ceil(BANK_BYTES) * self.conflict_degree(access)
    }
}
