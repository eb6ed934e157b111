//! Asynchronous copies: cp.async and TMA. The data moves at once; the race check holds the memory until the wait.

use kernelc_ir::launch::TensorMap;
use kernelc_ir::{Diagnostic, Loc};

use super::clock::Queue;
use super::races::{Event, Kind, Path};
use super::shared::{in_block, swizzle};
use super::{Issue, Simulator};
use crate::Launch;
use crate::code::lanes_in;
use crate::memory::check_alignment;

/// The address of the first tensor map, where no memory is. They are this many bytes each.
pub const MAPS: u64 = 1 << 60;
pub const MAP_BYTES: u64 = 128;

/// A warp's TMA stores.
#[derive(Default)]
pub struct BulkQueue {
    /// The lanes that have issued any. Groups belong to threads, so only these can commit and wait.
    issuers: u32,
    committed: u32,
    /// The group of the last one.
    pub newest: u32,
}

/// A tensor map, evaluated for one launch.
pub struct Tensor<'a> {
    map: &'a TensorMap,
    base: u64,
    extents: Vec<u64>,
    strides: Vec<u64>,
}

/// Checks the function's guards and encodes its tensor maps, as a launcher would.
pub fn prepare(launch: Launch<'_>) -> Result<Vec<Tensor<'_>>, Diagnostic> {
    let function = &launch.executable.function;
    let evaluate = |formula: &kernelc_ir::launch::Formula| formula.evaluate(launch.arguments, launch.grid);
    if let Some(index) = function.needs.guards.iter().position(|guard| evaluate(guard) == 0) {
        return Err(function.diagnostic(Loc::UNKNOWN, format!("guard {index} is false for these arguments")));
    }
    let tensors = function.needs.tensor_maps.iter().enumerate().map(|(index, map)| {
        let [extents, strides] = [&map.extents, &map.strides].map(|formulas| formulas.iter().map(evaluate).collect());
        let tensor = Tensor { map, base: evaluate(&map.base), extents, strides };
        match tensor.broken_rule() {
            Some(rule) => Err(function.diagnostic(Loc::UNKNOWN, format!("tensor map {index} is illegal: {rule}"))),
            None => Ok(tensor),
        }
    });
    tensors.collect()
}

impl Tensor<'_> {
    fn row_bytes(&self) -> u64 {
        u64::from(self.map.tile[0]) * u64::from(self.map.element_bytes)
    }

    fn broken_rule(&self) -> Option<&'static str> {
        let (map, swizzle) = (self.map, u64::from(self.map.swizzle_bytes));
        let rules = [
            (matches!(map.element_bytes, 1 | 2 | 4 | 8), "an element has 1, 2, 4 or 8 bytes"),
            (self.base != 0 && self.base.is_multiple_of(16), "the base is aligned to 16 bytes, and not null"),
            (self.extents.iter().all(|extent| (1..=1 << 32).contains(extent)), "extents are from 1 to 2^32"),
            (self.strides.iter().all(|stride| stride.is_multiple_of(16)), "strides are multiples of 16 bytes"),
            (self.strides.iter().all(|&stride| stride < 1 << 40), "strides are from 0 to below 2^40"),
            (map.tile.iter().all(|extent| (1..=256).contains(extent)), "a tile's extents are from 1 to 256"),
            (self.row_bytes().is_multiple_of(16), "a tile's rows are a multiple of 16 bytes"),
            (matches!(swizzle, 0 | 32 | 64 | 128), "the swizzle is 0, 32, 64 or 128 bytes"),
            (swizzle == 0 || swizzle == self.row_bytes(), "a swizzled tile's rows are as wide as the swizzle"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule)
    }

    /// Visits each 16 bytes of the tile at `origin`: their shared address, their global address, and how many of them
    /// are inside the tensor. Returns the tile's size.
    fn chunks(
        &self,
        shared: u64,
        origin: &[i64],
        mut visit: impl FnMut(u64, u64, usize) -> Result<(), String>,
    ) -> Result<usize, String> {
        let (map, row_bytes) = (self.map, self.row_bytes());
        if origin.len() != map.tile.len() {
            return Err(format!("the copy has {} coordinates, but its map has rank {}", origin.len(), map.tile.len()));
        }
        check_alignment(shared, 128)?;
        let (start, end) =
            (origin[0] * i64::from(map.element_bytes), self.extents[0] as i64 * i64::from(map.element_bytes));
        if start % 16 != 0 {
            return Err(format!("a tile must start at a multiple of 16 bytes along its rows, not at {start}"));
        }
        let rows: u64 = map.tile[1..].iter().map(|&extent| u64::from(extent)).product();
        for row in 0..rows {
            let (mut rest, mut address, mut inside) = (row, self.base, true);
            for (axis, &extent) in map.tile.iter().enumerate().skip(1) {
                let coordinate = (origin[axis] + (rest % u64::from(extent)) as i64) as u64;
                rest /= u64::from(extent);
                inside &= coordinate < self.extents[axis];
                address = address.wrapping_add(coordinate.wrapping_mul(self.strides[axis - 1]));
            }
            for byte in (0..row_bytes).step_by(16) {
                let column = start + byte as i64;
                let valid = if inside && column >= 0 { (end - column).clamp(0, 16) as usize } else { 0 };
                let place = swizzle(shared + row * row_bytes + byte, map.swizzle_bytes.max(16).into());
                visit(place, address.wrapping_add_signed(column), valid)?;
            }
        }
        Ok((rows * row_bytes) as usize)
    }
}

/// The tensor that a lane's first operand points to, and the coordinates that are its operands from `first`.
fn tile_of<'t>(
    tensors: &'t [Tensor<'t>],
    issue: Issue,
    lane: usize,
    first: usize,
) -> Result<(&'t Tensor<'t>, Vec<i64>), String> {
    let offset = issue.operand(0)[lane].get().wrapping_sub(MAPS);
    let tensor = tensors.get((offset / MAP_BYTES) as usize).filter(|_| offset.is_multiple_of(MAP_BYTES));
    let origin = (first..issue.call.operands.len() - 1).map(|index| (issue.operand(index)[lane].get() as i32).into());
    Ok((tensor.ok_or("this pointer is not a tensor map")?, origin.collect()))
}

impl<'a> Simulator<'a> {
    pub(super) fn copy_async(&mut self, issue: Issue<'a>, len: usize) -> Result<(), String> {
        let (Issue { call, warp, active, .. }, reading) = (issue, issue.enabled());
        let (agent, time) = (Queue::Copies.of(warp), self.warps[warp].committed_copies + 1);
        self.shared.begin(Event { call, warp, kind: Kind::Write, path: Path::Exempt, agent, time });
        self.count_access(true, issue.operand(0), active, len);
        self.count_access(false, issue.operand(1), reading, len);
        for lane in lanes_in(active) {
            let (to, from) = (issue.operand(0)[lane].get(), issue.operand(1)[lane].get());
            check_alignment(to, len)?;
            let data = match reading >> lane & 1 {
                0 => &[0; 16][..len],
                _ => check_alignment(from, len).and_then(|()| self.global.read(from, len))?,
            };
            self.shared.write(&self.warps[warp].clock, to, data, lane as u8)?;
        }
        Ok(())
    }

    pub(super) fn tensor_load(&mut self, issue: Issue<'a>, block: u64) -> Result<(), String> {
        for lane in lanes_in(issue.enabled()) {
            let key = self.find_mbarrier(issue, in_block(issue.operand(2)[lane].get(), block), lane as u8)?;
            let barrier = self.mbarriers.get_mut(&key).expect("just found");
            if barrier.unfenced.is_some() {
                return Err("no fence follows the initialisation of this copy's mbarrier".into());
            }
            let (Issue { call, warp, .. }, (agent, time)) = (issue, barrier.landing());
            self.shared.begin(Event { call, warp, kind: Kind::Write, path: Path::Proxy, agent, time });
            let (tensor, origin) = tile_of(&self.tensors, issue, lane, 3)?;
            let bytes =
                tensor.chunks(in_block(issue.operand(1)[lane].get(), block), &origin, |shared, global, valid| {
                    let mut data = [0; 16];
                    if valid == 0 {
                        // The hardware makes a request all the same, and faults if there is no memory at the base.
                        self.global.read(tensor.base, 1)?;
                    } else {
                        data[..valid].copy_from_slice(self.global.read(global, valid)?);
                    }
                    self.shared.write(&self.warps[warp].clock, shared, &data, lane as u8)
                })?;
            barrier.land(bytes, &mut self.warps);
            self.statistics.tensor_copies += 1;
        }
        Ok(())
    }

    pub(super) fn tensor_store(&mut self, issue: Issue<'a>) -> Result<(), String> {
        for lane in lanes_in(issue.enabled()) {
            let (Issue { call, warp, .. }, queue) = (issue, &mut self.warps[issue.warp].bulk);
            (queue.issuers, queue.newest) = (queue.issuers | 1 << lane, queue.committed + 1);
            let (agent, time) = (Queue::Bulk.of(warp), queue.newest);
            self.shared.begin(Event { call, warp, kind: Kind::Read, path: Path::Proxy, agent, time });
            let (tensor, origin) = tile_of(&self.tensors, issue, lane, 2)?;
            if origin.iter().any(|&coordinate| coordinate < 0) {
                return Err(format!("a TMA store cannot start at {origin:?}"));
            }
            tensor.chunks(issue.operand(1)[lane].get(), &origin, |shared, global, valid| {
                let data = self.shared.access(&self.warps[warp].clock, shared, 16, lane as u8)?;
                match valid {
                    0 => {}
                    16 => self.global.write(global, 16)?.copy_from_slice(data),
                    _ => return Err("TMA clips stores only to 16 bytes, so this one overruns its row".into()),
                }
                Ok(())
            })?;
            self.statistics.tensor_copies += 1;
        }
        Ok(())
    }

    pub(super) fn bulk_commit(&mut self, issue: Issue<'a>) {
        let queue = &mut self.warps[issue.warp].bulk;
        queue.committed += u32::from(queue.issuers & !issue.active == 0);
    }

    pub(super) fn bulk_wait(&mut self, issue: Issue<'a>, pending: u32) {
        let warp = &mut self.warps[issue.warp];
        if warp.bulk.issuers & !issue.active == 0 {
            warp.clock.own.raise(Queue::Bulk.of(issue.warp), warp.bulk.committed.saturating_sub(pending));
        }
    }
}
