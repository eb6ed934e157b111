//! Random programs over integers and pointers, which log every value that they compute.

use kernelc_interp::Options;
use kernelc_ir::{Access, BinaryOp, Builder, CastOp, CompareOp, Function, OpKind, Param, Scalar, Shape, Stage, Type};
use kernelc_ir::{Value, Values};

const INTEGERS: [Scalar; 6] = [Scalar::I32, Scalar::I32, Scalar::I32, Scalar::I64, Scalar::I8, Scalar::I16];
const SHAPES: [&[u32]; 8] = [&[16], &[24], &[256], &[4, 8], &[6, 4], &[2, 16], &[8, 1], &[]];
const CONSTANTS: [i64; 14] = [0, 1, -1, 2, 3, 4, 7, 8, 16, 24, -16, 128, 1 << 30, i32::MAX as i64 - 7];
/// The divisors of the two i32 parameters, which follow the log's.
const DIVISORS: [u32; 2] = [1, 8];
const LOG_WORDS: usize = 1 << 17;

pub struct Program {
    pub function: Function,
    logged: Vec<Value>,
}

impl Program {
    /// Each decision takes the next of `choices`.
    pub fn new(choices: &[u8]) -> Program {
        let mut b = Builder::new("random", Stage::Tile);
        let log = b.param(Param { name: "log".into(), divisor: 8 }, Scalar::PTR);
        let numbers =
            DIVISORS.map(|divisor| b.param(Param { name: format!("n{divisor}").into(), divisor }, Scalar::I32));
        let mut writer = Writer { b, choices: choices.iter(), log, pool: numbers.into(), logged: Vec::new() };
        while writer.choices.len() > 0 {
            writer.statement(0);
        }
        Program { function: writer.b.finish(), logged: writer.logged }
    }

    /// Runs `function`, which is this program or one made of it. Gives each value's elements, each time it was computed.
    pub fn run(&self, function: &Function, numbers: [i32; 2], log: &mut Vec<i64>) -> Vec<(Value, Vec<i64>)> {
        log.resize(LOG_WORDS, 0);
        log[0] = 1;
        let start = log.as_mut_ptr() as u64;
        let [first, second] = [0, 1].map(|index| u64::from((numbers[index] as u32) & !(DIVISORS[index] - 1)));
        let options =
            Options { tensors: Some(vec![start..start + 8 * LOG_WORDS as u64, 0..0, 0..0]), ..Options::default() };
        // SAFETY: accesses are confined to `log`.
        unsafe { kernelc_interp::run(function, [1; 3], &[start, first, second], &options) }.unwrap();
        let (mut rest, mut entries) = (&log[1..log[0] as usize], Vec::new());
        while let [index, after @ ..] = rest {
            let value = self.logged[*index as usize];
            let (elements, later) = after.split_at(self.function.shape(value).count() as usize);
            entries.push((value, elements.to_vec()));
            rest = later;
        }
        entries
    }
}

struct Writer<'a> {
    b: Builder,
    choices: std::slice::Iter<'a, u8>,
    log: Value,
    /// The integers that are in scope.
    pool: Vec<Value>,
    logged: Vec<Value>,
}

impl Writer<'_> {
    fn below(&mut self, count: usize) -> usize {
        self.choices.next().map_or(0, |&choice| usize::from(choice) % count)
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    fn recent(&mut self) -> Value {
        let back = self.below(self.pool.len().min(3));
        self.pool[self.pool.len() - 1 - back]
    }

    /// An earlier value of this type, or a new one that is uniform or counts along an axis.
    fn of_type(&mut self, ty: Type) -> Value {
        let fits = |value: &&Value| [ty.shape, Shape::SCALAR].contains(&self.b.shape(**value));
        let earlier: Vec<Value> = self.pool.iter().filter(fits).copied().collect();
        let value = match self.below(5) {
            0 | 1 => {
                let constant = self.pick(&CONSTANTS);
                self.b.int(ty, constant)
            }
            2 if !ty.is_scalar() => {
                let axis = self.below(ty.shape.rank());
                self.b.iota_along(ty.shape, axis)
            }
            _ => self.pick(&earlier),
        };
        let value = self.b.resize(value, ty.elem, true);
        self.b.broadcast(value, ty.shape)
    }

    fn test(&mut self, value: Value) -> Value {
        use CompareOp::*;
        let (op, other) = (self.pick(&[LtS, LtS, LeS, LtU, LeU, Eq, Ne]), self.of_type(self.b.ty(value)));
        let (lhs, rhs) = self.pick(&[(value, other), (other, value)]);
        let result = self.b.compare(op, lhs, rhs);
        self.record(result);
        result
    }

    fn statement(&mut self, depth: u32) {
        use BinaryOp::*;
        let value = self.recent();
        let ty = self.b.ty(value);
        let result = match self.below(16) {
            0 | 1 => {
                let shape = Shape::new(self.pick(&SHAPES));
                let start = self.of_type(Type::new(Scalar::I32, &shape));
                let iota = if shape.is_empty() { start } else { self.b.iota_along(shape, shape.rank() - 1) };
                let iota = self.b.broadcast(iota, shape);
                self.b.add(start, iota)
            }
            2..=4 => self.arithmetic(&[Add, Add, Sub, Mul, Shl], value),
            5 | 6 => self.arithmetic(&[DivS, DivU, RemS, RemU, FloorDiv, FloorMod], value),
            7 => self.arithmetic(&[And, And, Or, Xor, ShrS, ShrU, MinS, MaxS, MinU, MaxU], value),
            8 | 9 => {
                let (elem, signed) = (self.pick(&INTEGERS), self.below(2) == 0);
                self.b.resize(value, elem, signed)
            }
            10 => {
                let (condition, other) = (self.test(value), self.of_type(ty));
                self.b.select(condition, value, other)
            }
            11 | 12 if !ty.is_scalar() => self.rearranged(value),
            13 if ty.elem.bits() >= 32 => {
                let (base, scale) = (self.b.splat(self.log, ty.shape), self.pick(&[1, 2, 12]));
                let pointers = self.b.ptr_add(base, value, scale);
                return self.record(pointers);
            }
            14 | 15 if depth < 2 => self.nested(value, depth),
            _ => {
                let (condition, signed) = (self.test(value), self.below(2) == 0);
                self.b.resize(condition, ty.elem, signed)
            }
        };
        self.define(result);
    }

    fn arithmetic(&mut self, ops: &[BinaryOp], value: Value) -> Value {
        let (op, other) = (self.pick(ops), self.of_type(self.b.ty(value)));
        let (lhs, rhs) = self.pick(&[(value, other), (value, other), (other, value)]);
        self.b.binary(op, lhs, rhs)
    }

    fn rearranged(&mut self, tile: Value) -> Value {
        let (ty, count) = (self.b.ty(tile), self.b.shape(tile).count() as u32);
        let axis = self.below(ty.shape.rank());
        match self.below(4) {
            0 if ty.shape.rank() == 2 => self.b.transpose(tile, &[1, 0]),
            1 if ty.shape[axis] == 1 && count <= 64 => self.b.broadcast(tile, ty.shape.with(axis, 4)),
            2 => {
                let start = self.below(ty.shape[axis] as usize) as u32;
                let extent = ty.shape[axis] - start - self.below((ty.shape[axis] - start) as usize) as u32;
                self.b.op(
                    OpKind::Slice { axis: axis as u8, start },
                    &[tile],
                    ty.with_shape(ty.shape.with(axis, extent)),
                )
            }
            _ => {
                let rows = self.pick(&(1..=count).filter(|&rows| count.is_multiple_of(rows)).collect::<Vec<_>>());
                self.b.reshape(tile, Shape::new(&[rows, count / rows]))
            }
        }
    }

    /// A loop that carries `value`, or a branch that replaces it.
    fn nested(&mut self, value: Value, depth: u32) -> Value {
        let (ty, scalar) = (self.b.ty(value), self.of_type(Scalar::I32.into()));
        if self.below(3) == 0 {
            let condition = self.test(scalar);
            let arms = [(); 2].map(|()| self.region(&[], value, depth));
            return self.b.emit(OpKind::If, &[condition], &[ty], &arms)[0];
        }
        let count = self.b.binary_imm(BinaryOp::And, scalar, 3);
        let body = self.region(&[Scalar::I32.into(), ty], value, depth);
        self.b.emit(OpKind::For(Default::default()), &[count, value], &[ty], &[body])[0]
    }

    /// It yields a change of its last parameter or, if it has none, of `value`.
    fn region(&mut self, types: &[Type], value: Value, depth: u32) -> kernelc_ir::Block {
        use BinaryOp::*;
        let (outer, params): (_, Values) = (self.pool.len(), self.b.open_region(types, !types.is_empty()));
        params.iter().for_each(|&param| self.define(param));
        (0..self.below(4)).for_each(|_| self.statement(depth + 1));
        let next = self.arithmetic(&[Add, Add, Sub, Mul, ShrS, RemU], params.last().copied().unwrap_or(value));
        self.pool.truncate(outer);
        self.b.close_region(&[next])
    }

    fn define(&mut self, value: Value) {
        self.pool.push(value);
        self.record(value);
    }

    /// Appends the value's number and then its elements. The log's first word is its length.
    fn record(&mut self, value: Value) {
        let (b, log) = (&mut self.b, self.log);
        let (yes, zero) = (b.bool(true), b.int(Scalar::I64, 0));
        let length = b.op(OpKind::Load(Access::default()), &[log, yes, zero], Scalar::I64);
        let (end, count) = (b.ptr_add(log, length, 8), b.shape(value).count() as u32);
        let (number, longer) =
            (b.int(Scalar::I64, self.logged.len() as i64), b.binary_imm(BinaryOp::Add, length, 1 + i64::from(count)));
        let wide = b.cast(if b.elem(value).is_ptr() { CastOp::PtrToInt } else { CastOp::Sext }, value, Scalar::I64);
        let (line, first, places) = (Shape::new(&[count]), b.ptr_add_bytes(end, 8), b.iota(count));
        let (first, elements) = (b.splat(first, line), b.reshape(wide, line));
        let places = b.ptr_add(first, places, 8);
        for (pointers, values) in [(end, number), (places, elements), (log, longer)] {
            let mask = b.splat(yes, b.shape(values));
            b.effect(OpKind::Store(Access::default()), &[pointers, values, mask]);
        }
        self.logged.push(value);
    }
}
