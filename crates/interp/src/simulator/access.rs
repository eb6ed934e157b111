//! A warp's loads, stores and atomics.

use kernelc_ir::{BinaryOp, Scalar, eval};
use smallvec::{SmallVec, smallvec};

use super::races::{Event, Kind, Path};
use super::{Issue, Simulator, traffic};
use crate::code::{Registers, copy, lanes_in};
use crate::compile::WARP;
use crate::memory::{self, check_alignment, from_bytes, to_bytes};

impl<'a> Simulator<'a> {
    pub(super) fn load(&mut self, issue: Issue<'a>, align: usize) -> Result<(), String> {
        let lanes = issue.active & issue.call.operands[1].slot.true_lanes(issue.registers);
        let (addresses, result) = (issue.operand(0), issue.result(0));
        let size = issue.call.results[0].ty.elem.bytes() as usize;
        let len = size * result.len() / WARP;
        if lanes != u32::MAX {
            copy(result, issue.operand(2));
        }
        let shared = self.begin_access(issue, Kind::Read, lanes, len);
        for lane in lanes_in(lanes) {
            let address = addresses[lane].get();
            check_alignment(address, align)?;
            let bytes = match shared {
                true => self.shared.access(&self.warps[issue.warp].clock, address, len, lane as u8)?,
                false => self.global.read(address, len)?,
            };
            for index in 0..result.len() / WARP {
                result[index * WARP + lane].set(from_bytes(&bytes[index * size..][..size]));
            }
        }
        Ok(())
    }

    pub(super) fn store(&mut self, issue: Issue<'a>, align: usize) -> Result<(), String> {
        let (lanes, addresses, value) = (issue.enabled(), issue.operand(0), issue.operand(1));
        let size = issue.call.operands[1].ty.elem.bytes() as usize;
        let len = size * value.len() / WARP;
        let shared = self.begin_access(issue, Kind::Write, lanes, len);
        let mut staged: SmallVec<[u8; 32]> = smallvec![0; len];
        for lane in lanes_in(lanes) {
            let address = addresses[lane].get();
            check_alignment(address, align)?;
            let bytes = if shared { &mut staged[..] } else { self.global.write(address, len)? };
            for index in 0..value.len() / WARP {
                to_bytes(&mut bytes[index * size..][..size], value[index * WARP + lane].get());
            }
            if shared {
                self.shared.write(&self.warps[issue.warp].clock, address, &staged, lane as u8)?;
            }
        }
        Ok(())
    }

    pub(super) fn atomic(&mut self, issue: Issue<'a>) -> Result<(), String> {
        let (lanes, result) = (issue.enabled(), issue.call.results[0]);
        let len = result.ty.elem.bytes() as usize;
        let shared = self.begin_access(issue, Kind::Atomic, lanes, len);
        result.slot.fill(issue.registers, 0);
        for lane in lanes_in(lanes) {
            let operand = |index: usize| issue.operand(index)[lane].get();
            check_alignment(operand(0), len)?;
            let bytes = match shared {
                true => self.shared.access(&self.warps[issue.warp].clock, operand(0), len, lane as u8)?,
                false => self.global.write(operand(0), len)?,
            };
            issue.result(0)[lane].set(memory::update(&issue.call.kind, result.ty.elem, bytes, operand));
        }
        Ok(())
    }

    pub(super) fn add_vector(&mut self, issue: Issue<'a>, elem: Scalar, words: usize) -> Result<(), String> {
        let (lanes, size) = (issue.enabled(), elem.bytes() as usize);
        self.begin_access(issue, Kind::Atomic, lanes, 4 * words);
        for lane in lanes_in(lanes) {
            let address = issue.operand(0)[lane].get();
            check_alignment(address, 4 * words)?;
            for (index, bytes) in self.global.write(address, 4 * words)?.chunks_mut(size).enumerate() {
                let added = issue.operand(1 + index * size / 4)[lane].get() >> (index * size % 4 * 8) & elem.mask();
                to_bytes(bytes, eval::binary(BinaryOp::FAdd, elem, from_bytes(bytes), added));
            }
        }
        Ok(())
    }

    /// Starts an ordinary access through the first operand, and says whether it is to shared memory.
    pub(super) fn begin_access(&mut self, issue: Issue<'a>, kind: Kind, lanes: u32, len: usize) -> bool {
        let shared = matches!(issue.call.operands[0].ty.elem, Scalar::SHARED_PTR);
        if shared && lanes != 0 {
            let (agent, time) = self.warps[issue.warp].clock.now();
            self.shared.begin(Event { call: issue.call, warp: issue.warp, kind, path: Path::Ordinary, agent, time });
        }
        self.count_access(shared, issue.operand(0), lanes, len);
        shared
    }

    pub(super) fn count_access(&mut self, shared: bool, addresses: &Registers, lanes: u32, len: usize) {
        let (statistics, detailed) = (&mut self.statistics, self.launch.options.count_traffic);
        if lanes == 0 {
            return;
        }
        if shared {
            statistics.shared_accesses += 1;
            statistics.bank_conflicts += if detailed { traffic::bank_conflicts(addresses, lanes, len) } else { 0 };
        } else {
            statistics.global_accesses += 1;
            statistics.global_sectors += if detailed { traffic::sectors(addresses, lanes, len) } else { 0 };
        }
    }
}
