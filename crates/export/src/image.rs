//! Links a CPU object into an image that runs at any page-aligned address, so that the runtime needs no ELF loader.
//!
//! The image is a slot for each imported function's address, a stub for each that jumps through its slot, and then the
//! object's code and constants. Filling the slots is all that is left to do.

use object::elf::*;
use object::read::elf::ElfFile64;
use object::{Architecture, LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget};
use object::{SectionKind, SymbolIndex};
use rustc_hash::FxHashMap;

const ENTRY: &str = "kernelc_entry";
const SLOT_BYTES: usize = 8;
const STUB_BYTES: usize = 8;

pub struct Image {
    pub bytes: Vec<u8>,
    pub entry: usize,
    /// In the order of their slots.
    pub imports: Vec<String>,
}

pub fn link(object: &[u8]) -> Result<Image, String> {
    try_link(object).map_err(|problem| format!("the CPU code cannot be put in a bundle: {problem}"))
}

fn try_link(object: &[u8]) -> Result<Image, String> {
    let unreadable = |error: object::Error| error.to_string();
    let file = ElfFile64::<LittleEndian>::parse(object).map_err(unreadable)?;
    let is_arm = file.architecture() == Architecture::Aarch64;
    let imports: Vec<_> = file.symbols().filter(|symbol| symbol.is_undefined()).collect();
    let slot_of = |index: SymbolIndex| imports.iter().position(|import| import.index() == index);
    let stub_at = |slot: usize| imports.len() * SLOT_BYTES + slot * STUB_BYTES;

    let mut bytes = vec![0; imports.len() * SLOT_BYTES];
    for slot in 0..imports.len() {
        let distance = (slot * SLOT_BYTES).wrapping_sub(stub_at(slot)) as u32;
        if is_arm {
            // ldr x16, slot; br x16
            bytes.extend([0x5800_0010 | (distance >> 2 & 0x7_ffff) << 5, 0xd61f_0200].map(u32::to_le_bytes).concat());
        } else {
            // jmp [rip + slot]; ud2
            bytes.extend([&[0xff, 0x25][..], &distance.wrapping_sub(6).to_le_bytes(), &[0x0f, 0x0b]].concat());
        }
    }
    let mut starts = FxHashMap::default();
    for section in file.sections().filter(|section| section.name() != Ok(".eh_frame")) {
        match section.kind() {
            SectionKind::Text | SectionKind::ReadOnlyData | SectionKind::ReadOnlyString => {
                bytes.resize(bytes.len().next_multiple_of(section.align().max(1) as usize), 0);
                starts.insert(section.index(), bytes.len());
                bytes.extend(section.data().map_err(unreadable)?);
            }
            SectionKind::Data | SectionKind::UninitializedData if section.size() > 0 => {
                return Err("it has writable data".into());
            }
            _ => {}
        }
    }
    let address_of = |index: SymbolIndex| {
        let symbol = file.symbol_by_index(index).ok()?;
        slot_of(index).map(stub_at).or_else(|| Some(starts.get(&symbol.section_index()?)? + symbol.address() as usize))
    };
    for section in file.sections() {
        let Some(start) = starts.get(&section.index()) else { continue };
        for (offset, relocation) in section.relocations() {
            let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                (relocation.target(), relocation.flags())
            else {
                return Err("a relocation has no symbol".into());
            };
            let is_through_slot = matches!(r_type, R_X86_64_GOTPCREL | R_X86_64_GOTPCRELX | R_X86_64_REX_GOTPCRELX)
                || matches!(r_type, R_AARCH64_ADR_GOT_PAGE | R_AARCH64_LD64_GOT_LO12_NC);
            let target =
                if is_through_slot { slot_of(symbol).map(|slot| slot * SLOT_BYTES) } else { address_of(symbol) };
            let target = target.ok_or("it refers to a symbol that has no place")? as i64 + relocation.addend();
            let place = start + offset as usize;
            let word = bytes.get_mut(place..).and_then(<[u8]>::first_chunk_mut).ok_or("a relocation is outside it")?;
            let patched = relocated(r_type, u32::from_le_bytes(*word), target, place as i64);
            *word = patched.ok_or_else(|| format!("it has a relocation of type {r_type}"))?.to_le_bytes();
        }
    }
    let entry = file.symbol_by_name(ENTRY).and_then(|symbol| address_of(symbol.index())).ok_or("it has no entry")?;
    let imports = imports.iter().map(|import| import.name().map(String::from)).collect::<Result<_, _>>();
    Ok(Image { bytes, entry, imports: imports.map_err(unreadable)? })
}

/// The word at `place` once it refers to `target`. The two architectures' types have different numbers.
fn relocated(kind: u32, word: u32, target: i64, place: i64) -> Option<u32> {
    let distance = i32::try_from(target - place).ok()?;
    let within_page = |shift: u32| word | (target as u32 & 0xfff) >> shift << 10;
    Some(match kind {
        R_X86_64_PC32 | R_X86_64_PLT32 | R_AARCH64_PREL32 => distance as u32,
        R_X86_64_GOTPCREL | R_X86_64_GOTPCRELX | R_X86_64_REX_GOTPCRELX => distance as u32,
        R_AARCH64_CALL26 | R_AARCH64_JUMP26 if distance.unsigned_abs() < 1 << 27 => {
            word | distance as u32 >> 2 & 0x3ff_ffff
        }
        R_AARCH64_ADR_PREL_PG_HI21 | R_AARCH64_ADR_GOT_PAGE => {
            let pages = ((target >> 12) - (place >> 12)) as u32;
            word | (pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5
        }
        R_AARCH64_ADD_ABS_LO12_NC | R_AARCH64_LDST8_ABS_LO12_NC => within_page(0),
        R_AARCH64_LDST16_ABS_LO12_NC => within_page(1),
        R_AARCH64_LDST32_ABS_LO12_NC => within_page(2),
        R_AARCH64_LDST64_ABS_LO12_NC | R_AARCH64_LD64_GOT_LO12_NC => within_page(3),
        R_AARCH64_LDST128_ABS_LO12_NC => within_page(4),
        _ => return None,
    })
}
