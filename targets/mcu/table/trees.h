/* Threshold trees. See docs/table-format.md. */
#ifndef TREES_H
#define TREES_H

#include <stdbool.h>
#include <stdint.h>

#include "constants.h"

/* By a word's low byte: the addend that carries into a split's skip, times 256; 0 for leaves and jumps. */
struct features {
    uint32_t addend[256];
};

static inline void feature_set(struct features *features, uint32_t index, int32_t value)
{
    features->addend[2 * index] = (uint32_t)(value + 32768) << 16;
}

static inline int16_t feature_get(const struct features *features, uint32_t index)
{
    return (int16_t)((int32_t)(features->addend[2 * index] >> 16) - 32768);
}

/* Consecutive trees with one traversal method. Classification can exit early after each stage. */
struct stage {
    const uint32_t *end;
    /* The maximum total score of all later stages. */
    uint32_t max_remaining_score;
    /* The step count of each branch-free traversal, or 0 for traversals that decode each word. */
    uint32_t steps;
};

struct ensemble {
    const uint32_t *first;
    const int32_t *bias;
    uint32_t classes;
    uint32_t class_bits;
    uint16_t tree_count, stage_count;
    struct stage stages[MCU_STAGES];
};

/* Upper bounds on the score and the step count of a traversal from one word. */
struct bound {
    uint32_t max_score;
    /* Above MCU_UNROLLED_STEPS for a tree that has no branch-free traversal. */
    uint32_t steps;
};

#define SKIP_MULTIPLIER (1u << (32 - SKIP_SHIFT))

/* Validate the `count` words of `tree`, and compute its `bound`. */
bool trees_validate_tree(const struct ensemble *ensemble, const uint32_t *tree, uint32_t count,
                         uint32_t features, struct bound *bound);

/* Validate the biases and `trees` trees at `words`, which must end by `limit`, and plan their traversal.
 * Return a pointer to the word after them, or 0 if they are invalid. */
uint32_t *trees_prepare(struct ensemble *ensemble, uint32_t *words, const uint32_t *limit, uint32_t trees,
                        uint32_t classes, uint32_t features);

uint32_t trees_classify(const struct ensemble *ensemble, const struct features *features);

/* The rest is for more than two classes. Scores have their top bit flipped, to compare unsigned. */

static inline void trees_reset_scores(const struct ensemble *ensemble, uint32_t *scores)
{
    for (uint32_t index = 0; index < ensemble->classes; index++)
        scores[index] = (uint32_t)ensemble->bias[index] ^ 1u << 31;
}

/* Return the mask of a leaf word's doubled class. */
static inline uint32_t trees_get_class_mask(const struct ensemble *ensemble)
{
    return (2u << ensemble->class_bits) - 2;
}

/* Return the multiplier that moves a leaf word's value to the upper half of 64 bits. */
static inline uint32_t trees_get_value_multiplier(const struct ensemble *ensemble)
{
    return 1u << (31 - ensemble->class_bits);
}

/* Return the first class with the highest score, and store its `margin` over the second. */
uint32_t trees_find_top_class(const uint32_t *scores, uint32_t classes, uint32_t *margin);

#endif
