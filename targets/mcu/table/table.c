#include "table.h"

#include "frame.h"

struct header {
    uint32_t magic;
    uint8_t version, inputs, features, classes;
    uint32_t bytes;
    uint16_t instructions, setup, settle, groups;
    uint32_t description_crc;
};

struct group_header {
    uint16_t trees, trip_mask, confirm, release;
};

#define WORDS(type) (sizeof(type) / 4)

/* The image, its program's machine code, and then the trees' threaded code. The linker script keeps data that
 * changes with each sample out of these pages, since emulators slow down on writes beside code. */
#ifdef __ARM_ARCH_7EM__
__attribute__((section(".bss.table")))
#endif
static uint32_t image[MCU_TABLE_BYTES / 4];
static uint32_t uploaded_bytes;
static bool uploading;
/* Validation rewrites the image, so a repeated COMMIT returns this stored result. */
static uint8_t commit_result = RESULT_NO_TABLE;
static struct table table;

const struct table *table_get_active(void)
{
    return commit_result == RESULT_OK ? &table : 0;
}

uint8_t table_load(uint32_t offset, const uint8_t *bytes, uint32_t length, uint32_t *received_bytes)
{
    if (offset == 0) {
        commit_result = RESULT_NO_TABLE;
        uploading = true;
        uploaded_bytes = 0;
    }
    *received_bytes = uploaded_bytes;
    if (!uploading || offset > uploaded_bytes)
        return RESULT_OUT_OF_ORDER;
    if (offset < uploaded_bytes)
        return RESULT_OK;
    if (length > MCU_TABLE_BYTES - uploaded_bytes)
        return RESULT_TOO_LARGE;
    for (uint32_t k = 0; k < length; k++)
        ((uint8_t *)image)[offset + k] = bytes[k];
    *received_bytes = uploaded_bytes += length;
    return RESULT_OK;
}

static bool header_is_valid(const struct header *header)
{
    return header->magic == TABLE_MAGIC && header->version >= TABLE_TRIP_ONLY_VERSION &&
           header->version <= TABLE_VERSION &&
           header->bytes == uploaded_bytes && header->inputs >= 1 && header->inputs <= MAX_INPUTS &&
           header->features <= MAX_FEATURES && header->classes >= 2 && header->classes <= MAX_CLASSES &&
           header->instructions <= MAX_INSTRUCTIONS && header->setup <= header->instructions &&
           header->groups >= 1 && header->groups <= MAX_GROUPS;
}

/* Validate the auxiliary outputs at `words`. Return a pointer to the word after them, or 0. */
static uint32_t *prepare_outputs(const struct header *header, uint32_t *words, const uint32_t *trailer)
{
    table.auxiliary_count = 0;
    if (header->version == TABLE_TRIP_ONLY_VERSION)
        return words;
    if (words[0] == 0 || words[0] >= MAX_OUTPUTS || words[0] >= (uint32_t)(trailer - words))
        return 0;
    table.auxiliary_count = *words++;
    table.auxiliary_features = words;
    for (uint32_t index = 0; index < table.auxiliary_count; index++)
        if (*words++ >= header->features)
            return 0;
    return words;
}

static bool prepare_table(const uint32_t *trailer)
{
    const struct header *header = (const struct header *)image;
    uint32_t *words = prepare_outputs(header, image + WORDS(struct header), trailer);
    struct instruction *code = (struct instruction *)words;
    if (!words || !header_is_valid(header) ||
        (uint32_t)(trailer - words) < header->instructions * WORDS(*code))
        return false;
    words += header->instructions * WORDS(*code);

    for (struct group *group = table.groups; group < table.groups + header->groups; group++) {
        const struct group_header *stored = (const struct group_header *)words;
        if ((uint32_t)(trailer - words) < WORDS(*stored) || stored->confirm == 0)
            return false;
        group->trip_mask = stored->trip_mask;
        group->confirm = stored->confirm;
        group->release = stored->release;
        words = trees_prepare(&group->ensemble, words + WORDS(*stored), trailer, stored->trees,
                              header->classes, header->features);
        if (!words)
            return false;
    }

    table.inputs = header->inputs;
    table.classes = header->classes;
    table.settle = header->settle;
    table.group_count = header->groups;
    /* Last, because it ends the program where the first group's header was. */
    if (words != trailer || !program_prepare(code, header->instructions, header->inputs, header->features))
        return false;
    const uint32_t *limit = image + MCU_TABLE_BYTES / 4;
    words = native_translate(code, header->instructions, header->setup, words + 1, limit, &table.first_sample,
                             &table.later_samples);
    const uint32_t words_per_group = (uint32_t)(limit - words) / table.group_count;
    for (struct group *group = table.groups; group < table.groups + table.group_count; group++) {
        group->threaded_code = threaded_build(&group->ensemble, words, words_per_group);
        words += words_per_group;
    }
    return true;
}

static uint8_t validate_upload(void)
{
    uint32_t payload_bytes = uploaded_bytes < 4 ? 0 : uploaded_bytes - 4;
    table.crc = crc32((const uint8_t *)image, payload_bytes);
    if (payload_bytes < sizeof(struct header))
        return RESULT_BAD_TABLE;
    if (table.crc != image[payload_bytes / 4])
        return RESULT_BAD_CRC;
    return prepare_table(image + payload_bytes / 4) ? RESULT_OK : RESULT_BAD_TABLE;
}

uint8_t table_commit(uint32_t *crc)
{
    if (uploading)
        commit_result = validate_upload();
    uploading = false;
    uploaded_bytes = 0;
    *crc = table.crc;
    return commit_result;
}
