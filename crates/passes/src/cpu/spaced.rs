//! Vectors whose elements are evenly spaced in memory. A few apart, or in reverse, masked accesses to whole vectors and
//! some shuffles beat a gather.

use kernelc_ir::{Access, Builder, OpKind, Scalar, Value};

/// The most elements from one lane to the next that are worth it.
pub(super) const WIDEST_SPACING: u32 = 4;

#[derive(Clone, Copy)]
pub(super) struct Spaced {
    /// The address of lane 0.
    pub first: Value,
    /// In elements; not zero.
    pub spacing: i32,
    pub access: Access,
}

/// One of the whole vectors that cover the elements.
struct Cover {
    address: Value,
    /// For each of its lanes, the lane of the spaced vector that lives there.
    lanes: Vec<Option<u32>>,
    mask: Value,
}

impl Spaced {
    /// The mask is a vector like `other`, or a scalar. With none, the gaps between the elements may be read too.
    pub fn load(self, b: &mut Builder, mask: Option<Value>, other: Value) -> Value {
        let (ty, count, all) = (b.ty(other), b.shape(other)[0], b.bool(true));
        let (reads_gaps, mask) = (mask.is_none(), mask.unwrap_or(all));
        let kind = OpKind::VecLoad { align: ty.elem.bytes(), access: self.access };
        if self.spacing == 1 {
            return b.op(kind, &[self.first, mask, other], ty);
        }
        let zero = b.bits(ty, 0);
        let mut gathered = zero;
        for Cover { address, lanes, mask } in self.covers(b, mask, other) {
            let part = b.op(kind.clone(), &[address, if reads_gaps { all } else { mask }, zero], ty);
            let source = |lane| lanes.iter().position(|&held| held == Some(lane)).map_or(lane, |at| count + at as u32);
            gathered = b.op(OpKind::Permute((0..count).map(source).collect()), &[gathered, part], ty);
        }
        b.select(mask, gathered, other)
    }

    pub fn store(self, b: &mut Builder, values: Value, mask: Value) {
        let kind = OpKind::VecStore { align: b.elem(values).bytes(), access: self.access };
        if self.spacing == 1 {
            return b.effect(kind, &[self.first, values, mask]);
        }
        for Cover { address, lanes, mask } in self.covers(b, mask, values) {
            let picks = lanes.iter().map(|lane| lane.unwrap_or(0)).collect();
            let part = b.op(OpKind::Permute(picks), &[values, values], b.ty(values));
            b.effect(kind.clone(), &[address, part, mask]);
        }
    }

    fn covers(self, b: &mut Builder, mask: Value, like: Value) -> Vec<Cover> {
        let (ty, count) = (b.ty(like), b.shape(like)[0] as i32);
        let (mask, none) = (b.broadcast(mask, ty.shape), b.bits(ty.with_elem(Scalar::Bool), 0));
        let lowest = (self.spacing * (count - 1)).min(0);
        let cover = |part: i32| {
            let start = lowest + part * count;
            let lane_at =
                |at: i32| (at % self.spacing == 0).then(|| at / self.spacing).filter(|lane| (0..count).contains(lane));
            let lanes: Vec<Option<u32>> = (start..start + count).map(|at| Some(lane_at(at)? as u32)).collect();
            let mask = match b.constant(mask) {
                Some(_) if lanes.iter().all(Option::is_some) => mask,
                _ => {
                    let picks = lanes.iter().map(|lane| lane.unwrap_or(count as u32)).collect();
                    b.op(OpKind::Permute(picks), &[mask, none], b.ty(none))
                }
            };
            Cover { address: b.ptr_add_bytes(self.first, i64::from(start) * i64::from(ty.elem.bytes())), lanes, mask }
        };
        (0..self.spacing.abs()).map(cover).collect()
    }
}
