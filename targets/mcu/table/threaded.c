/* Threaded code is a linked list of blocks. One LDM loads a block's operands and jumps to its routine, so
 * there is no loop, counter or dispatch. Consecutive trees that start with the same split evaluate it once:
 * a branch block selects one of two lists, which continue those trees from either child and then rejoin.
 * rig/relay/threaded_code.py computes the size and the cost of the same lists. */
#include "threaded.h"

#ifdef __ARM_ARCH_7EM__

typedef void routine(void);

/* The first step of a traversal, decoded. */
struct first_step {
    uint32_t addend_offset;
    /* The index of the low child in the upper half, and the split's threshold field in the lower half. */
    uint32_t child_and_threshold;
};

/* In the order of R0 to R4 and PC. */
struct block {
    union {
        /* A block with one tree uses the second, and leaves the first 0. */
        struct first_step trees[2];
        struct {
            struct first_step split;
            const struct block *high;
        } branch;
        struct {
            const struct block *self;
            uint32_t max_remaining_score;
        } check;
    } operands;
    const struct block *next;
    routine *routine;
};

struct threaded_code {
    /* In the order of R7 to R11. */
    const uint32_t *words;
    uint32_t skip_multiplier, child_multiplier, value_multiplier, class_mask;
    /* With two classes, whole leaf words are added to this, and class 1 wins once it is not negative. */
    uint32_t initial_sum;
    const struct block *first;
    struct block blocks[];
};

struct tree_info {
    /* An index into the ensemble's words, of which a table has fewer than 65,536. */
    uint16_t root;
    uint16_t steps;
    /* The maximum total of this tree and all later ones. */
    uint32_t max_remaining_score;
};

_Static_assert(sizeof(struct block) == MCU_THREADED_BLOCK_BYTES, "MCU_THREADED_BLOCK_BYTES");
_Static_assert(sizeof(struct threaded_code) == MCU_THREADED_HEADER_BYTES, "MCU_THREADED_HEADER_BYTES");
_Static_assert(sizeof(struct tree_info) == MCU_THREADED_TREE_BYTES, "MCU_THREADED_TREE_BYTES");
_Static_assert(MCU_UNROLLED_STEPS == 10, "run_blocks has routines for 1 to 10 steps");

/* By whether there are more than two classes, by step count - 1, and by whether the block has one tree. */
extern routine *const threaded_traversals[2][MCU_UNROLLED_STEPS][2];
extern routine threaded_branch, threaded_binary_check, threaded_multiclass_check;

/* Execute from `block` until a check returns. With two classes, `accumulator` is the initial sum and the
 * result is the final one. Otherwise it is the address of the scores, and the result is that of the check.
 * A step is the one of follow_split in trees.c. UMAAL starts an index afresh, as its upper half is an input
 * of the lower sum, where an addend offset stays below the threshold's bits. It also adds two leaves. */
static __attribute__((naked, noinline)) uint32_t
run_blocks(__attribute__((unused)) const struct block *block,
           __attribute__((unused)) const struct threaded_code *code,
           __attribute__((unused)) const uint32_t *addend, __attribute__((unused)) uint32_t accumulator)
{
    __asm__(".macro run_block address\n"
            "    ldm \\address, {r0-r4, pc}\n"
            ".endm\n"
            ".macro add_address\n"
            "    .pushsection .rodata.threaded_traversals\n"
            "    .word 1f + 1\n"
            "    .popsection\n"
            "1:\n"
            ".endm\n"
            ".macro traverse index, word, steps, multiclass\n"
            "    add_address\n"
            "    ldr r5, [r6, \\index]\n"
            "    umaal r5, \\index, \\word, r9\n"
            "    ldr \\word, [r7, \\index, lsl #2]\n"
            "    .rept \\steps - 1\n"
            "        uxtb r5, \\word\n"
            "        ldr r5, [r6, r5, lsl #2]\n"
            "        umlal r5, \\index, \\word, r8\n"
            "        ldr \\word, [r7, \\index, lsl #2]\n"
            "    .endr\n"
            "    .if \\multiclass\n"
            "        and \\index, \\word, r11\n"
            "        ldr r5, [r12, \\index, lsl #1]\n"
            "        smmla r5, \\word, r10, r5\n"
            "        str r5, [r12, \\index, lsl #1]\n"
            "    .endif\n"
            ".endm\n"

            "    push {r4-r11, lr}\n"
            "    mov r6, r2\n"
            "    mov r12, r3\n"
            "    ldm r1, {r7-r11}\n"
            "    run_block r0\n"

            ".thumb_func\n"
            "threaded_branch:\n"
            "    ldr r5, [r6, r0]\n"
            "    cmn r5, r1, lsl #16\n"
            "    bcs 1f\n"
            "    run_block r4\n"
            "1:  run_block r2\n"

            /* The addition carries while the sum is negative and can still reach 0. */
            ".thumb_func\n"
            "threaded_binary_check:\n"
            "    cmn r12, r1\n"
            "    bcc 1f\n"
            "    run_block r4\n"
            "1:  mov r0, r12\n"
            ".thumb_func\n"
            "threaded_multiclass_check:\n"
            "    pop {r4-r11, pc}\n"

            ".pushsection .rodata.threaded_traversals, \"a\"\n"
            ".balign 4\n"
            "threaded_traversals:\n"
            ".popsection\n"
            ".irp multiclass, 0, 1\n"
            "    .irp steps, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10\n"
            "        traverse r0, r1, \\steps, \\multiclass\n"
            "        traverse r2, r3, \\steps, \\multiclass\n"
            "        .if \\multiclass == 0\n"
            "            umaal r12, r1, r3, r10\n"
            "        .endif\n"
            "        run_block r4\n"
            "    .endr\n"
            ".endr\n");
}

/* Building runs once for each table, so its code is optimised for size. */
#pragma clang attribute push(__attribute__((minsize)), apply_to = function)

struct builder {
    const uint32_t *words;
    const struct tree_info *trees;
    bool is_multiclass;
    /* The number of levels from the root at which trees can share a split. */
    uint32_t shared_levels;
    /* A check precedes every block that has a tree from `first_checked_tree` on whose index is a multiple
     * of `check_interval`. */
    uint32_t first_checked_tree, check_interval;
    struct block *free_block;
    uint32_t free_block_count;
};

/* The shared splits that lead to a list: bit k of `sides` is the child that was selected at level k. */
struct path {
    uint32_t level, sides;
};

/* Return a new block without operands, or 0 if the memory is full. */
static struct block *allocate_block(struct builder *builder, routine *routine, const struct block *next)
{
    if (builder->free_block_count == 0)
        return 0;
    builder->free_block_count--;
    struct block *block = builder->free_block++;
    block->next = next;
    block->routine = routine;
    return block;
}

static const struct block *prepend_check(struct builder *builder, uint32_t max_remaining_score,
                                         const struct block *next)
{
    struct block *block = allocate_block(
        builder, builder->is_multiclass ? threaded_multiclass_check : threaded_binary_check, next);
    if (block) {
        block->operands.check.self = block;
        block->operands.check.max_remaining_score = max_remaining_score;
    }
    return block;
}

/* Return the index of the word that `path` reaches in `tree`. */
static uint32_t find_word(const struct builder *builder, uint32_t tree, struct path path)
{
    uint32_t index = builder->trees[tree].root;
    for (uint32_t level = 0; level < path.level; level++)
        index += (builder->words[index] >> SKIP_SHIFT) + (path.sides >> level & 1);
    return index;
}

static void decode_first_step(const struct builder *builder, uint32_t tree, struct path path,
                              struct first_step *step)
{
    uint32_t index = find_word(builder, tree, path), word = builder->words[index];
    if (word & LEAF_FLAG)
        word = 0; /* A leaf leads to itself. */
    step->addend_offset = 4u * (uint8_t)word;
    step->child_and_threshold = (index << 16) + (word >> 8);
}

/* Return the feature and threshold of the split that `path` reaches in `tree`, or LEAF_FLAG if sharing that
 * word is impossible or saves no step. */
static uint32_t get_shared_condition(const struct builder *builder, uint32_t tree, struct path path)
{
    uint32_t word = builder->words[find_word(builder, tree, path)];
    bool can_share = path.level < builder->shared_levels && builder->trees[tree].steps > path.level + 1;
    return can_share && !(word & LEAF_FLAG) ? word % (1u << SKIP_SHIFT) : LEAF_FLAG;
}

/* Return the first of the trees, from `first` on, that share their split with the one before `end`. */
static uint32_t find_run_start(const struct builder *builder, uint32_t first, uint32_t end, struct path path)
{
    uint32_t start = end - 1, condition = get_shared_condition(builder, start, path);
    while (condition != LEAF_FLAG && start > first &&
           get_shared_condition(builder, start - 1, path) == condition)
        start--;
    return start;
}

/* Prepend to `next` the traversal of the one or two trees from `start` to `end`, and its check. */
static const struct block *prepend_traversal(struct builder *builder, uint32_t start, uint32_t end,
                                             struct path path, const struct block *next)
{
    const struct tree_info *tree = &builder->trees[start];
    bool is_single = end - start == 1;
    struct block *block = allocate_block(
        builder, threaded_traversals[builder->is_multiclass][tree->steps - path.level - 1][is_single], next);
    if (!block)
        return 0;
    decode_first_step(builder, start, path, &block->operands.trees[0]);
    decode_first_step(builder, end - 1, path, &block->operands.trees[1]);
    if (is_single)
        block->operands.trees[0].child_and_threshold = 0;
    bool has_check = start >= builder->first_checked_tree && (end - 1) % builder->check_interval < end - start;
    return has_check ? prepend_check(builder, tree->max_remaining_score, block) : block;
}

/* Prepend to `next` the trees from `first` to `end`, each from the word that `path` reaches.
 * Return the list's first block, or 0 if the memory is full. */
static const struct block *prepend_trees(struct builder *builder, uint32_t first, uint32_t end,
                                         struct path path, const struct block *next)
{
    for (uint32_t start; next && end > first; end = start) {
        start = find_run_start(builder, first, end, path);
        if (end - start == 1) {
            if (start > first && builder->trees[start - 1].steps == builder->trees[start].steps &&
                find_run_start(builder, first, start, path) == start - 1)
                start--;
            next = prepend_traversal(builder, start, end, path, next);
            continue;
        }
        struct path low_path = {path.level + 1, path.sides},
                    high_path = {path.level + 1, path.sides | 1u << path.level};
        const struct block *low = prepend_trees(builder, start, end, low_path, next),
                           *high = prepend_trees(builder, start, end, high_path, next);
        /* This fails too if either list did. */
        struct block *branch = allocate_block(builder, threaded_branch, low);
        if (branch) {
            decode_first_step(builder, start, path, &branch->operands.branch.split);
            branch->operands.branch.high = high;
        }
        next = branch;
    }
    return next;
}

/* Describe the trees of `ensemble` in `trees`. With two classes, a score is a leaf word: twice its value
 * plus 1. Return false if a tree has no branch-free traversal, or the total score can reach 2^31. */
static bool describe_trees(const struct ensemble *ensemble, struct tree_info *trees)
{
    const uint32_t *root = ensemble->first + 1;
    for (struct tree_info *tree = trees; tree < trees + ensemble->tree_count; tree++, root += root[-1]) {
        struct bound bound;
        trees_validate_tree(ensemble, root, root[-1] - 1, MAX_FEATURES, &bound);
        if (bound.steps > MCU_UNROLLED_STEPS)
            return false;
        tree->root = (uint16_t)(root - ensemble->first);
        tree->steps = (uint16_t)(bound.steps ? bound.steps : 1);
        tree->max_remaining_score = ensemble->classes == 2 ? 2 * bound.max_score + 1 : bound.max_score;
    }
    for (uint32_t index = ensemble->tree_count, total = 0; index--;)
        if ((trees[index].max_remaining_score = total += trees[index].max_remaining_score) > INT32_MAX)
            return false;
    return true;
}

/* Set the initial sum of `code`, and the checks of `builder`: from the first tree at which the class can be
 * certain. Return false if it is certain before any. */
static bool plan_binary_checks(const struct ensemble *ensemble, struct builder *builder,
                               struct threaded_code *code)
{
    const struct tree_info *trees = builder->trees;
    const uint32_t count = ensemble->tree_count, total = trees[0].max_remaining_score;
    const uint32_t bias_margin = (uint32_t)ensemble->bias[0] - (uint32_t)ensemble->bias[1];
    if (ensemble->bias[1] > ensemble->bias[0] || bias_margin >= (total - count) / 2)
        return false;
    const uint32_t winning_sum = 2 * (bias_margin + 1) + count;
    uint32_t index = 0;
    while (index < count && trees[index].max_remaining_score >= winning_sum &&
           total - trees[index].max_remaining_score < winning_sum)
        index++;
    code->initial_sum = -winning_sum;
    builder->first_checked_tree = index;
    builder->check_interval = MCU_MIN_CHECK_INTERVAL + count / MCU_BINARY_CHECK_DIVISOR;
    return true;
}

const struct threaded_code *threaded_build(const struct ensemble *ensemble, uint32_t *memory,
                                           uint32_t word_count)
{
    const uint32_t count = ensemble->tree_count;
    const uint32_t fixed_bytes = sizeof(struct threaded_code) + count * sizeof(struct tree_info);
    if (count == 0 || fixed_bytes > 4 * word_count)
        return 0;
    struct threaded_code *code = (struct threaded_code *)memory;
    struct tree_info *trees = (struct tree_info *)(memory + word_count) - count;
    /* Finding the top of several classes takes time, and an early exit is rare in the first half. */
    struct builder builder = {
        .words = ensemble->first,
        .trees = trees,
        .is_multiclass = ensemble->classes > 2,
        .first_checked_tree = count / 2 + 1,
        .check_interval = MCU_MIN_CHECK_INTERVAL + count / MCU_MULTICLASS_CHECK_DIVISOR,
    };
    if (!describe_trees(ensemble, trees) ||
        (!builder.is_multiclass && !plan_binary_checks(ensemble, &builder, code)))
        return 0;
    code->words = ensemble->first;
    code->skip_multiplier = SKIP_MULTIPLIER;
    code->child_multiplier = 1u << 16;
    code->value_multiplier = builder.is_multiclass ? trees_get_value_multiplier(ensemble) : 1;
    code->class_mask = trees_get_class_mask(ensemble);
    for (builder.shared_levels = MCU_SHARED_LEVELS + 1; builder.shared_levels--;) {
        builder.free_block = code->blocks;
        builder.free_block_count = (4 * word_count - fixed_bytes) / sizeof(struct block);
        code->first = prepend_trees(&builder, 0, count, (struct path){0, 0}, prepend_check(&builder, 0, 0));
        if (code->first)
            return code;
    }
    return 0;
}

#pragma clang attribute pop

static __attribute__((noinline)) uint32_t classify_multiclass(const struct threaded_code *code,
                                                              const struct ensemble *ensemble,
                                                              const uint32_t *addend)
{
    uint32_t scores[MAX_CLASSES], margin;
    trees_reset_scores(ensemble, scores);
    for (const struct block *block = code->first;; block = block->next) {
        block = (const struct block *)run_blocks(block, code, addend, (uint32_t)scores);
        uint32_t top_class = trees_find_top_class(scores, ensemble->classes, &margin);
        if (margin > block->operands.check.max_remaining_score || !block->next)
            return top_class;
    }
}

uint32_t threaded_classify(const struct threaded_code *code, const struct ensemble *ensemble,
                           const struct features *features)
{
    if (!code)
        return trees_classify(ensemble, features);
    if (ensemble->classes > 2)
        return classify_multiclass(code, ensemble, features->addend);
    return (int32_t)run_blocks(code->first, code, features->addend, code->initial_sum) >= 0;
}

#else

const struct threaded_code *threaded_build(const struct ensemble *ensemble, uint32_t *memory,
                                           uint32_t word_count)
{
    (void)ensemble, (void)memory, (void)word_count;
    return 0;
}

uint32_t threaded_classify(const struct threaded_code *code, const struct ensemble *ensemble,
                           const struct features *features)
{
    (void)code;
    return trees_classify(ensemble, features);
}

#endif
