//! A kernel loaded onto one device.

use std::ffi::{CStr, CString, c_void};
use std::{mem, ptr};

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUfunction_attribute as Attribute, CUjit_option, CUlaunchAttributeID};
use smallvec::SmallVec;

use super::tensor_map::TensorMaps;
use super::{Device, Error, Stream};
use crate::Plan;

/// Its module stays loaded until the process ends, because a CUDA graph may replay it at any time.
pub struct Kernel {
    device: &'static Device,
    /// The `CUfunction`.
    pub function: usize,
    pub registers: u32,
    /// Local memory per thread, which spills and the stack use.
    pub local_bytes: u32,
    /// The largest block that its registers allow.
    pub max_threads: u32,
    /// How many blocks of a persistent kernel the device holds at once.
    resident_blocks: u32,
    tensor_maps: TensorMaps,
}

impl Kernel {
    /// Loads the cubin, or has the driver compile the PTX if there is no cubin that it accepts.
    pub fn load(device: &'static Device, plan: &Plan, cubin: Option<&[u8]>, ptx: &str) -> Result<Kernel, Error> {
        let text = |text: &str| CString::new(text).map_err(|_| Error("the kernel's text holds a NUL".into()));
        let _current = device.enter()?;
        let _relaxed = RelaxedCapture::begin();
        // SAFETY: a cubin is a whole ELF image, PTX ends in a NUL, and the handles are the driver's own.
        unsafe {
            let module = match cubin.map(|cubin| load_module(cubin)) {
                Some(Ok(module)) => module,
                _ => load_module(text(ptx)?.as_bytes_with_nul())?,
            };
            let function = result::module::get_function(module, text(&plan.entry)?)?;
            // Anything past 48 KiB must be asked for.
            if plan.scratch_bytes > 48 << 10 {
                let which = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                result::function::set_function_attribute(function, which, plan.scratch_bytes as i32)?;
            }
            let attribute = |which| result::function::get_function_attribute(function, which).map(|value| value as u32);
            Ok(Kernel {
                resident_blocks: if plan.needs.persistent { resident_blocks(device, function, plan)? } else { 0 },
                device,
                function: function as usize,
                registers: attribute(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
                local_bytes: attribute(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
                max_threads: attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
                tensor_maps: TensorMaps::default(),
            })
        }
    }

    /// Queues the kernel on `stream`. Gives false, with nothing queued, if TMA cannot describe one of its tensors.
    ///
    /// # Safety
    /// `plan` must be the one that it was loaded with, its guards must hold, and the arguments and the stream must be
    /// valid on its device.
    pub unsafe fn launch(&self, plan: &Plan, grid: [u32; 3], arguments: &[u64], stream: Stream) -> Result<bool, Error> {
        let _current = self.device.enter()?;
        let Some(maps) = self.tensor_maps.encode(&plan.needs.tensor_maps, arguments, grid) else { return Ok(false) };
        // The driver copies each parameter's own size from its address: on a little-endian host, the low bytes.
        let mut params: SmallVec<[*mut c_void; 32]> = arguments.iter().map(address).collect();
        params.extend(maps.iter().map(address));
        let mut blocks = grid;
        if plan.needs.persistent {
            params.extend(grid.iter().map(address));
            blocks = [plan.needs.persistent_blocks(grid, self.resident_blocks), 1, 1];
        }
        // SAFETY: the caller vouches for the stream.
        let handover = unsafe { self.handover(plan, grid, blocks[0], arguments, stream) }.unwrap_or_default();
        params.extend(plan.needs.relay.iter().flat_map(|_| handover.iter().map(address)));
        let (function, stream, params) =
            (self.function as sys::CUfunction, stream.0 as sys::CUstream, params.as_mut_ptr());
        let ([x, y, z], threads, shared) = (blocks, plan.threads, plan.scratch_bytes);
        if !plan.cooperative && !plan.dependent_launch {
            // SAFETY: the caller vouches for the arguments, which outlive the call.
            unsafe { sys::cuLaunchKernel(function, x, y, z, threads, 1, 1, shared, stream, params, ptr::null_mut()) }
                .result()?;
            return Ok(true);
        }
        let flags = [
            (plan.cooperative, CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE),
            (plan.dependent_launch, CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION),
        ];
        let mut attributes: SmallVec<[_; 2]> =
            flags.into_iter().filter(|flag| flag.0).map(|(_, id)| flag(id)).collect();
        let config = sys::CUlaunchConfig {
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shared,
            hStream: stream,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        };
        // SAFETY: as above.
        unsafe { sys::cuLaunchKernelEx(&config, function, params, ptr::null_mut()) }.result()?;
        Ok(true)
    }

    /// The workspace and the iterations, if the launch is to hand programs on.
    ///
    /// # Safety
    /// The stream must be valid on the device, whose context is current.
    unsafe fn handover(
        &self,
        plan: &Plan,
        grid: [u32; 3],
        blocks: u32,
        arguments: &[u64],
        stream: Stream,
    ) -> Option<[u64; 2]> {
        // A dependent launch may overlap the one before it, which has the same workspace.
        let relay = plan.needs.relay.as_ref().filter(|_| !plan.dependent_launch)?;
        let handover = relay.handover(plan.needs.persistent_programs(grid), blocks, arguments, grid)?;
        // SAFETY: the caller's promise.
        let workspace = unsafe { self.device.workspaces.lend(self.device, stream, handover.bytes) }?;
        Some([workspace, handover.iterations.into()])
    }
}

/// # Safety
/// `function` must be loaded on `device`, whose context is current.
unsafe fn resident_blocks(device: &Device, function: sys::CUfunction, plan: &Plan) -> Result<u32, Error> {
    let (threads, shared) = (plan.threads, plan.scratch_bytes);
    // SAFETY: the caller's promise. The configuration is plain data, and zeros are its defaults.
    unsafe {
        let each = result::occupancy::max_active_block_per_multiprocessor(function, threads as i32, shared as usize)?;
        let blocks = each.max(1) as u32 * device.multiprocessors;
        if !plan.needs.paired {
            return Ok(blocks);
        }
        // A pair must be on neighbouring multiprocessors, which can leave some unused.
        let mut config: sys::CUlaunchConfig = mem::zeroed();
        (config.gridDimX, config.gridDimY, config.gridDimZ) = (blocks.next_multiple_of(2), 1, 1);
        (config.blockDimX, config.blockDimY, config.blockDimZ, config.sharedMemBytes) = (threads, 1, 1, shared);
        let mut pairs = 0;
        let asked = sys::cuOccupancyMaxActiveClusters(&mut pairs, function, &config).result();
        Ok(if asked.is_ok() && pairs > 0 { 2 * pairs as u32 } else { blocks })
    }
}

fn address<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}

/// A launch attribute whose value is the integer 1.
fn flag(id: CUlaunchAttributeID) -> sys::CUlaunchAttribute {
    // SAFETY: the value is a union of plain data.
    let mut value: sys::CUlaunchAttributeValue = unsafe { mem::zeroed() };
    value.cooperative = 1;
    sys::CUlaunchAttribute { id, pad: [0; 4], value }
}

/// # Safety
/// `image` must be a whole cubin, or PTX that ends in a NUL.
unsafe fn load_module(image: &[u8]) -> Result<sys::CUmodule, Error> {
    let (mut module, mut log) = (ptr::null_mut(), vec![0u8; 8192]);
    let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast::<c_void>(), ptr::without_provenance_mut(log.len() - 1)];
    // SAFETY: the options describe `log`, which outlives the call.
    let status = unsafe {
        sys::cuModuleLoadDataEx(&mut module, image.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
    };
    status.result().map(|()| module).map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        Error(format!("{} while loading a kernel\n{log}", Error::from(error)).trim_end().into())
    })
}

/// Lets this thread load code or allocate while a graph is being captured, which the stricter modes may forbid.
pub(super) struct RelaxedCapture(Option<sys::CUstreamCaptureMode>);

impl RelaxedCapture {
    pub fn begin() -> RelaxedCapture {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a local.
        let status = unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) };
        RelaxedCapture(status.result().ok().map(|()| mode))
    }
}

impl Drop for RelaxedCapture {
    fn drop(&mut self) {
        if let Some(mode) = &mut self.0 {
            // SAFETY: the pointer is to a field.
            unsafe { sys::cuThreadExchangeStreamCaptureMode(mode) };
        }
    }
}
