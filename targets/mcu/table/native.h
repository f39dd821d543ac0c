/* The feature program as Thumb-2 machine code, generated when a table is loaded. */
#ifndef NATIVE_H
#define NATIVE_H

#include "program.h"

/* Where a sample enters the program. `native` runs first, unless it is 0; `interpreted` is the remainder. */
struct entry_point {
    const uint16_t *native;
    const struct instruction *interpreted;
};

/* Translate the longest prefix of the `count` prepared instructions at `code` that fits from `start` to
 * `limit`. Set the entry points of the first sample, and of the samples that skip `setup` instructions.
 * Return the first free word. On a processor other than a Cortex-M4 or M7, nothing is translated. */
uint32_t *native_translate(const struct instruction *code, uint32_t count, uint32_t setup, uint32_t *start,
                           const uint32_t *limit, struct entry_point *first_sample,
                           struct entry_point *later_samples);

/* Execute the program from `entry_point`, as program_run does. */
uint32_t native_run(const struct entry_point *entry_point, const int16_t *sample, struct features *features,
                    uint32_t digest);

#endif
