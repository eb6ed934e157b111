//! The walk over a function, and its control flow.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Deref;

use cranelift_entity::SecondaryMap;
use kernelc_ir::{Block, Diagnostic, Function, OpData, OpKind, Scalar, Value};
use melior::Context;
use melior::ir::{BlockLike, Location, Module, Operation, Region};

use crate::emit::{Emitter, Val, list, quoted, scalar_type, type_of, types_of, value_type};
use crate::pointers::Pointers;
use crate::runtime::Runtime;

pub(crate) struct Exporter<'c> {
    emitter: Emitter<'c>,
    pub f: &'c Function,
    pub pointers: Pointers,
    values: RefCell<SecondaryMap<Value, Option<Val<'c>>>>,
    /// The `memref` of each pointer parameter and `Alloc`.
    pub memories: RefCell<SecondaryMap<Value, Option<Val<'c>>>>,
    /// The grid's extents, then the program's indices.
    pub launch: RefCell<Vec<Val<'c>>>,
    /// Only a module that is to run has one.
    runtime: Option<&'c RefCell<Runtime>>,
    /// The type of each outside function that is called.
    pub imports: RefCell<BTreeMap<String, String>>,
    /// The `llvm.func`s that hold one atomic each.
    pub helpers: RefCell<BTreeMap<String, Operation<'c>>>,
    refusal: RefCell<Option<Diagnostic>>,
}

impl<'c> Deref for Exporter<'c> {
    type Target = Emitter<'c>;

    fn deref(&self) -> &Emitter<'c> {
        &self.emitter
    }
}

pub(crate) fn module<'c>(
    context: &'c Context,
    f: &'c Function,
    symbol: &str,
    runtime: Option<&'c RefCell<Runtime>>,
) -> Result<Module<'c>, Diagnostic> {
    let (emitter, pointers) = (Emitter::new(context), Pointers::of(f));
    let (values, memories, launch, imports, helpers, refusal) = Default::default();
    let exporter = Exporter { emitter, f, pointers, values, memories, launch, runtime, imports, helpers, refusal };
    let own = f.param_values().iter().map(|&param| match f.elem(param) {
        Scalar::Ptr(_) => exporter.memory_type(param),
        elem => scalar_type(elem).into(),
    });
    let parameters: Vec<String> =
        own.chain(["i32"; 6].map(String::from)).chain(runtime.map(|_| "i64".into())).collect();
    let body = exporter.region(&parameters, "func.return", |arguments| exporter.kernel(arguments));
    if let Some(refusal) = exporter.refusal.take() {
        return Err(refusal);
    }
    let (module, imports) = (Module::new(Location::unknown(context)), exporter.imports.take());
    for helper in exporter.helpers.take().into_values() {
        module.body().append_operation(helper);
    }
    for (name, ty) in &imports {
        let attributes = [("sym_name", &*quoted(name)), ("function_type", ty), ("sym_visibility", "\"private\"")];
        module.body().append_operation(exporter.operation("func.func", &[], &[], &attributes, vec![Region::new()]));
    }
    let name = quoted(&if symbol.is_empty() || imports.contains_key(symbol) {
        format!("{symbol}_kernel")
    } else {
        symbol.into()
    });
    let attributes = [("sym_name", &*name), ("function_type", &format!("({}) -> ()", list(&parameters)))];
    module.body().append_operation(exporter.operation("func.func", &[], &[], &attributes, vec![body]));
    Ok(module)
}

impl<'c> Exporter<'c> {
    pub fn get(&self, value: Value) -> Val<'c> {
        self.values.borrow()[value].expect("a value is exported before its uses")
    }

    pub fn get_all(&self, values: &[Value]) -> Vec<Val<'c>> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    fn bind(&self, values: &[Value], exported: &[Val<'c>]) {
        values.iter().zip(exported).for_each(|(&value, &exported)| self.values.borrow_mut()[value] = Some(exported));
    }

    /// Records that `op` cannot be exported, and gives a stand-in of this type so that the walk can go on.
    pub fn refuse(&self, op: &OpData, what: &str, ty: &str) -> Val<'c> {
        self.refusal
            .borrow_mut()
            .get_or_insert_with(|| self.f.diagnostic(op.loc, format!("{what} cannot be exported to MLIR")));
        self.op("builtin.unrealized_conversion_cast", &[], ty)
    }

    fn kernel(&self, arguments: &[Val<'c>]) -> Vec<Val<'c>> {
        let (f, (own, launch)) = (self.f, arguments.split_at(self.f.params.len()));
        self.launch.replace(launch.to_vec());
        let argument = |(&param, &value)| if f.elem(param).is_ptr() { self.start_of(param, value) } else { value };
        let own: Vec<Val> = f.param_values().iter().zip(own).map(argument).collect();
        for op in f.ops_within(f.body) {
            if let OpKind::Alloc { bytes } = f[op].kind {
                self.bind(&f[op].results, &[self.allocate(f[op].results[0], bytes)]);
            }
        }
        self.block(f.body, &own)
    }

    /// Appends the ops of `block`, and gives its yields.
    pub fn block(&self, block: Block, arguments: &[Val<'c>]) -> Vec<Val<'c>> {
        let block = &self.f[block];
        self.bind(&block.params, arguments);
        for op in block.ops.iter().map(|&op| &self.f[op]) {
            let place = &self.f[op.loc];
            self.location.set(Location::new(self.context, &place.file, place.line as usize, place.column as usize + 1));
            self.bind(&op.results, &self.export(op));
        }
        self.get_all(&block.yields)
    }

    fn export(&self, op: &OpData) -> Vec<Val<'c>> {
        use OpKind::*;
        let operands = self.get_all(&op.operands);
        let results: Vec<String> = op.results.iter().map(|&result| value_type(self.f.ty(result))).collect();
        let region = |index: usize, parameters: &[Val]| {
            self.region(&types_of(parameters), "scf.yield", |arguments| self.block(op.regions[index], arguments))
        };
        match op.kind {
            Const(bits) => vec![self.bits(self.f.elem(op.results[0]), bits)],
            NumPrograms(axis) => vec![self.launch.borrow()[usize::from(axis)]],
            ProgramId(axis) => vec![self.launch.borrow()[3 + usize::from(axis)]],
            Hint { .. } => operands,
            Alloc { .. } => self.get_all(&op.results),
            // A program is sequential.
            Barrier | Assume => Vec::new(),
            If => self.append("scf.if", &operands, &results, &[], vec![region(0, &[]), region(1, &[])]),
            For(_) => {
                let [zero, one] = [0, 1].map(|value| self.constant(value, &type_of(operands[0])));
                let bounds = [&[zero, operands[0], one], &operands[1..]].concat();
                self.append("scf.for", &bounds, &results, &[("unsignedCmp", "unit")], vec![region(0, &operands)])
            }
            While => {
                let test = |carried: &[Val<'c>]| [&self.block(op.regions[0], carried), carried].concat();
                let regions = vec![self.region(&results, "scf.condition", test), region(1, &operands)];
                self.append("scf.while", &operands, &results, &[], regions)
            }
            Load(_) | Store(_) | Atomic { .. } | CompareExchange { .. } => self.access(op),
            BlockLoad { .. } | BlockStore { .. } => self.block_access(op),
            Assert { ref message } => self.for_elements(op, &[], |condition| {
                match self.runtime {
                    Some(runtime) => self.running_assertion(&runtime.borrow(), op, message, condition[0]),
                    None => self.effect("cf.assert", condition, &[("msg", &quoted(message))]),
                }
                Vec::new()
            }),
            Print { .. } if let Some(runtime) = self.runtime => self.for_elements(op, &[], |values| {
                self.running_print(&mut runtime.borrow_mut(), op, values);
                Vec::new()
            }),
            Print { ref prefix, .. } => self.for_elements(op, &[], |values| {
                self.effect("vector.print", &[], &[("stringLiteral", &quoted(prefix))]);
                values.iter().for_each(|&value| self.effect("vector.print", &[value], &[]));
                Vec::new()
            }),
            InlineAsm { .. } => {
                self.refuse(op, "inline PTX", "i1");
                results.iter().map(|ty| self.refuse(op, "inline PTX", ty)).collect()
            }
            ref kind if kind.is_elementwise() => vec![self.map(op, |scalars| self.scalar(op, scalars))],
            _ => self.on_tiles(op, &operands),
        }
    }
}
