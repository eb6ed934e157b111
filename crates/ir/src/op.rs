//! The ops: their operands, meaning and effects.
//!
//! Nothing converts or broadcasts implicitly. No pure op traps or gives poison, so any of them can run on masked
//! or padded elements, or be moved out of a branch.

use serde::{Deserialize, Serialize};

use crate::{GpuOp, Shape};

/// Derives what every attribute of an op needs. The serde names are the words of the text form.
macro_rules! attributes {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        $item
    )*};
}
pub(crate) use attributes;

/// What an op does. Operands are listed in order, in parentheses.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OpKind {
    /// A scalar with these bits, zero-extended.
    Const(u64),
    /// This program's i32 index along a grid axis.
    ProgramId(u8),
    /// The i32 extent of a grid axis.
    NumPrograms(u8),

    // Elementwise: all operands and results have one shape.
    Unary(UnaryOp),
    Binary(BinaryOp),
    /// (lhs, rhs), giving bool.
    Compare(CompareOp),
    /// (value), converted to the result's element type.
    Cast(CastOp),
    /// (condition, if true, if false)
    Select,
    /// (a, b, c): a × b + c on floats, rounded once.
    Fma,
    /// (pointer, offset): adds `scale` bytes for each unit of a signed i32 or i64 offset.
    PtrAdd {
        scale: u32,
    },
    /// (arguments…): a pure function of NVIDIA's libdevice, by its name there, such as `__nv_atan2f`.
    Libdevice {
        name: Box<str>,
    },
    /// (arguments…), with any number of results: PTX that handles `pack` neighbouring elements at a time. In thread
    /// IR each operand and result is one register of the constraint string, and `pack` is 1.
    InlineAsm {
        text: Box<str>,
        constraints: Box<str>,
        pack: u32,
        pure: bool,
    },
    /// (value), unchanged, with the user's promise about it: one number per axis, or one for a scalar.
    Hint {
        kind: HintKind,
        values: Shape,
    },

    // Shapes.
    /// The rank-1 i32 tile 0, 1, 2, …
    Iota,
    /// (scalar), in every element.
    Splat,
    /// (tile), repeated along its axes of extent 1. The rank stays.
    Broadcast,
    /// (tile): the same elements in row-major order. A tile of one element can become a scalar.
    Reshape,
    /// (tile): axis `i` of the result is axis `order[i]` of the operand.
    Transpose {
        order: Shape,
    },
    /// (first, second), end to end along `axis`.
    Concat {
        axis: u8,
    },
    /// (tile): as many elements as the result has, from `start` along `axis`.
    Slice {
        axis: u8,
        start: u32,
    },
    /// (tile, i32 indices): takes the coordinate along `axis` from `indices`, whose shape is the result's and equals
    /// the tile's on the other axes. An index out of range gives zero.
    Gather {
        axis: u8,
    },

    /// (tiles…) of one shape, each losing `axis`. The region takes the scalars of two partial results, earlier ones
    /// first, and yields their combination. It must be associative and commutative: the order is the target's choice.
    Reduce {
        axis: u8,
    },
    /// (tiles…): inclusive prefixes along `axis`, from its end if `reverse`. The region is as for `Reduce`, but need
    /// not commute: its first arguments are the part that was scanned earlier.
    Scan {
        axis: u8,
        reverse: bool,
    },
    /// (a [.., M, K], b [.., K, N], accumulator [.., M, N]): accumulator + a × b. Integers are signed.
    Dot {
        precision: DotPrecision,
    },

    // Memory. The pointers, mask and values have one shape, and pointers are aligned to the element.
    /// (pointers, mask, other): `other` where the mask is false.
    Load(Access),
    /// (pointers, values, mask)
    Store(Access),
    /// (pointers, values, mask), giving the old values, or zero where the mask is false.
    Atomic {
        op: AtomicOp,
        order: MemoryOrder,
        scope: MemoryScope,
    },
    /// (pointers, expected, desired, mask), giving the old values, or zero where the mask is false. It compares bits.
    CompareExchange {
        order: MemoryOrder,
        scope: MemoryScope,
    },
    /// (base, fill, shape…, strides…, origin…), all scalars, with one signed i32 or i64 per axis in each list and
    /// strides in elements. Along the axes whose bit is set in `clipped`, elements outside the shape give `fill`.
    BlockLoad {
        clipped: u8,
        access: Access,
    },
    /// (base, tile, shape…, strides…, origin…), as `BlockLoad`; elements outside are dropped. With `combine` it is a
    /// relaxed atomic.
    BlockStore {
        clipped: u8,
        access: Access,
        combine: Option<AtomicOp>,
    },
    /// A pointer to uninitialised memory of this program, aligned to 16 bytes. Accesses to it by different ops take
    /// effect in program order.
    Alloc {
        bytes: u32,
    },
    /// Orders the program's earlier memory accesses before its later ones, across all of its threads.
    Barrier,

    /// (condition): the user promises that this scalar is true.
    Assume,
    /// (condition): stops the kernel with an error unless every element is true.
    Assert {
        message: Box<str>,
    },
    /// (values…) of one shape: prints a line for each element. Bit `i` of `signed` says how to read integer `i`.
    Print {
        prefix: Box<str>,
        hex: bool,
        signed: u32,
        /// This many i32 operands come before the values, and say where the element was in its tile.
        #[serde(default, skip_serializing_if = "is_default")]
        coordinates: u8,
    },
    /// (values…): in checked mode, hands them to the debugger with this number. Only the interpreter takes it.
    Inspect(u32),

    // Control flow. Conditions and counts are scalars.
    /// (count, initial values…): runs the region for index 0, 1, … below the unsigned i32 or i64 `count`. The region
    /// takes the index and the carried values and yields the next ones; the results are the last.
    For(LoopHints),
    /// (initial values…): the first region takes the carried values and yields a bool; while that is true, the second
    /// takes them and yields the next ones. The results are the last.
    While,
    /// (condition): the yields of the first region if true, else those of the second.
    If,

    // Lowered stages only.
    /// The base of the program's `scratch_bytes` of memory, aligned to 1024 bytes on a GPU and 64 on a CPU.
    Scratch,
    /// How many programs this CPU thread has just run with the same scratch, which is as they left it. An i64.
    ProgramsBefore,
    /// How many it will run so after this one. A machine may always give 0 for both.
    ProgramsAfter,
    /// (count: i64): this program may be waiting for another, and has paused `count` times in this wait. The CPU's
    /// runtime lets other programs run, or ends this one if the launch has failed.
    Pause,
    /// (scalars…), as one vector.
    Pack,
    /// (vector): one lane.
    Extract(u32),
    /// (first, second) of one type: picks lanes from the two laid end to end.
    Permute(Box<[u32]>),
    /// (pointer, mask, other): consecutive elements from one address, aligned to `align` bytes. The mask is one bool
    /// for the whole access or, in loop IR, one for each lane.
    VecLoad {
        align: u32,
        access: Access,
    },
    /// (pointer, value, mask), as `VecLoad`. With [`CachePolicy::Cs`], a CPU writes a whole, aligned vector past its caches.
    VecStore {
        align: u32,
        access: Access,
    },
    /// (pointer): asks a CPU to bring this address into its first or second cache. Any address will do, valid or not.
    Prefetch {
        level: u8,
    },
    /// (lhs, rhs, sum), all i32: the sum plus the products of the four pairs of bytes. Those of `rhs` are signed.
    DotBytes {
        unsigned: bool,
    },
    Gpu(GpuOp),
}

attributes! {
    pub enum UnaryOp {
        /// The most negative integer stays as it is.
        Abs,
        LeadingZeros,
        Popcount,
        ReverseBits,
        #[serde(rename = "fneg")]
        FNeg,
        #[serde(rename = "fabs")]
        FAbs,
        Floor,
        Ceil,
        /// To an integer, toward zero.
        RoundZero,
        /// To the nearest integer, ties to even.
        RoundEven,
        /// Correctly rounded.
        Sqrt,
        /// May be 2 ulp off and flush subnormals.
        SqrtApprox,
        // The accuracy of the rest is the target's.
        Rsqrt,
        Exp,
        Exp2,
        Log,
        Log2,
        Sin,
        Cos,
        Tanh,
        Erf,
    }

    /// Integers wrap. A divisor of zero counts as one, and so does -1 under the most negative dividend. A shift
    /// amount is unsigned, and from the width on shifts everything out.
    pub enum BinaryOp {
        Add,
        Sub,
        Mul,
        /// The upper half of the full product.
        MulHiS,
        MulHiU,
        /// Toward zero.
        DivS,
        DivU,
        RemS,
        RemU,
        /// Signed, toward minus infinity.
        FloorDiv,
        FloorMod,
        And,
        Or,
        Xor,
        Shl,
        ShrS,
        ShrU,
        MinS,
        MaxS,
        MinU,
        MaxU,
        #[serde(rename = "fadd")]
        FAdd,
        #[serde(rename = "fsub")]
        FSub,
        #[serde(rename = "fmul")]
        FMul,
        /// Correctly rounded.
        #[serde(rename = "fdiv")]
        FDiv,
        /// May be 2 ulp off.
        #[serde(rename = "fdiv_approx")]
        FDivApprox,
        /// C's `fmod`.
        #[serde(rename = "frem")]
        FRem,
        /// Skips a NaN operand. Between zeros of different sign it gives either.
        #[serde(rename = "fmin")]
        FMin,
        #[serde(rename = "fmax")]
        FMax,
        /// NaN if either operand is.
        #[serde(rename = "fmin_nan")]
        FMinNan,
        #[serde(rename = "fmax_nan")]
        FMaxNan,
        CopySign,
        /// The left operand times two to the right one, which must be an integer within ±2000.
        #[serde(rename = "fscale")]
        FScale,
    }

    /// Greater-than is less-than with the operands swapped. On NaN only `FNe` is true.
    pub enum CompareOp {
        Eq,
        Ne,
        LtS,
        LeS,
        LtU,
        LeU,
        #[serde(rename = "feq")]
        FEq,
        #[serde(rename = "fne")]
        FNe,
        #[serde(rename = "flt")]
        FLt,
        #[serde(rename = "fle")]
        FLe,
    }

    pub enum CastOp {
        Trunc,
        Sext,
        Zext,
        /// Between any two float types, to nearest even. Into an 8-bit float it saturates.
        Float,
        /// As `Float`, but toward zero.
        FloatTowardZero,
        /// Toward zero and saturating; NaN gives 0.
        FloatToSigned,
        FloatToUnsigned,
        SignedToFloat,
        UnsignedToFloat,
        /// Between integers and floats of one width. In lowered IR only the total width must agree, low lanes first.
        Bitcast,
        /// To i64. In thread IR a shared pointer gives its i32 address.
        PtrToInt,
        IntToPtr,
    }

    pub enum HintKind {
        /// The first value of every run of consecutive values is a multiple of this (in bytes, for pointers).
        MultipleOf,
        /// Aligned runs of this many elements count up by one.
        Contiguous,
        /// Aligned runs of this many elements are equal.
        Constant,
    }

    /// How fp32 operands may be rounded. A target may always be more precise.
    pub enum DotPrecision {
        Ieee,
        Tf32,
        Tf32x3,
    }

    pub enum AtomicOp {
        Add,
        #[serde(rename = "fadd")]
        FAdd,
        And,
        Or,
        Xor,
        MinS,
        MaxS,
        MinU,
        MaxU,
        Exchange,
    }

    pub enum MemoryOrder {
        Relaxed,
        Acquire,
        Release,
        AcqRel,
    }

    pub enum MemoryScope {
        Program,
        Device,
        System,
    }

    /// PTX's cache operators. One that does not suit the access is ignored.
    #[derive(Default)]
    pub enum CachePolicy {
        #[default]
        Default,
        Ca,
        Cg,
        Cs,
        Cv,
        Wb,
        Wt,
    }

    #[derive(Default)]
    pub enum Eviction {
        #[default]
        Normal,
        First,
        Last,
    }

    /// How a load or store goes through the caches.
    #[derive(Default)]
    #[serde(default)]
    pub struct Access {
        #[serde(skip_serializing_if = "is_default")]
        pub cache: CachePolicy,
        #[serde(skip_serializing_if = "is_default")]
        pub eviction: Eviction,
        #[serde(skip_serializing_if = "is_default")]
        pub volatile: bool,
    }

    /// Advice on a loop, which never changes what it computes.
    #[derive(Default)]
    #[serde(default)]
    pub struct LoopHints {
        /// The pipeline's depth, in place of the kernel's.
        #[serde(skip_serializing_if = "is_default")]
        pub stages: Option<u32>,
        #[serde(skip_serializing_if = "is_default")]
        pub unroll: Option<u32>,
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What an op does besides computing its results, not counting its regions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// The results depend on the operands alone.
    Pure,
    /// It stays where it is, but can go if nothing uses it.
    Read,
    /// It always stays.
    Write,
}

impl OpKind {
    pub fn effect(&self) -> Effect {
        use OpKind::*;
        match self {
            Load(access) | BlockLoad { access, .. } | VecLoad { access, .. } if access.volatile => Effect::Write,
            Load(_) | BlockLoad { .. } | VecLoad { .. } | Alloc { .. } => Effect::Read,
            Store(_) | BlockStore { .. } | VecStore { .. } | Atomic { .. } | CompareExchange { .. } => Effect::Write,
            // A `While` may be waiting for another program, or never end.
            Barrier | Assume | Assert { .. } | Print { .. } | InlineAsm { pure: false, .. } | While => Effect::Write,
            Prefetch { .. } | Pause => Effect::Write,
            Inspect(_) => Effect::Write,
            Gpu(op) => op.effect(),
            _ => Effect::Pure,
        }
    }

    /// Whether each element of the results is a pure function of the same element of the operands.
    pub fn is_elementwise(&self) -> bool {
        use OpKind::*;
        matches!(self, Unary(_) | Binary(_) | Compare(_) | Cast(_) | Select | Fma | PtrAdd { .. } | Libdevice { .. })
            || matches!(self, DotBytes { .. })
    }
}

impl AtomicOp {
    /// What combines the old value with the operand. An exchange has nothing.
    pub fn combiner(self) -> Option<BinaryOp> {
        Some(match self {
            AtomicOp::Add => BinaryOp::Add,
            AtomicOp::FAdd => BinaryOp::FAdd,
            AtomicOp::And => BinaryOp::And,
            AtomicOp::Or => BinaryOp::Or,
            AtomicOp::Xor => BinaryOp::Xor,
            AtomicOp::MinS => BinaryOp::MinS,
            AtomicOp::MaxS => BinaryOp::MaxS,
            AtomicOp::MinU => BinaryOp::MinU,
            AtomicOp::MaxU => BinaryOp::MaxU,
            AtomicOp::Exchange => return None,
        })
    }
}

impl BinaryOp {
    /// For an integer division or remainder, the op that gives the same where neither side is negative.
    pub fn unsigned_division(self) -> Option<BinaryOp> {
        use BinaryOp::*;
        match self {
            DivS | DivU | FloorDiv => Some(DivU),
            RemS | RemU | FloorMod => Some(RemU),
            _ => None,
        }
    }

    #[inline]
    pub fn is_float(self) -> bool {
        use BinaryOp::*;
        matches!(self, FAdd | FSub | FMul | FDiv | FDivApprox | FRem | FMin | FMax | FMinNan | FMaxNan)
            || matches!(self, CopySign | FScale)
    }

    pub fn commutes(self) -> bool {
        use BinaryOp::*;
        matches!(self, Add | Mul | MulHiS | MulHiU | And | Or | Xor | MinS | MaxS | MinU | MaxU)
            || matches!(self, FAdd | FMul | FMin | FMax | FMinNan | FMaxNan)
    }
}

impl UnaryOp {
    #[inline]
    pub fn is_float(self) -> bool {
        !matches!(self, UnaryOp::Abs | UnaryOp::LeadingZeros | UnaryOp::Popcount | UnaryOp::ReverseBits)
    }
}

impl CompareOp {
    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self, CompareOp::FEq | CompareOp::FNe | CompareOp::FLt | CompareOp::FLe)
    }
}
