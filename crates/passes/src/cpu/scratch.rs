//! Gives every `Alloc` of loop IR its place in scratch. Two share memory if they are never in use together.

use cranelift_entity::SecondaryMap;
use kernelc_ir::{Block, CastOp, Function, Op, OpKind, Scalar, Value, Values, rewrite_ops};

use super::spaced::WIDEST_SPACING;
use crate::LowerError;

/// The most scratch that one program can have.
const LIMIT: u64 = 1 << 30;

const ALIGNMENT: u64 = 64;

/// A read that starts at a buffer's last element, of 16 spaced elements of 8 bytes, stays within this many bytes.
const OVERHANG: u64 = 16 * 8 * WIDEST_SPACING as u64;

struct Lifetime {
    op: Op,
    bytes: u64,
    first: u32,
    last: u32,
}

struct Survey<'f> {
    f: &'f Function,
    clock: u32,
    lifetimes: Vec<Lifetime>,
    /// The lifetime of each access so far.
    accessed: Vec<usize>,
    /// The lifetime that each pointer belongs to.
    owners: SecondaryMap<Value, Option<usize>>,
}

pub(super) fn assign(f: &Function) -> Result<Function, LowerError> {
    let mut survey = Survey { f, clock: 0, lifetimes: Vec::new(), accessed: Vec::new(), owners: SecondaryMap::new() };
    survey.visit(f.body);

    let mut offsets: SecondaryMap<Op, u64> = SecondaryMap::new();
    let (mut live, mut total) = (Vec::<&Lifetime>::new(), 0);
    for lifetime in &survey.lifetimes {
        live.retain(|other| other.last >= lifetime.first);
        let (mut offset, mut position) = (0, 0);
        while let Some(next) = live.get(position).filter(|next| offsets[next.op] < offset + lifetime.bytes) {
            (offset, position) = (offsets[next.op] + next.bytes, position + 1);
        }
        live.insert(position, lifetime);
        offsets[lifetime.op] = offset;
        total = total.max(offset + lifetime.bytes + OVERHANG);
    }
    if total > LIMIT {
        return Err(LowerError::OutOfResources { resource: "scratch memory", required: total, limit: LIMIT });
    }

    let mut placed = rewrite_ops(f, |b, op, _| {
        let OpKind::Alloc { .. } = f[op].kind else { return None };
        let scratch = b.op(OpKind::Scratch, &[], Scalar::SHARED_PTR);
        Some(Values::from_slice(&[b.ptr_add_bytes(scratch, offsets[op] as i64)]))
    });
    placed.scratch_bytes = total as u32;
    crate::eliminate_dead_code(&mut placed);
    Ok(placed)
}

impl Survey<'_> {
    fn visit(&mut self, block: Block) {
        let f = self.f;
        for &op in &f[block].ops {
            self.clock += 1;
            let (data, start) = (&f[op], self.clock);
            if let OpKind::Alloc { bytes } = data.kind {
                self.owners[data.results[0]] = Some(self.lifetimes.len());
                let bytes = u64::from(bytes).next_multiple_of(ALIGNMENT);
                self.lifetimes.push(Lifetime { op, bytes, first: start, last: start });
            }
            for (index, &operand) in data.operands.iter().enumerate() {
                let Some(owner) = self.owners[operand] else { continue };
                match data.kind {
                    OpKind::PtrAdd { .. }
                    | OpKind::Splat
                    | OpKind::Select
                    | OpKind::Cast(CastOp::PtrToInt | CastOp::IntToPtr)
                        if self.owners[data.results[0]].is_none() =>
                    {
                        self.owners[data.results[0]] = Some(owner)
                    }
                    OpKind::Load(_) | OpKind::Store(_) | OpKind::VecLoad { .. } | OpKind::VecStore { .. }
                        if index == 0 =>
                    {
                        self.lifetimes[owner].last = self.lifetimes[owner].last.max(start);
                        self.accessed.push(owner);
                    }
                    OpKind::Prefetch { .. } => {}
                    _ => self.lifetimes[owner].last = u32::MAX,
                }
            }
            let (outside, before) = (self.lifetimes.len(), self.accessed.len());
            data.regions.iter().for_each(|&region| self.visit(region));
            if matches!(data.kind, OpKind::For(_) | OpKind::While) {
                // The next iteration may use it again.
                for &owner in self.accessed[before..].iter().filter(|&&owner| owner < outside) {
                    self.lifetimes[owner].last = self.lifetimes[owner].last.max(self.clock);
                }
            }
        }
        for owner in f[block].yields.iter().filter_map(|&value| self.owners[value]) {
            self.lifetimes[owner].last = u32::MAX;
        }
    }
}
