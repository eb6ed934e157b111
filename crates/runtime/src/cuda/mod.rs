//! The CUDA driver: devices, their primary contexts, and kernels loaded into them.
//!
//! Any thread may use any device. A call makes the device's context current only for its own duration.

mod kernel;
mod tensor_map;
mod workspaces;

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;
use std::{fmt, ptr};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};
use kernelc_ir::GpuTarget;

pub use kernel::Kernel;

/// CUDA 12.2, which came with R535.
const OLDEST_DRIVER: u32 = 12_020;

/// The CUDA driver is missing or too old, or has reported an error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Error {
        let text = |text: Result<&CStr, _>| text.map_or("unknown".into(), CStr::to_string_lossy).into_owned();
        Error(format!("CUDA error: {} ({})", text(error.error_string()), text(error.error_name())))
    }
}

/// A `CUstream` of the device's primary context, as an integer. Zero is the default stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stream(pub usize);

pub struct Driver {
    /// 13000 for CUDA 13.0.
    pub version: u32,
    pub devices: Vec<Device>,
}

pub struct Device {
    pub index: usize,
    pub name: String,
    /// 86 for compute capability 8.6.
    pub capability: u32,
    pub multiprocessors: u32,
    /// The most shared memory that one block can ask for.
    pub shared_bytes: u32,
    pub registers_per_block: u32,
    pub clock_khz: u32,
    pub memory_clock_khz: u32,
    pub memory_bus_bits: u32,
    handle: sys::CUdevice,
    /// The address of the primary context, which costs memory on the device and so is retained at first use.
    context: OnceLock<usize>,
    workspaces: workspaces::Workspaces,
}

/// The driver, or why there is none to use.
pub fn driver() -> Result<&'static Driver, Error> {
    static DRIVER: OnceLock<Result<Driver, Error>> = OnceLock::new();
    DRIVER.get_or_init(Driver::start).as_ref().map_err(Error::clone)
}

pub fn device(index: usize) -> Result<&'static Device, Error> {
    let devices = &driver()?.devices;
    devices.get(index).ok_or_else(|| Error(format!("there is no CUDA device {index}: {} are visible", devices.len())))
}

/// The installed driver's CUDA version. Asking does not start the driver, so a later fork can still use it.
pub fn driver_version() -> Option<u32> {
    static VERSION: OnceLock<Option<u32>> = OnceLock::new();
    // SAFETY: loading the driver has no preconditions, and every version of it has this function.
    *VERSION.get_or_init(|| unsafe {
        let mut version = 0;
        (sys::is_culib_present() && sys::cuDriverGetVersion(&mut version) == CUresult::CUDA_SUCCESS)
            .then_some(version as u32)
    })
}

impl Driver {
    fn start() -> Result<Driver, Error> {
        // cudarc panics on a missing library or function, so both are ruled out first.
        let version = driver_version().ok_or_else(|| Error("no NVIDIA driver (libcuda.so.1) is installed".into()))?;
        if version < OLDEST_DRIVER {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            return Err(Error(format!(
                "the NVIDIA driver supports CUDA {major}.{minor}; R535 (CUDA 12.2) or later is needed"
            )));
        }
        result::init()?;
        let devices = (0..result::device::get_count()?).map(Device::describe).collect::<Result<_, _>>()?;
        Ok(Driver { version, devices })
    }
}

impl Device {
    fn describe(index: i32) -> Result<Device, Error> {
        let handle = result::device::get(index)?;
        // SAFETY: the handle is the driver's own.
        let attribute = |which| unsafe { result::device::get_attribute(handle, which) }.map(|value| value as u32);
        Ok(Device {
            index: index as usize,
            name: result::device::get_name(handle)?,
            capability: 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            registers_per_block: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK)?,
            // These only inform, and a driver may stop reporting them.
            clock_khz: attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE).unwrap_or(0),
            memory_clock_khz: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE).unwrap_or(0),
            memory_bus_bits: attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH).unwrap_or(0),
            handle,
            context: OnceLock::new(),
            workspaces: Default::default(),
        })
    }

    /// What code for this card may use.
    pub fn target(&self) -> Result<GpuTarget, Error> {
        GpuTarget::for_card(self.capability, self.shared_bytes)
            .ok_or_else(|| Error(format!("{} is sm_{}; kernelc needs sm_80 or later", self.name, self.capability)))
    }

    /// The address at which kernels reach this host memory, if it is pinned.
    pub fn mapped_address(&self, host: u64) -> Result<Option<u64>, Error> {
        let _current = self.enter()?;
        let (mut address, which) = (0u64, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
        // SAFETY: this attribute is one device pointer, and the driver only looks `host` up.
        match unsafe { sys::cuPointerGetAttribute((&raw mut address).cast::<c_void>(), which, host) } {
            CUresult::CUDA_ERROR_INVALID_VALUE => Ok(None),
            status => Ok(status.result().map(|()| Some(address))?),
        }
    }

    /// Waits for everything that has been launched on the device.
    pub fn synchronize(&self) -> Result<(), Error> {
        let _current = self.enter()?;
        Ok(result::ctx::synchronize()?)
    }

    /// The addresses of the allocation that holds `address`.
    pub fn allocation(&self, address: u64) -> Result<std::ops::Range<u64>, Error> {
        let _current = self.enter()?;
        let (mut start, mut size) = (0, 0);
        // SAFETY: the pointers are to locals, and the driver only looks `address` up.
        unsafe { sys::cuMemGetAddressRange_v2(&mut start, &mut size, address) }.result()?;
        Ok(start..start + size as u64)
    }

    /// New memory on the device, filled with zeros.
    pub fn allocate(&self, bytes: usize) -> Result<u64, Error> {
        let _current = self.enter()?;
        // SAFETY: the memory is new, and is freed if it cannot be filled.
        unsafe {
            let address = result::malloc_sync(bytes.max(1))?;
            result::memset_d8_sync(address, 0, bytes).inspect_err(|_| _ = result::free_sync(address))?;
            Ok(address)
        }
    }

    /// # Safety
    /// `address` must be from [`allocate`](Self::allocate), and nothing may use it later.
    pub unsafe fn free(&self, address: u64) -> Result<(), Error> {
        let _current = self.enter()?;
        // SAFETY: the caller's promise.
        Ok(unsafe { result::free_sync(address) }?)
    }

    /// Copies memory from the device.
    pub fn read(&self, addresses: std::ops::Range<u64>) -> Result<Vec<u8>, Error> {
        let _current = self.enter()?;
        let mut bytes = vec![0; addresses.end.saturating_sub(addresses.start) as usize];
        // SAFETY: the driver checks the source, and there is room for it.
        unsafe { result::memcpy_dtoh_sync(&mut bytes, addresses.start) }?;
        Ok(bytes)
    }

    /// Copies memory to the device.
    ///
    /// # Safety
    /// The caller must be free to overwrite it.
    pub unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        let _current = self.enter()?;
        // SAFETY: the caller's promise.
        Ok(unsafe { result::memcpy_htod_sync(address, bytes) }?)
    }

    fn enter(&self) -> Result<Current, Error> {
        let context = match self.context.get() {
            Some(&context) => context,
            None => {
                // SAFETY: the handle is the driver's own. The context is kept until the process ends.
                let context = unsafe { result::primary_ctx::retain(self.handle) }? as usize;
                *self.context.get_or_init(|| context)
            }
        } as sys::CUcontext;
        let mut previous = ptr::null_mut();
        // SAFETY: the pointer is to a local, and the context is retained.
        unsafe {
            sys::cuCtxGetCurrent(&mut previous).result()?;
            if previous != context {
                sys::cuCtxPushCurrent_v2(context).result()?;
            }
        }
        Ok(Current { pushed: previous != context })
    }
}

/// Keeps a context current. Leaving it so would change which device PyTorch takes to be the current one.
struct Current {
    pushed: bool,
}

impl Drop for Current {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this pops what `enter` pushed.
            unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
        }
    }
}
