//! Runs IR of any stage: the reference semantics and the GPU simulator.
