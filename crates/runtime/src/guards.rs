//! Decides whether a launch meets a plan's guards, without evaluating them again for sizes that it has seen.

use std::sync::{Mutex, PoisonError};

use kernelc_ir::launch::Formula;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Plan;

const REMEMBERED: usize = 1024;

/// A plan's guards. Those on sizes run to hundreds of nodes, and sizes repeat. Those on addresses are short, and
/// addresses need not repeat, so they are evaluated every time.
pub struct Guards {
    on_addresses: Vec<Formula>,
    on_sizes: Vec<Formula>,
    /// The positions of the arguments that `on_sizes` read.
    sizes: Vec<usize>,
    /// By the grid and those arguments.
    verdicts: Mutex<FxHashMap<SmallVec<[u64; 24]>, bool>>,
}

impl Guards {
    pub fn of(plan: &Plan) -> Guards {
        let (mut on_addresses, mut on_sizes, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
        for guard in &plan.needs.guards {
            let read = guard.arguments();
            if read.iter().any(|&position| plan.params[position].is_ptr()) {
                on_addresses.push(guard.clone());
            } else {
                on_sizes.push(guard.clone());
                sizes.extend(read);
            }
        }
        sizes.sort_unstable();
        sizes.dedup();
        Guards { on_addresses, on_sizes, sizes, verdicts: Mutex::default() }
    }

    pub fn hold(&self, arguments: &[u64], grid: [u32; 3]) -> bool {
        let all_hold = |guards: &[Formula]| guards.iter().all(|guard| guard.evaluate(arguments, grid) != 0);
        if self.on_sizes.is_empty() {
            return all_hold(&self.on_addresses);
        }
        let key =
            grid.into_iter().map(u64::from).chain(self.sizes.iter().map(|&position| arguments[position])).collect();
        let mut verdicts = self.verdicts.lock().unwrap_or_else(PoisonError::into_inner);
        if verdicts.len() == REMEMBERED {
            verdicts.clear();
        }
        *verdicts.entry(key).or_insert_with(|| all_hold(&self.on_sizes)) && all_hold(&self.on_addresses)
    }
}

#[cfg(test)]
mod tests {
    use kernelc_ir::{Builder, CompareOp, Scalar, Stage};

    use super::*;

    #[test]
    fn remembering_changes_no_verdict() {
        let mut plan = Plan::of(&Builder::new("kernel", Stage::Thread { threads: 128 }).finish());
        plan.params = vec![Scalar::PTR, Scalar::I32, Scalar::I32];
        let less = |lhs, rhs| Formula::Compare(CompareOp::LtU, Scalar::I64, Box::new([lhs, rhs]));
        let indices = Formula::Below(Box::new(Formula::Grid(1)));
        plan.needs.guards = vec![
            less(Formula::Argument(0), Formula::Const(2)),
            Formula::Always(Box::new(less(indices, Formula::Argument(2)))),
        ];
        let guards = Guards::of(&plan);
        for _ in 0..2 {
            for (address, size, programs) in (0..3 * 50 * 50).map(|n| (n % 3, n / 3 % 50, n / 150 + 1)) {
                let holds = guards.hold(&[address, 7, size], [1, programs as u32, 1]);
                assert_eq!(holds, address < 2 && programs <= size, "{address} {size} {programs}");
            }
        }
    }
}
