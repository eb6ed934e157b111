//! Compiling ahead of time: which variants a bundle holds, and the files that go with it.

use std::cmp::Reverse;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use kernelc_export::{self as export, Contents, Machine};
use kernelc_ir::launch::Formula;
use kernelc_ir::{BinaryOp, CompareOp, Scalar};
use kernelc_passes::gpu::Speculation;
use kernelc_passes::{Demand, Known};
use kernelc_runtime::Plan;
use kernelc_runtime::call::{self, Call, Check, Role, Step};

use crate::compile::{Artifact, Recipe, Source};
use crate::{DType, Error, Kernel, Parameter, Target, Variant};

/// Compiles a kernel into a bundle, which C programs and the `kernelc-bundle` crate launch with no compiler.
///
/// For each target the bundle has the code that [`Kernel::launch`] would choose for each [`variant`](Self::variant),
/// then code that assumes less and less, down to code for any arguments. A launch takes the first that suits it.
pub struct Export<'a> {
    /// For each target, the kernel of each of the call's steps.
    targets: Vec<Vec<&'a Kernel>>,
    /// `None` for a call of one kernel with its own parameters.
    call: Option<Call>,
    examples: Vec<Vec<(String, i64)>>,
    promises: Vec<(String, u32)>,
    constants: Vec<(String, String)>,
}

/// A finished bundle.
pub struct Exported {
    contents: Contents,
    bundle: Vec<u8>,
}

impl<'a> Export<'a> {
    /// Starts a bundle of one function, given as a kernel for each target. None of the machines need be present.
    /// [`Target::Cpu`] stands for every processor of this one's architecture.
    pub fn new(kernels: impl IntoIterator<Item = &'a Kernel>) -> Export<'a> {
        Export::of_call(None, kernels.into_iter().map(|kernel| vec![kernel]).collect())
    }

    #[doc(hidden)]
    pub fn of_call(call: Option<Call>, targets: Vec<Vec<&'a Kernel>>) -> Export<'a> {
        Export { targets, call, examples: Vec::new(), promises: Vec::new(), constants: Vec::new() }
    }

    /// Adds the code for launches like one with these integers and addresses. What matters is their alignment, and
    /// which strides are one. Those not named count as well aligned, as all do if this is never called.
    pub fn variant(mut self, like: &[(&str, i64)]) -> Self {
        self.examples.push(like.iter().map(|&(name, value)| (name.into(), value)).collect());
        self
    }

    /// Has launches refused unless this integer or address is a multiple of a power of two, so no code is needed for
    /// the others.
    pub fn require_multiple(mut self, name: &str, divisor: u32) -> Self {
        self.promises.push((name.into(), divisor));
        self
    }

    /// Puts a constant, such as a block size, in the C header.
    pub fn constant(mut self, name: &str, value: impl Display) -> Self {
        self.constants.push((name.into(), value.to_string()));
        self
    }

    /// Compiles it all.
    pub fn finish(mut self) -> Result<Exported, Error> {
        let mut call = match self.call.take() {
            Some(call) => call,
            None => self.plain_call()?,
        };
        let divisors = self.divisors(&mut call)?;
        let examples = examples(&call, &self.examples)?;
        let (mut targets, mut written) = (Vec::<export::Target>::new(), vec![false; call.params.len()]);
        for kernels in &self.targets {
            let Some(first) = kernels.first() else { return Err(usage("there is no kernel to export")) };
            for (kernel, step) in kernels.iter().zip(&call.steps) {
                for (&position, parameter) in step.arguments.iter().zip(kernel.parameters()) {
                    // The kernel takes a TileLang handle as an integer, and writes through those are not traced.
                    let is_handle = !parameter.is_pointer && call.params[position].type_name.starts_with('*');
                    written[position] |= parameter.is_written || is_handle;
                }
            }
            for target in first.target().for_export() {
                let (name, machine) = (target.to_string(), machine(target)?);
                if targets.iter().any(|earlier| earlier.name == name) {
                    return Err(usage(format!("{name} is among the targets twice")));
                }
                let compile = |(kernel, step): (&&Kernel, &Step)| {
                    let pick = |all: &[u64]| step.arguments.iter().map(|&position| all[position]).collect::<Vec<_>>();
                    let floor = step.arguments.iter().map(|&position| divisors[position]).collect();
                    let mut ladder = Ladder { source: kernel.source.for_bundle(target), floor, rungs: Vec::new() };
                    examples.iter().try_for_each(|example| ladder.descend(&kernel.demands, &pick(example)))?;
                    Ok(ladder.variants(&name))
                };
                let steps = kernels.iter().zip(&call.steps).map(compile).collect::<Result<_, Error>>()?;
                targets.push(export::Target { name, machine, steps });
            }
        }
        let contents = Contents { call, written, constants: self.constants, targets };
        Ok(Exported { bundle: contents.encode().map_err(Error::Usage)?, contents })
    }

    fn plain_call(&self) -> Result<Call, Error> {
        let mut kernels = self.targets.iter().flatten();
        let first = kernels.next().ok_or_else(|| usage("a bundle needs a target"))?;
        let spelt = |kernel: &Kernel| kernel.parameters().iter().map(Parameter::to_string).collect::<Vec<_>>();
        if kernels.any(|other| spelt(other) != spelt(first)) {
            return Err(usage("the kernels of one bundle must have the same parameters"));
        }
        let param = |(parameter, &scalar): (&Parameter, _)| call::Param {
            name: parameter.name.clone(),
            type_name: parameter.type_name(),
            scalar,
            role: Role::Given,
            tensor: None,
        };
        let params: Vec<_> = first.parameters().iter().zip(first.params()).map(param).collect();
        let steps = vec![Step { arguments: (0..params.len()).collect(), grid: None }];
        Ok(Call { name: first.name().into(), params, checks: Vec::new(), steps })
    }

    /// What all code may assume to divide each of the call's arguments, which it now checks.
    fn divisors(&self, call: &mut Call) -> Result<Vec<u32>, Error> {
        let mut divisors = vec![1; call.params.len()];
        for (name, divisor) in &self.promises {
            let position = position_of(call, name)?;
            if !divisor.is_power_of_two() || u64::from(*divisor) > call.params[position].scalar.mask() {
                return Err(usage(format!(
                    "'{name}' can be a multiple of a power of two that fits it, not of {divisor}"
                )));
            }
            divisors[position] = divisors[position].max(*divisor);
        }
        for (kernel, step) in self.targets.iter().flat_map(|kernels| kernels.iter().zip(&call.steps)) {
            let each = step.arguments.iter().zip(&kernel.function().params);
            each.for_each(|(&position, param)| divisors[position] = divisors[position].max(param.divisor));
        }
        for (position, (param, &divisor)) in call.params.iter().zip(&divisors).enumerate() {
            let element = param.type_name.strip_prefix('*').and_then(DType::from_name);
            let divisor = divisor.max(element.map_or(1, DType::bytes));
            call.checks.extend((divisor > 1).then(|| Check::multiple(position, param, divisor)));
        }
        Ok(divisors)
    }
}

fn usage(message: impl Into<String>) -> Error {
    Error::Usage(message.into())
}

fn position_of(call: &Call, name: &str) -> Result<usize, Error> {
    let found = call.params.iter().position(|param| param.name == name && !param.scalar.is_float());
    found.ok_or_else(|| usage(format!("{} has no integer or pointer parameter named '{name}'", call.name)))
}

/// The bits of all arguments in each example. Zero is the best aligned.
fn examples(call: &Call, given: &[Vec<(String, i64)>]) -> Result<Vec<Vec<u64>>, Error> {
    let mut examples = vec![vec![0; call.params.len()]; given.len().max(1)];
    for (example, given) in examples.iter_mut().zip(given) {
        for (name, value) in given {
            let position = position_of(call, name)?;
            example[position] = *value as u64 & call.params[position].scalar.mask();
        }
    }
    Ok(examples)
}

fn machine(target: Target) -> Result<Machine, Error> {
    Ok(match target {
        Target::Gpu { features, capability } if features.hopper => Machine::GpuExactly(capability),
        Target::Gpu { capability, .. } => Machine::Gpu(capability),
        Target::Processor("aarch64") => Machine::AArch64,
        Target::Processor(name) => {
            Machine::X86_64(name.strip_prefix("x86-64-v").and_then(|v| v.parse().ok()).unwrap_or(1))
        }
        _ => return Err(usage(format!("a bundle holds machine code, and there is none for the target {target}"))),
    })
}

/// One kernel's variants for one target.
struct Ladder {
    source: Arc<Source>,
    /// What divides each argument in every launch.
    floor: Vec<u32>,
    rungs: Vec<(Recipe, Artifact)>,
}

impl Ladder {
    /// Adds the code for an example, and for arguments that are less and less like it.
    fn descend(&mut self, demands: &[(usize, Demand)], example: &[u64]) -> Result<(), Error> {
        use Speculation::*;
        let observe = |weaken: &dyn Fn(usize, Demand) -> Demand| {
            let mut known: Vec<_> = self.floor.iter().map(|&divisor| Known { divisor, ..Known::NOTHING }).collect();
            for &(index, demand) in demands {
                let (seen, floor) = (weaken(index, demand).observe(example[index]), self.floor[index]);
                known[index] = Known { divisor: seen.divisor.max(floor), one: seen.one && floor == 1, ..seen };
            }
            known
        };
        let ones = observe(&|_, demand| Demand { one: demand.one, ..Demand::NOTHING });
        // Once the unit strides are known, the sizes of the other axes no longer matter. The JIT would compile again for
        // such a size, but a bundle would lose its fast code.
        let recipe = Recipe { source: self.source.clone(), known: ones.clone(), speculation: Nothing };
        let remaining = recipe.contain(|| Ok(kernelc_passes::demands(&recipe.specialized()?)))?;
        let narrowed = |index: usize, demand: Demand| Demand {
            divisor: demand.divisor.min(remaining[index].divisor),
            line_divisor: demand.line_divisor.min(remaining[index].line_divisor),
            ..demand
        };
        let for_vectors = |demand| Demand { line_divisor: 1, row: None, ..demand };
        let steps: [(_, &[Speculation]); 6] = [
            (observe(&|_, demand| demand), &[Everything]),
            (observe(&narrowed), &[Everything]),
            (observe(&|_, demand| for_vectors(demand)), &[Everything]),
            (observe(&|at, demand| for_vectors(narrowed(at, demand))), &[Everything, Signs]),
            // TMA cannot describe what is not aligned.
            (ones, &[Signs]),
            (observe(&|_, _| Demand::NOTHING), &[Signs, Nothing]),
        ];
        for (known, speculations) in steps {
            speculations.iter().try_for_each(|&speculation| self.add(&known, speculation))?;
        }
        Ok(())
    }

    fn add(&mut self, known: &[Known], speculation: Speculation) -> Result<(), Error> {
        let serves = |(recipe, Artifact { plan, .. }): &(Recipe, Artifact)| {
            let needs_no_more = speculation != Speculation::Nothing || plan.needs.guards.is_empty();
            let is_same = recipe.speculation == speculation;
            recipe.known == known && (is_same || plan.needs.tensor_maps.is_empty() && needs_no_more)
        };
        if !self.rungs.iter().any(serves) {
            let recipe = Recipe { source: self.source.clone(), known: known.to_vec(), speculation };
            let (artifact, _) = recipe.contain(|| recipe.fetch_or_compile(recipe.key()))?;
            self.rungs.push((recipe, artifact));
        }
        Ok(())
    }

    /// Most specialised first, without those whose assumptions bought nothing.
    fn variants(mut self, target: &str) -> Vec<export::Variant> {
        self.rungs.sort_by_key(|(Recipe { known, speculation, .. }, _)| {
            let total = |of: fn(&Known) -> u64| Reverse(known.iter().map(of).sum::<u64>());
            let tightness = total(|known| known.at_most.map_or(0, |limit| (!limit).into()));
            (
                total(|known| known.one.into()),
                total(|known| known.divisor.ilog2().into()),
                tightness,
                *speculation as u8,
            )
        });
        let is_needed = |&index: &usize| {
            let (recipe, code) = &self.rungs[index];
            !self.rungs[index + 1..].iter().any(|(later, same)| {
                (&code.plan, &code.ptx, &code.binary) == (&same.plan, &same.ptx, &same.binary)
                    && recipe.known.iter().zip(&later.known).all(|(known, less)| implies(known, less))
            })
        };
        (0..self.rungs.len()).filter(is_needed).map(|index| self.variant(target, &self.rungs[index])).collect()
    }

    fn variant(&self, target: &str, (recipe, artifact): &(Recipe, Artifact)) -> export::Variant {
        let (conditions, words): (_, Vec<_>) = assumptions(recipe, &self.floor).into_iter().unzip();
        let description = description(target, words, &artifact.plan);
        let (plan, binary, ptx) = (artifact.plan.clone(), artifact.binary.clone(), artifact.ptx.clone());
        export::Variant { description, conditions, plan, binary, ptx }
    }
}

/// What code needs of its arguments beyond the divisors in `floor`: each as a condition, and as a word.
fn assumptions(recipe: &Recipe, floor: &[u32]) -> Vec<(Formula, String)> {
    let mut found = Vec::new();
    for (index, &Known { divisor, one, at_most }) in recipe.known.iter().enumerate() {
        let (name, scalar) = (&recipe.source.function.params[index].name, recipe.source.params[index]);
        if divisor > floor[index] {
            found.push((call::is_multiple(index, scalar, divisor), format!("{name}%{divisor}")));
        }
        if let Some(limit) = if one { Some(1) } else { at_most } {
            let less =
                Formula::binary(BinaryOp::Sub, Scalar::I64, call::argument_bits(index, scalar), Formula::Const(1));
            let within = Formula::Compare(CompareOp::LtU, Scalar::I64, Box::new([less, Formula::Const(limit.into())]));
            found.push((within, if one { format!("{name}=1") } else { format!("{name}<={limit}") }));
        }
    }
    found
}

fn description(target: impl Display, mut words: Vec<String>, Plan { needs, .. }: &Plan) -> String {
    let features = [
        (!needs.tensor_maps.is_empty(), "tma"),
        (needs.persistent, "persistent"),
        (needs.paired, "clusters"),
        (!needs.guards.is_empty(), "guarded"),
    ];
    words.extend(features.into_iter().filter(|(is_used, _)| *is_used).map(|(_, word)| word.into()));
    format!("{target}: {}", if words.is_empty() { "general".into() } else { words.join(" ") })
}

impl Variant {
    /// For people: its target, and what it needs of a launch, as [`Exported::variants`] gives them.
    pub fn description(&self) -> String {
        let words = assumptions(&self.recipe, &vec![1; self.recipe.known.len()]).into_iter().map(|(_, word)| word);
        description(self.recipe.source.target, words.collect(), self.plan())
    }
}

fn implies(known: &Known, less: &Known) -> bool {
    known.divisor >= less.divisor
        && (known.one || !less.one)
        && (less.at_most.is_none() || less.at_most == known.at_most)
}

impl Exported {
    /// The bundle's bytes.
    pub fn bundle(&self) -> &[u8] {
        &self.bundle
    }

    /// For people: each variant's target and assumptions, in the order that a launch tries them.
    pub fn variants(&self) -> impl Iterator<Item = &str> {
        let variants = self.contents.targets.iter().flat_map(|target| target.steps.iter().flatten());
        variants.map(|variant| variant.description.as_str())
    }

    /// Writes the bundle to a path such as `out/softmax.kcb`. Beside it go the header `softmax.h`, which declares
    /// `softmax_launch`, and the C runtime, `kernelc.h` and `kernelc.c`. It gives the four paths.
    /// It fails, having written nothing, if that would replace a header that kernelc did not write.
    pub fn write(&self, path: impl AsRef<Path>) -> io::Result<Vec<PathBuf>> {
        let path = path.as_ref();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        if path.extension().is_none_or(|extension| extension != "kcb") || stem == "kernelc" {
            let message =
                format!("a bundle's name ends in .kcb and is not kernelc.kcb, so it cannot be {}", path.display());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let header = self.contents.header(&stem);
        let header_path = path.with_extension("h");
        if fs::read(&header_path).is_ok_and(|old| !export::is_header(&String::from_utf8_lossy(&old))) {
            let message = format!("{} is not a bundle's header, so it is not replaced", header_path.display());
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
        }
        let mut files = vec![(path.to_owned(), &self.bundle[..]), (header_path, header.as_bytes())];
        files.extend(kernelc_bundle::C_RUNTIME.map(|(name, text)| (path.with_file_name(name), text.as_bytes())));
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        files.into_iter().map(|(path, bytes)| fs::write(&path, bytes).map(|()| path)).collect()
    }
}
