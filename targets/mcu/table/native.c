/* Encodings follow the ARMv7-M Architecture Reference Manual. Every operand comes from a validated
 * instruction, and the code has no branch but two fixed calls, so a table cannot make it do anything
 * that the interpreter would not. rig/relay/boards/nucleo.py has the size and cost of each operation. */
#include "native.h"

#ifdef __ARM_ARCH_7EM__

/* R0 and R1 are scratch. The others keep the values of `struct context`. */
enum { R0, R1, CELLS = 4, SAMPLE, ADDENDS, DIGEST, MAX_INT, FACTOR, DIVIDE, SQUARE_ROOT, NO_REGISTER = 15 };

struct context {
    int32_t *cells;
    const int16_t *sample;
    uint32_t *addends;
    uint32_t digest;
    int32_t max_int;
    /* Its low half stays 0, so one MOVT makes it a multiplier times 65,536. */
    int32_t factor;
    int32_t (*divide)(int32_t, int32_t);
    int32_t (*square_root)(int32_t);
};

/* First halfwords. */
enum {
    LDR = 0xF8D0,
    STR = 0xF8C0,
    LDRSH = 0xF9B0,
    STRH = 0xF8A0,
    MOVW = 0xF240,
    MOVT = 0xF2C0,
    ORR = 0xEA40,
    EOR = 0xEA80,
    ADD = 0xEB00,
    SUBS = 0xEBB0,
    SATURATING = 0xFA80,
    SMULL = 0xFB80,
    SMMUL = 0xFB50,
    SSAT = 0xF300,
    SSAT_ASR = 0xF320,
    EOR_IMMEDIATE = 0xF480,
    POP = 0xE8BD
};
/* Second halfwords, and parts of them. */
enum { QADD = 0xF080, QSUB = 0xF0A0, IMMEDIATE_32768 = 0x4000, R3_TO_R11_AND_PC = 0x8FF8 };
enum { LSL, LSR, ASR, ROR };
/* Instructions of one halfword. */
enum {
    CMP_R0_R1 = 0x4288,
    CMP_R1_ZERO = 0x2900,
    MOV_R0_R1 = 0x4608,
    MOV_R0_ZERO = 0x2000,
    MOV_R1_ZERO = 0x2100,
    MOV_R0_DIGEST = 0x4638,
    UXTH_R0_R0 = 0xB280,
    BLX = 0x4780,
    IT_NE = 0xBF18,
    IT_LT = 0xBFB8,
    IT_GT = 0xBFC8,
    IT_LE = 0xBFD8
};

static uint16_t *cursor;

static void emit_narrow(uint32_t halfword)
{
    *cursor++ = (uint16_t)halfword;
}

static __attribute__((noinline)) void emit_wide(uint32_t first, uint32_t second)
{
    emit_narrow(first);
    emit_narrow(second);
}

static void emit_memory_access(uint32_t opcode, uint32_t reg, uint32_t base, uint32_t offset)
{
    emit_wide(opcode | base, reg << 12 | offset);
}

static void emit_immediate(uint32_t opcode, uint32_t reg, uint16_t value)
{
    emit_wide(opcode | (value >> 11 & 1u) << 10 | value >> 12,
              (value >> 8 & 7u) << 12 | reg << 8 | (value & 255u));
}

static uint32_t encode_shift(uint32_t amount)
{
    return amount >> 2 << 12 | (amount & 3) << 6;
}

/* `result` = `left` OP (`right` shifted by `amount`). Only LSL can have an `amount` of 0. */
static void emit_shifted(uint32_t opcode, uint32_t result, uint32_t left, uint32_t right, uint32_t type,
                         uint32_t amount)
{
    emit_wide(opcode | left, encode_shift(amount) | result << 8 | type << 4 | right);
}

static void emit_shift_right(uint32_t result, uint32_t source, uint32_t type, uint32_t amount)
{
    if (amount)
        emit_shifted(ORR, result, NO_REGISTER, source, type, amount);
}

/* Saturate `reg` >> `shift` to `bits` signed bits. */
static void emit_saturation(uint32_t reg, uint32_t bits, uint32_t shift)
{
    emit_wide((shift ? SSAT_ASR : SSAT) | reg, encode_shift(shift) | reg << 8 | (bits - 1));
}

/* R0 = `left` + `right` or `left` - `right`, saturated. */
static void emit_saturating(uint32_t operation, uint32_t left, uint32_t right)
{
    emit_wide(SATURATING | right, operation | R0 << 8 | left);
}

/* R1:R0 = R0 * `factor`. */
static void emit_long_product(uint32_t factor)
{
    emit_wide(SMULL | R0, R0 << 12 | R1 << 8 | factor);
}

/* R0 = the upper half of R0 * FACTOR. */
static void emit_upper_product(void)
{
    emit_wide(SMMUL | R0, NO_REGISTER << 12 | R0 << 8 | FACTOR);
}

/* R0 = the lower half of R1:R0 >> `shift`. */
static void emit_long_shift(uint32_t shift)
{
    emit_shift_right(R0, R0, LSR, shift);
    if (shift)
        emit_shifted(ORR, R0, R0, R1, LSL, 32 - shift);
}

/* R0 = (R0 * `factor`) >> `shift`, saturated. It fits if shifting it back gives the product's upper half. */
static void emit_saturating_product(uint32_t factor, uint32_t shift)
{
    emit_long_product(factor);
    emit_long_shift(shift);
    emit_shifted(SUBS, NO_REGISTER, R1, R0, ASR, shift ? 32 - shift : 31);
    emit_narrow(IT_NE);
    emit_shifted(EOR, R0, MAX_INT, R1, ASR, 31);
}

static void emit_scale(int32_t factor, uint32_t shift)
{
    if (shift >= 16) {
        emit_immediate(MOVT, FACTOR, (uint16_t)factor);
        emit_upper_product();
        emit_shift_right(R0, R0, ASR, shift - 16);
    } else if (factor == -(1 << shift)) {
        emit_narrow(MOV_R1_ZERO);
        emit_saturating(QSUB, R1, R0);
    } else if (factor == 2 << shift) {
        emit_saturating(QADD, R0, R0);
    } else if (2 * factor == 1 << shift) {
        emit_shift_right(R0, R0, ASR, 1);
    } else {
        emit_immediate(MOVT, FACTOR, (uint16_t)factor);
        emit_saturating_product(FACTOR, shift + 16);
    }
}

static void emit_output(const struct instruction *code)
{
    emit_immediate(MOVT, FACTOR, (uint16_t)code->b);
    if (code->shift >= 16) {
        emit_upper_product();
        emit_saturation(R0, 16, code->shift - 16u);
    } else {
        /* Saturating the upper half first keeps the shifted product within 32 bits. */
        emit_long_product(FACTOR);
        emit_saturation(R1, code->shift + 16u, 0);
        emit_long_shift(code->shift + 16u);
        emit_saturation(R0, 16, 0);
    }
    /* As feature_set and update_digest do. The lower half of an addend is always 0. */
    emit_wide(EOR_IMMEDIATE | R0, IMMEDIATE_32768 | R1 << 8);
    emit_memory_access(STRH, R1, ADDENDS, 8u * code->dst + 2);
    emit_narrow(UXTH_R0_R0);
    emit_shifted(ADD, DIGEST, R0, DIGEST, ROR, 32 - DIGEST_ROTATION);
}

static void emit_conditional_move(uint32_t comparison, uint32_t condition, uint32_t move)
{
    emit_narrow(comparison);
    emit_narrow(condition);
    emit_narrow(move);
}

static void emit_instruction(const struct instruction *code)
{
    const uint32_t op = code->op;
    const uint32_t reads_b =
        1 << OP_ADD | 1 << OP_SUB | 1 << OP_MUL | 1 << OP_DIV | 1 << OP_MIN | 1 << OP_MAX | 1 << OP_GATE;
    const bool is_square = op == OP_MUL && code->a == code->b;
    if (op != OP_INPUT && op != OP_CONST)
        emit_memory_access(LDR, R0, CELLS, 4u * code->a);
    if (reads_b >> op & 1 && !is_square)
        emit_memory_access(LDR, R1, CELLS, 4u * (uint16_t)code->b);
    switch (op) {
    case OP_INPUT: emit_memory_access(LDRSH, R0, SAMPLE, 2u * (uint16_t)code->b); break;
    case OP_CONST:
        emit_immediate(MOVW, R0, code->a);
        emit_immediate(MOVT, R0, (uint16_t)code->b);
        break;
    case OP_ADD: emit_saturating(QADD, R0, R1); break;
    case OP_SUB: emit_saturating(QSUB, R0, R1); break;
    case OP_MUL: emit_saturating_product(is_square ? R0 : R1, code->shift); break;
    case OP_SCALE: emit_scale(code->b, code->shift); break;
    case OP_DIV: emit_narrow(BLX | DIVIDE << 3); break;
    case OP_SQRT: emit_narrow(BLX | SQUARE_ROOT << 3); break;
    case OP_MIN: emit_conditional_move(CMP_R0_R1, IT_GT, MOV_R0_R1); break;
    case OP_MAX: emit_conditional_move(CMP_R0_R1, IT_LT, MOV_R0_R1); break;
    case OP_GATE: emit_conditional_move(CMP_R1_ZERO, IT_LE, MOV_R0_ZERO); break;
    case OP_ABS:
        emit_shift_right(R1, R0, ASR, 31);
        emit_shifted(EOR, R0, R0, R1, LSL, 0);
        emit_saturating(QSUB, R0, R1);
        break;
    default: emit_output(code); return;
    }
    emit_memory_access(STR, R0, CELLS, 4u * code->dst);
}

uint32_t *native_translate(const struct instruction *code, uint32_t count, uint32_t setup, uint32_t *start,
                           const uint32_t *limit, struct entry_point *first_sample,
                           struct entry_point *later_samples)
{
    uint16_t *const first = (uint16_t *)start;
    uint32_t index = 0;
    later_samples->native = 0;
    for (cursor = first;
         index < count && 2 * ((const uint16_t *)limit - cursor) >= (int32_t)MCU_NATIVE_RESERVE_BYTES; index++) {
        if (index == setup)
            later_samples->native = cursor;
        emit_instruction(code + index);
    }
    if (index) {
        emit_narrow(MOV_R0_DIGEST);
        emit_wide(POP, R3_TO_R11_AND_PC);
    }
    first_sample->native = index ? first : 0;
    first_sample->interpreted = code + index;
    later_samples->interpreted = code + (index > setup ? index : setup);
    __asm__ volatile("dsb\n\tisb" ::: "memory");
    return start + (cursor - first + 1) / 2;
}

/* The generated code returns to this function's caller. R3 only keeps the stack aligned. */
static __attribute__((naked, noinline)) uint32_t
enter_code(__attribute__((unused)) const uint16_t *code, __attribute__((unused)) const struct context *context)
{
    __asm__("push {r3-r11, lr}\n\tldm r1, {r4-r11}\n\tadds r0, #1\n\tbx r0");
}

uint32_t native_run(const struct entry_point *entry_point, const int16_t *sample, struct features *features,
                    uint32_t digest)
{
    if (entry_point->native) {
        const struct context context = {
            program_get_cells(), sample, features->addend, digest, INT32_MAX, 0, program_divide,
            program_compute_square_root,
        };
        digest = enter_code(entry_point->native, &context);
    }
    return program_run(entry_point->interpreted, sample, features, digest);
}

#else

uint32_t *native_translate(const struct instruction *code, uint32_t count, uint32_t setup, uint32_t *start,
                           const uint32_t *limit, struct entry_point *first_sample,
                           struct entry_point *later_samples)
{
    (void)count, (void)limit;
    first_sample->interpreted = code;
    later_samples->interpreted = code + setup;
    return start;
}

uint32_t native_run(const struct entry_point *entry_point, const int16_t *sample, struct features *features,
                    uint32_t digest)
{
    return program_run(entry_point->interpreted, sample, features, digest);
}

#endif
