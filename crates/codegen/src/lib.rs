//! Lowered IR to PTX or a native object, through LLVM.
