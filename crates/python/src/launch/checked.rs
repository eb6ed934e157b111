//! Launches in checked mode, with `kernelc.runtime._checked` as the debugger.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kernelc::ir::{Type, float};
use kernelc::{Debugger, Kernel, Queue};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use super::arguments::Arguments;
use super::errors::to_python;

/// How long Ctrl-C may have to wait.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

pub static ENABLED: AtomicBool = AtomicBool::new(false);

pub fn is_enabled() -> bool {
    ENABLED.load(Relaxed)
}

pub fn launch(py: Python<'_>, kernel: &Kernel, grid: [u32; 3], arguments: &Arguments, queue: Queue) -> PyResult<()> {
    let module = py.import("kernelc.runtime._checked")?;
    let (tensors, arguments) = (&arguments.tensors, &arguments.bits[..]);
    let mut spans = vec![None; arguments.len()];
    for (position, tensor) in tensors {
        let span: Option<(i64, i64)> = module.call_method1("byte_span", (tensor,))?.extract()?;
        let at = |offset| arguments[*position].wrapping_add_signed(offset);
        spans[*position] = span.map(|(start, end)| at(start)..at(end));
    }
    let device = if let Queue::Cuda { device, .. } = queue { Some(device) } else { None };
    let mut debugger = PythonDebugger { module: module.unbind(), device, polled: Instant::now(), raised: None };
    // SAFETY: the spans are those of live tensors. For other pointers, a kernel's author answers.
    let outcome = py.detach(|| unsafe { kernel.check(grid, arguments, &spans, queue, &mut debugger) });
    debugger.raised.map_or_else(|| outcome.map_err(|error| to_python(py, error)), Err)
}

struct PythonDebugger {
    module: Py<PyModule>,
    device: Option<usize>,
    polled: Instant,
    /// The exception that stopped the kernel.
    raised: Option<PyErr>,
}

impl PythonDebugger {
    fn run<T>(&mut self, work: impl FnOnce(&Bound<'_, PyModule>) -> PyResult<T>) -> Result<T, String> {
        Python::attach(|py| work(self.module.bind(py))).map_err(|error| self.raised.insert(error).to_string())
    }
}

impl Debugger for PythonDebugger {
    fn allocations(&mut self) -> Result<Vec<Range<u64>>, String> {
        let device = self.device;
        let spans: Vec<(u64, u64)> = self.run(|module| module.call_method1("allocations", (device,))?.extract())?;
        Ok(spans.into_iter().map(|(start, end)| start..end).collect())
    }

    fn inspect(&mut self, id: u32, program: [u32; 3], values: Vec<(Type, Vec<u64>)>) -> Result<(), String> {
        self.run(|module| {
            let numbers = |(ty, bits): (Type, Vec<u64>)| match ty.elem.is_float() {
                true => bits
                    .into_iter()
                    .map(|bits| float::decode(ty.elem, bits))
                    .collect::<Vec<_>>()
                    .into_py_any(module.py()),
                false => bits.into_py_any(module.py()),
            };
            let values = values.into_iter().map(numbers).collect::<PyResult<Vec<_>>>()?;
            module.call_method1("inspect", (id, program, values)).map(drop)
        })
    }

    fn poll(&mut self) -> Result<(), String> {
        if self.polled.elapsed() < SIGNAL_INTERVAL {
            return Ok(());
        }
        self.polled = Instant::now();
        self.run(|module| module.py().check_signals())
    }
}
