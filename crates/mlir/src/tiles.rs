//! Tiles as tensors: `linalg` for what is parallel, `scf` loops for what has an order or an effect.

use kernelc_ir::{BinaryOp, CastOp, OpData, OpKind, Scalar, Shape, Type, Value, float};

use crate::emit::{Val, list, scalar_type, tensor_type, type_of, types_of, value_type};
use crate::export::Exporter;

fn affine_map(rank: usize, results: impl IntoIterator<Item = String>) -> String {
    format!("affine_map<({}) -> ({})>", list(dimensions(0..rank)), list(results))
}

fn dimensions(axes: impl IntoIterator<Item = usize>) -> impl Iterator<Item = String> {
    axes.into_iter().map(|axis| format!("d{axis}"))
}

fn identity(rank: usize) -> String {
    affine_map(rank, dimensions(0..rank))
}

fn iterators(parallel: usize, reductions: usize) -> String {
    let kinds = [vec!["parallel"; parallel], vec!["reduction"; reductions]].concat();
    format!("[{}]", list(kinds.iter().map(|kind| format!("#linalg.iterator_type<{kind}>"))))
}

fn segments(inputs: usize, outputs: usize) -> String {
    format!("array<i32: {inputs}, {outputs}>")
}

fn replaced<'c>(indices: &[Val<'c>], axis: usize, index: Val<'c>) -> Vec<Val<'c>> {
    [&indices[..axis], &[index], &indices[axis + 1..]].concat()
}

impl<'c> Exporter<'c> {
    fn empty(&self, shape: Shape, elem: Scalar) -> Val<'c> {
        self.op("tensor.empty", &[], &tensor_type(shape, scalar_type(elem)))
    }

    fn fill(&self, scalar: Val<'c>, shape: Shape, elem: Scalar) -> Val<'c> {
        let output = self.empty(shape, elem);
        self.fill_into(scalar, output, &[type_of(output)])[0]
    }

    /// `results` is the type of `output` if that is a tensor, and empty for a `memref`.
    pub fn fill_into(&self, scalar: Val<'c>, output: Val<'c>, results: &[String]) -> Vec<Val<'c>> {
        let body = self.region(&types_of(&[scalar; 2]), "linalg.yield", |scalars| vec![scalars[0]]);
        self.append("linalg.fill", &[scalar, output], results, &[("operandSegmentSizes", &segments(1, 1))], vec![body])
    }

    /// The element of an exported `value`. A scalar is its own element, everywhere.
    fn extract(&self, value: Value, indices: &[Val<'c>]) -> Val<'c> {
        match self.f.uniform(value) {
            Some(scalar) => self.get(scalar),
            None => self.extract_from(self.get(value), self.f.elem(value), indices),
        }
    }

    fn extract_from(&self, tensor: Val<'c>, elem: Scalar, indices: &[Val<'c>]) -> Val<'c> {
        self.op("tensor.extract", &[&[tensor], indices].concat(), scalar_type(elem))
    }

    fn insert_all(&self, elements: &[Val<'c>], tensors: &[Val<'c>], indices: &[Val<'c>]) -> Vec<Val<'c>> {
        let insert =
            |(&element, &tensor)| self.op("tensor.insert", &[&[element, tensor], indices].concat(), &type_of(tensor));
        elements.iter().zip(tensors).map(insert).collect()
    }

    /// A tensor whose elements `body` computes from those of `inputs`, each read through an indexing map.
    fn generic(
        &self,
        shape: Shape,
        elem: Scalar,
        inputs: &[(Value, String)],
        body: impl FnOnce(&[Val<'c>]) -> Val<'c>,
    ) -> Val<'c> {
        let output = self.empty(shape, elem);
        let operands: Vec<Val> = inputs.iter().map(|(input, _)| self.get(*input)).chain([output]).collect();
        let elems = inputs.iter().map(|(input, _)| self.f.elem(*input)).chain([elem]);
        let parameters: Vec<String> = elems.map(|elem| scalar_type(elem).into()).collect();
        let maps = format!("[{}]", list(inputs.iter().map(|(_, map)| map.clone()).chain([identity(shape.rank())])));
        let attributes = [
            ("indexing_maps", &*maps),
            ("iterator_types", &iterators(shape.rank(), 0)),
            ("operandSegmentSizes", &segments(inputs.len(), 1)),
        ];
        let body = self.region(&parameters, "linalg.yield", |elements| vec![body(elements)]);
        self.append("linalg.generic", &operands, &[type_of(output)], &attributes, vec![body])[0]
    }

    /// A tensor whose elements `body` computes from their indices.
    fn generate(&self, shape: Shape, elem: Scalar, body: impl FnOnce(&[Val<'c>]) -> Val<'c>) -> Val<'c> {
        let index = |axis| self.with("linalg.index", &[], "index", &[("dim", &format!("{axis} : i64"))]);
        self.generic(shape, elem, &[], |_| body(&(0..shape.rank()).map(index).collect::<Vec<_>>()))
    }

    /// The result of `op`, each of whose elements `body` computes from the same elements of the operands.
    pub fn map(&self, op: &OpData, body: impl FnOnce(&[Val<'c>]) -> Val<'c>) -> Val<'c> {
        let ty = self.f.ty(op.results[0]);
        if ty.is_scalar() {
            return body(&self.get_all(&op.operands));
        }
        let varying = op.operands.iter().filter(|&&operand| self.f.uniform(operand).is_none());
        let inputs: Vec<_> = varying.map(|&operand| (operand, identity(ty.shape.rank()))).collect();
        self.generic(ty.shape, ty.elem, &inputs, |elements| {
            let mut elements = elements.iter().copied();
            let element = |&operand| self.f.uniform(operand).map(|scalar| self.get(scalar)).or_else(|| elements.next());
            body(&op.operands.iter().filter_map(element).collect::<Vec<_>>())
        })
    }

    /// Nested loops over `extents`, in row-major order. `body` takes the indices and the carried values.
    fn loops(
        &self,
        extents: &[u32],
        indices: &[Val<'c>],
        carried: &[Val<'c>],
        body: &impl Fn(&[Val<'c>], &[Val<'c>]) -> Vec<Val<'c>>,
    ) -> Vec<Val<'c>> {
        let Some((&extent, inner)) = extents.split_first() else { return body(indices, carried) };
        let operands = [&[0, extent, 1].map(|bound| self.index(bound)), carried].concat();
        let region = self.region(&types_of(&operands[2..]), "scf.yield", |arguments| {
            self.loops(inner, &[indices, &arguments[..1]].concat(), &arguments[1..], body)
        });
        self.append("scf.for", &operands, &types_of(carried), &[], vec![region])
    }

    /// Runs `body` on each element of the operands in turn, and gathers what it gives into tiles like `results`.
    pub fn for_elements(
        &self,
        op: &OpData,
        results: &[Value],
        body: impl Fn(&[Val<'c>]) -> Vec<Val<'c>>,
    ) -> Vec<Val<'c>> {
        let shape = op.operands.first().map_or(Shape::SCALAR, |&first| self.f.shape(first));
        if shape.is_empty() {
            return body(&self.get_all(&op.operands));
        }
        let outputs: Vec<Val> = results.iter().map(|&result| self.empty(shape, self.f.elem(result))).collect();
        self.loops(&shape, &[], &outputs, &|indices, outputs| {
            let elements: Vec<Val> = op.operands.iter().map(|&operand| self.extract(operand, indices)).collect();
            self.insert_all(&body(&elements), outputs, indices)
        })
    }

    /// The ops that move or combine elements.
    pub fn on_tiles(&self, op: &OpData, operands: &[Val<'c>]) -> Vec<Val<'c>> {
        let Type { elem, shape } = self.f.ty(op.results[0]);
        let source = op.operands.first().map_or(Shape::SCALAR, |&first| self.f.shape(first));
        let read = |map: String| self.generic(shape, elem, &[(op.operands[0], map)], |elements| elements[0]);
        let along = |operand: usize, indices: &[Val<'c>], axis: u8, index| {
            self.extract(op.operands[operand], &replaced(indices, axis.into(), index))
        };
        vec![match op.kind {
            OpKind::Reduce { axis } => return self.reduce(op, axis.into()),
            OpKind::Scan { axis, reverse } => return self.scan(op, axis.into(), reverse),
            OpKind::Dot { .. } => self.dot(op),
            OpKind::Iota => self.generate(shape, elem, |indices| self.op("arith.index_cast", indices, "i32")),
            OpKind::Splat | OpKind::Reshape if source.is_empty() => self.fill(operands[0], shape, elem),
            OpKind::Reshape if shape.is_empty() => self.extract(op.operands[0], &vec![self.index(0); source.rank()]),
            OpKind::Reshape => self.reshape(operands[0], source, Type { elem, shape }),
            OpKind::Broadcast => {
                let index = |axis: usize| if source[axis] == shape[axis] { format!("d{axis}") } else { "0".into() };
                read(affine_map(shape.rank(), (0..shape.rank()).map(index)))
            }
            OpKind::Transpose { order } => {
                let inverse = (0..order.rank() as u32).filter_map(|axis| order.iter().position(|&from| from == axis));
                read(affine_map(shape.rank(), dimensions(inverse)))
            }
            OpKind::Slice { axis, start } => self.slice(op.operands[0], axis.into(), start, shape),
            OpKind::Concat { axis } => self.generate(shape, elem, |indices| {
                let (index, border) = (indices[usize::from(axis)], self.index(source[usize::from(axis)]));
                let (early, zero) = (self.compare_ints("ult", index, border), self.index(0));
                let first = along(0, indices, axis, self.select(early, index, zero));
                let second =
                    along(1, indices, axis, self.select(early, zero, self.like("arith.subi", &[index, border])));
                self.select(early, first, second)
            }),
            OpKind::Gather { axis } => self.generate(shape, elem, |indices| {
                let index = self.op("arith.index_cast", &[self.extract(op.operands[1], indices)], "index");
                let inside = self.compare_ints("ult", index, self.index(source[usize::from(axis)]));
                self.select(
                    inside,
                    along(0, indices, axis, self.select(inside, index, self.index(0))),
                    self.bits(elem, 0),
                )
            }),
            _ => self.refuse(op, op.kind.name().as_ref(), &value_type(Type { elem, shape })),
        }]
    }

    fn slice(&self, tile: Value, axis: usize, start: u32, shape: Shape) -> Val<'c> {
        self.generate(shape, self.f.elem(tile), |indices| {
            self.extract(tile, &replaced(indices, axis, self.like("arith.addi", &[indices[axis], self.index(start)])))
        })
    }

    /// By way of one axis.
    fn reshape(&self, mut tensor: Val<'c>, from: Shape, to: Type) -> Val<'c> {
        let all = |shape: Shape| format!("[[{}]]", list(0..shape.rank()));
        if from.rank() > 1 {
            let flat = value_type(Type::new(to.elem, &[from.count() as u32]));
            tensor = self.with("tensor.collapse_shape", &[tensor], &flat, &[("reassociation", &all(from))]);
        }
        if to.shape.rank() > 1 {
            let extents = format!("array<i64: {}>", list(to.shape.iter()));
            let attributes = [("reassociation", &*all(to.shape)), ("static_output_shape", &extents)];
            tensor = self.with("tensor.expand_shape", &[tensor], &value_type(to), &attributes);
        }
        tensor
    }

    /// The bits of the value that a reduction can start from, where it is one op that has such a value.
    fn neutral_element(&self, op: &OpData) -> Option<u64> {
        use BinaryOp::*;
        let region = &self.f[op.regions[0]];
        let (&[result], &[left, right]) = (&region.yields[..], &region.params[..]) else { return None };
        let step = self
            .f
            .producer(result)
            .filter(|step| step.operands[..] == [left, right] || step.operands[..] == [right, left])?;
        let (OpKind::Binary(combine), elem) = (&step.kind, self.f.elem(result)) else { return None };
        Some(match combine {
            Add | Or | Xor | MaxU => 0,
            And | MinU => elem.mask(),
            MinS => elem.mask() >> 1,
            MaxS => !(elem.mask() >> 1),
            FAdd => float::encode(elem, -0.0),
            FMin | FMax => float::encode(elem, f64::NAN),
            FMinNan => float::encode(elem, f64::INFINITY),
            FMaxNan => float::encode(elem, f64::NEG_INFINITY),
            _ => return None,
        })
    }

    fn reduce(&self, op: &OpData, axis: usize) -> Vec<Val<'c>> {
        let (shape, count) = (self.f.shape(op.operands[0]), op.operands.len());
        let (elems, rest): (Vec<Scalar>, _) =
            (op.operands.iter().map(|&tile| self.f.elem(tile)).collect(), shape.without(axis));
        let first = |(&tile, &elem)| {
            self.generate(rest, elem, |indices| {
                self.extract(tile, &[&indices[..axis], &[self.index(0)], &indices[axis..]].concat())
            })
        };
        // A user's function has no neutral element, so the first slice starts it.
        let (inputs, mut results): (Vec<Val>, Vec<Val>) = match self.neutral_element(op) {
            Some(bits) => (self.get_all(&op.operands), vec![self.fill(self.bits(elems[0], bits), rest, elems[0])]),
            None => {
                let later = op.operands.iter().filter(|_| shape[axis] > 1);
                let later = later.map(|&tile| self.slice(tile, axis, 1, shape.with(axis, shape[axis] - 1)));
                (later.collect(), op.operands.iter().zip(&elems).map(first).collect())
            }
        };
        if !inputs.is_empty() {
            let parameters: Vec<String> = elems.repeat(2).into_iter().map(|elem| scalar_type(elem).into()).collect();
            let combine =
                |scalars: &[Val<'c>]| self.block(op.regions[0], &[&scalars[count..], &scalars[..count]].concat());
            let (body, operands) =
                (self.region(&parameters, "linalg.yield", combine), [inputs, results.clone()].concat());
            let attributes = [("dimensions", &*format!("array<i64: {axis}>"))];
            results = self.append("linalg.reduce", &operands, &types_of(&results), &attributes, vec![body]);
        }
        let finish = |(tensor, elem)| if rest.is_empty() { self.extract_from(tensor, elem, &[]) } else { tensor };
        results.into_iter().zip(elems).map(finish).collect()
    }

    fn scan(&self, op: &OpData, axis: usize, reverse: bool) -> Vec<Val<'c>> {
        let shape = self.f.shape(op.operands[0]);
        self.loops(&shape.with(axis, shape[axis] - 1), &[], &self.get_all(&op.operands), &|indices, tiles| {
            let [earlier, here] = [0, 1].map(|step: i64| {
                let index = match reverse {
                    true => self.like("arith.subi", &[self.index(i64::from(shape[axis]) - 1 - step), indices[axis]]),
                    false => self.like("arith.addi", &[self.index(step), indices[axis]]),
                };
                replaced(indices, axis, index)
            });
            let mut scalars = Vec::new();
            for at in [&earlier, &here] {
                scalars.extend(
                    tiles.iter().zip(&op.operands).map(|(&tile, &like)| self.extract_from(tile, self.f.elem(like), at)),
                );
            }
            self.insert_all(&self.block(op.regions[0], &scalars), tiles, &here)
        })
    }

    fn dot(&self, op: &OpData) -> Val<'c> {
        let (elems, rank) =
            ([0, 1, 2].map(|index| self.f.elem(op.operands[index])), self.f.shape(op.results[0]).rank());
        let (batch, [m, n, k]) = (rank - 2, [rank - 2, rank - 1, rank]);
        let map = |last: [usize; 2]| affine_map(rank + 1, dimensions((0..batch).chain(last)));
        let (maps, kinds, counts) =
            (format!("[{}]", list([[m, k], [k, n], [m, n]].map(map))), iterators(rank, 1), segments(2, 1));
        let attributes = [("indexing_maps", &*maps), ("operandSegmentSizes", &counts), ("iterator_types", &kinds)];
        let (name, attributes) = match batch {
            0 => ("linalg.matmul", &attributes[..2]),
            1 => ("linalg.batch_matmul", &attributes[..2]),
            _ => ("linalg.generic", &attributes[..]),
        };
        let (widen, multiply, add) = if elems[2].is_float() {
            (CastOp::Float, "arith.mulf", "arith.addf")
        } else {
            (CastOp::Sext, "arith.muli", "arith.addi")
        };
        let body = self.region(&elems.map(|elem| scalar_type(elem).into()), "linalg.yield", |scalars| {
            let factors = [0, 1].map(|index| self.cast(widen, scalars[index], elems[index], elems[2]));
            vec![self.like(add, &[scalars[2], self.like(multiply, &factors)])]
        });
        self.append(name, &self.get_all(&op.operands), &[value_type(self.f.ty(op.results[0]))], attributes, vec![body])
            [0]
    }
}
