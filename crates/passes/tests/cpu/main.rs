//! The CPU lowering, run in the interpreter beside the tile program that it came from.

mod cases;
mod harness;
mod random;
