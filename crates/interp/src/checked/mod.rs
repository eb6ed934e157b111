//! Checked mode: tile IR, run with every rule that a kernel's author answers for enforced.

mod hints;
mod races;
pub mod shadow;

use std::ops::Range;

use kernelc_ir::{Diagnostic, Function, Loc, OpKind, Scalar, Stage, Type};

use crate::code::{Call, Registers};
use crate::memory::from_bytes;
use crate::{Executable, Launch, Options, compile, sequential};
pub use hints::check_promise;
use races::{History, Races};

/// Memory that a kernel may reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub addresses: Range<u64>,
    /// False if nothing writes it during the launch, which spares it the search for races.
    pub written: bool,
}

/// What checked mode needs from whoever launches the kernel. An error stops the kernel with that message.
pub trait Host {
    /// The memory at a global address, which may be on another device. `listed` says that a region holds it.
    /// More than one element may be refused for any reason.
    fn bytes(&mut self, address: u64, len: usize, writing: bool, listed: bool) -> Result<&mut [u8], String>;
    /// The live allocations that are known. It is asked once, and only if a pointer comes from memory or an integer.
    fn allocations(&mut self) -> Result<Vec<Range<u64>>, String>;
    /// Runs an `Inspect` op, given the bits of its operands' elements.
    fn inspect(&mut self, id: u32, program: [u32; 3], values: Vec<(Type, Vec<u64>)>) -> Result<(), String>;
    /// Called for each program and each iteration of a loop.
    fn poll(&mut self) -> Result<(), String>;
}

/// Runs a tile function until it ends or breaks a rule. `tensors` gives the memory of each parameter, where known.
pub fn check(
    function: &Function,
    grid: [u32; 3],
    arguments: &[u64],
    tensors: &[Option<Region>],
    host: &mut dyn Host,
) -> Result<(), Diagnostic> {
    kernelc_ir::verify(function)?;
    let count = function.params.len();
    if function.stage != Stage::Tile || arguments.len() != count || tensors.len() != count {
        return Err(function.diagnostic(Loc::UNKNOWN, "checked mode takes tile IR, and each of its arguments"));
    }
    let (code, scratch_bytes) = compile::compile(function, true)?;
    let executable = Executable { function: function.clone(), code, scratch_bytes };
    let arguments = executable.bind(arguments)?;
    let launch = Launch { executable: &executable, grid, arguments: &arguments, options: &Options::default() };
    let mut checker = Checker {
        launch,
        host,
        regions: tensors.to_vec(),
        has_allocations: false,
        recent: 0,
        races: Races::default(),
        buffers: Vec::new(),
        initialised: vec![false; scratch_bytes],
    };
    sequential::run(launch, sequential::Mode::Checked(&mut checker))
}

pub struct Checker<'a> {
    launch: Launch<'a>,
    pub host: &'a mut dyn Host,
    /// One for each parameter, then the allocations. A pointer's origin is an index in this, plus one.
    regions: Vec<Option<Region>>,
    has_allocations: bool,
    /// The origin that was found last.
    recent: u32,
    pub races: Races,
    /// The parts of scratch that `Alloc`s have given. A shared pointer's origin is an index in this, plus one.
    buffers: Vec<Range<usize>>,
    /// For each byte of scratch.
    initialised: Vec<bool>,
}

/// What the checker knows of a program that has been set aside.
pub struct Knowledge {
    history: History,
    initialised: Vec<bool>,
}

/// One element's address, with its shadow.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub address: u64,
    pub shadow: u64,
}

fn verb(kind: &OpKind) -> &'static str {
    match kind {
        OpKind::Load(_) | OpKind::BlockLoad { .. } => "load",
        OpKind::Store(_) | OpKind::BlockStore { combine: None, .. } => "store",
        _ => "atomic",
    }
}

impl Checker<'_> {
    pub fn begin_turn(&mut self, known: Option<Knowledge>) {
        let Some(Knowledge { history, initialised }) = known else { return self.races.begin_turn(History::default()) };
        self.races.begin_turn(history);
        self.initialised = initialised;
    }

    pub fn end_turn(&mut self) -> Knowledge {
        Knowledge { history: self.races.end_turn(), initialised: self.initialised.clone() }
    }

    /// The shadow of a parameter.
    pub fn origin_of_param(&self, index: usize) -> u64 {
        self.regions[index].as_ref().map_or(0, |_| index as u64 + 1)
    }

    /// Ties each pointer among the results to the largest region that holds it.
    pub fn adopt(&mut self, call: &Call, registers: &Registers) -> Result<(), String> {
        for result in call.results.iter().filter(|result| result.ty.elem == Scalar::PTR && call.shadowed) {
            for (pointer, shadow) in result.slot.of(registers).iter().zip(result.shadow().of(registers)) {
                shadow.set(self.find(pointer.get())?.into());
            }
        }
        Ok(())
    }

    fn region(&self, origin: u32) -> Option<&Region> {
        self.regions.get((origin as usize).checked_sub(1)?)?.as_ref()
    }

    fn find(&mut self, address: u64) -> Result<u32, String> {
        if !std::mem::replace(&mut self.has_allocations, true) {
            let allocations = self.host.allocations()?.into_iter();
            self.regions.extend(allocations.map(|addresses| Some(Region { addresses, written: true })));
        }
        let holds = |origin: &u32| self.region(*origin).is_some_and(|region| region.addresses.contains(&address));
        if !holds(&self.recent) {
            let size = |origin: &u32| self.region(*origin).map(|region| region.addresses.end - region.addresses.start);
            // Among equals the first wins, which is an argument and so has a name.
            self.recent = (1..=self.regions.len() as u32).rev().filter(holds).max_by_key(size).unwrap_or(0);
        }
        Ok(self.recent)
    }

    /// Names the element at `address`, counting from where its argument points.
    fn name(&self, origin: u32, address: u64, len: usize) -> String {
        let Some(region) = self.region(origin) else { return format!("the address {address:#x}") };
        let param = self.launch.executable.function.params.get(origin as usize - 1);
        let base = self.launch.arguments.get(origin as usize - 1).copied().unwrap_or(region.addresses.start);
        let owner = param.map_or_else(|| format!("the allocation at {base:#x}"), |param| format!("`{}`", param.name));
        format!("element {} of {owner}", (address.wrapping_sub(base) as i64).div_euclid(len as i64))
    }

    /// All of `span`, if pointers with this shadow may read anything in it and cannot race.
    pub fn constant_bytes(&mut self, span: Range<u64>, shadow: u64) -> Option<&mut [u8]> {
        let Region { addresses, written } = self.region(u32::try_from(shadow).ok()?)?;
        let is_safe = !written && addresses.start <= span.start && span.end <= addresses.end;
        is_safe.then(|| self.host.bytes(span.start, (span.end - span.start) as usize, false, true).ok())?
    }

    /// Visits the bytes of one global element.
    #[inline]
    pub fn access(
        &mut self,
        call: &Call,
        pointer: Pointer,
        len: usize,
        visit: impl FnOnce(&mut [u8]),
    ) -> Result<(), String> {
        let Pointer { address, shadow } = pointer;
        let origin = if shadow as u32 == 0 { self.find(address)? } else { shadow as u32 };
        let region = self.region(origin);
        let inside = |Region { addresses, .. }: &Region| {
            addresses.start <= address && address.saturating_add(len as u64) <= addresses.end
        };
        if shadow::excess(shadow) != 0 || !region.is_none_or(inside) {
            return Err(self.stray(call, origin, pointer, len));
        }
        let writing = !matches!(call.kind, OpKind::Load(_) | OpKind::BlockLoad { .. });
        let (listed, tracked) = (region.is_some(), writing || region.is_none_or(|region| region.written));
        let bytes = self.host.bytes(address, len, writing, listed)?;
        let old = from_bytes(bytes);
        visit(bytes);
        if !tracked {
            return Ok(());
        }
        let changed = from_bytes(bytes) != old;
        self.races.access(address, len, changed).map_err(|other| {
            let line = self.launch.executable.function[other.loc].line;
            let (element, program) = (self.name(origin, address, len), crate::report::program_name(other.program));
            let (this, that) = (verb(&call.kind), other.kind.verb());
            format!("data race on {element}: nothing orders this {this} and the {that} on line {line} by {program}")
        })
    }

    #[cold]
    fn stray(&self, call: &Call, origin: u32, Pointer { address, shadow }: Pointer, len: usize) -> String {
        let (verb, element) = (verb(&call.kind), self.name(origin, address, len));
        if let excess @ 1.. = shadow::excess(shadow) {
            let meant = self.name(origin, address.wrapping_add(excess), len);
            return format!("a 32-bit offset wrapped: this {verb} reaches {element} instead of {meant}; use int64");
        }
        let size = self.region(origin).map_or(0, |region| region.addresses.end - region.addresses.start) / len as u64;
        format!("out-of-bounds {verb}: {element}, which spans {size} elements")
    }

    /// Starts the life of a buffer in scratch, and returns the shadow of a pointer to it.
    pub fn allocate(&mut self, buffer: Range<usize>) -> u64 {
        self.initialised[buffer.clone()].fill(false);
        if !self.buffers.contains(&buffer) {
            self.buffers.push(buffer.clone());
        }
        self.buffers.iter().take_while(|&other| *other != buffer).count() as u64 + 1
    }

    /// Checks an access of `len` bytes at `offset` in scratch, through a pointer with this shadow.
    pub fn access_own(&mut self, call: &Call, offset: usize, len: usize, shadow: u64) -> Result<(), String> {
        let buffer =
            self.buffers.get((shadow as u32).wrapping_sub(1) as usize).cloned().unwrap_or(0..self.initialised.len());
        let (verb, element) = (verb(&call.kind), (offset as i64 - buffer.start as i64).div_euclid(len as i64));
        if offset < buffer.start || offset.saturating_add(len) > buffer.end {
            return Err(format!("out-of-bounds {verb}: element {element} of a buffer of {}", buffer.len() / len));
        }
        let initialised = &mut self.initialised[offset..][..len];
        if verb != "store" && initialised.contains(&false) {
            return Err(format!("this {verb} reads element {element} of a buffer before anything has written it"));
        }
        initialised.fill(true);
        Ok(())
    }
}
