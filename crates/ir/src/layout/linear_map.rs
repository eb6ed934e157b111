//! Linear maps over F2, between bit vectors held in a `u32`.

use std::ops::Deref;

use smallvec::SmallVec;

/// Entry `i` is the image of input bit `i`; the image of several bits is the XOR of theirs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LinearMap(SmallVec<[u32; 12]>);

impl LinearMap {
    pub fn identity(bits: u32) -> LinearMap {
        (0..bits).map(|bit| 1 << bit).collect()
    }

    /// Input bits that the map lacks are ignored.
    pub fn apply(&self, input: u32) -> u32 {
        bits_of(input).filter_map(|bit| self.get(bit.ilog2() as usize)).fold(0, |sum, column| sum ^ column)
    }

    /// This map, and then `next`.
    pub fn then(&self, next: &LinearMap) -> LinearMap {
        self.iter().map(|&column| next.apply(column)).collect()
    }

    /// Every output bit that some input can set.
    pub fn support(&self) -> u32 {
        self.iter().fold(0, |all, column| all | column)
    }

    /// The transposed matrix, with `bits` inputs. Where this map only moves bits, that moves them back.
    pub fn transposed(&self, bits: u32) -> LinearMap {
        (0..bits).map(|row| self.inputs_where(|column| column >> row & 1 == 1)).collect()
    }

    /// The input bits whose images pass `test`.
    pub fn inputs_where(&self, test: impl Fn(u32) -> bool) -> u32 {
        self.iter().enumerate().filter(|(_, column)| test(**column)).fold(0, |all, (bit, _)| all | 1 << bit)
    }

    /// The dimension of the image.
    pub fn rank(&self) -> u32 {
        let mut basis = SmallVec::<[u32; 12]>::new();
        for &column in self.iter() {
            let reduced = basis.iter().fold(column, |rest, &known| rest.min(rest ^ known));
            basis.extend((reduced != 0).then_some(reduced));
        }
        basis.len() as u32
    }
}

impl Deref for LinearMap {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.0
    }
}

impl FromIterator<u32> for LinearMap {
    fn from_iter<I: IntoIterator<Item = u32>>(columns: I) -> LinearMap {
        LinearMap(columns.into_iter().collect())
    }
}

/// Each set bit of `mask` as a number of its own, lowest first.
pub fn bits_of(mask: u32) -> impl Iterator<Item = u32> + Clone {
    let rests = std::iter::successors(Some(mask), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(|rest| rest & rest.wrapping_neg())
}

/// Every number whose bits are all in `mask`, in increasing order.
pub fn subsets_of(mask: u32) -> impl Iterator<Item = u32> + Clone {
    std::iter::successors(Some(0), move |&last| (last != mask).then(|| last.wrapping_sub(mask) & mask))
}

/// The bits of `value` that are in `mask`, moved together at the low end.
pub fn compress(value: u32, mask: u32) -> u32 {
    bits_of(mask).zip(0..).fold(0, |packed, (bit, index)| packed | u32::from(value & bit != 0) << index)
}
