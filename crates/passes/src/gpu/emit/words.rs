//! Moves elements in and out of 32-bit words, which is how accesses, shuffles and matrix instructions take them.
//!
//! Packing undoes unpacking step by step, so the builder folds the two away wherever elements stay in their order.

use kernelc_ir::{CastOp, GpuOp, OpKind, Scalar, ShuffleMode, Type, Value};

use super::{Emitter, Registers, group};

/// The type in which elements lie in memory.
pub(super) fn storage(elem: Scalar) -> Scalar {
    match elem {
        Scalar::Bool => Scalar::I8,
        Scalar::PTR => Scalar::I64,
        Scalar::SHARED_PTR => Scalar::I32,
        _ => elem,
    }
}

impl Emitter {
    pub(super) fn encode(&mut self, value: Value) -> Value {
        let elem = self.elem(value);
        self.cast(if elem.is_ptr() { CastOp::PtrToInt } else { CastOp::Zext }, value, storage(elem))
    }

    /// The elements that these words store.
    pub(super) fn decode_all(&mut self, words: &[Value], elem: Scalar) -> Vec<Value> {
        let back = if elem.is_ptr() { CastOp::IntToPtr } else { CastOp::Trunc };
        self.elements(words, storage(elem)).into_iter().map(|stored| self.cast(back, stored, elem)).collect()
    }

    /// The registers that `bits` reach from `first`, with zeros for those that do not exist.
    pub fn gather(&mut self, tile: &Registers, first: u32, bits: &[u32]) -> Vec<Value> {
        group(first, bits).map(|position| tile.get(position).unwrap_or_else(|| self.bits(tile.elem, 0))).collect()
    }

    /// Joins neighbours into integers until they fill a word or only one is left.
    pub fn words(&mut self, elements: &[Value]) -> Vec<Value> {
        let mut parts = elements.to_vec();
        while parts.len() > 1 && self.elem(parts[0]).bits() < 32 {
            let wider = Scalar::int(2 * self.elem(parts[0]).bits()).expect("twice 8 or 16 bits");
            let join = |pair: &[Value]| {
                let pair = self.pack(pair);
                self.op(OpKind::Cast(CastOp::Bitcast), &[pair], wider)
            };
            parts = parts.chunks(2).map(join).collect();
        }
        parts
    }

    /// As [`words`](Self::words), with those that are floats as integers too.
    pub fn int_words(&mut self, elements: &[Value]) -> Vec<Value> {
        let words = self.words(elements);
        let int = Scalar::int(self.elem(words[0]).bits()).expect("an element has an integer's width");
        words.into_iter().map(|word| self.cast(CastOp::Bitcast, word, int)).collect()
    }

    /// Undoes [`words`](Self::words).
    pub fn elements(&mut self, words: &[Value], elem: Scalar) -> Vec<Value> {
        let mut parts = words.to_vec();
        while self.elem(parts[0]).bits() > elem.bits() {
            let bits = self.elem(parts[0]).bits() / 2;
            let half = if bits == elem.bits() { elem } else { Scalar::int(bits).expect("half of 32 or 64 bits") };
            let split = |&part: &Value| {
                let pair = self.op(OpKind::Cast(CastOp::Bitcast), &[part], Type::vector(half, 2));
                [self.extract(pair, 0), self.extract(pair, 1)]
            };
            parts = parts.iter().flat_map(split).collect();
        }
        parts.into_iter().map(|part| self.cast(CastOp::Bitcast, part, elem)).collect()
    }

    /// What one access moves, from its elements.
    pub fn vector_of(&mut self, elements: &[Value]) -> Value {
        let words = self.words(elements);
        self.pack(&words)
    }

    /// Undoes [`vector_of`](Self::vector_of).
    pub fn elements_of(&mut self, vector: Value, elem: Scalar) -> Vec<Value> {
        let words: Vec<Value> = (0..self.shape(vector).count() as u32).map(|lane| self.extract(vector, lane)).collect();
        self.decode_all(&words, elem)
    }

    /// Another lane's values, which have one type.
    pub fn shuffle(&mut self, values: &[Value], mode: ShuffleMode, lane: Value) -> Vec<Value> {
        let elem = self.elem(values[0]);
        let stored: Vec<Value> = values.iter().map(|&value| self.encode(value)).collect();
        let shuffle =
            |emitter: &mut Emitter, word| emitter.op(OpKind::Gpu(GpuOp::Shuffle(mode)), &[word, lane], Scalar::I32);
        let mut moved = Vec::new();
        for word in self.int_words(&stored) {
            let int = self.elem(word);
            moved.push(if int == Scalar::I64 {
                let halves: Vec<Value> = self.elements(&[word], Scalar::I32);
                let halves = [shuffle(self, halves[0]), shuffle(self, halves[1])];
                let halves = self.pack(&halves);
                self.op(OpKind::Cast(CastOp::Bitcast), &[halves], int)
            } else {
                let widened = self.resize(word, Scalar::I32, false);
                let theirs = shuffle(self, widened);
                self.resize(theirs, int, false)
            });
        }
        self.decode_all(&moved, elem)
    }
}
