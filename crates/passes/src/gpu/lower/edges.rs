//! Accesses in aligned pieces of memory, of which those at a row's edges are only partly under the mask.

use std::ops::Range;

use kernelc_ir::{BinaryOp, Builder, CastOp, CompareOp, GpuOp, OpKind, Scalar, Value, Values};

use super::Lowering;
use super::elementwise::groups;
use super::limits::Reach;
use super::memory::Site;
use crate::gpu::emit::group;
use crate::gpu::schedule::Limit;

/// A thread's vectors in one row.
struct Row {
    /// The bytes by which each starts after an aligned address, if they may.
    offset: Option<Value>,
    /// One for each vector, or with an offset two.
    pieces: Vec<Piece>,
}

struct Piece {
    /// The position of its vector.
    first: u32,
    /// Its own first coordinate along the row.
    start: Value,
    address: Value,
    is_whole: Value,
    is_edge: Value,
    /// What its wide access gave, unless that is still to come.
    fetched: Option<Values>,
}

impl Lowering<'_> {
    /// Gives what each vector fetches.
    pub(super) fn instructions_with_edges(&mut self, site: &Site, limits: &[Limit]) -> Values {
        let Site { pattern, layout, .. } = site;
        let reach = self.reach(limits, pattern.shape[pattern.axis]);
        let firsts: Vec<u32> = groups(layout, pattern.shape, &pattern.vector_bits(layout)).collect();
        let row_of = |position: &u32| position & !pattern.shape.axis_mask(pattern.axis);
        // All wide accesses start before any edge waits for its own.
        let rows = firsts.chunk_by(|a, b| row_of(a) == row_of(b)).map(|row| self.start_row(site, &reach, row));
        let mut fetched = Values::new();
        for Row { offset, pieces } in rows.collect::<Vec<_>>() {
            let whole: Values = pieces.iter().flat_map(|piece| self.complete(site, piece)).collect();
            fetched.extend(offset.map_or_else(|| whole.clone(), |offset| self.cut_from_pairs(&whole, offset)));
        }
        fetched
    }

    /// Accesses the pieces that are wholly under the mask, for the vectors that start at `firsts`.
    fn start_row(&mut self, site: &Site, reach: &Reach, firsts: &[u32]) -> Row {
        let Site { pattern, layout, .. } = site;
        let (shape, axis, bits) = (pattern.shape, pattern.axis, pattern.vector_bits(layout));
        let (start, length) = (self.operand_at(&site.pointers, layout, firsts[0]), 1 << bits.len());
        let (b, element_bytes) = (&mut self.out, i64::from(pattern.element_bytes));
        let offset = pattern.shifted.then(|| {
            let address = b.cast(CastOp::PtrToInt, start, Scalar::I64);
            let address = b.resize(address, Scalar::I32, false);
            b.binary_imm(BinaryOp::And, address, length * element_bytes - 1)
        });
        let (zero, own) = (b.i32(0), b.thread_coordinate(&layout.threads, shape, axis));
        let early = b.binary_imm(BinaryOp::ShrU, offset.unwrap_or(zero), element_bytes.ilog2().into());
        let back = b.sub(zero, early);
        let (aligned, lowest) = (b.ptr_add(start, back, pattern.element_bytes), b.add(own, back));
        let (room, is_unordered) = (b.sub(reach.count, lowest), b.not(reach.is_ordered));
        let least_room = b.constant(reach.count).map(|count| count as i64);
        let least_room = least_room.map(|count| count - i64::from(shape.coordinate(layout.threads.support(), axis)));

        let mut pieces = Vec::new();
        for (&first, later) in firsts.iter().flat_map(|first| [(first, 0), (first, length)]) {
            if later > 0 && offset.is_none() {
                continue;
            }
            let (acts, selected) = (self.acts_for(site, first), self.operand_at(&site.mask, layout, first));
            let (b, along) = (&mut self.out, i64::from(shape.coordinate(first, axis)) + later);
            let (always, end) = (b.bool(true), b.i32((along + length) as i32));
            let begins = if along > 0 { always } else { b.compare(CompareOp::LeU, early, own) };
            let ends = if Some(along + length) <= least_room { always } else { b.compare(CompareOp::LeS, end, room) };
            let is_inside = all(b, &[begins, ends, reach.is_ordered]);
            let (is_outside, may_hold) = (b.not(is_inside), b.binary(BinaryOp::Or, selected, is_unordered));
            let is_needed = if later > 0 { b.compare_imm(CompareOp::Ne, early, 0) } else { always };
            let is_whole = all(b, &[acts, selected, is_inside]);
            let is_edge = all(b, &[acts, may_hold, is_outside, is_needed]);
            let distance = along - i64::from(shape.coordinate(firsts[0], axis));
            let (address, start) =
                (b.ptr_add_bytes(aligned, distance * element_bytes), b.binary_imm(BinaryOp::Add, lowest, along));
            // An edge would wait for this load, whose lines the other pieces of an unmasked row bring anyway.
            let comes_later = least_room.is_some() && offset.is_some() && b.constant(is_edge).is_none();
            let fetched = (!comes_later).then(|| self.instruction(site, address, is_whole, first, &bits));
            pieces.push(Piece { first, start, address, is_whole, is_edge, fetched });
        }
        Row { offset, pieces }
    }

    /// Accesses `piece` element by element if it is an edge, and gives what it has then fetched.
    fn complete(&mut self, site: &Site, piece: &Piece) -> Values {
        let (Site { pattern, layout, .. }, mut elements) = (site, Vec::new());
        let (shape, axis, bits) = (pattern.shape, pattern.axis, pattern.vector_bits(layout));
        let wide = |this: &mut Self| {
            let later = || this.instruction(site, piece.address, piece.is_whole, piece.first, &bits);
            piece.fetched.clone().unwrap_or_else(later)
        };
        if self.out.constant(piece.is_edge) == Some(0) {
            return wide(self);
        }
        self.out.open_region(&[], false);
        for (place, position) in (0..).zip(group(piece.first, &bits)) {
            let mut coordinates = self.coordinates(layout, shape, position);
            coordinates[axis] = self.out.binary_imm(BinaryOp::Add, piece.start, place);
            let is_in_tile = self.out.compare_imm(CompareOp::LtU, coordinates[axis], shape[axis].into());
            let selected = self.element_at(pattern.mask, coordinates);
            let enabled = self.out.and(is_in_tile, selected);
            let address = self.out.ptr_add_bytes(piece.address, place * i64::from(pattern.element_bytes));
            elements.extend(self.instruction(site, address, enabled, position, &[]));
        }
        let vector = (!pattern.writes).then(|| self.out.vector_of(&elements));
        let edge = self.out.close_region(vector.as_slice());
        self.out.open_region(&[], false);
        let whole = wide(self);
        let (otherwise, types) = (self.out.close_region(&whole), self.out.types(&whole));
        self.out.emit(OpKind::If, &[piece.is_edge], &types, &[edge, otherwise])
    }

    /// From each two of `pieces`, the vector that starts `offset` bytes into the first.
    fn cut_from_pairs(&mut self, pieces: &[Value], offset: Value) -> Values {
        let b = &mut self.out;
        let words: Vec<Value> = pieces.iter().flat_map(|&piece| b.elements_of(piece, Scalar::I32)).collect();
        let length = words.len() / pieces.len();
        shift_down(b, &words, length, offset, 0..length).chunks(length).map(|words| b.pack(words)).collect()
    }
}

fn all(b: &mut Builder, tests: &[Value]) -> Value {
    tests[1..].iter().fold(tests[0], |all, &test| b.and(all, test))
}

/// From each run of twice `length` words, the `length` that start `offset` bytes in. That is in one of the words `among`.
/// Registers have no run-time index, and a branch for each costs less than choosing every word.
fn shift_down(b: &mut Builder, words: &[Value], length: usize, offset: Value, among: Range<usize>) -> Values {
    if among.len() > 1 {
        let middle = among.start + among.len() / 2;
        let is_low = b.compare_imm(CompareOp::LtU, offset, 4 * middle as i64);
        let low = |b: &mut Builder| shift_down(b, words, length, offset, among.start..middle);
        return b.if_else(is_low, low, |b| shift_down(b, words, length, offset, middle..among.end));
    }
    let bits = b.binary_imm(BinaryOp::Shl, offset, 3);
    let pairs = words.chunks(2 * length).flat_map(|run| run[among.start..].windows(2).take(length));
    pairs.map(|pair| b.gpu(GpuOp::FunnelShift, &[pair[0], pair[1], bits])[0]).collect()
}
