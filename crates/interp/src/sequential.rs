//! The machine for tile IR and loop IR, in which a program is one thread.

use std::cell::Cell;

use kernelc_ir::{Diagnostic, Loc, OpKind, Scalar};

use crate::Launch;
use crate::checked::{Checker, Knowledge, Pointer, check_promise};
use crate::code::{Call, Code, Operand, Pause, Registers, Strand, copy};
use crate::memory::{self, Global, check_alignment, from_bytes, to_bytes};
use crate::report::{self, at_element};
use crate::shapes::split_at_axis;
use crate::turns::{self, PATIENCE, Waiting};

const SCRATCH_ALIGNMENT: usize = 64;

/// How global memory is reached.
pub enum Mode<'m, 'a> {
    Plain(Global<'a>),
    Checked(&'m mut Checker<'a>),
}

pub fn run<'a>(launch: Launch<'a>, mode: Mode<'_, 'a>) -> Result<(), Diagnostic> {
    let (code, size) = (&launch.executable.code, launch.executable.scratch_bytes);
    let mut buffer = vec![0; size + SCRATCH_ALIGNMENT];
    let skipped = buffer.as_ptr().align_offset(SCRATCH_ALIGNMENT);
    let scratch = &mut buffer[skipped..][..size];
    let iterations = launch.options.max_iterations;
    let mut machine = Machine { launch, mode, scratch, program: [0; 3], iterations, polled: false, wrote: false };
    let registers = code.new_registers();
    for (index, (slot, &bits)) in code.inputs.iter().zip(launch.arguments).enumerate() {
        let origin = machine.checker().map_or(0, |checker| checker.origin_of_param(index));
        slot.of(&registers).iter().zip([bits, origin]).for_each(|(register, bits)| register.set(bits));
    }
    turns::take(launch, launch.programs(), |program, aside| machine.turn(program, aside, &registers))
}

/// All that a program has of its own.
#[derive(PartialEq)]
struct Snapshot {
    strand: Strand,
    registers: Vec<Cell<u64>>,
    scratch: Vec<u8>,
}

type Aside = (Snapshot, Option<Knowledge>);

struct Machine<'m, 'a> {
    launch: Launch<'a>,
    mode: Mode<'m, 'a>,
    /// Shared pointers are its real addresses.
    scratch: &'m mut [u8],
    program: [u32; 3],
    iterations: Option<u64>,
    /// What the program has done to global memory since the last look at whether it waits.
    polled: bool,
    wrote: bool,
}

impl<'a> Machine<'_, 'a> {
    fn checker(&mut self) -> Option<&mut Checker<'a>> {
        if let Mode::Checked(checker) = &mut self.mode { Some(checker) } else { None }
    }

    fn poll(&mut self, loc: Loc) -> Result<(), Diagnostic> {
        self.checker().map_or(Ok(()), |checker| checker.host.poll()).map_err(|message| self.error(loc, message))
    }

    /// A program waits if its `while` loops go round without changing global memory, and either poll it or get nowhere.
    fn turn(
        &mut self,
        program: [u32; 3],
        aside: Option<Aside>,
        registers: &Registers,
    ) -> Result<Option<Waiting<Aside>>, Diagnostic> {
        let code = &self.launch.executable.code;
        let (mut previous, known) = aside.unzip();
        let mut strand = self.restore(previous.as_ref(), registers);
        self.program = program;
        self.poll(Loc::UNKNOWN)?;
        if let Some(checker) = self.checker() {
            checker.begin_turn(known.flatten());
        }
        let mut has_advanced = false;
        loop {
            (self.polled, self.wrote) = (false, false);
            let Some(loc) = self.execute(&mut strand, code, registers)? else { return Ok(None) };
            if self.wrote {
                (previous, has_advanced) = (None, true);
                continue;
            }
            let now =
                Snapshot { strand: strand.clone(), registers: registers.to_vec(), scratch: self.scratch.to_vec() };
            let is_stuck = previous.as_ref() == Some(&now);
            if is_stuck || self.polled {
                let state = (now, self.checker().map(Checker::end_turn));
                return Ok(Some(Waiting { state, stuck_at: (is_stuck && !has_advanced).then_some(loc) }));
            }
            (previous, has_advanced) = (Some(now), true);
        }
    }

    fn restore(&mut self, snapshot: Option<&Snapshot>, registers: &Registers) -> Strand {
        let Some(snapshot) = snapshot else {
            memory::poison(self.scratch);
            return Strand::new(&self.launch.executable.code);
        };
        copy(registers, &snapshot.registers);
        self.scratch.copy_from_slice(&snapshot.scratch);
        snapshot.strand.clone()
    }

    /// Runs to the end, or for [`PATIENCE`] rounds of `while` loops. Then it returns the loop that it stopped in.
    fn execute(&mut self, strand: &mut Strand, code: &Code, registers: &Registers) -> Result<Option<Loc>, Diagnostic> {
        let mut spins = 0;
        loop {
            match strand.advance(code, registers) {
                Pause::Done => return Ok(None),
                Pause::InFlight(_) => unreachable!("only thread IR has wgmma"),
                Pause::Repeat { loc, may_spin } => {
                    report::spend_iteration(&mut self.iterations).map_err(|message| self.error(loc, message))?;
                    self.poll(loc)?;
                    spins += usize::from(may_spin);
                    if spins == PATIENCE {
                        return Ok(Some(loc));
                    }
                }
                Pause::Call(call) => match &call.region {
                    Some(region) => self.combine(call, region, registers)?,
                    None => self.call(call, registers).map_err(|message| self.error(call.loc, message))?,
                },
            }
        }
    }

    fn error(&self, loc: Loc, message: String) -> Diagnostic {
        self.launch.executable.function.diagnostic(loc, format!("{message}, in {}", report::program_name(self.program)))
    }

    fn call(&mut self, call: &Call, registers: &Registers) -> Result<(), String> {
        let give = |bits: u64| call.results[0].slot.fill(registers, bits);
        let program = self.program;
        self.polled |= call.polls;
        self.wrote |= matches!(call.kind, OpKind::Store(_) | OpKind::VecStore { .. } | OpKind::BlockStore { .. })
            && call.operands[0].ty.elem == Scalar::PTR;
        match call.kind {
            OpKind::ProgramId(axis) => give(self.program[usize::from(axis)].into()),
            OpKind::NumPrograms(axis) => give(self.launch.grid[usize::from(axis)].into()),
            OpKind::ProgramsBefore | OpKind::ProgramsAfter => give(0),
            OpKind::Scratch => give(self.scratch.as_ptr() as u64),
            OpKind::Alloc { bytes } => {
                memory::poison(&mut self.scratch[call.offset..][..bytes as usize]);
                give(self.scratch.as_ptr() as u64 + call.offset as u64);
                if let Some(checker) = self.checker() {
                    let origin = checker.allocate(call.offset..call.offset + bytes as usize);
                    call.shadowed.then(|| call.results[0].shadow().fill(registers, origin));
                }
            }
            OpKind::Assume | OpKind::Hint { .. } if self.checker().is_some() => check_promise(call, registers)?,
            OpKind::Inspect(id) if let Some(checker) = self.checker() => {
                let bits = |operand: &Operand| (operand.ty, operand.slot.of(registers).iter().map(Cell::get).collect());
                checker.host.inspect(id, program, call.operands.iter().map(bits).collect())?;
            }
            OpKind::Cast(_) | OpKind::Inspect(_) | OpKind::Barrier | OpKind::Assume => {}
            OpKind::Prefetch { .. } | OpKind::Pause => {}
            OpKind::Assert { ref message } => report::assert(call, message, registers, 1, 1)?,
            OpKind::Print { .. } => report::print(call, self.program, registers, 1, 1),
            OpKind::Load(_) | OpKind::VecLoad { .. } => self.load(call, registers)?,
            OpKind::Store(_) | OpKind::VecStore { .. } => self.store(call, registers)?,
            OpKind::Atomic { .. } | OpKind::CompareExchange { .. } => self.atomic(call, registers)?,
            OpKind::BlockLoad { .. } | OpKind::BlockStore { .. } => self.block_access(call, registers)?,
            _ => unreachable!("the verifier admits no {:?} here", call.kind),
        }
        self.checker().map_or(Ok(()), |checker| checker.adopt(call, registers))
    }

    /// Starts a memory op, and returns the shadows of its pointers if it has any.
    fn begin_access<'r>(&mut self, call: &Call, registers: &'r Registers) -> &'r Registers {
        let program = self.program;
        self.checker().into_iter().for_each(|checker| checker.races.begin(call, program));
        if call.shadowed { call.operands[0].shadow().of(registers) } else { &[] }
    }

    /// Visits the bytes of one element, through the pointers that are the first operand of `call`.
    #[inline]
    fn element(
        &mut self,
        call: &Call,
        pointer: Pointer,
        len: usize,
        visit: impl FnOnce(&mut [u8]),
    ) -> Result<(), String> {
        let address = pointer.address;
        if !matches!(call.kind, OpKind::VecLoad { .. } | OpKind::VecStore { .. }) {
            check_alignment(address, len)?;
        }
        let (base, size) = (self.scratch.as_ptr() as u64, self.scratch.len());
        let own = matches!(call.operands[0].ty.elem, Scalar::SHARED_PTR);
        let bytes = match &mut self.mode {
            Mode::Checked(checker) if !own => return checker.access(call, pointer, len, visit),
            Mode::Checked(checker) => {
                let offset = address.wrapping_sub(base) as usize;
                checker.access_own(call, offset, len, pointer.shadow)?;
                &mut self.scratch[offset..][..len]
            }
            // Loop IR may reach its scratch through a global pointer.
            Mode::Plain(global) if !own && address.wrapping_sub(base) >= size as u64 => global.write(address, len)?,
            Mode::Plain(_) => &mut self.scratch[memory::scratch_offset(base, size, address, len)?..][..len],
        };
        visit(bytes);
        Ok(())
    }

    /// Visits the position and bytes of each element of `value` whose mask, the operand at `mask`, is true.
    #[inline]
    fn access(
        &mut self,
        call: &Call,
        registers: &Registers,
        value: usize,
        mask: usize,
        mut visit: impl FnMut(usize, &mut [u8]),
    ) -> Result<(), String> {
        let (pointers, mask, value) = (call.operand(0, registers), call.operand(mask, registers), call.operands[value]);
        let len = value.ty.elem.bytes() as usize;
        if let OpKind::VecLoad { align, .. } | OpKind::VecStore { align, .. } = call.kind
            && mask.iter().any(|lane| lane.get() != 0)
        {
            check_alignment(pointers[0].get(), align as usize)?;
        }
        let shadows = self.begin_access(call, registers);
        let count = value.slot.len;
        if pointers.len() == count && mask.len() == count {
            let elements = pointers.iter().zip(mask).map(|(pointer, mask)| (mask.get() != 0).then(|| pointer.get()));
            let shared = shadows.first().map_or(0, Cell::get);
            let agree = shadows.iter().fold(0, |differences, shadow| differences | shadow.get() ^ shared) == 0;
            if agree && self.visit_at_once(call, elements, shared, len, &mut visit).is_some() {
                return Ok(());
            }
        }
        for position in (0..count).filter(|&position| mask.get(position).unwrap_or(&mask[0]).get() != 0) {
            let consecutive = || pointers[0].get().wrapping_add((position * len) as u64);
            let address = pointers.get(position).map_or_else(consecutive, |pointer| pointer.get());
            let pointer = Pointer { address, shadow: shadows.get(position).map_or(0, Cell::get) };
            let outcome = self.element(call, pointer, len, |bytes| visit(position, bytes));
            outcome.map_err(|message| at_element(message, value.ty.shape, position))?;
        }
        Ok(())
    }

    /// Visits the elements that have an address if one check covers them all, and otherwise visits none.
    #[inline]
    fn visit_at_once(
        &mut self,
        call: &Call,
        addresses: impl Iterator<Item = Option<u64>> + Clone,
        shadow: u64,
        len: usize,
        visit: &mut impl FnMut(usize, &mut [u8]),
    ) -> Option<()> {
        let include =
            |(low, high, bits): (u64, u64, u64), address: u64| (low.min(address), high.max(address), bits | address);
        let (low, high, bits) = addresses.clone().flatten().fold((u64::MAX, 0, 0), include);
        let is_plain = low <= high && bits % len as u64 == 0 && call.operands[0].ty.elem == Scalar::PTR;
        let span = is_plain.then_some(low..high.checked_add(len as u64)?)?;
        let bytes = match (&mut self.mode, &call.kind) {
            (Mode::Plain(global), _) => global.tensor_bytes(span)?,
            (Mode::Checked(checker), OpKind::Load(_) | OpKind::BlockLoad { .. }) => {
                checker.constant_bytes(span, shadow)?
            }
            (Mode::Checked(_), _) => return None,
        };
        let offsets =
            addresses.enumerate().filter_map(|(position, address)| Some((position, (address? - low) as usize)));
        match len {
            2 => offsets.for_each(|(position, offset)| visit(position, &mut bytes[offset..offset + 2])),
            4 => offsets.for_each(|(position, offset)| visit(position, &mut bytes[offset..offset + 4])),
            _ => offsets.for_each(|(position, offset)| visit(position, &mut bytes[offset..offset + len])),
        }
        Some(())
    }

    fn load(&mut self, call: &Call, registers: &Registers) -> Result<(), String> {
        let result = call.result(0, registers);
        copy(result, call.operand(2, registers));
        self.access(call, registers, 2, 1, |position, bytes| result[position].set(from_bytes(bytes)))
    }

    fn store(&mut self, call: &Call, registers: &Registers) -> Result<(), String> {
        let values = call.operand(1, registers);
        self.access(call, registers, 1, 2, |position, bytes| to_bytes(bytes, values[position].get()))
    }

    fn atomic(&mut self, call: &Call, registers: &Registers) -> Result<(), String> {
        let result = call.results[0];
        result.slot.fill(registers, 0);
        let mut changed = false;
        self.access(call, registers, 1, call.operands.len() - 1, |position, bytes| {
            let operand = |index: usize| call.operand(index, registers)[position].get();
            let old = memory::update(&call.kind, result.ty.elem, bytes, operand);
            result.slot.of(registers)[position].set(old);
            changed |= from_bytes(bytes) != old;
        })?;
        self.wrote |= changed && call.operands[0].ty.elem == Scalar::PTR;
        Ok(())
    }

    fn block_access(&mut self, call: &Call, registers: &Registers) -> Result<(), String> {
        let (tile, clipped) = match call.kind {
            OpKind::BlockLoad { clipped, .. } => {
                call.results[0].slot.fill(registers, call.operands[1].slot.first(registers));
                (call.results[0], clipped)
            }
            OpKind::BlockStore { clipped, .. } => (call.operands[1], clipped),
            _ => unreachable!("only block accesses come here"),
        };
        let (shape, elem) = (tile.ty.shape, tile.ty.elem);
        let len = elem.bytes() as usize;
        let number = |list: usize, axis: usize| {
            let operand = call.operands[2 + list * shape.rank() + axis];
            operand.ty.elem.signed(operand.slot.first(registers))
        };
        let shadow = self.begin_access(call, registers).first().map_or(0, Cell::get);
        if call.shadowed && call.operands[2..].iter().any(|operand| operand.shadow().first(registers) != 0) {
            return Err("a 32-bit extent, stride or offset of this block wrapped; use int64".into());
        }
        let mut addresses = vec![Some(call.operands[0].slot.first(registers))];
        for (axis, &count) in shape.iter().enumerate() {
            let (extent, stride, origin) = (number(0, axis), number(1, axis).wrapping_mul(len as i64), number(2, axis));
            let step = |address: Option<u64>, index: u32| {
                let coordinate = origin.wrapping_add(index.into());
                let inside = clipped >> axis & 1 == 0 || (0..extent).contains(&coordinate);
                Some(address.filter(|_| inside)?.wrapping_add_signed(coordinate.wrapping_mul(stride)))
            };
            addresses = addresses.iter().flat_map(|&start| (0..count).map(move |index| step(start, index))).collect();
        }
        let values = tile.slot.of(registers);
        let mut visit = |position: usize, bytes: &mut [u8]| match call.kind {
            OpKind::BlockStore { combine: Some(op), .. } => {
                to_bytes(bytes, memory::combine(op, elem, from_bytes(bytes), values[position].get()));
            }
            OpKind::BlockStore { .. } => to_bytes(bytes, values[position].get()),
            _ => values[position].set(from_bytes(bytes)),
        };
        if self.visit_at_once(call, addresses.iter().copied(), shadow, len, &mut visit).is_some() {
            return Ok(());
        }
        for (position, address) in addresses.into_iter().enumerate() {
            let Some(address) = address else { continue };
            self.element(call, Pointer { address, shadow }, len, |bytes| visit(position, bytes))
                .map_err(|message| at_element(message, shape, position))?;
        }
        Ok(())
    }

    /// A reduction or a scan, as a balanced tree over neighbours.
    fn combine(&mut self, call: &Call, region: &Code, registers: &Registers) -> Result<(), Diagnostic> {
        let count = call.results.len();
        let inner_registers = region.new_registers();
        for (input, captured) in region.inputs[2 * count..].iter().zip(&call.operands[count..]) {
            input.of(&inner_registers).chunks(captured.slot.len).for_each(|to| copy(to, captured.slot.of(registers)));
        }
        let tiles: Vec<_> = (0..count).map(|index| call.operand(index, registers).to_vec()).collect();
        // Each pair of positions is combined, into the first of them or the second.
        let mut combine_pairs = |pairs: &[[usize; 2]], into: usize| {
            for batch in pairs.chunks(region.lanes) {
                for (index, input) in region.inputs[..2 * count].iter().enumerate() {
                    let (tile, side) = (&tiles[index % count], index / count);
                    input.of(&inner_registers).iter().zip(batch).for_each(|(to, pair)| to.set(tile[pair[side]].get()));
                }
                let mut strand = Strand::new(region);
                while self.execute(&mut strand, region, &inner_registers)?.is_some() {}
                for (tile, output) in tiles.iter().zip(&region.outputs) {
                    batch
                        .iter()
                        .zip(output.of(&inner_registers))
                        .for_each(|(pair, from)| tile[pair[into]].set(from.get()));
                }
            }
            Ok(())
        };
        let (OpKind::Reduce { axis } | OpKind::Scan { axis, .. }) = call.kind else { unreachable!("it has a region") };
        let (outer, extent, inner) = split_at_axis(call.operands[0].ty.shape, axis);
        let starts: Vec<usize> = (0..outer * inner).map(|line| line / inner * extent * inner + line % inner).collect();
        let across =
            |first: usize, second: usize| starts.iter().map(move |at| [at + first * inner, at + second * inner]);
        let mut pairs = Vec::new();
        let gaps: Vec<usize> = (0..).map(|level| 1 << level).take_while(|&gap| gap < extent).collect();
        if let OpKind::Scan { reverse, .. } = call.kind {
            // Brent and Kung's two sweeps. Taken in order, a sum of narrow floats would soon stop growing.
            let at = |position: usize| if reverse { extent - 1 - position } else { position };
            let upward = gaps.iter().map(|&gap| (gap, 2 * gap - 1));
            let downward = gaps.iter().rev().map(|&gap| (gap, 3 * gap - 1));
            for (gap, first) in upward.chain(downward).filter(|&(_, first)| first < extent) {
                pairs.clear();
                (first..extent).step_by(2 * gap).for_each(|later| pairs.extend(across(at(later - gap), at(later))));
                combine_pairs(&pairs, 1)?;
            }
            tiles.iter().enumerate().for_each(|(index, tile)| copy(call.result(index, registers), tile));
            return Ok(());
        }
        for gap in gaps {
            pairs.clear();
            (0..extent - gap).step_by(2 * gap).for_each(|first| pairs.extend(across(first, first + gap)));
            combine_pairs(&pairs, 0)?;
        }
        for (index, tile) in tiles.iter().enumerate() {
            call.result(index, registers).iter().zip(&starts).for_each(|(to, &start)| to.set(tile[start].get()));
        }
        Ok(())
    }
}
