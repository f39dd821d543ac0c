/* The feature program. See docs/table-format.md. */
#ifndef PROGRAM_H
#define PROGRAM_H

#include "trees.h"

struct instruction {
    uint8_t op;
    uint8_t shift;
    uint16_t dst;
    uint16_t a;
    int16_t b;
};

/* Validate `count` instructions and rewrite them for program_run. The one after them is overwritten. */
bool program_prepare(struct instruction *code, uint32_t count, uint32_t inputs, uint32_t features);

void program_clear_ring(void);
/* Execute from `code` to the end on `sample`, set `features`, and return the updated `digest`. */
uint32_t program_run(const struct instruction *code, const int16_t *sample, struct features *features,
                     uint32_t digest);
/* Return the ring's cells for the current sample. */
int32_t *program_get_cells(void);
/* The operations DIV and SQRT. */
int32_t program_divide(int32_t a, int32_t b);
int32_t program_compute_square_root(int32_t a);
/* Age the ring by one sample. Call it between samples. */
void program_advance_ring(void);

static inline uint32_t update_digest(uint32_t digest, uint16_t value)
{
    return (digest << DIGEST_ROTATION | digest >> (32 - DIGEST_ROTATION)) + value;
}

#endif
