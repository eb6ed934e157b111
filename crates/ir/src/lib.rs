//! The tile IR: types, ops, builder, text form, verifier and layout algebra.
//!
//! A [`Function`] is one kernel in SSA form with nested regions. The same structure holds every [`Stage`]: tile
//! programs as front ends write them, per-thread GPU code, and CPU loops over native vectors.

mod builder;
pub mod eval;
pub mod float;
mod fold;
mod function;
mod gpu_op;
mod interval;
pub mod launch;
pub mod layout;
mod location;
mod op;
mod rewrite;
mod shorthand;
mod target;
mod text;
mod types;
mod verify;

pub use builder::Builder;
pub use function::{Block, BlockData, Def, Function, Op, OpData, Param, Stage, Value, Values};
pub use gpu_op::{GpuOp, MatrixTypes, ShuffleMode, entry_registers};
pub use interval::Interval;
pub use location::{Diagnostic, Loc, Location};
pub use op::*;
pub use rewrite::{Rewrite, Rewriter, rewrite_ops};
pub use target::{CpuTarget, GpuTarget};
pub use text::parse;
pub use types::{MAX_RANK, Scalar, Shape, Space, Type};
pub use verify::{MAX_NESTING, MAX_TILE_ELEMENTS, check_op, check_type, verify};
