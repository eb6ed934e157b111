//! The text form of a function, which parses back exactly. `{}` prints it without source locations, `{:#}` with.
//!
//! ```text
//! version 1
//! kernel "sum" tile (%0 "x": ptr divisor 16, %1 "n": i32) {
//!   %2 = const 0.0 : f32
//!   %3 = for %1, %2 : f32 { (%4: i32, %5: f32)
//!     %6 = ptr_add(scale:4) %0, %4 : ptr
//!     %7 = const true : bool
//!     %8 = load %6, %7, %2 : f32
//!     %9 = fadd %5, %8 : f32
//!     yield %9
//!   }
//! }
//! ```
//!
//! An op's word is its [`OpKind`](crate::OpKind) in RON, so a new op or attribute needs no change here.

mod parse;
mod print;
mod words;

pub use parse::parse;

/// Raised whenever text that used to parse would be refused or mean something else.
const VERSION: u32 = 1;
