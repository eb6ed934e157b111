//! Writes random kernels whose results the IR defines exactly.
//!
//! A kernel is a list of statements. Each takes values from a pool, converting or loading what the pool lacks, and adds
//! its results to it; whatever nothing uses is stored. Three rules keep the results independent of the target:
//!
//! - Floats that are summed in the target's own order are small integers, so that every sum is exact.
//! - The sign of a NaN, or of a zero that a target may choose, is removed before any op that would show it.
//! - Each store has its own tensor, in which no two elements or programs share an address.

mod access;
mod combine;
mod control;
mod dot;
mod elementwise;
mod emit;
mod hints;
mod pool;
mod rearrange;
mod sweep;
mod view;

use fastrand::Rng;
use kernelc_ir::{BinaryOp, Builder, Def, Function, Loc, Location, Op, OpKind, Param, Scalar, Shape, Stage, Value};
use kernelc_passes::gpu::transformations;
use rustc_hash::FxHashSet;

use crate::case::{Argument, Case, Contents, Launch, Tensor};
use pool::Datum;
use view::Dimension;

const MAX_ELEMENTS: u64 = 1 << 14;
/// The length of the first argument, from which the shrinker loads.
pub const NOISE_ELEMENTS: u32 = 1021;
const MAX_RANK: usize = 4;
const MAX_DEPTH: usize = 2;
const RANKS: [usize; 12] = [0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4];
const DRAFTS: usize = 10;
/// Of all a case's tensors together. Scattered indices along several axes can span far more than a machine has.
const MAX_BYTES: u64 = 1 << 28;
/// The share of cases that are little but loops over dots, where the GPU's schedules are most intricate.
const MATMUL_PERCENT: u8 = 3;
/// The share that work on one long row each, as a softmax or a norm does.
const ROW_PERCENT: u8 = 2;

/// What the shrinker may do to an op. It is kept as the column of the op's location, whose line is the statement.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It helps to keep the kernel well defined.
    Support,
    /// Any small values can stand for its results.
    Data,
    /// It can go.
    Output,
}

impl Role {
    pub fn of(function: &Function, op: Op) -> Role {
        [Role::Support, Role::Data, Role::Output][function[function[op].loc].column as usize]
    }
}

/// An i32 scalar that takes values from 0 to below `count`: a program id or a loop's index.
#[derive(Clone, Copy)]
struct Counter {
    value: Value,
    count: u32,
}

type Statement = fn(&mut Generator);

/// With their weights.
const STATEMENTS: [(Statement, usize); 17] = [
    (Generator::load_statement, 2),
    (Generator::store_statement, 1),
    (Generator::elementwise, 7),
    (Generator::rearrange, 4),
    (Generator::reduce, 3),
    (Generator::normalize, 1),
    (Generator::scan, 3),
    (Generator::dot_statement, 2),
    (Generator::dot_loop, 1),
    (Generator::counted_loop, 2),
    (Generator::sweep, 1),
    (Generator::while_loop, 1),
    (Generator::branch, 2),
    (Generator::atomic, 2),
    (Generator::update_in_place, 1),
    (Generator::store_and_reload, 1),
    (Generator::assertion, 1),
];

struct Generator {
    b: Builder,
    rng: Rng,
    arguments: Vec<Argument>,
    roles: Vec<(Op, Loc)>,
    line: u32,
    /// Each case uses only some statements, types and extents, so that those meet each other often.
    statements: Vec<Statement>,
    elems: Vec<Scalar>,
    extents: Vec<u32>,
    max_elements: u64,
    /// Whether sizes, strides and addresses are aligned as in a benchmark, which is what fast paths look for.
    tidy: bool,
    matmuls: bool,
    /// Whether a loop has the tiles for which two warpgroups overlap their dots.
    overlaps: bool,
    /// Whether loops hold nothing but their loads and a product or a sum, and run equally often in all programs.
    bare: bool,
    rows: bool,
    /// The rank of most new tiles.
    rank: usize,
    /// Whether the kernel makes many promises about its values.
    promises: bool,
    /// The share of offsets and limits, and that of all other numbers, that come from memory.
    loaded_percents: [u8; 2],
    /// Whether accesses are nearly always spelled in the usual ways.
    textbook: bool,
    /// Whether they always are, with aligned sizes, since some schedules need that of every load at once.
    flawless: bool,
    /// The type of most indices.
    index: Scalar,
    dimensions: Vec<Dimension>,
    programs: Vec<Counter>,
    loops: Vec<Counter>,
    depth: usize,
    pool: Vec<Datum>,
    used: FxHashSet<Value>,
}

/// Which cases to write.
#[derive(Clone, Copy, PartialEq)]
pub enum Mix {
    /// Mostly small kernels, since compiling is what takes the time.
    Quick,
    Large,
    /// Kernels that are mostly loops over dots.
    Matmuls,
    /// Kernels that work on long rows.
    Rows,
}

/// The seed decides a case's types, extents, style and last statement. Several drafts then fill in the rest, until one
/// is small enough, so that asking for a small case does not change what it is about.
pub fn generate(seed: u64, mix: Mix) -> Case {
    let mut drafts = Rng::with_seed(seed).fork();
    let budget = match drafts.u8(..100) {
        _ if mix != Mix::Quick => usize::MAX,
        0..75 => 70,
        75..94 => 150,
        _ => usize::MAX,
    };
    let mut smallest: Option<(usize, Case)> = None;
    let next_draft = || {
        let mut g = Generator::new(Rng::with_seed(seed));
        let is_free = matches!(mix, Mix::Quick | Mix::Large);
        if mix == Mix::Matmuls || is_free && g.chance(MATMUL_PERCENT) {
            g.focus_on_matmuls();
        } else if mix == Mix::Rows || g.chance(ROW_PERCENT) {
            g.focus_on_rows();
        }
        let last = g.statement();
        g.rng = drafts.fork();
        // The schedules that matter need large tiles and several dots.
        (g.matmuls, draft(g, last))
    };
    for (is_exempt, case) in
        std::iter::repeat_with(next_draft).filter(|(_, case)| bytes(case) <= MAX_BYTES).take(DRAFTS)
    {
        let size = size(&case.function);
        if size <= budget || is_exempt {
            return case;
        }
        smallest = smallest.filter(|(least, _)| *least <= size).or(Some((size, case)));
    }
    smallest.expect("there has been a draft").1
}

/// In ops, of which a dot takes as long to compile as many.
fn size(f: &Function) -> usize {
    f.ops_within(f.body).into_iter().map(|op| if let OpKind::Dot { .. } = f[op].kind { 100 } else { 1 }).sum()
}

fn bytes(case: &Case) -> u64 {
    let bytes = |argument: &Argument| match argument {
        Argument::Tensor(tensor) => tensor.len as u64 * u64::from(tensor.elem.bytes()),
        Argument::Scalar(_) => 0,
    };
    case.arguments.iter().map(bytes).sum()
}

fn draft(mut g: Generator, last: Statement) -> Case {
    let noise = g.tensor(Scalar::I8, NOISE_ELEMENTS as usize, Contents::Within(1));
    g.argument(Argument::Tensor(Tensor { misalignment: 0, ..noise }), Scalar::PTR);
    let grid: [u32; 3] = g.pick(&[
        [1, 1, 1],
        [1, 1, 1],
        [2, 1, 1],
        [3, 1, 1],
        [5, 1, 1],
        [2, 3, 1],
        [1, 2, 1],
        [2, 1, 2],
        [4, 1, 1],
        [6, 1, 1],
        [3, 3, 1],
        [7, 1, 1],
    ]);
    for (axis, &count) in grid.iter().enumerate().filter(|&(axis, &count)| count > 1 || axis == 0) {
        let value = g.op(OpKind::ProgramId(axis as u8), &[], Scalar::I32);
        if count > 2 && count.is_multiple_of(2) {
            // The row and column of a tile, from one id.
            let width = g.given(Scalar::I32, 2);
            let [row, column] = [BinaryOp::DivS, BinaryOp::RemS].map(|op| g.binary(op, value, width));
            g.programs.extend([Counter { value: row, count: count / 2 }, Counter { value: column, count: 2 }]);
        } else {
            g.programs.push(Counter { value, count });
        }
    }
    let length = match (g.matmuls, g.rows) {
        (true, _) => g.pick(&[1, 1, 1, 1, 1, 1, 2, 3]),
        (_, true) => g.pick(&[1, 2, 3]),
        _ => g.pick(&[1, 1, 2, 2, 2, 3, 3, 4, 6, 10]),
    };
    if g.rows && g.max_elements > MAX_ELEMENTS {
        g.widened_row();
    }
    g.statements(length - 1);
    g.write(last);
    g.store_unused(0);

    let largest = g.b.ops_within(g.b.body).iter().flat_map(|&op| &g.b[op].results).map(|&v| g.b.shape(v).count()).max();
    let enough = (largest.unwrap_or(1) as u32).div_ceil(32 * 128).next_power_of_two();
    let tuned = g.matmuls && g.textbook;
    let warps = g.pick(match (tuned, g.matmuls) {
        (true, _) if g.overlaps => &[4, 8, 8],
        (true, _) => &[4, 4, 4, 4, 8, 8, 16],
        (_, true) => &[2, 4, 4, 4, 4, 8, 8, 16],
        _ => &[1, 1, 2, 4, 4, 4, 4, 8, 8, 16, 32],
    });
    let (warps, stages) = (warps.max(enough), g.rng.u32(1 + u32::from(tuned)..=5));
    // Rings that fill a multiprocessor's shared memory are what gets a relay.
    let stages = if tuned && g.chance(if g.flawless { 60 } else { 20 }) { g.pick(&[8, 16, 16]) } else { stages };
    let mut disabled = Vec::from_iter(g.chance(15).then(|| g.pick(transformations()).0.to_owned()));
    // Otherwise nearly every small kernel would run on one warp, and few would test values that many warps hold.
    disabled.extend(g.chance(70).then(|| "warp-programs".to_owned()));
    let mut function = g.b.finish();
    g.roles.into_iter().for_each(|(op, loc)| function[op].loc = loc);
    Case { function, launch: Launch { grid, warps, stages, disabled }, arguments: g.arguments }
}

impl Generator {
    fn new(mut rng: Rng) -> Generator {
        use Scalar::*;
        const ELEMS: [Scalar; 20] = [
            F32, F32, F32, F32, I32, I32, I32, F16, F16, BF16, I64, I16, I8, F64, Bool, F8E4M3, F8E5M2, F8E4M3Fnuz,
            F8E5M2Fnuz, F8E4M3B15,
        ];
        const ODD: [u32; 18] = [1, 2, 3, 5, 6, 7, 12, 17, 24, 31, 33, 48, 65, 96, 100, 192, 741, 1000];
        let (tidy, odd_share) = (rng.bool(), [0, 0, 3, 8][rng.usize(..4)]);
        let mut statements = vec![STATEMENTS[2].0];
        for (statement, weight) in STATEMENTS {
            statements.extend(std::iter::repeat_n(statement, if rng.u8(..5) < 3 { weight } else { 0 }));
        }
        let extent = |rng: &mut Rng| match rng.u8(..10) {
            share if share < odd_share => ODD[rng.usize(..ODD.len())],
            9 => 1 << rng.u8(..13),
            _ => 1 << rng.u8(1..8),
        };
        Generator {
            b: Builder::new("fuzz", Stage::Tile),
            arguments: Vec::new(),
            roles: Vec::new(),
            line: 0,
            statements,
            elems: (0..rng.u8(1..=4)).map(|_| ELEMS[rng.usize(..ELEMS.len())]).collect(),
            extents: (0..rng.u8(2..=4)).map(|_| extent(&mut rng)).collect(),
            max_elements: [64, 256, 256, 1024, 1024, 2048, 4096, 4096, 8192][rng.usize(..9)],
            tidy,
            matmuls: false,
            overlaps: false,
            bare: false,
            flawless: false,
            rows: false,
            loaded_percents: [[0, 0], [50, 0], [50, 40]][rng.usize(..16).saturating_sub(13)],
            rank: RANKS[rng.usize(..RANKS.len())],
            promises: rng.u8(..4) == 0,
            textbook: tidy && rng.u8(..3) == 0,
            index: if rng.u8(..8) == 0 { I64 } else { I32 },
            dimensions: Vec::new(),
            programs: Vec::new(),
            loops: Vec::new(),
            depth: 0,
            pool: Vec::new(),
            used: FxHashSet::default(),
            rng,
        }
    }

    fn focus_on_matmuls(&mut self) {
        (self.matmuls, self.tidy, self.max_elements) = (true, self.chance(80), 8192);
        self.textbook = self.tidy && self.chance(80);
        self.loaded_percents = self.pick(&[[0, 0], [0, 0], [0, 0], [0, 0], [50, 0], [50, 0], [50, 40]]);
        self.flawless = self.textbook && self.chance(40);
        self.bare = self.textbook && self.chance(35);
        self.statements = vec![Generator::dot_loop; 8];
        self.statements.extend([Generator::counted_loop as Statement; 2]);
        self.statements.extend([
            Generator::branch,
            Generator::dot_statement,
            Generator::elementwise,
            Generator::reduce,
        ]);
    }

    fn focus_on_rows(&mut self) {
        if self.chance(25) {
            return self.focus_on_sums();
        }
        if self.rng.bool() {
            self.elems = vec![self.pick(&[Scalar::F16, Scalar::BF16, Scalar::I16, Scalar::I8])];
        }
        self.extents = vec![self.pick(&[512, 1024, 1024, 2048, 4096, 4096, 5000, 8192, 16384, 32768, 32768, 60000])];
        self.rank = 1;
        (self.rows, self.max_elements, self.textbook) = (true, self.extents[0].into(), self.chance(70));
        self.statements = vec![Generator::normalize; 3];
        self.statements.extend([Generator::elementwise as Statement; 2]);
        self.statements.extend([Generator::reduce, Generator::counted_loop, Generator::update_in_place]);
    }

    /// Sums over many rows.
    fn focus_on_sums(&mut self) {
        (self.extents, self.rank, self.max_elements) = (vec![8, 16, 24, 32, 64, 128], 2, 4096);
        (self.rows, self.bare, self.tidy, self.textbook) = (true, true, self.chance(85), self.chance(70));
        self.statements = vec![Generator::counted_loop, Generator::counted_loop, Generator::elementwise];
    }

    fn statements(&mut self, count: usize) {
        for _ in 0..count {
            let statement = self.statement();
            self.write(statement);
        }
    }

    fn statement(&mut self) -> Statement {
        self.statements[self.rng.usize(..self.statements.len())]
    }

    fn write(&mut self, statement: Statement) {
        self.line += 1;
        let loc = self.location(Role::Support);
        self.b.set_loc(loc);
        statement(self);
    }

    fn location(&mut self, role: Role) -> Loc {
        self.b.intern(Location { line: self.line, column: role as u32, ..Location::default() })
    }

    /// Gives a role to the op that was built last.
    fn mark_last(&mut self, role: Role) {
        let loc = self.location(role);
        self.roles.extend(self.b[self.b.current_block()].ops.last().map(|&op| (op, loc)));
    }

    fn mark_data(&mut self, value: Value) {
        if let Def::Result(op, _) = self.b.def(value) {
            let loc = self.location(Role::Data);
            self.roles.push((op, loc));
        }
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    /// A chance of something that keeps an access off the fast paths.
    fn oddity(&mut self, percent: u8) -> bool {
        !self.flawless && self.chance(percent) && (!self.textbook || self.chance(15))
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn elem(&mut self) -> Scalar {
        self.elems[self.rng.usize(..self.elems.len())]
    }

    /// An extent that keeps a tile of `count` elements within the case's limit.
    fn extent(&mut self, count: u64) -> u32 {
        let extent = self.extents[self.rng.usize(..self.extents.len())];
        let room = (self.max_elements / count).max(1) as u32;
        if extent <= room { extent } else { 1 << room.ilog2() }
    }

    fn shape(&mut self) -> Shape {
        let mut extents: Vec<u32> = Vec::new();
        for _ in 0..if self.rows || self.chance(80) { self.rank } else { self.pick(&RANKS) } {
            let extent = self.extent(Shape::new(&extents).count());
            extents.insert(self.rng.usize(..=extents.len()), extent);
        }
        Shape::new(&extents)
    }

    fn argument(&mut self, argument: Argument, elem: Scalar) -> Value {
        self.arguments.push(argument);
        self.b.param(Param { name: format!("a{}", self.arguments.len() - 1).into(), divisor: 1 }, elem)
    }

    fn tensor(&mut self, elem: Scalar, len: usize, contents: Contents) -> Tensor {
        let misalignment = if self.tidy || self.chance(50) { 0 } else { self.rng.usize(..16) };
        Tensor { elem, len, misalignment, origin: 0, contents, seed: self.rng.u64(..1000), any_zero: false }
    }
}
