//! Block accesses as copies between a tile and a strided view of a `memref`.

use kernelc_ir::{OpData, OpKind, Shape, Value};

use crate::emit::{Val, list, scalar_type, value_type};
use crate::export::Exporter;

/// What a static list holds where an operand gives the number.
const DYNAMIC: i64 = i64::MIN;

/// An `index`, which is part of a type or an attribute where it is constant.
#[derive(Clone, Copy)]
enum Index<'c> {
    Static(i64),
    Dynamic(Val<'c>),
}

use Index::{Dynamic, Static};

impl std::fmt::Display for Index<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        if let Static(value) = self { write!(f, "{value}") } else { f.write_str("?") }
    }
}

fn strided_type(sizes: &[Index], strides: &[Index], offset: Index, elem: &str) -> String {
    let extents: String = sizes.iter().map(|size| format!("{size}x")).collect();
    format!("memref<{extents}{elem}, strided<[{}], offset: {offset}>>", list(strides))
}

impl<'c> Exporter<'c> {
    pub fn block_access(&self, op: &OpData) -> Vec<Val<'c>> {
        let (OpKind::BlockLoad { clipped, .. } | OpKind::BlockStore { clipped, .. }) = op.kind else {
            unreachable!("{:?} is no block access", op.kind)
        };
        let ty = self.f.ty(op.results.first().copied().unwrap_or(op.operands[1]));
        let (rank, elem) = (ty.shape.rank(), scalar_type(ty.elem));
        let (mut starts, mut sizes, mut strides) = (Vec::new(), Vec::new(), Vec::new());
        let mut offset = self.index_of(op.operands[0]);
        for axis in 0..rank {
            let [limit, stride, origin] = [0, 1, 2].map(|part| self.index_of(op.operands[2 + part * rank + axis]));
            let (zero, extent) = (Static(0), Static(ty.shape[axis].into()));
            let (start, end) = if clipped >> axis & 1 == 1 {
                let start = self.fold("minsi", self.fold("maxsi", self.fold("subi", zero, origin), zero), extent);
                let room = self.fold("subi", self.fold("maxsi", limit, zero), origin);
                (start, self.fold("minsi", self.fold("maxsi", room, start), extent))
            } else {
                (zero, extent)
            };
            offset = self.fold("addi", offset, self.fold("muli", self.fold("addi", origin, start), stride));
            starts.push(start);
            sizes.push(self.fold("subi", end, start));
            // A type's strides are positive.
            strides.push(if let Static(..1) = stride { Dynamic(self.materialise(stride)) } else { stride });
        }
        let is_whole = sizes
            .iter()
            .zip(ty.shape.iter())
            .all(|(size, &whole)| matches!(*size, Static(size) if size == whole.into()));
        // A part that is constant may be empty or lie outside, which the verifier refuses.
        let dynamic = |indices: Vec<Index<'c>>| -> Vec<Index> {
            let is_clipped = |axis: usize| !is_whole && clipped >> axis & 1 == 1;
            let chosen = |(axis, index)| if is_clipped(axis) { Dynamic(self.materialise(index)) } else { index };
            indices.into_iter().enumerate().map(chosen).collect()
        };
        let (sizes, offset) = (dynamic(sizes), Dynamic(self.materialise(offset)));
        let starts = if starts.iter().all(|start| matches!(start, Static(0))) { starts } else { dynamic(starts) };

        let memory = self.memory(op.operands[0]).expect("other block accesses were expanded");
        let view_type = strided_type(&sizes, &strides, offset, elem);
        let view = self.part("memref.reinterpret_cast", memory, [&[offset], &sizes, &strides], &view_type);
        let part = [&starts[..], &sizes, &vec![Static(1); rank]];
        let data = self.get(op.operands[1]);
        if op.results.is_empty() {
            let extents: String = sizes.iter().map(|size| format!("{size}x")).collect();
            let slice = format!("tensor<{extents}{elem}>");
            let data = if is_whole { data } else { self.part("tensor.extract_slice", data, part, &slice) };
            self.effect("bufferization.materialize_in_destination", &[data, view], &[("writable", "unit")]);
            return Vec::new();
        }

        let buffer_type = value_type(ty).replacen("tensor", "memref", 1);
        let buffer = self.with("memref.alloc", &[], &buffer_type, &[("operandSegmentSizes", "array<i32: 0, 0>")]);
        let destination = if is_whole {
            buffer
        } else {
            self.fill_into(data, buffer, &[]);
            self.part("memref.subview", buffer, part, &subview_type(ty.shape, &starts, &sizes, elem))
        };
        self.effect("memref.copy", &[view, destination], &[]);
        let promises = [("restrict", "unit"), ("writable", "unit")];
        vec![self.with("bufferization.to_tensor", &[buffer], &value_type(ty), &promises)]
    }

    fn index_of(&self, value: Value) -> Index<'c> {
        match self.f.signed_constant(value).filter(|&constant| constant != DYNAMIC && !self.f.elem(value).is_ptr()) {
            Some(constant) => Static(constant),
            None => Dynamic(self.op("arith.index_cast", &[self.get(value)], "index")),
        }
    }

    fn materialise(&self, index: Index<'c>) -> Val<'c> {
        match index {
            Static(value) => self.index(value),
            Dynamic(value) => value,
        }
    }

    /// An op of `arith`, unless its result is plain without it.
    fn fold(&self, name: &str, lhs: Index<'c>, rhs: Index<'c>) -> Index<'c> {
        match (name, lhs, rhs) {
            ("addi", Static(a), Static(b)) => Static(a.wrapping_add(b)),
            ("subi", Static(a), Static(b)) => Static(a.wrapping_sub(b)),
            ("muli", Static(a), Static(b)) => Static(a.wrapping_mul(b)),
            ("minsi", Static(a), Static(b)) => Static(a.min(b)),
            ("maxsi", Static(a), Static(b)) => Static(a.max(b)),
            ("addi" | "subi", _, Static(0)) | ("muli", _, Static(1)) | ("muli", Static(0), _) => lhs,
            _ => Dynamic(self.like(&format!("arith.{name}"), &[self.materialise(lhs), self.materialise(rhs)])),
        }
    }

    /// An op that takes a part of `whole` by its offsets, sizes and strides.
    fn part(&self, name: &str, whole: Val<'c>, lists: [&[Index<'c>]; 3], result: &str) -> Val<'c> {
        let dynamic = lists.map(|indices| {
            indices
                .iter()
                .filter_map(|index| if let Dynamic(value) = *index { Some(value) } else { None })
                .collect::<Vec<_>>()
        });
        let [offsets, sizes, strides] = lists.map(|indices| {
            format!(
                "array<i64: {}>",
                list(indices.iter().map(|index| if let Static(value) = *index { value } else { DYNAMIC }))
            )
        });
        let segments = format!("array<i32: 1, {}>", list(dynamic.iter().map(Vec::len)));
        let attributes = [
            ("static_offsets", &*offsets),
            ("static_sizes", &sizes),
            ("static_strides", &strides),
            ("operandSegmentSizes", &segments),
        ];
        self.with(name, &[vec![whole], dynamic.concat()].concat(), result, &attributes)
    }
}

/// Of a part of a row-major buffer.
fn subview_type(shape: Shape, starts: &[Index], sizes: &[Index], elem: &str) -> String {
    let strides: Vec<Index> =
        (0..shape.rank()).map(|axis| Static(Shape::new(&shape[axis + 1..]).count() as i64)).collect();
    let offset = starts.iter().copied().find(|start| matches!(start, Dynamic(_))).unwrap_or(Static(0));
    strided_type(sizes, &strides, offset, elem)
}
