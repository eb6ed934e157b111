//! Python's handles on kernels and their variants.

use std::sync::Arc;

use kernelc::ir::GpuTarget;
use kernelc::{Listing, Options, Queue, Specialize, Target};
use pyo3::exceptions::{PyKeyError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use super::arguments::Arguments;
use super::errors::to_python;
use super::kind::Kind;
use super::system::Cache;
use super::tensor::Device;
use super::{brevity, checked, grid};
use crate::frontend::Function;

/// `kernelc.compiler._options.Machine`.
#[derive(FromPyObject)]
struct TargetFields {
    backend: String,
    arch: u32,
    lowering: u32,
    shared_bytes: Option<u32>,
    processor: String,
}

/// `kernelc.compiler._options.Options`.
#[derive(FromPyObject)]
struct OptionFields {
    num_warps: u32,
    num_stages: u32,
    maxnreg: Option<u32>,
    enable_fp_fusion: bool,
    enable_reflect_ftz: bool,
    line_info: bool,
    launch_cooperative_grid: bool,
    launch_pdl: bool,
    disabled: Vec<String>,
    machine: TargetFields,
}

impl TargetFields {
    fn target(&self) -> PyResult<Target> {
        let named = |name: &str| name.parse().map_err(|error: kernelc::Error| PyValueError::new_err(error.to_string()));
        let features = || {
            GpuTarget::for_card(self.lowering, self.shared_bytes.unwrap_or(Target::shared_bytes_of(self.arch)))
                .ok_or_else(|| PyValueError::new_err(format!("kernelc needs sm_80 or later, not sm_{}", self.lowering)))
        };
        match self.backend.as_str() {
            "simulator" => Ok(Target::Simulator(features()?)),
            "cuda" => Ok(Target::Gpu { features: features()?, capability: self.arch }),
            "cpu" => match named(&self.processor)? {
                target @ (Target::Cpu | Target::Processor(_)) => Ok(target),
                other => Err(PyValueError::new_err(format!("the target {other} has no code to export"))),
            },
            name => named(name),
        }
    }
}

/// A tile function for one target, with the names and types of its parameters.
#[pyclass(frozen, module = "kernelc._native")]
pub struct Kernel {
    pub kernel: kernelc::Kernel,
    params: Vec<(Arc<str>, Kind)>,
    /// A launch of up to this many programs keeps the GIL.
    brief_programs: u64,
    #[pyo3(get)]
    types: Vec<String>,
    #[pyo3(get)]
    specialize: Vec<String>,
}

#[pymethods]
impl Kernel {
    /// `function` is a `Function` or its text.
    /// For each parameter, `types` has a name such as `*fp32`, and `specialize` is `fully`, `on_one` or `never`.
    #[new]
    #[expect(clippy::too_many_arguments)]
    fn new(
        function: &Bound<'_, PyAny>,
        types: Vec<String>,
        specialize: Vec<String>,
        fields: OptionFields,
        cache: Option<&Cache>,
        cached_only: bool,
        name: Option<String>,
        log: Option<String>,
    ) -> PyResult<Kernel> {
        let (py, target) = (function.py(), fields.machine.target()?);
        let mut function = match function.extract::<&str>() {
            Ok(text) => kernelc::ir::parse(text).map_err(|error| to_python(py, error))?,
            Err(_) => function.cast::<Function>()?.borrow().0.clone(),
        };
        function.name = name.unwrap_or(function.name);
        let kinds = types.iter().map(|name| Kind::parse(name)).collect::<PyResult<Vec<_>>>()?;
        if !kinds.iter().map(|kind| kind.scalar()).eq(function.param_values().iter().map(|&value| function.elem(value)))
        {
            return Err(PyTypeError::new_err(format!("the parameters of {} are not {types:?}", function.name)));
        }
        let params = function.params.iter().map(|param| param.name.clone()).zip(kinds).collect();
        let permitted = specialize.iter().map(|word| match word.as_str() {
            "never" => Specialize::Never,
            "on_one" => Specialize::OnOne,
            _ => Specialize::Fully,
        });
        let mut options = Options::default();
        options.warps = fields.num_warps;
        options.stages = fields.num_stages;
        options.max_registers = fields.maxnreg;
        options.fuse_multiply_add = fields.enable_fp_fusion;
        options.flush_subnormals = fields.enable_reflect_ftz;
        options.line_info = fields.line_info;
        options.disabled =
            fields.disabled.iter().map(|name| name.parse().map_err(PyValueError::new_err)).collect::<PyResult<_>>()?;
        options.cooperative = fields.launch_cooperative_grid;
        options.dependent_launch = fields.launch_pdl;
        options.specialize = permitted.collect();
        options.cache = cache.map(|cache| cache.0.clone());
        options.cached_only = cached_only;
        options.log = log;
        let kernel = py.detach(|| kernelc::Kernel::new(function, target, options));
        let kernel = kernel.map_err(|error| to_python(py, error))?;
        let brief_programs = brevity::most_programs(kernel.function(), target);
        Ok(Kernel { kernel, params, brief_programs, types, specialize })
    }

    #[getter]
    fn param_names(&self) -> Vec<&str> {
        self.params.iter().map(|(name, _)| &**name).collect()
    }

    #[getter]
    fn name(&self) -> &str {
        self.kernel.name()
    }

    /// The integers that get better code where they are one.
    #[getter]
    fn strides(&self) -> Vec<&str> {
        self.kernel.strides().map(|index| &*self.params[index].0).collect()
    }

    /// The tile IR, with its locations.
    #[getter]
    fn source(&self) -> String {
        format!("{:#}", self.kernel.function())
    }

    /// The variant for arguments with these bits.
    fn variant(&self, py: Python<'_>, arguments: Vec<u64>) -> PyResult<Variant> {
        py.detach(|| self.kernel.variant(&arguments)).map(Variant).map_err(|error| to_python(py, error))
    }

    fn written_params(&self) -> Vec<bool> {
        self.kernel.written_params()
    }

    /// Launches on one value for each parameter, with `variant` if it suits them and otherwise with one that does.
    fn launch(
        &self,
        variant: &Variant,
        grid: &Bound<'_, PyAny>,
        values: &Bound<'_, PyTuple>,
        stream: Option<usize>,
    ) -> PyResult<()> {
        let (py, grid) = (values.py(), grid::read(grid)?);
        let numbers = PyDict::new(py);
        let mut arguments = Arguments::new(&numbers);
        for (value, (name, kind)) in values.iter().zip(&self.params) {
            arguments.name = name;
            arguments.add_as(&value, *kind)?;
        }
        if values.len() != self.params.len() {
            return Err(PyTypeError::new_err(format!(
                "expected {} arguments, not {}",
                self.params.len(),
                values.len()
            )));
        }
        if arguments.leaves.iter().any(|leaf| leaf.kind.is_some_and(Kind::is_read_only)) {
            let mut each = arguments.leaves.iter().zip(self.written_params()).zip(&self.params);
            if let Some((_, (name, _))) =
                each.find(|((leaf, written), _)| *written && leaf.kind.is_some_and(Kind::is_read_only))
            {
                return Err(PyValueError::new_err(format!(
                    "argument '{name}' is read-only, but the kernel writes to it"
                )));
            }
        }
        let on_gpu = matches!(self.kernel.target(), Target::Gpu { .. });
        let device = arguments.device((!on_gpu && !checked::is_enabled()).then_some(Device::HOST))?;
        let (queue, bits) = (arguments.queue(device, stream)?, &arguments.bits[..]);
        if checked::is_enabled() {
            return checked::launch(py, &self.kernel, grid, &arguments, queue);
        }
        // SAFETY: none. As in Triton, a kernel's author answers for its accesses.
        let launch = || unsafe {
            if variant.0.accepts(bits) {
                variant.0.launch(grid, bits, queue).map(drop)
            } else {
                self.kernel.launch_bits(grid, bits, queue)
            }
        };
        py.detach(launch).map_err(|error| to_python(py, error))
    }
}

/// A dict and a key, or another object and an attribute's name; and the value that it held.
type Watch = (Py<PyAny>, Py<PyAny>, Py<PyAny>);

/// Host code may assign the same number before every launch, as a new object each time.
fn is_same_plain_value(a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>) -> bool {
    if let (Ok(a), Ok(b)) = (a.cast_exact::<PyFloat>(), b.cast_exact::<PyFloat>()) {
        return a.value().to_bits() == b.value().to_bits();
    }
    let is_plain = a.is_exact_instance_of::<PyInt>() || a.is_exact_instance_of::<PyString>();
    is_plain && a.get_type().is(b.get_type()) && a.eq(b).unwrap_or(false)
}

/// What was built for one combination of types, constants, options and device.
#[pyclass(frozen, module = "kernelc._native")]
pub struct Program {
    kernel: Py<Kernel>,
    /// The positions, in order, of the arguments that were compiled in as the constant 1.
    pub folded: Vec<usize>,
    watched: Vec<Watch>,
    /// Makes a `CompiledKernel` of a [`Variant`].
    #[pyo3(get)]
    wrap: Py<PyAny>,
    /// The `CompiledKernel` of each variant, by the variant's address.
    #[pyo3(get)]
    compiled: Py<PyDict>,
}

#[pymethods]
impl Program {
    #[new]
    fn new(py: Python<'_>, kernel: Py<Kernel>, folded: Vec<usize>, watched: Vec<Watch>, wrap: Py<PyAny>) -> Program {
        Program { kernel, folded, watched, wrap, compiled: PyDict::new(py).unbind() }
    }

    /// The `CompiledKernel` for these arguments. Other threads run while it is being compiled.
    fn compile<'py>(&self, py: Python<'py>, arguments: Vec<u64>) -> PyResult<Bound<'py, PyAny>> {
        self.wrapped(py, &self.variant(py, &arguments)?)
    }

    /// Whether these arguments need no compiling or loading.
    fn is_ready(&self, arguments: Vec<u64>) -> bool {
        self.kernel.get().kernel.ready_variant(&arguments).is_some()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.watched.iter().flat_map(|(holder, _, value)| [holder, value]).try_for_each(|object| visit.call(object))?;
        visit.call(&self.wrap)?;
        visit.call(&self.compiled)
    }
}

impl Program {
    /// Whether the globals and sources that it was built from are still the same.
    pub fn is_current(&self, py: Python<'_>) -> PyResult<bool> {
        for (holder, key, value) in &self.watched {
            let now = match holder.bind(py).cast::<PyDict>() {
                Ok(names) => names.get_item(key)?,
                Err(_) => holder.bind(py).getattr_opt(key.bind(py).cast::<PyString>()?)?,
            };
            if !now.is_some_and(|now| now.is(value) || is_same_plain_value(&now, value.bind(py))) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn variant(&self, py: Python<'_>, arguments: &[u64]) -> PyResult<Arc<kernelc::Variant>> {
        let kernel = &self.kernel.get().kernel;
        match kernel.ready_variant(arguments) {
            Some(variant) => Ok(variant),
            None => py.detach(|| kernel.variant(arguments)).map_err(|error| to_python(py, error)),
        }
    }

    fn wrapped<'py>(&self, py: Python<'py>, variant: &Arc<kernelc::Variant>) -> PyResult<Bound<'py, PyAny>> {
        let (compiled, address) = (self.compiled.bind(py), Arc::as_ptr(variant) as usize);
        match compiled.get_item(address)? {
            Some(wrapped) => Ok(wrapped),
            None => compiled.call_method1("setdefault", (address, self.wrap.call1(py, (Variant(variant.clone()),))?)),
        }
    }

    /// Gives the `CompiledKernel` that ran.
    pub fn launch<'py>(
        &self,
        py: Python<'py>,
        grid: [u32; 3],
        arguments: &Arguments,
        queue: Queue,
    ) -> PyResult<Bound<'py, PyAny>> {
        let variant = self.variant(py, &arguments.bits)?;
        if checked::is_enabled() {
            checked::launch(py, &self.kernel.get().kernel, grid, arguments, queue)?;
            return self.wrapped(py, &variant);
        }
        let bits = &arguments.bits[..];
        // SAFETY: none. As in Triton, a kernel's author answers for its accesses.
        let launch = || unsafe { variant.launch(grid, bits, queue) };
        let programs = grid.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        let ran = if programs <= self.kernel.get().brief_programs { launch() } else { py.detach(launch) };
        self.wrapped(py, ran.map_err(|error| to_python(py, error))?)
    }
}

#[pyclass(frozen, module = "kernelc._native")]
pub struct Variant(pub Arc<kernelc::Variant>);

#[pymethods]
impl Variant {
    #[getter]
    fn name(&self) -> &str {
        &self.0.plan().entry
    }

    #[getter]
    fn key(&self) -> String {
        self.0.key().to_string()
    }

    #[getter]
    fn description(&self) -> String {
        self.0.description()
    }

    #[getter]
    fn threads(&self) -> u32 {
        self.0.plan().threads
    }

    #[getter]
    fn scratch_bytes(&self) -> u32 {
        self.0.plan().scratch_bytes
    }

    #[getter]
    fn stages(&self) -> u32 {
        self.0.stages()
    }

    #[getter]
    fn was_cached(&self) -> bool {
        self.0.was_cached()
    }

    /// A divisor of each argument, whether it is one, and its upper bound.
    #[getter]
    fn assumptions(&self) -> Vec<(u32, bool, Option<u32>)> {
        self.0.assumptions().map(|known| (known.divisor, known.one, known.at_most)).collect()
    }

    fn listing(&self, py: Python<'_>, stage: &str) -> PyResult<String> {
        let stage = match stage {
            "source" => Listing::Source,
            "tile" => Listing::Tile,
            #[cfg(feature = "mlir")]
            "mlir" => Listing::Mlir,
            "lowered" => Listing::Lowered,
            "llvm" => Listing::Llvm,
            "assembly" => Listing::Assembly,
            _ => return Err(PyKeyError::new_err(format!("this build of kernelc has no {stage} stage"))),
        };
        py.detach(|| self.0.listing(stage)).map_err(|error| to_python(py, error))
    }

    fn explanation(&self, py: Python<'_>, tilelang: bool) -> PyResult<String> {
        py.detach(|| self.0.explanation(tilelang)).map_err(|error| to_python(py, error))
    }

    fn binary<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &py.detach(|| self.0.binary()).map_err(|error| to_python(py, error))?))
    }

    /// A thread's registers and spilled bytes, if they are known.
    fn resources(&self, py: Python<'_>) -> PyResult<Option<(u32, u32)>> {
        let resources = py.detach(|| self.0.resources()).map_err(|error| to_python(py, error))?;
        Ok(resources.map(|resources| (resources.registers, resources.spilled_bytes)))
    }

    /// Loads the code onto a GPU, and gives its `CUfunction`.
    fn load(&self, py: Python<'_>, device: usize) -> PyResult<usize> {
        py.detach(|| self.0.load(device)).map_err(|error| to_python(py, error))
    }
}
