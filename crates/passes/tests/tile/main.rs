//! The analysis and the passes that work on tile IR, and the traffic of the code that the GPU lowering makes of it.

mod facts;
mod programs;
mod snapshots;
mod traffic;
