use proptest::prelude::*;

use super::*;

const POSITION_BITS: u32 = 12;

fn layout() -> impl Strategy<Value = Layout> {
    let bits = Just(LinearMap::identity(POSITION_BITS).to_vec()).prop_shuffle();
    bits.prop_map(|bits| Layout::new(bits[..7].iter().copied().collect(), POSITION_BITS))
}

fn map() -> impl Strategy<Value = LinearMap> {
    prop::collection::vec(0u32..256, 8).prop_map(LinearMap::from_iter)
}

proptest! {
    #[test]
    fn composition_applies_one_map_after_the_other(first in map(), second in map(), input in 0u32..256) {
        prop_assert_eq!(first.then(&second).apply(input), second.apply(first.apply(input)));
    }

    #[test]
    fn the_rank_counts_the_image(map in map()) {
        let image: std::collections::BTreeSet<u32> = (0..256).map(|input| map.apply(input)).collect();
        prop_assert_eq!(image.len(), 1 << map.rank());
    }

    #[test]
    fn a_conversion_gives_every_element_a_place_of_its_own(from in layout(), to in layout(), log_bytes in 0u32..4) {
        let placement = Placement::between(&from, &to, (1 << POSITION_BITS) - 1, 1 << log_bytes, true);
        prop_assert_eq!(placement.offsets.rank(), POSITION_BITS);
        prop_assert_eq!(placement.bytes(), 1 << (POSITION_BITS + log_bytes));
    }
}

#[test]
fn transposing_has_no_bank_conflicts() {
    for element_bytes in [1, 2, 4, 8] {
        for (extents, thread_bits) in [([32, 32], 6), ([64, 64], 7), ([128, 64], 8), ([128, 128], 7)] {
            let shape = Shape::new(&extents);
            let [from, to] =
                [[1, 0], [0, 1]].map(|order| Layout::blocked(shape, &order, 16 / element_bytes, thread_bits));
            let placement = Placement::between(&from, &to, (1 << shape.position_bits()) - 1, element_bytes, true);
            for side in [&from, &to] {
                assert_eq!(
                    placement.conflict_degree(&placement.access(side, &[], true)),
                    1,
                    "{shape:?} {element_bytes}"
                );
            }
        }
    }
}

#[test]
fn reshapes_keep_positions_only_where_padding_lines_up() {
    let same = |from: &[u32], to: &[u32]| Shape::new(from).has_positions_of(Shape::new(to));
    assert!(same(&[3, 64], &[192]) && same(&[6, 4], &[3, 1, 8]) && same(&[4, 8], &[2, 16]));
    assert!(!same(&[64, 3], &[192]) && !same(&[3, 5], &[5, 3]));
}
