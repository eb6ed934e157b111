//! Analyses, optimisation, and lowering to thread IR and loop IR.

pub mod numerics;
