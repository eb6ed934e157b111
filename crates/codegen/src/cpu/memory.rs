//! Loads and stores. A lane that is masked off touches no memory.

use kernelc_ir::{CachePolicy, CpuTarget, Function, OpData, OpKind};

use super::Cpu;
use crate::llvm::{Llvm, Opcode, Place, Ty, Val};

/// One access, apart from its data.
#[derive(Clone, Copy)]
struct Site {
    pointer: Val,
    mask: Val,
    align: u32,
    volatile: bool,
}

impl Site {
    fn new(kind: &OpKind, pointer: Val, mask: Val, data: Ty) -> Option<Site> {
        let (align, access) = match *kind {
            OpKind::Load(access) | OpKind::Store(access) => (data.bits() / 8, access),
            OpKind::VecLoad { align, access } | OpKind::VecStore { align, access } => (align, access),
            _ => return None,
        };
        (data.bits() > 1 && align.is_power_of_two()).then_some(Site { pointer, mask, align, volatile: access.volatile })
    }

    fn scattered(self) -> bool {
        self.pointer.ty().lanes().is_some()
    }

    /// Whether it is one plain access, which happens entirely or not at all.
    fn is_whole(self) -> bool {
        !self.scattered() && (self.mask.ty().lanes().is_none() || self.mask.is_all_ones())
    }
}

/// Whether the op is a store that bypasses the caches.
fn streams(function: &Function, op: &OpData) -> bool {
    let OpKind::VecStore { align, access } = op.kind else { return false };
    let is_whole = function.constant(op.operands[2]) == Some(1) && !access.volatile;
    access.cache == CachePolicy::Cs && is_whole && u64::from(align) >= function.ty(op.operands[1]).bytes().clamp(16, 64)
}

/// On x86 such stores are not ordered before whatever tells other threads that the work is done.
pub(super) fn finish_streaming(ll: &Llvm, function: &Function, target: &CpuTarget) {
    let has_streamed = function.ops_within(function.body).into_iter().any(|op| streams(function, &function[op]));
    if has_streamed && target.is_x86() {
        ll.intrinsic("llvm.x86.sse.sfence", &[], &[]);
    }
}

impl Cpu<'_> {
    pub(super) fn prefetch(&self, address: Val, level: u8) {
        let (for_reading, locality, data) =
            (self.ll.i32(0), self.ll.i32(if level == 1 { 3 } else { 2 }), self.ll.i32(1));
        self.ll.intrinsic("llvm.prefetch", &[address.ty()], &[address, for_reading, locality, data]);
    }

    fn lane_of(&self, site: Site, data: Ty, lane: u32) -> Site {
        let (ll, bytes) = (self.ll, data.bits() / 8);
        let pointer = if site.scattered() {
            ll.extract(site.pointer, lane)
        } else {
            ll.offset(site.pointer, ll.i32(lane), bytes)
        };
        Site { pointer, mask: ll.extract(site.mask, lane), align: site.align.min(bytes), ..site }
    }

    fn has_masks(&self, data: Ty) -> bool {
        self.target.vector_bytes == 64 || self.target.vector_bytes == 32 && data.bits() >= 32
    }

    /// Where the processor has no masked access, LLVM branches on every lane. One test spares most vectors that.
    fn unless_all_live(&self, site: Site, data: Ty, masked: impl FnOnce() -> Val, plain: impl FnOnce() -> Val) -> Val {
        let ll = self.ll;
        if self.has_masks(data) || site.scattered() || site.mask.is_constant() {
            return masked();
        }
        ll.either(ll.apply("llvm.vector.reduce.and", &[site.mask]), plain, masked)
    }

    pub(super) fn load(&self, op: &OpData, operands: &[Val]) -> Option<Val> {
        let &[pointer, mask, other] = operands else { return None };
        let site = Site::new(&op.kind, pointer, mask, other.ty())?;
        // LLVM 22 folds a masked load into any instruction with the same mask, even a shuffle, which reads every lane.
        self.load_at(self.with_hidden_mask(site), other)
    }

    fn load_at(&self, site: Site, other: Val) -> Option<Val> {
        let (ll, ty) = (self.ll, other.ty());
        if site.is_whole() {
            let load = || Some(ll.load(ty, site.pointer, site.align).volatile(site.volatile));
            return ll.when(ll.extract(site.mask, 0), Some(other), load);
        }
        if site.volatile {
            let lane = |lane| self.load_at(self.lane_of(site, ty, lane), ll.extract(other, lane));
            return Some(ll.pack(&(0..ty.lanes()?).map(lane).collect::<Option<Vec<_>>>()?));
        }
        let name = if site.scattered() { "llvm.masked.gather" } else { "llvm.masked.load" };
        let masked = || {
            let call =
                ll.intrinsic(name, &[ty, site.pointer.ty()], &[site.pointer, self.mask_for_load(site, ty), other]);
            ll.attribute(call, Place::Parameter(0), "align", site.align.into());
            call
        };
        Some(self.unless_all_live(site, ty, masked, || ll.load(ty, site.pointer, site.align)))
    }

    /// With AVX2's masks, LLVM 22 can take lanes that it knows to be dead for live, and then loads the whole vector.
    fn mask_for_load(&self, site: Site, data: Ty) -> Val {
        let ll = self.ll;
        let is_at_risk = self.has_masks(data) && !self.target.has_feature("avx512f") && !site.scattered();
        let Some(lanes) = data.lanes().filter(|_| is_at_risk) else { return site.mask };
        let hidden_false = ll.resize(self.hidden(ll.i32(0)), 1, false);
        ll.op(Opcode::LLVMOr, site.mask, ll.splat(hidden_false, lanes))
    }

    pub(super) fn store(&self, op: &OpData, operands: &[Val]) -> Option<()> {
        let &[pointer, value, mask] = operands else { return None };
        let site = Site::new(&op.kind, pointer, mask, value.ty())?;
        if streams(self.function, op) {
            self.ll.annotate(self.ll.store(pointer, value, site.align), "nontemporal", &[self.ll.i32(1)]);
            return Some(());
        }
        // LLVM 22 folds a truncation into a masked store. If it then sees that one lane is live, it stores that
        // element at its old width, over its neighbours.
        let is_narrow = value.ty().elem() != self.ll.f32() && value.ty().bits() < 64;
        self.store_at(if is_narrow { self.with_hidden_mask(site) } else { site }, value)
    }

    /// Keeps LLVM from knowing anything about the mask of a consecutive access, where it would use AVX-512's masks.
    fn with_hidden_mask(&self, site: Site) -> Site {
        let ll = self.ll;
        let is_masked = self.target.has_feature("avx512f") && !site.is_whole() && !site.scattered();
        let Some(lanes) = site.mask.ty().lanes().filter(|_| is_masked) else { return site };
        let bits = ll.resize(ll.bitcast(site.mask, ll.int(lanes)), lanes.max(32), false);
        Site { mask: ll.bitcast(ll.resize(self.hidden(bits), lanes, false), site.mask.ty()), ..site }
    }

    fn store_at(&self, site: Site, value: Val) -> Option<()> {
        let (ll, ty) = (self.ll, value.ty());
        if site.is_whole() {
            ll.when(ll.extract(site.mask, 0), None, || {
                Some(ll.store(site.pointer, value, site.align).volatile(site.volatile))
            });
        } else if site.volatile {
            (0..ty.lanes()?)
                .try_for_each(|lane| self.store_at(self.lane_of(site, ty, lane), ll.extract(value, lane)))?;
        } else {
            let name = if site.scattered() { "llvm.masked.scatter" } else { "llvm.masked.store" };
            let masked = || {
                let call = ll.intrinsic(name, &[ty, site.pointer.ty()], &[value, site.pointer, site.mask]);
                ll.attribute(call, Place::Parameter(1), "align", site.align.into());
                value
            };
            self.unless_all_live(site, ty, masked, || (ll.store(site.pointer, value, site.align), value).1);
        }
        Some(())
    }
}
