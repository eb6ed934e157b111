//! Generated code against the interpreter: run on this CPU, and assembled for GPUs. One binary, because each links LLVM.

mod accuracy;
mod cpu;
mod exact;
mod gpu;
mod harness;
