//! A tile function and the variants that have been compiled from it.

use std::sync::{Arc, PoisonError, RwLock};

use kernelc_ir::{Function, Loc, Scalar, Stage};
use kernelc_passes::{Demand, Known};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::compile::{Recipe, Source};
use crate::{Error, Options, Queue, Specialize, Target, Variant, error, writes};

/// What is known of each parameter that has a demand, a byte each.
type VariantKey = SmallVec<[u8; 32]>;

/// A kernel for one target. Threads may share it, and compile different variants at once.
///
/// Arguments are one `u64` for each parameter: an address, or a scalar's bits extended with zeros.
pub struct Kernel {
    source: Arc<Source>,
    /// The parameters whose values can change the code, by position.
    demands: Vec<(usize, Demand)>,
    variants: RwLock<FxHashMap<VariantKey, Arc<Variant>>>,
}

impl Kernel {
    /// Checks and analyses `function`, but generates no code yet.
    pub fn new(function: Function, target: Target, options: Options) -> Result<Kernel, Error> {
        options.check(target)?;
        if function.stage != Stage::Tile {
            return Err(function.diagnostic(Loc::UNKNOWN, "a kernel starts from tile IR").into());
        }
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
        Ok(Kernel { source, demands, variants: RwLock::default() })
    }

    pub fn function(&self) -> &Function {
        &self.source.function
    }

    pub fn target(&self) -> Target {
        self.source.target
    }

    pub fn params(&self) -> &[Scalar] {
        &self.source.params
    }

    /// For each parameter, whether the kernel may write through it.
    pub fn written_params(&self) -> Vec<bool> {
        error::with_stack(|| writes::written_params(self.function()))
    }

    /// The variant for these arguments, if this kernel already has it.
    pub fn ready_variant(&self, arguments: &[u64]) -> Option<Arc<Variant>> {
        let key = (arguments.len() == self.params().len()).then(|| self.key(arguments))?;
        self.variants.read().unwrap_or_else(PoisonError::into_inner).get(&key).cloned()
    }

    /// The variant for these arguments, from memory, the disk cache or the compiler. Only their alignment matters,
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
            speculation: kernelc_passes::gpu::Speculation::TensorMaps,
        })?);
        let mut variants = self.variants.write().unwrap_or_else(PoisonError::into_inner);
        Ok(variants.entry(self.key(arguments)).or_insert(variant).clone())
    }

    /// Runs one program for each point of `grid`.
    ///
    /// # Safety
    /// Every access that the kernel makes must be to memory that it may use, on the queue's device, until it ends.
    pub unsafe fn launch(&self, grid: [u32; 3], arguments: &[u64], queue: Queue) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.variant(arguments)?.launch(grid, arguments, queue).map(drop) }
    }

    fn key(&self, arguments: &[u64]) -> VariantKey {
        self.demands.iter().map(|&(index, demand)| demand.class_of(arguments[index])).collect()
    }
}
