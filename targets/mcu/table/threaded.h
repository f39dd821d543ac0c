/* An ensemble as threaded code, built when a table is loaded: a faster traversal of the same tree words. */
#ifndef THREADED_H
#define THREADED_H

#include "trees.h"

struct threaded_code;

/* Build the threaded code of the prepared `ensemble` in the `word_count` words at `memory`.
 * Return 0 if it does not fit, if a tree has no branch-free traversal, if the biases alone decide between
 * two classes, or on a processor other than a Cortex-M4 or M7. */
const struct threaded_code *threaded_build(const struct ensemble *ensemble, uint32_t *memory,
                                           uint32_t word_count);

/* Return the class that trees_classify returns for `ensemble`, using its `code` unless that is 0. */
uint32_t threaded_classify(const struct threaded_code *code, const struct ensemble *ensemble,
                           const struct features *features);

#endif
