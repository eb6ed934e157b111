//! Reads a launch's grid.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

pub fn read(grid: &Bound<'_, PyAny>) -> PyResult<[u32; 3]> {
    let wrong = || PyTypeError::new_err(format!("a grid is a tuple of one to three integers, not {grid:?}"));
    let Ok(extents) = grid.cast::<PyTuple>() else {
        grid.len().ok().filter(|&axes| axes <= 3).ok_or_else(wrong)?;
        return read(grid.py().get_type::<PyTuple>().call1((grid,))?.as_any());
    };
    if !(1..=3).contains(&extents.len()) {
        return Err(wrong());
    }
    let mut grid = [1; 3];
    for (axis, extent) in extents.iter_borrowed().enumerate() {
        let extent: i64 = extent.extract().map_err(|_| wrong())?;
        let out_of_range = |_| PyValueError::new_err(format!("axis {axis} of the grid cannot be {extent}"));
        grid[axis] = extent.try_into().map_err(out_of_range)?;
    }
    Ok(grid)
}
