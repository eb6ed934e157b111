//! The tile IR: types, ops, builder, text form, verifier and layout algebra.
