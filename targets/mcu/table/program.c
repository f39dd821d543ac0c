#include "program.h"

#define OP_END (OP_OUTPUT + 1)
#define MAX_QUOTIENT ((1u << QUOTIENT_BITS) - 1)

/* The ring is a window that slides down a longer array, so that no cell index needs wrapping.
 * It is moved back up every RING_MARGIN samples, in rows that the processor copies quickly. */
#define RING_MARGIN 256
#define ROW_CELLS 8
#define RING_ROWS (RING_CELLS / ROW_CELLS)
#define MARGIN_ROWS (RING_MARGIN / ROW_CELLS)

static union {
    int32_t cells[RING_CELLS + RING_MARGIN];
    struct {
        int32_t cells[ROW_CELLS];
    } rows[RING_ROWS + MARGIN_ROWS];
} ring_storage;
static int32_t *ring;

void program_clear_ring(void)
{
    ring = ring_storage.cells + RING_MARGIN;
    for (uint32_t cell = 0; cell < RING_CELLS; cell++)
        ring[cell] = 0;
}

void program_advance_ring(void)
{
    if (ring == ring_storage.cells) {
        for (uint32_t row = RING_ROWS; row--;)
            ring_storage.rows[row + MARGIN_ROWS] = ring_storage.rows[row];
        ring += RING_MARGIN;
    }
    ring--;
    ring[0] = ring[RING_CELLS];
}

bool program_prepare(struct instruction *code, uint32_t count, uint32_t inputs, uint32_t features)
{
    for (; count--; code++) {
        uint8_t op = code->op;
        if (op > OP_OUTPUT || (op == OP_INPUT && (uint16_t)code->b >= inputs) ||
            (op == OP_OUTPUT && code->dst >= features))
            return false;
        code->shift %= 32;
        code->dst %= RING_CELLS;
        if (op != OP_CONST)
            code->a %= RING_CELLS;
        if (op != OP_CONST && op != OP_SCALE && op != OP_OUTPUT)
            code->b &= RING_CELLS - 1;
    }
    code->op = OP_END;
    return true;
}

static inline int32_t saturate(int64_t value)
{
    value = value > INT32_MAX ? INT32_MAX : value;
    return (int32_t)(value < INT32_MIN ? INT32_MIN : value);
}

static inline int32_t multiply_and_shift(int32_t a, int32_t b, uint32_t shift)
{
    int64_t product = (int64_t)a * b;
    int32_t high = (int32_t)(product >> 32);
    int32_t low = (int32_t)((uint32_t)product >> shift | (uint32_t)high << 1 << (31 - shift));
    if (__builtin_expect(high >> shift != low >> 31, 0))
        return high >> 31 ^ INT32_MAX;
    return low;
}

static inline int32_t divide_fractional(int32_t a, int32_t b)
{
    if (b <= 0)
        return 0;
    uint32_t numerator = a < 0 ? -(uint32_t)a : (uint32_t)a, denominator = (uint32_t)b, result;
    if (numerator >= denominator) {
        result = MAX_QUOTIENT;
    } else if (denominator <= 1u << (32 - QUOTIENT_BITS)) {
        result = (numerator << QUOTIENT_BITS) / denominator;
    } else {
        /* Dividing by the divisor's top 16 bits, rounded up, underestimates by at most 1. */
        uint32_t dropped_bits = 16 - (uint32_t)__builtin_clz(denominator);
        result = (numerator << (QUOTIENT_BITS - dropped_bits)) / ((denominator >> dropped_bits) + 1);
        result += (numerator << QUOTIENT_BITS) - result * denominator >= denominator;
    }
    return a < 0 ? -(int32_t)result : (int32_t)result;
}

static inline int32_t compute_square_root(int32_t a)
{
    if (a <= 0)
        return 0;
    /* Three steps of Newton's method from a power of two end at the root or 1 above it. */
    uint32_t square = (uint32_t)a, half_bits = (32 - (uint32_t)__builtin_clz(square)) / 2;
    uint32_t root = ((1u << half_bits) + (square >> half_bits)) / 2;
    root = (root + square / root) / 2;
    root = (root + square / root) / 2;
    return (int32_t)(root - (root * root > square));
}

int32_t *program_get_cells(void)
{
    return ring;
}

int32_t program_divide(int32_t a, int32_t b)
{
    return divide_fractional(a, b);
}

int32_t program_compute_square_root(int32_t a)
{
    return compute_square_root(a);
}

#define A cells[code->a]
#define B cells[code->b]
#define RESULT cells[code->dst]

uint32_t program_run(const struct instruction *code, const int16_t *sample, struct features *features,
                     uint32_t digest)
{
    int32_t *const cells = ring;
    for (;; code++) {
        switch (code->op) {
        case OP_INPUT: RESULT = sample[code->b]; break;
        case OP_CONST: RESULT = code->b * 65536 + code->a; break;
        case OP_ADD: RESULT = saturate((int64_t)A + B); break;
        case OP_SUB: RESULT = saturate((int64_t)A - B); break;
        case OP_MUL: RESULT = multiply_and_shift(A, B, code->shift); break;
        case OP_SCALE: RESULT = multiply_and_shift(A, code->b, code->shift); break;
        case OP_DIV: RESULT = divide_fractional(A, B); break;
        case OP_SQRT: RESULT = compute_square_root(A); break;
        case OP_MIN: RESULT = A < B ? A : B; break;
        case OP_MAX: RESULT = A > B ? A : B; break;
        case OP_ABS: RESULT = A < 0 ? saturate(-(int64_t)A) : A; break;
        case OP_GATE: RESULT = B > 0 ? A : 0; break;
        case OP_OUTPUT: {
            int32_t value = multiply_and_shift(A, code->b, code->shift);
            value = value > INT16_MAX ? INT16_MAX : value < INT16_MIN ? INT16_MIN : value;
            feature_set(features, code->dst, value);
            digest = update_digest(digest, (uint16_t)value);
            break;
        }
        case OP_END: return digest;
        default: __builtin_unreachable();
        }
    }
}
