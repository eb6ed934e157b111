/* ---- Programs: guards, grids, sizes and tensor maps as functions of the arguments. ----
 *
 * Every node's value is an interval of signed integers of its width, in which true is -1. It is one point unless it
 * depends on an OP_BELOW. Floats are the bits of a double. */

/* The numbers are part of the format. */
/* clang-format off */
enum {
    /* `a` and `b` are the low and high words; a position; an axis. */
    OP_CONST, OP_ARGUMENT, OP_GRID,
    /* One operand. OP_BELOW is any index below it, OP_ALWAYS whether it must hold. OP_REQUIRE's `b` is a message. */
    OP_BELOW, OP_ALWAYS, OP_REQUIRE, OP_TRUNC, OP_SEXT, OP_ZEXT,
    OP_FROM_SIGNED, OP_TO_SIGNED, OP_FROM_F32, OP_FLOOR, OP_CEIL, OP_LOG2, OP_FABS,
    /* Two operands. */
    OP_ADD, OP_SUB, OP_MUL, OP_MUL_HI_S, OP_MUL_HI_U, OP_DIV_S, OP_DIV_U, OP_REM_S, OP_REM_U, OP_FLOOR_DIV,
    OP_FLOOR_MOD, OP_AND, OP_OR, OP_XOR, OP_SHL, OP_SHR_S, OP_SHR_U, OP_MIN_S, OP_MAX_S, OP_MIN_U, OP_MAX_U,
    OP_EQ, OP_NE, OP_LT_S, OP_LE_S, OP_LT_U, OP_LE_U,
    OP_FADD, OP_FSUB, OP_FMUL, OP_FDIV, OP_FMIN, OP_FMAX, OP_FEQ, OP_FNE, OP_FLT, OP_FLE,
    /* Three. */
    OP_SELECT, OP_COUNT
};
/* clang-format on */

__extension__ typedef __int128 Wide;
__extension__ typedef unsigned __int128 UnsignedWide;

typedef struct {
    int64_t low, high;
} Interval;

static uint32_t operand_count(uint8_t op) { return op < OP_BELOW ? 0 : op < OP_ADD ? 1 : op < OP_SELECT ? 2 : 3; }
static uint64_t mask_of(unsigned width) { return UINT64_MAX >> (64 - width); }
static int64_t signed_of(uint64_t bits, unsigned width) { return (int64_t)(bits << (64 - width)) >> (64 - width); }
static Wide least(Wide a, Wide b) { return a < b ? a : b; }
static Wide most(Wide a, Wide b) { return a > b ? a : b; }
static bool is_point(Interval x) { return x.low == x.high; }
static Interval exactly(uint64_t bits, unsigned width) {
    return (Interval){signed_of(bits, width), signed_of(bits, width)};
}
static Interval anything(unsigned width) {
    return (Interval){~(int64_t)(mask_of(width) >> 1), (int64_t)(mask_of(width) >> 1)};
}

/* These bounds, unless values between them wrap. */
static Interval between(Wide low, Wide high, unsigned width) {
    Interval all = anything(width);
    return low >= all.low && high <= all.high ? (Interval){(int64_t)low, (int64_t)high} : all;
}

/* An integer op before it wraps. A divisor of zero counts as one, and a long shift shifts everything out. */
static Wide integer_op(uint8_t op, unsigned width, int64_t left, int64_t right) {
    uint64_t a = (uint64_t)left & mask_of(width), b = (uint64_t)right & mask_of(width);
    int64_t divisor = right ? right : 1;
    switch (op) {
    case OP_ADD: return (Wide)left + right;
    case OP_SUB: return (Wide)left - right;
    case OP_MUL: return (Wide)left * right;
    case OP_MUL_HI_S: return (Wide)left * right >> width;
    case OP_MUL_HI_U: return (Wide)((UnsignedWide)a * b >> width);
    case OP_DIV_S: return divisor == -1 ? -(Wide)left : left / divisor;
    case OP_DIV_U: return a / (b ? b : 1);
    case OP_REM_S: return divisor == -1 ? 0 : left % divisor;
    case OP_REM_U: return a % (b ? b : 1);
    case OP_FLOOR_DIV:
    case OP_FLOOR_MOD: {
        Wide rest = integer_op(OP_REM_S, width, left, right);
        bool differs = rest != 0 && (left < 0) != (divisor < 0);
        return op == OP_FLOOR_DIV ? integer_op(OP_DIV_S, width, left, right) - differs : rest + (differs ? divisor : 0);
    }
    case OP_AND: return left & right;
    case OP_OR: return left | right;
    case OP_XOR: return left ^ right;
    case OP_SHL: return b >= width ? 0 : (Wide)left * ((Wide)1 << b);
    case OP_SHR_S: return left >> (b < 63 ? b : 63);
    case OP_SHR_U: return b >= width ? 0 : a >> b;
    case OP_MIN_S: return least(left, right);
    case OP_MAX_S: return most(left, right);
    case OP_MIN_U: return least(a, b);
    case OP_MAX_U: return most(a, b);
    case OP_EQ: return a == b;
    case OP_NE: return a != b;
    case OP_LT_S: return left < right;
    case OP_LE_S: return left <= right;
    case OP_LT_U: return a < b;
    default: return a <= b;
    }
}

/* For an op that is monotonic in each operand over these intervals. */
static Interval corners(uint8_t op, unsigned width, Interval x, Interval y) {
    Wide a = integer_op(op, width, x.low, y.low), b = integer_op(op, width, x.low, y.high);
    Wide c = integer_op(op, width, x.high, y.low), d = integer_op(op, width, x.high, y.high);
    return between(least(least(a, b), least(c, d)), most(most(a, b), most(c, d)), width);
}

static Interval integer_bounds(uint8_t op, unsigned width, Interval x, Interval y) {
    bool natural = x.low >= 0 && y.low >= 0, short_shift = y.low >= 0 && y.high < width;
    Wide largest_rest = most(y.high, 1) - 1;
    switch (op) {
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_MIN_S:
    case OP_MAX_S: return corners(op, width, x, y);
    case OP_MIN_U:
    case OP_MAX_U:
    case OP_DIV_U:
        if (natural) return corners(op, width, x, y);
        break;
    case OP_DIV_S:
    case OP_FLOOR_DIV:
        if (y.low >= 0) return corners(op, width, x, y);
        break;
    case OP_REM_S:
    case OP_REM_U:
    case OP_FLOOR_MOD:
        if (natural) return x.high < y.low ? x : between(0, least(x.high, largest_rest), width);
        if (op == OP_REM_S && x.low >= 0) return between(0, x.high, width);
        if (y.low >= 0) return between(op == OP_REM_S ? -largest_rest : 0, largest_rest, width);
        break;
    case OP_SHL:
    case OP_SHR_S:
    case OP_SHR_U:
        if (short_shift && (op != OP_SHR_U || natural)) return corners(op, width, x, y);
        if (short_shift && y.low > 0) return between(0, mask_of(width) >> y.low, width);
        break;
    case OP_AND:
        if (natural) return between(0, least(x.high, y.high), width);
        if (x.low >= 0 || y.low >= 0) return between(0, x.low >= 0 ? x.high : y.high, width);
        break;
    case OP_OR:
    case OP_XOR:
        if (natural) return between(0, UINT64_MAX >> __builtin_clzll((uint64_t)(x.high | y.high | 1)), width);
        break;
    }
    return anything(width);
}

static Interval comparison_bounds(uint8_t op, Interval x, Interval y) {
    bool always = false, never = false, apart = x.high < y.low || y.high < x.low;
    if (op == OP_EQ || op == OP_NE) {
        always = op == OP_NE && apart, never = op == OP_EQ && apart;
    } else if (op == OP_LT_S || op == OP_LE_S || (x.low >= 0 && y.low >= 0)) {
        bool strict = op == OP_LT_S || op == OP_LT_U;
        always = strict ? x.high < y.low : x.high <= y.low, never = strict ? x.low >= y.high : x.low > y.high;
    }
    return (Interval){never ? 0 : -1, always ? -1 : 0};
}

static uint64_t float_op(uint8_t op, int64_t left, int64_t right) {
    double x, y;
    float narrow;
    uint64_t bits;
    memcpy(&x, &left, sizeof x), memcpy(&y, &right, sizeof y), memcpy(&narrow, &left, sizeof narrow);
    switch (op) {
    case OP_TO_SIGNED: return (uint64_t)(x >= 0x1p63 ? INT64_MAX : x >= -0x1p63 ? (int64_t)x : x < 0 ? INT64_MIN : 0);
    case OP_FEQ: return x == y;
    case OP_FNE: return x != y;
    case OP_FLT: return x < y;
    case OP_FLE: return x <= y;
    case OP_FROM_SIGNED: x = (double)left; break;
    case OP_FROM_F32: x = narrow; break;
    case OP_FLOOR: x = floor(x); break;
    case OP_CEIL: x = ceil(x); break;
    case OP_LOG2: x = log2(x); break;
    case OP_FABS: x = fabs(x); break;
    case OP_FADD: x += y; break;
    case OP_FSUB: x -= y; break;
    case OP_FMUL: x *= y; break;
    case OP_FDIV: x /= y; break;
    case OP_FMIN: x = fmin(x, y); break;
    default: x = fmax(x, y); break;
    }
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static Interval node_value(const Node *node, const Interval *earlier, const uint64_t *arguments, const uint32_t *grid) {
    uint8_t op = node->op;
    unsigned width = node->width;
    switch (op) {
    case OP_CONST: return exactly((uint64_t)node->b << 32 | node->a, width);
    case OP_ARGUMENT: return exactly(arguments[node->a], width);
    case OP_GRID: return exactly(grid[node->a], width);
    }
    Interval x = earlier[node->a], y = operand_count(op) > 1 ? earlier[node->b] : x;
    bool exact = is_point(x) && is_point(y);
    switch (op) {
    case OP_BELOW: return x.low >= 0 ? between(0, most(x.high, 1) - 1, width) : anything(width);
    case OP_ALWAYS:
    case OP_REQUIRE: return exactly(x.high < 0 || x.low > 0, 1);
    case OP_TRUNC: return exact ? exactly((uint64_t)x.low, width) : between(x.low, x.high, width);
    case OP_SEXT: return x;
    case OP_ZEXT:
        if (exact) return exactly((uint64_t)x.low & mask_of(node->operand_width), width);
        return x.low >= 0 ? x : between(0, mask_of(node->operand_width), width);
    case OP_SELECT: {
        Interval z = earlier[node->c];
        return is_point(x) ? (x.low ? y : z) : between(least(y.low, z.low), most(y.high, z.high), width);
    }
    }
    if (op < OP_ADD || op >= OP_FADD) return exact ? exactly(float_op(op, x.low, y.low), width) : anything(width);
    if (exact) return exactly((uint64_t)integer_op(op, node->operand_width, x.low, y.low), width);
    return op < OP_EQ ? integer_bounds(op, width, x, y) : comparison_bounds(op, x, y);
}

/* A program's values. Those of a short one need no allocation. */
typedef struct {
    const Program *program;
    /* The requirement that was not met, after which nothing was computed. */
    const Node *unmet;
    Interval *values, few[512];
} Evaluation;

/* After KERNELC_OK, `end_evaluation` must follow. */
static kernelc_status evaluate(Evaluation *e, const Program *program, const uint64_t *arguments, const uint32_t *grid) {
    e->program = program, e->unmet = NULL;
    e->values = program->node_count <= COUNT(e->few) ? e->few : malloc(program->node_count * sizeof(Interval));
    if (!e->values) return out_of_memory();
    for (uint32_t index = 0; index < program->node_count && !e->unmet; index++) {
        const Node *node = &program->nodes[index];
        e->values[index] = node_value(node, e->values, arguments, grid);
        if (node->op == OP_REQUIRE && !e->values[index].low) e->unmet = node;
    }
    return KERNELC_OK;
}

static void end_evaluation(Evaluation *e) {
    if (e->values != e->few) free(e->values);
}

static uint64_t bits_at(const Evaluation *e, uint32_t node) {
    return (uint64_t)e->values[node].low & mask_of(e->program->nodes[node].width);
}
