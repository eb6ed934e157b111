//! Cuts a long block into *pieces*, each a function of its own, because LLVM takes quadratic time in a function's length.
//!
//! A value that one function computes and another uses goes through the *frame*, which is on the entry's stack.

use kernelc_ir::{Block, Diagnostic, Function, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use super::{Cpu, Program, describe_function};
use crate::llvm::{Llvm, Ty, Val};
use crate::translate::{Parts, Translator};

/// A block with more ops than this, counting those in its regions, is cut.
const LONGEST_BLOCK: usize = 2000;
/// A piece has at most this many, unless it is a single op.
const LONGEST_PIECE: usize = 1000;

const FRAME_ALIGNMENT: u32 = 64;

#[derive(Clone, Copy)]
struct Slot {
    offset: u32,
    ty: Ty,
}

/// Where the values that cross between functions are kept.
#[derive(Default)]
pub(super) struct Frame {
    slots: FxHashMap<Value, Slot>,
    /// The offsets of slots that are no longer needed, by their size.
    vacant: FxHashMap<u32, Vec<u32>>,
    bytes: u32,
    pieces: u32,
}

impl Slot {
    /// Booleans are kept as bytes.
    fn cell(self) -> Ty {
        if self.ty.bits() == 1 { self.ty.with_int(8) } else { self.ty }
    }

    fn bytes(self) -> u32 {
        (self.cell().bits() / 8 * self.ty.lanes().unwrap_or(1)).next_power_of_two()
    }

    fn alignment(self) -> u32 {
        self.bytes().min(FRAME_ALIGNMENT)
    }
}

impl Frame {
    /// Reserves a frame on the present function's stack. [`finish`](Self::finish) gives it its size.
    pub fn reserve(ll: &Llvm) -> Val {
        ll.local(ll.int(8), FRAME_ALIGNMENT)
    }

    pub fn finish(&self, ll: &Llvm, base: Val) {
        base.set_local_count(ll.i32(self.bytes));
    }

    /// Stores `held` as `value`, and says whether that took a new slot. Constants need none.
    fn put(&mut self, ll: &Llvm, base: Val, value: Value, held: Val) -> bool {
        if held.is_constant() || self.slots.contains_key(&value) {
            return false;
        }
        let mut slot = Slot { offset: 0, ty: held.ty() };
        slot.offset = self.vacant.entry(slot.bytes()).or_default().pop().unwrap_or_else(|| {
            self.bytes = self.bytes.next_multiple_of(slot.alignment()) + slot.bytes();
            self.bytes - slot.bytes()
        });
        let cells = if slot.cell() == slot.ty { held } else { ll.resize(held, 8, false) };
        ll.store(ll.offset(base, ll.i32(slot.offset), 1), cells, slot.alignment());
        self.slots.insert(value, slot);
        true
    }

    fn get(&self, ll: &Llvm, base: Val, value: Value) -> Option<Val> {
        let slot = *self.slots.get(&value)?;
        let cells = ll.load(slot.cell(), ll.offset(base, ll.i32(slot.offset), 1), slot.alignment());
        Some(if slot.cell() == slot.ty { cells } else { ll.resize(cells, 1, false) })
    }

    fn release(&mut self, value: Value) {
        let slot = self.slots.remove(&value).expect("only values with a slot are released");
        self.vacant.entry(slot.bytes()).or_default().push(slot.offset);
    }
}

struct Piece<'f> {
    ops: &'f [Op],
    /// The values that it uses and does not define, in the order of their first uses.
    inputs: Vec<Value>,
}

fn length(f: &Function, block: Block) -> usize {
    let mut count = 0;
    f.walk(block, &mut |_| count += 1);
    count
}

fn pieces(f: &Function, block: Block) -> Vec<Piece<'_>> {
    let (mut pieces, mut rest) = (Vec::new(), &f[block].ops[..]);
    while !rest.is_empty() {
        let mut total = 0;
        let fitting = rest.iter().take_while(|&&op| {
            total += 1 + f[op].regions.iter().map(|&region| length(f, region)).sum::<usize>();
            total <= LONGEST_PIECE
        });
        let (ops, later) = rest.split_at(fitting.count().max(1));
        let mut inputs = Vec::new();
        find_inputs(f, ops, &[], &mut FxHashSet::default(), &mut inputs);
        pieces.push(Piece { ops, inputs });
        rest = later;
    }
    pieces
}

fn find_inputs(f: &Function, ops: &[Op], yields: &[Value], seen: &mut FxHashSet<Value>, inputs: &mut Vec<Value>) {
    for &op in ops {
        inputs.extend(f[op].operands.iter().filter(|&&operand| seen.insert(operand)));
        for region in f[op].regions.iter().map(|&region| &f[region]) {
            seen.extend(&region.params);
            find_inputs(f, &region.ops, &region.yields, seen, inputs);
        }
        seen.extend(&f[op].results);
    }
    inputs.extend(yields.iter().filter(|&&value| seen.insert(value)));
}

impl Translator<'_, Cpu<'_>> {
    /// Builds the ops of a block, in pieces if it is long.
    pub(super) fn outline(&mut self, block: Block) -> Result<(), Diagnostic> {
        let (f, ll, base) = (self.function, self.ll, self.machine.program.frame);
        if length(f, block) <= LONGEST_BLOCK {
            return self.ops(&f[block].ops);
        }
        let (pieces, yields) = (pieces(f, block), &f[block].yields);
        let uses = pieces.iter().map(|piece| &piece.inputs[..]).chain([&yields[..]]).enumerate();
        let last_use: FxHashMap<Value, usize> =
            uses.flat_map(|(number, inputs)| inputs.iter().map(move |&input| (input, number))).collect();
        let own: FxHashSet<Value> = f[block].ops.iter().flat_map(|&op| &f[op].results).copied().collect();

        // The values whose slots are free again after each piece, and after the yields.
        let mut expiring = vec![Vec::new(); pieces.len() + 1];
        for &input in pieces.iter().flat_map(|piece| &piece.inputs).filter(|input| !own.contains(input)) {
            if self.machine.frame.put(ll, base, input, self.values.single(input)) {
                expiring[last_use[&input]].push(input);
            }
        }
        for (number, piece) in pieces.iter().enumerate() {
            for output in self.piece(piece, |result| last_use.get(&result).is_some_and(|&last| last > number))? {
                expiring[last_use[&output]].push(output);
            }
            expiring[number].iter().for_each(|&value| self.machine.frame.release(value));
        }
        for &value in &expiring[pieces.len()] {
            if own.contains(&value) {
                self.fetch(value);
            }
            self.machine.frame.release(value);
        }
        Ok(())
    }

    /// Builds a piece and a call to it. Gives the results that it leaves in the frame.
    fn piece(&mut self, piece: &Piece, is_needed: impl Fn(Value) -> bool) -> Result<Vec<Value>, Diagnostic> {
        let (f, ll, caller) = (self.function, self.ll, self.machine.program);
        let (arguments, place) = (caller.to_array(), ll.here());
        self.machine.frame.pieces += 1;
        let name = format!("piece{}", self.machine.frame.pieces);
        let function = ll.function(&name, ll.int(32).function(&arguments.map(Val::ty), false));
        ll.make_private(function);
        describe_function(ll, function, self.machine.target);
        ll.begin(function);
        self.machine.program = Program::from_array(std::array::from_fn(|index| function.parameter(index as u32)));

        let shadowed: Vec<Parts> = piece.inputs.iter().map(|&input| self.values[input].clone()).collect();
        piece.inputs.iter().for_each(|&input| self.fetch(input));
        let exits = self.machine.exits;
        self.ops(piece.ops)?;
        let (base, results) = (self.machine.program.frame, piece.ops.iter().flat_map(|&op| &f[op].results));
        let needed = results.copied().filter(|&result| is_needed(result));
        let outputs =
            needed.filter(|&value| self.machine.frame.put(ll, base, value, self.values.single(value))).collect();
        ll.ret(Some(ll.i32(0)));
        piece.inputs.iter().zip(shadowed).for_each(|(&input, parts)| self.values.bind(input, parts));

        ll.go_to(place);
        self.machine.program = caller;
        let status = ll.call(function, &arguments);
        if self.machine.exits != exits {
            self.machine.return_unless_zero(status);
        }
        Ok(outputs)
    }

    fn fetch(&mut self, value: Value) {
        if let Some(loaded) = self.machine.frame.get(self.ll, self.machine.program.frame, value) {
            self.values.bind(value, smallvec![loaded]);
        }
    }
}
