//! Source locations with their call chains, and errors that carry one.

use std::fmt;
use std::sync::Arc;

use cranelift_entity::entity_impl;

/// An entry in a function's table of locations.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Loc(u32);
entity_impl!(Loc, "loc");

impl Loc {
    /// The first entry of every table: no source is known.
    pub const UNKNOWN: Loc = Loc(0);
}

/// A place in the user's source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// The file's path.
    pub file: Arc<str>,
    /// The function whose text this is.
    pub function: Arc<str>,
    /// From 1; 0 if unknown.
    pub line: u32,
    /// From 0, in characters.
    pub column: u32,
    /// The call that was inlined to reach this place.
    #[doc(hidden)]
    pub caller: Option<Loc>,
}

/// Something wrong with a kernel, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// What is wrong.
    pub message: String,
    /// Outermost call first, like a Python traceback. Empty if no source is known.
    pub trace: Vec<Location>,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Location { file, line, column, .. }) = self.trace.last() {
            write!(f, "{file}:{line}:{}: ", column + 1)?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnostic {}
