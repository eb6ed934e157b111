//! Writes bundles for `kernelc.export`.

use std::path::PathBuf;

use kernelc::{Export, Function};
use pyo3::prelude::*;

use super::call::parse_plan;
use super::errors::to_python;
use super::program::Kernel;

/// `targets` has, for each target, the kernel of each of the plan's steps. Gives the files and the variants.
#[pyfunction]
pub fn write_bundle(
    py: Python<'_>,
    path: PathBuf,
    plan: &str,
    targets: Vec<Vec<Py<Kernel>>>,
    variants: Vec<Vec<(String, i64)>>,
    multiples: Vec<(String, u32)>,
    constants: Vec<(String, String)>,
) -> PyResult<(Vec<PathBuf>, Vec<String>)> {
    let kernels = targets.iter().map(|kernels| kernels.iter().map(|kernel| &kernel.get().kernel).collect()).collect();
    let export = Export::of_call(Some(parse_plan(plan)?), kernels);
    let export = variants.iter().fold(export, |export, like| {
        export.variant(&like.iter().map(|(name, value)| (&**name, *value)).collect::<Vec<_>>())
    });
    let export = multiples.iter().fold(export, |export, (name, divisor)| export.require_multiple(name, *divisor));
    let export = constants.iter().fold(export, |export, (name, value)| export.constant(name, value));
    let exported = py.detach(|| export.finish()).map_err(|error| to_python(py, error))?;
    Ok((exported.write(path)?, exported.variants().map(String::from).collect()))
}

/// The name and type of each parameter of the function in this IR text.
#[pyfunction]
pub fn parameters_of_ir(py: Python<'_>, text: &str) -> PyResult<Vec<(String, String)>> {
    let function: Function = text.parse().map_err(|error: kernelc::Error| to_python(py, error))?;
    Ok(function.parameters().iter().map(|parameter| (parameter.name.clone(), parameter.type_name())).collect())
}
