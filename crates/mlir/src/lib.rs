//! Tile IR to upstream MLIR dialects.
