//! Atomics that can wait. A locked instruction is slow, and far slower where threads contend. So if nothing in the launch
//! can tell when an update lands, it is first combined with others to the same address, in a table in scratch that lasts
//! for a thread's run of programs. An entry goes to memory when another needs its place, or when the run ends.

use kernelc_ir::{BinaryOp, Builder, CastOp, CompareOp, Function, Op, OpKind, Scalar, Type, UnaryOp, Value, Values};

use super::buffer::{load_cells, store_cells};
use super::limits::MemoryAccess;
use super::lowering::Lowering;
use super::nest::{Nest, Staged};
use super::overview::Overview;
use super::rearrange::all;
use super::reduce::identity;
use super::term::Term;
use crate::analysis::Step;
use crate::flow::is_loop;

/// The most entries of a table, for single elements and for vectors of neighbours.
const MOST_ELEMENTS: u32 = 8192;
const MOST_VECTORS: u32 = 4096;

/// The most atomics of one kernel that get tables.
const MOST_ATOMICS: usize = 4;

/// The tables of one atomic, which has at least one.
#[derive(Clone, Copy)]
pub(super) struct Pending {
    op: Op,
    elements: Option<Table>,
    vectors: Option<Table>,
}

/// Each entry holds an update to `lanes` neighbours. Entries may overlap, since the updates commute.
#[derive(Clone, Copy)]
struct Table {
    elem: Scalar,
    lanes: u32,
    /// An i64 power of two, which is small for a short run.
    entries: Value,
    /// Each entry's first address, or 0 if it is empty.
    addresses: Value,
    values: Value,
    /// A byte for each lane, unless there is only one.
    masks: Option<Value>,
}

/// The atomics that end the program: no access follows but another such, and no op could show that they are late.
fn that_can_wait(f: &Function, overview: &Overview) -> Vec<Op> {
    let (ops, uses) = (overview.all(), f.use_counts());
    let observes = |&op: &Op| match f[op].kind {
        OpKind::Atomic { .. } => uses[f[op].results[0]] > 0,
        OpKind::Load(access) | OpKind::Store(access) => access.volatile,
        ref kind => matches!(kind, OpKind::CompareExchange { .. }),
    };
    if ops.iter().any(observes) {
        return Vec::new();
    }
    let is_access = |op: &&Op| matches!(f[**op].kind, OpKind::Load(_) | OpKind::Store(_) | OpKind::Atomic { .. });
    let accesses = || ops.iter().rev().filter(is_access).filter(|&&op| f.elem(f[op].operands[0]) == Scalar::PTR);
    let update = |&op: &Op| {
        let OpKind::Atomic { op: kind, .. } = f[op].kind else { return None };
        let (elem, nesting) = (f.elem(f[op].results[0]), &overview.nesting);
        // Sums of narrow floats would be rounded, and might overflow, in ways that no order of the atomics allows.
        let can_combine = matches!(elem, Scalar::F32 | Scalar::F64) || elem.is_int() && elem != Scalar::Bool;
        let repeats = nesting.enclosing(nesting.block_of(op)).any(|holder| is_loop(&f[holder].kind));
        Some((kind.combiner()?, elem)).filter(|_| can_combine && !repeats)
    };
    let Some(last) = accesses().next().and_then(update) else { return Vec::new() };
    accesses().take_while(|op| update(op) == Some(last)).take(MOST_ATOMICS).copied().collect()
}

impl Lowering<'_> {
    /// Makes the tables, which the first program of a run empties. They are in use from here to the program's end, so
    /// no other buffer shares their memory.
    pub fn open_tables(&mut self) {
        for op in that_can_wait(self.f, self.overview) {
            let (pointers, ty) = (Term::whole(self.f, self.f[op].operands[0]), self.f.ty(self.f[op].results[0]));
            self.b.set_loc(self.f[op].loc);
            let row = self.row_of_atomic(op);
            let is_consecutive = |axis| self.strides.step(pointers, axis) == Step::Const(ty.elem.bytes().into());
            let elements = (!row.is_some_and(is_consecutive)).then(|| self.open_table(ty, 1));
            let vectors = row.map(|axis| self.open_table(ty, self.lanes(ty.shape[axis])));
            self.pending.push(Pending { op, elements, vectors });
        }
    }

    /// The axis along which an atomic takes vectors, unless none is long enough.
    fn row_of_atomic(&self, op: Op) -> Option<usize> {
        let ty = self.f.ty(self.f[op].results[0]);
        let is_long = |&axis: &usize| ty.shape[axis] >= Nest::SHORTEST_ROW;
        let axis = self.consecutive_axis(self.access_of(op), ty.shape).filter(is_long);
        axis.or_else(|| (0..ty.shape.rank()).rfind(is_long))
    }

    fn access_of(&self, op: Op) -> MemoryAccess {
        let [pointers, values, mask] = [0, 1, 2].map(|index| Term::whole(self.f, self.f[op].operands[index]));
        MemoryAccess { pointers, mask, bytes: self.f.elem(values.value).bytes() }
    }

    fn open_table(&mut self, tile: Type, lanes: u32) -> Table {
        let (b, most) = (&mut self.b, if lanes == 1 { MOST_ELEMENTS } else { MOST_VECTORS });
        let mut allocate = |bytes: u32| b.op(OpKind::Alloc { bytes: most * bytes }, &[], Scalar::SHARED_PTR);
        let (addresses, values) = (allocate(8), allocate(lanes * tile.elem.bytes()));
        let masks = (lanes > 1).then(|| allocate(lanes));

        // With fewer entries than half the run's updates, emptying the table never takes most of the time.
        let [before, after] = [OpKind::ProgramsBefore, OpKind::ProgramsAfter].map(|kind| b.op(kind, &[], Scalar::I64));
        let others = b.add(before, after);
        let others = b.binary_imm(BinaryOp::MinU, others, (2 * most).into());
        let programs = b.binary_imm(BinaryOp::Add, others, 1);
        let updates = b.binary_imm(BinaryOp::Mul, programs, tile.shape.count().div_ceil(lanes.into()) as i64);
        let wanted = b.binary_imm(BinaryOp::MaxU, updates, 2);
        let (zeros, top) = (b.unary(UnaryOp::LeadingZeros, wanted), b.bits(Scalar::I64, 1 << 62));
        let entries = b.binary(BinaryOp::ShrU, top, zeros);
        let entries = b.binary_imm(BinaryOp::MinU, entries, most.into());

        let (is_first, none) = (b.compare_imm(CompareOp::Eq, before, 0), b.bits(Type::vector(Scalar::I64, 8), 0));
        self.when(is_first, &mut |this| {
            let lines = this.count_groups(entries, 8);
            this.repeat(lines, &[], &mut |this, line, _| {
                let address = this.b.ptr_add(addresses, line, 64);
                store_cells(&mut this.b, address, none);
                Values::new()
            });
        });
        Table { elem: tile.elem, lanes, entries, addresses, values, masks }
    }

    /// Has the last program of a run send what the tables still hold.
    pub fn close_tables(&mut self) {
        for Pending { op, elements, vectors } in std::mem::take(&mut self.pending) {
            self.b.set_loc(self.f[op].loc);
            let (after, kind) = (self.b.op(OpKind::ProgramsAfter, &[], Scalar::I64), &self.f[op].kind);
            let is_last = self.b.compare_imm(CompareOp::Eq, after, 0);
            for table in elements.into_iter().chain(vectors) {
                self.when(is_last, &mut |this| {
                    this.repeat(table.entries, &[], &mut |this, entry, _| {
                        table.send(&mut this.b, kind, entry);
                        Values::new()
                    });
                });
            }
        }
    }

    /// Lowers an atomic that has tables.
    pub fn postpone(&mut self, Pending { op, elements, vectors }: Pending) {
        let (data, shape) = (&self.f[op], self.f.shape(self.f[op].results[0]));
        let terms = [0, 1, 2].map(|index| Term::whole(self.f, data.operands[index]));
        let (Some(axis), Some(vectors)) = (self.row_of_atomic(op), vectors) else {
            let table = elements.expect("an atomic has a table");
            if shape.is_empty() {
                return self.combine_one(table, &data.kind, terms.map(|term| self.scalar(term.value)));
            }
            let nest = self.scalar_nest(shape, shape.rank() - 1, &terms);
            return self.each_vector(&nest, &mut |this, point| {
                let operands = terms.map(|term| this.evaluate(term, point));
                this.combine_one(table, &data.kind, operands);
            });
        };
        let mut nest = self.nest_over(shape, axis, vectors.lanes, &terms, Staged::default(), Some(self.access_of(op)));
        nest.detour = Some(self.b.bool(true));
        self.each_vector(&nest, &mut |this, point| {
            let [pointers, values, mask] = terms.map(|term| this.evaluate_wide(term, point));
            let b = &mut this.b;
            let mask = point.place.in_tile(b).map_or(mask, |in_tile| b.and(mask, in_tile));
            let (found, is_dead) = (b.cast(CastOp::PtrToInt, pointers, Scalar::I64), b.not(mask));
            let first = b.extract(found, 0);
            let wanted = vectors.spread(b, first);
            let in_place = b.compare(CompareOp::Eq, found, wanted);
            let in_place = b.binary(BinaryOp::Or, in_place, is_dead);
            let (are_neighbours, is_empty) = (all(b, in_place), all(b, is_dead));
            let is_live = b.not(is_empty);
            this.branch(are_neighbours, &mut |this, are_neighbours| {
                match elements {
                    _ if are_neighbours => {
                        this.when(is_live, &mut |this| this.combine(vectors, &data.kind, first, values, Some(mask)));
                    }
                    Some(table) => this.combine_each(table, &data.kind, [pointers, values, mask]),
                    None => _ = this.b.op(data.kind.clone(), &[pointers, values, mask], this.b.ty(values)),
                }
                Values::new()
            });
        });
    }

    /// A loop over the lanes, which are read back from scratch.
    fn combine_each(&mut self, table: Table, kind: &OpKind, [pointers, values, mask]: [Value; 3]) {
        let (lanes, b) = (self.b.shape(values)[0], &mut self.b);
        let bytes = b.cast(CastOp::Zext, mask, Scalar::I8);
        let copies = [pointers, values, bytes].map(|vector| {
            let copy = b.op(OpKind::Alloc { bytes: b.ty(vector).bytes() as u32 }, &[], Scalar::SHARED_PTR);
            store_cells(b, copy, vector);
            (copy, b.elem(vector))
        });
        self.count_to(lanes, &mut |this, lane| {
            let [pointer, value, byte] = copies.map(|(copy, elem)| {
                let address = this.b.ptr_add(copy, lane, elem.bytes());
                load_cells(&mut this.b, address, elem, 1)
            });
            let is_live = this.b.compare_imm(CompareOp::Ne, byte, 0);
            this.combine_one(table, kind, [pointer, value, is_live]);
        });
    }

    fn combine_one(&mut self, table: Table, kind: &OpKind, [pointer, value, is_live]: [Value; 3]) {
        let address = self.b.cast(CastOp::PtrToInt, pointer, Scalar::I64);
        self.when(is_live, &mut |this| this.combine(table, kind, address, value, None));
    }

    /// Enters an update in the table. Some lane of it is live, so its address is not 0.
    fn combine(&mut self, table: Table, kind: &OpKind, address: Value, values: Value, mask: Option<Value>) {
        let combiner = match kind {
            OpKind::Atomic { op, .. } => op.combiner().expect("only atomics that combine can wait"),
            _ => unreachable!("it is an atomic"),
        };
        let b = &mut self.b;
        let neutral = b.bits(b.ty(values), identity(combiner, table.elem).expect("each has an identity"));
        let values = mask.map_or(values, |mask| b.select(mask, values, neutral));
        let bytes = mask.map(|mask| b.cast(CastOp::Zext, mask, Scalar::I8));
        let number = b.binary_imm(BinaryOp::DivU, address, (table.lanes * table.elem.bytes()).into());
        let last = b.binary_imm(BinaryOp::Add, table.entries, -1);
        let entry = b.and(number, last);
        let (address_cell, value_cells, mask_cells) = table.cells(b, entry);
        let held = load_cells(b, address_cell, Scalar::I64, 1);
        let is_held = b.compare(CompareOp::Eq, held, address);
        self.branch(is_held, &mut |this, is_held| {
            let b = &mut this.b;
            if !is_held {
                table.send(b, kind, entry);
                store_cells(b, address_cell, address);
                // A locked instruction waits for those before it, so their cache misses would not overlap.
                let target = b.cast(CastOp::IntToPtr, address, Scalar::PTR);
                b.effect(OpKind::Prefetch { level: 2 }, &[target]);
            }
            let parts = mask_cells.zip(bytes).map(|(cells, bytes)| (BinaryOp::Or, cells, bytes));
            for (combiner, cells, new) in parts.into_iter().chain([(combiner, value_cells, values)]) {
                let so_far = is_held.then(|| load_cells(b, cells, b.elem(new), table.lanes));
                let combined = so_far.map_or(new, |so_far| b.binary(combiner, so_far, new));
                store_cells(b, cells, combined);
            }
            Values::new()
        });
    }

    pub fn tables_of(&self, op: Op) -> Option<Pending> {
        self.pending.iter().copied().find(|pending| pending.op == op)
    }
}

impl Table {
    /// Where an entry's address, values and mask are.
    fn cells(self, b: &mut Builder, entry: Value) -> (Value, Value, Option<Value>) {
        let address = b.ptr_add(self.addresses, entry, 8);
        let values = b.ptr_add(self.values, entry, self.lanes * self.elem.bytes());
        (address, values, self.masks.map(|masks| b.ptr_add(masks, entry, self.lanes)))
    }

    /// The i64 address of each lane.
    fn spread(self, b: &mut Builder, first: Value) -> Value {
        if self.lanes == 1 {
            return first;
        }
        let lanes = b.iota(self.lanes);
        let lanes = b.resize(lanes, Scalar::I64, false);
        let (first, offsets) =
            (b.splat(first, b.shape(lanes)), b.binary_imm(BinaryOp::Mul, lanes, self.elem.bytes().into()));
        b.add(first, offsets)
    }

    /// Applies an entry's update to memory, unless it is empty.
    fn send(self, b: &mut Builder, kind: &OpKind, entry: Value) {
        let (address, values, mask) = self.cells(b, entry);
        let address = load_cells(b, address, Scalar::I64, 1);
        let is_taken = b.compare_imm(CompareOp::Ne, address, 0);
        b.when(is_taken, |b| {
            let bytes = mask.map(|mask| load_cells(b, mask, Scalar::I8, self.lanes));
            let mask = bytes.map_or(b.bool(true), |bytes| b.compare_imm(CompareOp::Ne, bytes, 0));
            let (addresses, values) = (self.spread(b, address), load_cells(b, values, self.elem, self.lanes));
            let pointers = b.cast(CastOp::IntToPtr, addresses, Scalar::PTR);
            b.op(kind.clone(), &[pointers, values, mask], b.ty(values));
        });
    }
}
