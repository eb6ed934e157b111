//! Appends MLIR operations by name, with types and attributes in their text form.

use std::cell::{Cell, RefCell};

use kernelc_ir::{Scalar, Shape, Type};
use melior::Context;
use melior::ir::operation::OperationBuilder;
use melior::ir::{self, Attribute, Block, BlockLike, Identifier, Location, Region, RegionLike, ValueLike};

/// A value of the module under construction. Nothing is erased from that, so it lasts as long as the module.
pub(crate) type Val<'c> = ir::Value<'c, 'c>;

fn lasting<'c>(value: impl ValueLike<'c>) -> Val<'c> {
    // SAFETY: see `Val`.
    unsafe { Val::from_raw(value.to_raw()) }
}

/// 8-bit floats are held as their bits, and pointers as indices or addresses.
pub(crate) fn scalar_type(elem: Scalar) -> &'static str {
    match elem {
        Scalar::Bool => "i1",
        Scalar::Ptr(_) => "i64",
        _ if elem.is_fp8() => "i8",
        _ => elem.name(),
    }
}

pub(crate) fn tensor_type(shape: Shape, elem: &str) -> String {
    format!("tensor<{}{elem}>", shape.iter().map(|extent| format!("{extent}x")).collect::<String>())
}

pub(crate) fn value_type(ty: Type) -> String {
    if ty.is_scalar() { scalar_type(ty.elem).into() } else { tensor_type(ty.shape, scalar_type(ty.elem)) }
}

pub(crate) fn type_of(value: Val) -> String {
    value.r#type().to_string()
}

pub(crate) fn types_of(values: &[Val]) -> Vec<String> {
    values.iter().map(|&value| type_of(value)).collect()
}

pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// A string attribute.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.bytes().map(|byte| format!("\\{byte:02x}")).collect::<String>())
}

pub(crate) struct Emitter<'c> {
    pub context: &'c Context,
    pub location: Cell<Location<'c>>,
    /// The blocks being filled, outermost first.
    open: RefCell<Vec<Block<'c>>>,
}

impl<'c> Emitter<'c> {
    pub fn new(context: &'c Context) -> Emitter<'c> {
        Emitter { context, location: Cell::new(Location::unknown(context)), open: RefCell::default() }
    }

    fn parse_type(&self, text: &str) -> ir::Type<'c> {
        ir::Type::parse(self.context, text).unwrap_or_else(|| panic!("`{text}` is a type"))
    }

    pub fn operation(
        &self,
        name: &str,
        operands: &[Val<'c>],
        results: &[String],
        attributes: &[(&str, &str)],
        regions: Vec<Region<'c>>,
    ) -> ir::Operation<'c> {
        let attribute = |&(name, text): &(&str, &str)| {
            let value = Attribute::parse(self.context, text).unwrap_or_else(|| panic!("`{text}` is an attribute"));
            (Identifier::new(self.context, name), value)
        };
        OperationBuilder::new(name, self.location.get())
            .add_operands(operands)
            .add_results(&results.iter().map(|ty| self.parse_type(ty)).collect::<Vec<_>>())
            .add_attributes(&attributes.iter().map(attribute).collect::<Vec<_>>())
            .add_regions_vec(regions)
            .build()
            .expect("no type is inferred, so building cannot fail")
    }

    /// Any operation.
    pub fn append(
        &self,
        name: &str,
        operands: &[Val<'c>],
        results: &[String],
        attributes: &[(&str, &str)],
        regions: Vec<Region<'c>>,
    ) -> Vec<Val<'c>> {
        let (operation, open) = (self.operation(name, operands, results, attributes, regions), self.open.borrow());
        let operation = open.last().expect("a region is open").append_operation(operation);
        (0..results.len()).map(|index| lasting(operation.result(index).expect("it was given this result"))).collect()
    }

    /// An operation with one result.
    pub fn with(&self, name: &str, operands: &[Val<'c>], result: &str, attributes: &[(&str, &str)]) -> Val<'c> {
        self.append(name, operands, &[result.into()], attributes, Vec::new())[0]
    }

    pub fn op(&self, name: &str, operands: &[Val<'c>], result: &str) -> Val<'c> {
        self.with(name, operands, result, &[])
    }

    /// An operation whose result is like its last operand.
    pub fn like(&self, name: &str, operands: &[Val<'c>]) -> Val<'c> {
        self.op(name, operands, &type_of(operands[operands.len() - 1]))
    }

    pub fn effect(&self, name: &str, operands: &[Val<'c>], attributes: &[(&str, &str)]) {
        self.append(name, operands, &[], attributes, Vec::new());
    }

    /// A region of one block, which ends by giving what `body` returns to `terminator`.
    pub fn region(
        &self,
        parameters: &[String],
        terminator: &str,
        body: impl FnOnce(&[Val<'c>]) -> Vec<Val<'c>>,
    ) -> Region<'c> {
        let location = self.location.get();
        let block = Block::new(&parameters.iter().map(|ty| (self.parse_type(ty), location)).collect::<Vec<_>>());
        let arguments: Vec<Val> =
            (0..parameters.len()).map(|index| lasting(block.argument(index).expect("it was given this one"))).collect();
        self.open.borrow_mut().push(block);
        let yields = body(&arguments);
        self.location.set(location);
        self.effect(terminator, &yields, &[]);
        let region = Region::new();
        region.append_block(self.open.borrow_mut().pop().expect("it was pushed"));
        region
    }

    /// `literal` is as MLIR writes one of this type.
    pub fn constant(&self, literal: impl std::fmt::Display, ty: &str) -> Val<'c> {
        self.with("arith.constant", &[], ty, &[("value", &format!("{literal} : {ty}"))])
    }

    pub fn bits(&self, elem: Scalar, bits: u64) -> Val<'c> {
        self.constant(format_args!("{:#x}", bits & elem.mask()), scalar_type(elem))
    }

    pub fn index(&self, value: impl Into<i64>) -> Val<'c> {
        self.constant(value.into(), "index")
    }

    pub fn select(&self, condition: Val<'c>, if_true: Val<'c>, if_false: Val<'c>) -> Val<'c> {
        self.like("arith.select", &[condition, if_true, if_false])
    }

    pub fn compare_ints(&self, predicate: &str, lhs: Val<'c>, rhs: Val<'c>) -> Val<'c> {
        self.compare("arith.cmpi", "eq ne slt sle sgt sge ult ule", predicate, [lhs, rhs])
    }

    pub fn compare_floats(&self, predicate: &str, lhs: Val<'c>, rhs: Val<'c>) -> Val<'c> {
        self.compare(
            "arith.cmpf",
            "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno",
            predicate,
            [lhs, rhs],
        )
    }

    fn compare(&self, name: &str, predicates: &str, predicate: &str, operands: [Val<'c>; 2]) -> Val<'c> {
        self.with(name, &operands, "i1", &[("predicate", &enumerator(predicates, predicate))])
    }

    /// What `then` gives if `condition` holds, else `otherwise`.
    pub fn when(&self, condition: Val<'c>, otherwise: &[Val<'c>], then: impl FnOnce() -> Vec<Val<'c>>) -> Vec<Val<'c>> {
        let first = self.region(&[], "scf.yield", |_| then());
        let second =
            if otherwise.is_empty() { Region::new() } else { self.region(&[], "scf.yield", |_| otherwise.to_vec()) };
        self.append("scf.if", &[condition], &types_of(otherwise), &[], vec![first, second])
    }
}

/// The attribute for one of an enumeration's cases, which are listed in order.
pub(crate) fn enumerator(cases: &str, case: &str) -> String {
    format!("{} : i64", cases.split(' ').position(|known| known == case).expect("the case is listed"))
}
