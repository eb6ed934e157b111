//! Counts what the cases exercise.

use std::collections::{BTreeMap, BTreeSet};

use kernelc_ir::{Function, OpKind};
use kernelc_passes::gpu::transformations;

use crate::case::Case;
use crate::check::Trial;

/// For each feature, how many cases have it.
pub fn count(cases: impl Iterator<Item = Case>) -> Result<BTreeMap<String, u64>, String> {
    let label = |name: &str| format!("transformation {name}");
    let mut counts: BTreeMap<String, u64> = transformations().iter().map(|(name, _)| (label(name), 0)).collect();
    let all: Vec<_> = transformations().iter().map(|&(_, transformation)| transformation).collect();
    for case in cases {
        let mut features = features(&case.function);
        let trial = Trial::new(case)?;
        // A transformation has fired if the code that a launch ends up with is different without it.
        let code = trial.hopper_code(&[], false).ok();
        if trial.hopper_code(&all, false).ok() != code {
            let ran = trial.hopper_code(&[], true).ok();
            let fired = |&&(_, one): &&_| trial.hopper_code(&[one], ran != code).ok() != ran;
            features.extend(transformations().iter().filter(fired).map(|(name, _)| label(name)));
        }
        features.into_iter().for_each(|feature| *counts.entry(feature).or_default() += 1);
    }
    Ok(counts)
}

fn features(f: &Function) -> BTreeSet<String> {
    let mut features = BTreeSet::new();
    for data in f.ops_within(f.body).into_iter().map(|op| &f[op]) {
        let nested = |wanted: fn(&OpKind) -> bool| {
            data.regions.iter().flat_map(|&region| f.ops_within(region)).filter(|&op| wanted(&f[op].kind)).count()
        };
        features.extend(match data.kind {
            OpKind::Hint { kind, .. } => Some(format!("hint {kind:?}")),
            OpKind::Reduce { .. } | OpKind::Scan { .. } => {
                Some(format!("{} of rank {}", data.kind.name(), f.shape(data.operands[0]).rank()))
            }
            OpKind::For(_) => Some(format!("for, dots {}", nested(|kind| matches!(kind, OpKind::Dot { .. })).min(2))),
            ref kind if kind.is_elementwise() => None,
            ref kind => Some(kind.name().to_string()),
        });
        features.extend(data.results.iter().map(|&result| format!("type {}", f.elem(result))));
    }
    features
}
