//! What the analysis says of a value holds each time that the interpreter computes it, and optimising changes none.

use kernelc_ir::{Scalar, Shape, Type};
use kernelc_passes::analysis::{Analysis, Facts};
use kernelc_passes::optimize;
use proptest::prelude::*;

use crate::programs::Program;

/// The first fact that `elements` contradict.
fn contradiction(facts: &Facts, Type { elem, shape }: Type, elements: &[i64]) -> Option<String> {
    let divides = |divisor: u32, value: i64| value % i64::from(divisor) == 0;
    // Strides may ignore that an i32 wrapped before it was widened.
    let narrow = if elem.bits() == 64 { Scalar::I32 } else { elem };
    for (index, &value) in elements.iter().enumerate() {
        if !(facts.range.low..=facts.range.high).contains(&value) || !divides(facts.divisor, value) {
            return Some(format!("the range or divisor, at {index}"));
        }
        for (axis, known) in facts.axes[..shape.rank()].iter().enumerate() {
            let apart = Shape::new(&shape[axis + 1..]).count() as usize;
            let along = (index / apart) as u32 % shape[axis];
            let inside = |run: u32| !along.is_multiple_of(run);
            let step = |at: usize| elements[at].wrapping_sub(elements[at - apart]);
            let steps_by = |stride: i64| step(index).wrapping_sub(stride) as u64 & narrow.mask() == 0;
            let checks = [
                ("start", inside(known.run) || divides(known.start, value)),
                ("stride", !inside(known.run) || steps_by(known.stride)),
                ("affinity", !known.affine || along == 0 || steps_by(step(apart))),
                ("constancy", elem.is_ptr() || !inside(known.constancy()) || step(index) == 0),
                ("aligned run", elem.is_ptr() || !inside(known.aligned_run()) || step(index) == 1),
            ];
            if let Some((name, _)) = checks.into_iter().find(|(_, holds)| !holds) {
                return Some(format!("the {name} along axis {axis}, at {index}"));
            }
        }
    }
    None
}

fn number() -> impl Strategy<Value = i32> {
    prop_oneof![-40..40, i32::MAX - 40..=i32::MAX, i32::MIN..i32::MIN + 40, any::<i32>()]
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn facts_hold(choices in prop::collection::vec(any::<u8>(), 10..200), numbers in prop::array::uniform2(number())) {
        let program = Program::new(&choices);
        let (f, analysis) = (&program.function, Analysis::of(&program.function));
        for (value, elements) in program.run(f, numbers, &mut Vec::new()) {
            let facts = analysis.facts(value);
            if let Some(fact) = contradiction(facts, f.ty(value), &elements) {
                let source = f.producer(value).map(|op| (&op.kind, op.operands.iter().map(|&x| (f.ty(x), analysis.facts(x))).collect::<Vec<_>>()));
                prop_assert!(false, "{fact}, of {}: {elements:?}\n{facts:?}\nfrom {source:?}", f.ty(value));
            }
        }
    }

    #[test]
    fn optimising_keeps_values(choices in prop::collection::vec(any::<u8>(), 10..200), numbers in prop::array::uniform2(number())) {
        let (program, mut log) = (Program::new(&choices), Vec::new());
        let expected = program.run(&program.function, numbers, &mut log);
        prop_assert!(program.run(&optimize(&program.function), numbers, &mut log) == expected, "{}", program.function);
    }
}
