//! How op kinds, constants and other attributes are spelled, in both directions.

use ron::extensions::Extensions;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{OpKind, Scalar, Stage, float};

/// How deep an attribute may nest when it is read.
const MAX_DEPTH: usize = 400;

fn options() -> ron::Options {
    ron::Options::default().with_default_extension(Extensions::UNWRAP_VARIANT_NEWTYPES | Extensions::IMPLICIT_SOME)
}

pub(super) fn to_ron(value: &impl Serialize) -> String {
    options().without_recursion_limit().to_string(value).expect("attributes are plain data")
}

pub(super) fn from_ron<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    options().with_recursion_limit(MAX_DEPTH).from_str(text).map_err(|error| error.code.to_string())
}

/// The op and its attributes. The families of ops are left out, so that `binary(add)` is `add`.
pub(super) fn op_word(kind: &OpKind) -> String {
    let word = match kind {
        OpKind::Unary(op) => to_ron(op),
        OpKind::Binary(op) => to_ron(op),
        OpKind::Compare(op) => to_ron(op),
        OpKind::Cast(op) => to_ron(op),
        OpKind::Gpu(op) => to_ron(op),
        _ => to_ron(kind),
    };
    word.strip_suffix("()").map(str::to_owned).unwrap_or(word)
}

pub(super) fn op_from_word(word: &str) -> Result<OpKind, String> {
    let read = |word: &str| {
        from_ron(word).or_else(|error| {
            let member = from_ron(word).map(OpKind::Binary);
            let member = member.or_else(|_| from_ron(word).map(OpKind::Unary));
            let member = member.or_else(|_| from_ron(word).map(OpKind::Compare));
            let member = member.or_else(|_| from_ron(word).map(OpKind::Cast));
            member.or_else(|_| from_ron(word).map(OpKind::Gpu)).map_err(|_| error)
        })
    };
    read(word).or_else(|error| read(&format!("{word}()")).map_err(|_| error)).map_err(|error| {
        // RON's list of the variants that it expected would leave out the families' members.
        if error.starts_with("Unexpected variant") { format!("`{word}` is not an op") } else { error }
    })
}

/// A signed integer, a float or a bool where that reads back as the same bits, else hexadecimal.
pub(super) fn constant_word(ty: Scalar, bits: u64) -> String {
    let word = match ty {
        Scalar::Bool => (bits != 0).to_string(),
        Scalar::F64 => format!("{:?}", f64::from_bits(bits)),
        _ if ty.is_float() => format!("{:?}", float::decode(ty, bits) as f32),
        _ => ty.signed(bits).to_string(),
    };
    if constant_from_word(ty, &word) == Some(bits) { word } else { format!("{bits:#x}") }
}

pub(super) fn constant_from_word(ty: Scalar, word: &str) -> Option<u64> {
    if let Some(digits) = word.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok();
    }
    match ty {
        Scalar::Bool => word.parse::<bool>().ok().map(u64::from),
        _ if ty.is_float() => word.parse().ok().filter(|x: &f64| !x.is_nan()).map(|x| float::encode(ty, x)),
        _ => {
            let range = -(1i128 << (ty.bits() - 1))..=ty.mask().into();
            word.parse::<i128>().ok().filter(|value| range.contains(value)).map(|value| value as u64 & ty.mask())
        }
    }
}

impl OpKind {
    /// What the text form calls this op, without its attributes.
    pub fn name(&self) -> String {
        let mut word = op_word(self);
        word.truncate(word.find('(').unwrap_or(word.len()));
        word
    }
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Stage::Tile => "tile",
            Stage::Thread { .. } => "thread",
            Stage::Loop => "loop",
        }
    }
}
