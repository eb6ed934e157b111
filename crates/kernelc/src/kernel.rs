//! A tile function and the variants that have been compiled from it.

use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use kernelc_ir::{self as ir, Scalar};
use kernelc_passes::{Demand, Known};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::compile::{Recipe, Source};
use crate::function::{self, require_tile_stage};
use crate::{Arguments, Error, Function, Options, Parameter, Queue, Specialize, Target, Variant};

/// What is known of each parameter that has a demand, a byte each.
type VariantKey = SmallVec<[u8; 32]>;

/// A kernel for one target. Threads may share it, and compile different variants at once.
pub struct Kernel {
    pub(crate) source: Arc<Source>,
    type_names: Vec<String>,
    parameters: OnceLock<Vec<Parameter>>,
    /// The parameters whose values can change the code, by position.
    pub(crate) demands: Vec<(usize, Demand)>,
    variants: RwLock<FxHashMap<VariantKey, Arc<Variant>>>,
}

impl Kernel {
    /// Checks and analyses `function`, but generates no code yet.
    pub fn new(function: impl Into<Function>, target: Target, options: Options) -> Result<Kernel, Error> {
        options.check(target)?;
        let Function { ir: function, type_names } = function.into();
        require_tile_stage(&function)?;
        let source = Arc::new(Source::new(function, target, options));
        let demands = source.contain(|| {
            kernelc_ir::verify(&source.function)?;
            Ok(if target == Target::Interpreter { Vec::new() } else { kernelc_passes::demands(source.optimized()?) })
        })?;
        let permitted = |(index, demand): (usize, Demand)| {
            let demand = match source.options.specialize.get(index).copied().unwrap_or_default() {
                // Alignment decides nothing on a CPU.
                Specialize::Fully if target.gpu().is_some_and(|gpu| gpu.hopper) => demand,
                Specialize::Fully if target.gpu().is_some() => Demand { line_divisor: 1, ..demand },
                Specialize::Fully | Specialize::OnOne => Demand { one: demand.one, ..Demand::NOTHING },
                Specialize::Never => return None,
            };
            (demand != Demand::NOTHING).then_some((index, demand))
        };
        let demands = demands.into_iter().enumerate().filter_map(permitted).collect();
        Ok(Kernel { source, type_names, parameters: OnceLock::new(), demands, variants: RwLock::default() })
    }

    /// Its function's name.
    pub fn name(&self) -> &str {
        &self.function().name
    }

    /// What a launch takes.
    pub fn parameters(&self) -> &[Parameter] {
        self.parameters.get_or_init(|| function::parameters(self.function(), &self.type_names))
    }

    #[doc(hidden)]
    pub fn function(&self) -> &ir::Function {
        &self.source.function
    }

    /// What it is compiled for.
    pub fn target(&self) -> Target {
        self.source.target
    }

    #[doc(hidden)]
    pub fn params(&self) -> &[Scalar] {
        &self.source.params
    }

    /// For each parameter, whether the kernel may write through it.
    #[doc(hidden)]
    pub fn written_params(&self) -> Vec<bool> {
        self.parameters().iter().map(|parameter| parameter.is_written).collect()
    }

    /// The positions of the integers that get better code where they are one.
    #[doc(hidden)]
    pub fn strides(&self) -> impl Iterator<Item = usize> {
        self.demands.iter().filter(|(_, demand)| demand.one).map(|&(index, _)| index)
    }

    /// The variant for these arguments, if this kernel already has it.
    #[doc(hidden)]
    pub fn ready_variant(&self, arguments: &[u64]) -> Option<Arc<Variant>> {
        let key = (arguments.len() == self.params().len()).then(|| self.key(arguments))?;
        self.variants.read().unwrap_or_else(PoisonError::into_inner).get(&key).cloned()
    }

    /// The variant that a launch with these arguments would try first, from memory, the disk cache or the compiler.
    pub fn compile<'a>(&self, arguments: impl Arguments<'a>) -> Result<Arc<Variant>, Error> {
        self.variant(
            &Parameter::bind(self.name(), self.parameters(), &arguments.into_vec(), &|_| true).map_err(Error::Usage)?,
        )
    }

    /// As [`compile`](Self::compile), from the arguments' [bits](Self::launch_bits). Only their alignment matters,
    /// whether they equal one, and how much of a long row they mask off, so zeros stand for well-aligned tensors and sizes.
    pub fn variant(&self, arguments: &[u64]) -> Result<Arc<Variant>, Error> {
        if let Some(variant) = self.ready_variant(arguments) {
            return Ok(variant);
        }
        self.source.check_arguments(arguments)?;
        let mut known = vec![Known::NOTHING; arguments.len()];
        for &(index, demand) in &self.demands {
            known[index] = demand.observe(arguments[index]);
        }
        let variant = Arc::new(Variant::new(Recipe {
            source: self.source.clone(),
            known,
            speculation: kernelc_passes::gpu::Speculation::Everything,
        })?);
        let mut variants = self.variants.write().unwrap_or_else(PoisonError::into_inner);
        Ok(variants.entry(self.key(arguments)).or_insert(variant).clone())
    }

    /// Runs one program for each point of `grid`. It refuses an argument of the wrong type, a shared borrow that the
    /// kernel writes, and memory that is not on the queue's device.
    ///
    /// # Safety
    /// The kernel must read only within its arguments, write only within the mutable ones, leave each `bool` 0 or 1,
    /// and not race with itself.
    /// What a [`Ptr`](crate::Ptr) points to must be valid for that until the kernel ends, which on a GPU is after this
    /// returns. A stream must be alive, and of its device's primary context.
    pub unsafe fn launch<'a>(&self, grid: [u32; 3], arguments: impl Arguments<'a>, queue: Queue) -> Result<(), Error> {
        let device = if let Queue::Cuda { device, .. } = queue { Some(device) } else { None };
        let bits = Parameter::bind(self.name(), self.parameters(), &arguments.into_vec(), &|on| on == device);
        // SAFETY: the caller's promise.
        unsafe { self.launch_bits(grid, &bits.map_err(Error::Usage)?, queue) }
    }

    /// As [`launch`](Self::launch), for a caller with its own idea of types. Each argument is an address, or a
    /// scalar's bits extended with zeros.
    ///
    /// # Safety
    /// As for `launch`, with every address a `Ptr`.
    pub unsafe fn launch_bits(&self, grid: [u32; 3], arguments: &[u64], queue: Queue) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.variant(arguments)?.launch(grid, arguments, queue).map(drop) }
    }

    fn key(&self, arguments: &[u64]) -> VariantKey {
        self.demands.iter().map(|&(index, demand)| demand.class_of(arguments[index])).collect()
    }
}
