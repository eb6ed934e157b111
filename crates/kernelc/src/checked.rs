//! Checked mode: the interpreter runs a kernel on the launch's own memory, wherever that is, and enforces its rules.

use std::ops::Range;

use kernelc_interp::{Host, Region};
use kernelc_ir::Type;
use kernelc_runtime::cuda;

use crate::variant::check_grid;
use crate::{Error, Kernel, Queue, error, writes};

/// How much of a GPU's memory is fetched or written back at a time.
const CHUNK: usize = 1 << 18;

/// What a checked launch may ask of its caller. An error stops the kernel with that message.
pub trait Debugger {
    /// Where the tensors are that pointers loaded from memory may point into. Others are checked only for being mapped.
    fn allocations(&mut self) -> Result<Vec<Range<u64>>, String> {
        Ok(Vec::new())
    }

    /// The kernel has reached an `Inspect` op. Each of its operands comes with the bits of its elements.
    fn inspect(&mut self, _id: u32, _program: [u32; 3], _values: Vec<(Type, Vec<u64>)>) -> Result<(), String> {
        Ok(())
    }

    /// Called often while the kernel runs.
    fn poll(&mut self) -> Result<(), String> {
        Ok(())
    }
}

impl Debugger for () {}

impl Kernel {
    /// Runs the kernel in checked mode, and returns when it has finished. `tensors` has an entry for each parameter:
    /// the addresses of its tensor, where it has one and they are known.
    ///
    /// # Safety
    /// The kernel must be free to use those addresses, and whatever else it reaches through other pointers.
    #[doc(hidden)]
    pub unsafe fn check(
        &self,
        grid: [u32; 3],
        arguments: &[u64],
        tensors: &[Option<Range<u64>>],
        queue: Queue,
        debugger: &mut dyn Debugger,
    ) -> Result<(), Error> {
        if arguments.len() != self.params().len() || tensors.len() != arguments.len() {
            return Err(Error::Usage(format!("{} takes {} arguments", self.function().name, self.params().len())));
        }
        if !grid.contains(&0) {
            check_grid(grid, queue != Queue::Host)?;
        }
        let written = tensors
            .iter()
            .zip(self.written_params())
            .filter_map(|(tensor, written)| tensor.as_ref().filter(|_| written));
        let written: Vec<&Range<u64>> = written.collect();
        let writes_anywhere = error::with_stack(|| writes::writes(self.function()).through_memory);
        let region = |addresses: Range<u64>| {
            let overlaps = written.iter().any(|other| other.start < addresses.end && addresses.start < other.end);
            Region { addresses, written: overlaps || writes_anywhere }
        };
        let regions: Vec<Option<Region>> = tensors.iter().map(|tensor| tensor.clone().map(region)).collect();
        let memory = match queue {
            Queue::Host => Memory::Process(None),
            Queue::Cuda { device, .. } => {
                let device = cuda::device(device)?;
                device.synchronize()?;
                Memory::Device(device, Vec::new())
            }
        };
        let mut host = Launcher { memory, debugger };
        let run =
            || kernelc_interp::check(self.function(), grid, arguments, &regions, &mut host).map_err(Error::Execution);
        let outcome = error::contain(|| format!("{:#}", self.function()), run);
        if let Memory::Device(device, mirrors) = host.memory {
            mirrors.iter().try_for_each(|mirror| mirror.write_back(device))?;
            device.synchronize()?;
        }
        outcome
    }
}

struct Launcher<'a> {
    memory: Memory,
    debugger: &'a mut dyn Debugger,
}

enum Memory {
    /// With the process's mappings once they have been needed, and whether each is writable.
    Process(Option<Vec<(Range<u64>, bool)>>),
    Device(&'static cuda::Device, Vec<Mirror>),
}

/// A copy of one allocation on a GPU, fetched as it is touched.
struct Mirror {
    addresses: Range<u64>,
    /// The bytes of each chunk, empty until it is fetched; and whether they have been written.
    chunks: Vec<(Vec<u8>, bool)>,
}

impl Mirror {
    fn write_back(&self, device: &cuda::Device) -> Result<(), cuda::Error> {
        let mut written =
            self.chunks.iter().zip(self.addresses.clone().step_by(CHUNK)).filter(|((_, written), _)| *written);
        // SAFETY: the chunks came from these addresses, and the kernel may write there.
        written.try_for_each(|((bytes, _), address)| unsafe { device.write(address, bytes) })
    }
}

impl Host for Launcher<'_> {
    fn bytes(&mut self, address: u64, len: usize, writing: bool, listed: bool) -> Result<&mut [u8], String> {
        let wild = || format!("the address {address:#x} is in no live allocation");
        match &mut self.memory {
            Memory::Process(mappings) => {
                let permits =
                    |(range, writable): &(Range<u64>, bool)| range.contains(&address) && (*writable || !writing);
                if !listed && !mappings.get_or_insert_with(process_mappings).iter().any(permits) {
                    return Err(wild());
                }
                // SAFETY: the memory is mapped, since an aligned element is within one page, and the kernel may use it.
                Ok(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) })
            }
            Memory::Device(device, mirrors) => {
                let index = match mirrors.iter().position(|mirror| mirror.addresses.contains(&address)) {
                    Some(index) => index,
                    None => {
                        let addresses = device.allocation(address).map_err(|_| wild())?;
                        let chunks = vec![Default::default(); addresses.clone().step_by(CHUNK).count()];
                        mirrors.push(Mirror { addresses, chunks });
                        mirrors.len() - 1
                    }
                };
                let Mirror { addresses, chunks } = &mut mirrors[index];
                let offset = (address - addresses.start) as usize;
                let ((bytes, written), start) = (&mut chunks[offset / CHUNK], address - (offset % CHUNK) as u64);
                if bytes.is_empty() {
                    *bytes = device
                        .read(start..addresses.end.min(start + CHUNK as u64))
                        .map_err(|error| error.to_string())?;
                }
                *written |= writing;
                bytes[offset % CHUNK..].get_mut(..len).ok_or_else(wild)
            }
        }
    }

    fn allocations(&mut self) -> Result<Vec<Range<u64>>, String> {
        self.debugger.allocations()
    }

    fn inspect(&mut self, id: u32, program: [u32; 3], values: Vec<(Type, Vec<u64>)>) -> Result<(), String> {
        self.debugger.inspect(id, program, values)
    }

    fn poll(&mut self) -> Result<(), String> {
        self.debugger.poll()
    }
}

fn process_mappings() -> Vec<(Range<u64>, bool)> {
    let mapping = |line: &str| {
        let ((start, end), permissions) =
            line.split_once(' ').and_then(|(span, rest)| Some((span.split_once('-')?, rest)))?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        permissions.starts_with('r').then(|| (range, permissions.starts_with("rw")))
    };
    std::fs::read_to_string("/proc/self/maps").unwrap_or_default().lines().filter_map(mapping).collect()
}
