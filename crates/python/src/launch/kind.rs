//! The types of run-time arguments, by the names that Triton's signatures give them.

use kernelc::ir::Scalar;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

const ELEMENTS: [(&str, Scalar); 18] = [
    ("u1", Scalar::Bool),
    ("i8", Scalar::I8),
    ("i16", Scalar::I16),
    ("i32", Scalar::I32),
    ("i64", Scalar::I64),
    ("u8", Scalar::I8),
    ("u16", Scalar::I16),
    ("u32", Scalar::I32),
    ("u64", Scalar::I64),
    ("fp16", Scalar::F16),
    ("fp32", Scalar::F32),
    ("fp64", Scalar::F64),
    ("bf16", Scalar::BF16),
    ("fp8e4nv", Scalar::F8E4M3),
    ("fp8e5", Scalar::F8E5M2),
    ("fp8e4b8", Scalar::F8E4M3Fnuz),
    ("fp8e5b16", Scalar::F8E5M2Fnuz),
    ("fp8e4b15", Scalar::F8E4M3B15),
];

/// A scalar type, or a pointer to one, in a byte that is less than 128.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kind(u8);

impl Kind {
    pub const BOOL: Kind = Kind::named("u1");
    pub const I32: Kind = Kind::named("i32");
    pub const I64: Kind = Kind::named("i64");
    pub const U64: Kind = Kind::named("u64");
    pub const F32: Kind = Kind::named("fp32");
    const POINTER: u8 = 0x20;
    const READ_ONLY: u8 = 0x40;

    /// For constants: a name that is not in the table fails the build.
    const fn named(name: &str) -> Kind {
        let mut index = 0;
        while !ELEMENTS[index].0.eq_ignore_ascii_case(name) {
            index += 1;
        }
        Kind(index as u8)
    }

    pub fn parse(name: &str) -> PyResult<Kind> {
        if let Some(element) = name.strip_prefix('*') {
            return Ok(Kind::parse(element.strip_prefix('k').unwrap_or(element))?.pointer(false));
        }
        let index = ELEMENTS.iter().position(|(known, _)| *known == if name == "i1" { "u1" } else { name });
        index.map(|index| Kind(index as u8)).ok_or_else(|| PyTypeError::new_err(format!("there is no type {name}")))
    }

    /// The element with this DLPack type code and width.
    pub fn from_dlpack(code: u8, bits: u8) -> Option<Kind> {
        let from = |first: Kind, least: u8| {
            (bits.is_power_of_two() && (least..=64).contains(&bits))
                .then(|| Kind(first.0 + (bits / least).ilog2() as u8))
        };
        match (code, bits) {
            (0, _) => from(const { Kind::named("i8") }, 8),
            (1, _) => from(const { Kind::named("u8") }, 8),
            (2, _) => from(const { Kind::named("fp16") }, 16),
            (4, 16) => Some(const { Kind::named("bf16") }),
            (6, 8) => Some(Kind::BOOL),
            (10, 8) => Some(const { Kind::named("fp8e4nv") }),
            (11, 8) => Some(const { Kind::named("fp8e4b8") }),
            (12, 8) => Some(const { Kind::named("fp8e5") }),
            (13, 8) => Some(const { Kind::named("fp8e5b16") }),
            _ => None,
        }
    }

    pub fn pointer(self, read_only: bool) -> Kind {
        Kind(self.0 | Kind::POINTER | if read_only { Kind::READ_ONLY } else { 0 })
    }

    pub fn is_pointer(self) -> bool {
        self.0 & Kind::POINTER != 0
    }

    pub fn is_read_only(self) -> bool {
        self.0 & Kind::READ_ONLY != 0
    }

    /// The scalar itself, or what the pointer points to.
    pub fn element(self) -> Scalar {
        self.entry().1
    }

    /// The type of its IR parameter.
    pub fn scalar(self) -> Scalar {
        if self.is_pointer() { Scalar::PTR } else { self.element() }
    }

    pub fn is_unsigned(self) -> bool {
        self.entry().0.starts_with('u')
    }

    pub fn name(self) -> String {
        format!("{}{}", if self.is_pointer() { "*" } else { "" }, self.entry().0)
    }

    pub fn byte(self) -> u8 {
        self.0
    }

    fn entry(self) -> (&'static str, Scalar) {
        ELEMENTS[usize::from(self.0 % Kind::POINTER)]
    }
}
