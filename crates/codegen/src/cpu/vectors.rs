//! The ops that move lanes, or that need vectors of one width.

use kernelc_ir::OpKind;

use super::Cpu;
use crate::llvm::{Int, Opcode, Ty, Val};

impl Cpu<'_> {
    /// AVX-512's `vscalef`, on as many whole registers as the operands fill.
    pub(super) fn scale(&self, value: Val, exponent: Val) -> Val {
        let ll = self.ll;
        let Some(lanes) = value.ty().lanes() else {
            return ll.extract(self.scale(ll.pack(&[value]), ll.pack(&[exponent])), 0);
        };
        let (width, current_rounding) = (512 / value.ty().bits(), ll.i32(4));
        let name =
            if width == 16 { "llvm.x86.avx512.mask.scalef.ps.512" } else { "llvm.x86.avx512.mask.scalef.pd.512" };
        (0..lanes).step_by(width as usize).fold(value, |result, start| {
            let part = |whole| ll.shuffle(whole, whole, (start..start + width).map(|lane| lane.min(lanes - 1)));
            let (value, all) = (part(value), ll.int(width).constant(u64::MAX));
            let scaled = ll.intrinsic(name, &[], &[value, part(exponent), value, all, current_rounding]);
            let placed = ll.shuffle(scaled, scaled, (0..lanes).map(|lane| lane % width));
            ll.shuffle(
                result,
                placed,
                (0..lanes).map(|lane| if lane / width == start / width { lanes + lane } else { lane }),
            )
        })
    }

    /// `vpdpbusd` or `sdot`, on one register.
    pub(super) fn dot_bytes(&self, unsigned: bool, operands: &[Val]) -> Option<Val> {
        let (ll, target, &[lhs, rhs, sum]) = (self.ll, self.target, operands) else { return None };
        let bytes = ll.int(8).vector(4 * sum.ty().lanes()?);
        let (bits, arguments) = (32 * sum.ty().lanes()?, [sum, ll.bitcast(lhs, bytes), ll.bitcast(rhs, bytes)]);
        let has_vnni = target.has_feature(if target.vector_bytes == 64 { "avx512vnni" } else { "avxvnni" });
        match bits {
            128 | 256 | 512 if unsigned && has_vnni && bits <= 8 * target.vector_bytes => {
                Some(ll.intrinsic(&format!("llvm.x86.avx512.vpdpbusd.{bits}"), &[], &arguments))
            }
            128 if !unsigned && target.has_feature("dotprod") => {
                Some(ll.intrinsic("llvm.aarch64.neon.sdot", &[sum.ty(), bytes], &arguments))
            }
            _ => None,
        }
    }

    pub(super) fn rearrange(&self, kind: &OpKind, operands: &[Val], result: Ty) -> Option<Val> {
        let (ll, lanes) = (self.ll, result.lanes().unwrap_or(1));
        let moved = match (kind, operands) {
            (OpKind::Iota, []) => Val::vector(&(0..lanes).map(|lane| ll.i32(lane)).collect::<Vec<_>>()),
            (OpKind::Splat, &[value]) => ll.splat(value, lanes),
            (OpKind::Pack, _) => ll.pack(operands),
            (&OpKind::Extract(lane), &[value]) => ll.extract(value, lane),
            (OpKind::Permute(picks), &[first, second]) => ll.shuffle(first, second, picks.iter().copied()),
            (&OpKind::Slice { start, .. }, &[value]) => ll.shuffle(value, value, start..start + lanes),
            (OpKind::Concat { .. }, &[first, second]) => {
                let (left, right) = (first.ty().lanes()?, second.ty().lanes()?);
                let width = left.max(right);
                let padded = |value, lanes: u32| ll.shuffle(value, value, (0..width).map(|lane| lane.min(lanes - 1)));
                ll.shuffle(padded(first, left), padded(second, right), (0..left).chain(width..width + right))
            }
            (OpKind::Gather { .. }, &[table, indices]) => {
                let count = table.ty().lanes()?;
                let inside = ll.icmp_imm(Int::LLVMIntULT, indices, count.into());
                let indices = match count.is_power_of_two() {
                    true => ll.op_imm(Opcode::LLVMAnd, indices, (count - 1).into()),
                    false => ll.select(inside, indices, indices.ty().zero()),
                };
                let picked = self.lane_by_lane(&[indices], result, |index| Some(ll.extract_at(table, index[0])))?;
                ll.select(inside, picked, result.zero())
            }
            _ => return None,
        };
        Some(if result.lanes().is_some() { moved } else { ll.extract(moved, 0) })
    }
}
