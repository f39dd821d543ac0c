#include "trees.h"

#define INLINE static inline __attribute__((always_inline))
#define LEAF_PAYLOAD(word) ((word) >> 1 & ((1u << LEAF_BITS) - 1))

#define IRREGULAR (MCU_UNROLLED_STEPS + 1)

static uint32_t select_max(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

static uint32_t add_saturating(uint32_t a, uint32_t b)
{
    return a + b < a ? UINT32_MAX : a + b;
}

/* The words are visited in reverse order. Only a jump reaches beyond the 256 stored bounds; it uses the
 * largest bound of any later word. */
__attribute__((noinline)) bool trees_validate_tree(const struct ensemble *ensemble, const uint32_t *tree,
                                                   uint32_t count, uint32_t features, struct bound *bound)
{
    uint32_t max_score[256], max_later_score = 0;
    uint8_t steps[256];
    for (uint32_t offset = count; offset--;) {
        uint32_t word = tree[offset], skip = word >> SKIP_SHIFT, max_jump = skip;
        uint8_t slot = (uint8_t)offset, low_slot = (uint8_t)(offset + skip),
                high_slot = (uint8_t)(low_slot + 1);
        bool leaf = word & LEAF_FLAG, jump = (uint8_t)word == JUMP_TAG;
        if (!leaf)
            max_jump = jump ? word >> 8 : skip + 1;
        if (max_jump >= count - offset)
            return false;
        if (leaf) {
            uint32_t value = LEAF_PAYLOAD(word) >> ensemble->class_bits;
            if (LEAF_PAYLOAD(word) - (value << ensemble->class_bits) >= ensemble->classes)
                return false;
            max_score[slot] = add_saturating(value, skip ? max_score[low_slot] : 0);
            steps[slot] = skip ? IRREGULAR : 0;
        } else if (jump) {
            if (max_jump == 0)
                return false;
            max_score[slot] = max_later_score;
            steps[slot] = IRREGULAR;
        } else {
            if (skip == 0 || skip > MAX_SKIP || (uint8_t)word / 2 >= features)
                return false;
            uint32_t child_steps = select_max(steps[low_slot], steps[high_slot]);
            max_score[slot] = select_max(max_score[low_slot], max_score[high_slot]);
            steps[slot] = (uint8_t)(child_steps + (child_steps < IRREGULAR));
        }
        max_later_score = select_max(max_later_score, max_score[slot]);
    }
    bound->max_score = max_score[0];
    bound->steps = steps[0];
    return true;
}

uint32_t *trees_prepare(struct ensemble *ensemble, uint32_t *words, const uint32_t *limit, uint32_t trees,
                        uint32_t classes, uint32_t features)
{
    if ((uint32_t)(limit - words) < classes)
        return 0;
    ensemble->bias = (const int32_t *)words;
    ensemble->classes = classes;
    ensemble->class_bits = classes == 2 ? 0 : 32 - (uint32_t)__builtin_clz(classes - 1);
    ensemble->first = words += classes;
    ensemble->tree_count = (uint16_t)trees;
    ensemble->stage_count = 0;

    uint32_t trees_per_stage = (trees + MCU_STAGES - 1) / MCU_STAGES;
    while (trees) {
        uint32_t steps = 1, max_score = 0;
        for (uint32_t k = 0; k < trees_per_stage && trees; k++, trees--) {
            struct bound bound;
            if (words == limit || words[0] == 0 || words[0] >= (uint32_t)(limit - words) ||
                !trees_validate_tree(ensemble, words + 1, words[0], features, &bound))
                return 0;
            steps = select_max(steps, bound.steps);
            max_score = add_saturating(max_score, bound.max_score);
            words[0]++; /* From now on it is the distance to the next tree. */
            words += words[0];
        }
        struct stage *stage = ensemble->stages;
        for (; stage < ensemble->stages + ensemble->stage_count; stage++)
            stage->max_remaining_score = add_saturating(stage->max_remaining_score, max_score);
        stage->end = words;
        stage->max_remaining_score = 0;
        stage->steps = steps == IRREGULAR ? 0 : steps;
        ensemble->stage_count++;
    }
    return words;
}

/* With two classes there is one sum and no scores. */
struct traversal {
    uint32_t sum;
    uint32_t *scores;
    uint32_t skip_multiplier;
    uint32_t class_mask;
    int32_t value_multiplier;
};

/* Add a leaf `word` without its skip. A Cortex-M4 shifts and adds in one multiply-accumulate. */
INLINE void add_leaf(struct traversal *traversal, bool two_classes, uint32_t word)
{
    if (two_classes)
        traversal->sum += word >> 1;
    else
        *(uint32_t *)((uint16_t *)traversal->scores + (word & traversal->class_mask)) +=
            (uint32_t)((int64_t)(int32_t)word * traversal->value_multiplier >> 32);
}

/* The empty statement hides a value from the compiler, which would otherwise pick slower instructions. */
INLINE uint32_t hide_from_optimizer(uint32_t value)
{
    __asm__("" : "+r"(value));
    return value;
}

/* Return the offset of the child that the split `word` selects. Multiplying by SKIP_MULTIPLIER moves the
 * word's skip to the upper half of 64 bits, which holds `offset`.
 * One multiply-accumulate then compares and advances, so a Cortex-M4 takes four instructions from one word
 * to the next. A final leaf leads to itself. */
INLINE uint32_t follow_split(uint32_t offset, uint32_t word, const uint32_t *addend, uint32_t skip_multiplier)
{
    return hide_from_optimizer((
        uint32_t)((((uint64_t)offset << 32 | addend[(uint8_t)word]) + (uint64_t)word * skip_multiplier) >> 32));
}

#define STEP(index) \
    if (steps >= index) \
        word = root[offset = follow_split(offset, word, addend, traversal->skip_multiplier)];

INLINE void traverse_unrolled(const uint32_t *root, const uint32_t *end, const uint32_t *addend,
                          struct traversal *traversal, bool two_classes, uint32_t steps)
{
    do {
        uint32_t offset = 0, word = root[0], distance = root[-1];
        STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7) STEP(8) STEP(9) STEP(10)
        add_leaf(traversal, two_classes, word);
        root += distance;
    } while (root != end);
}

INLINE void traverse_general(const uint32_t *root, const uint32_t *end, const uint32_t *addend,
                             struct traversal *traversal, bool two_classes)
{
    do {
        uint32_t offset = 0, word = root[0];
        for (;; word = root[offset]) {
            while (!(word & LEAF_FLAG)) {
                offset = (uint8_t)word == JUMP_TAG
                             ? offset + (word >> 8)
                             : follow_split(offset, word, addend, traversal->skip_multiplier);
                word = root[offset];
            }
            add_leaf(traversal, two_classes, word % (1u << SKIP_SHIFT));
            if (word >> SKIP_SHIFT == 0)
                break;
            offset += word >> SKIP_SHIFT;
        }
        root += root[-1];
    } while (root != end);
}

#define UNROLLED(steps) \
    case steps: traverse_unrolled(root, end, addend, traversal, two_classes, steps); break;

INLINE void traverse_stage(const struct stage *stage, const uint32_t *root, const uint32_t *addend,
                       struct traversal *traversal, bool two_classes)
{
    const uint32_t *end = stage->end + 1;
    switch (stage->steps) {
    case 0: traverse_general(root, end, addend, traversal, two_classes); break;
    UNROLLED(1) UNROLLED(2) UNROLLED(3) UNROLLED(4) UNROLLED(5)
    UNROLLED(6) UNROLLED(7) UNROLLED(8) UNROLLED(9) UNROLLED(10)
    default: __builtin_unreachable();
    }
}

static __attribute__((noinline)) uint32_t classify_binary(const struct ensemble *ensemble,
                                                          const uint32_t *addend)
{
    if (ensemble->bias[1] > ensemble->bias[0])
        return 1;
    const uint32_t bias_margin = (uint32_t)ensemble->bias[0] - (uint32_t)ensemble->bias[1];
    const uint32_t *root = ensemble->first + 1;
    struct traversal traversal = {.skip_multiplier = hide_from_optimizer(SKIP_MULTIPLIER)};
    if (ensemble->stage_count == 0)
        return 0;
    /* max_remaining_score is 0 for the last stage, so the loop always ends there. */
    for (const struct stage *stage = ensemble->stages;; stage++) {
        traverse_stage(stage, root, addend, &traversal, true);
        if (traversal.sum > bias_margin)
            return 1;
        if (stage->max_remaining_score <= bias_margin - traversal.sum)
            return 0;
        root = stage->end + 1;
    }
}

uint32_t trees_find_top_class(const uint32_t *scores, uint32_t classes, uint32_t *margin)
{
    uint32_t top_class = 0, top_score = scores[0], second_score = 0;
    for (uint32_t index = 1; index < classes; index++) {
        if (scores[index] > top_score) {
            second_score = top_score;
            top_score = scores[top_class = index];
        } else {
            second_score = select_max(second_score, scores[index]);
        }
    }
    *margin = top_score - second_score;
    return top_class;
}

static __attribute__((noinline)) uint32_t classify_multiclass(const struct ensemble *ensemble,
                                                              const uint32_t *addend)
{
    uint32_t scores[MAX_CLASSES], margin;
    struct traversal traversal = {
        .scores = scores,
        .skip_multiplier = hide_from_optimizer(SKIP_MULTIPLIER),
        .class_mask = hide_from_optimizer(trees_get_class_mask(ensemble)),
        .value_multiplier = (int32_t)hide_from_optimizer(trees_get_value_multiplier(ensemble)),
    };
    const uint32_t *root = ensemble->first + 1;
    trees_reset_scores(ensemble, scores);
    for (uint32_t stage_index = 0; stage_index < ensemble->stage_count; stage_index++) {
        const struct stage *stage = &ensemble->stages[stage_index];
        traverse_stage(stage, root, addend, &traversal, false);
        root = stage->end + 1;
        /* Finding the top class takes time, and an early exit is rare in the first half. */
        if (2 * stage_index >= ensemble->stage_count && stage_index % 2 == 0) {
            uint32_t top_class = trees_find_top_class(scores, ensemble->classes, &margin);
            if (margin > stage->max_remaining_score)
                return top_class;
        }
    }
    return trees_find_top_class(scores, ensemble->classes, &margin);
}

uint32_t trees_classify(const struct ensemble *ensemble, const struct features *features)
{
    return ensemble->classes == 2 ? classify_binary(ensemble, features->addend)
                                  : classify_multiclass(ensemble, features->addend);
}
