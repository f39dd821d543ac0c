/* The algorithm that executes a table: classification, trip logic and the table's requests. */
#include "algorithm.h"

#include "table.h"

const struct algorithm_info algorithm_info = {MCU_TABLE_BYTES, "outputs=" TABLE_DEVICE_OUTPUTS};

static struct {
    const struct table *table;
    bool is_tripped;
    uint16_t vote_count;
    uint16_t no_vote_count;
    uint16_t class_counts[MAX_CLASSES];
    struct features features;
} state;

void algorithm_init(void)
{
    algorithm_reset_state();
}

uint32_t algorithm_get_input_count(void)
{
    const struct table *table = table_get_active();
    return table ? table->inputs : 0;
}

uint32_t algorithm_get_group_count(void)
{
    return table_get_active()->group_count;
}

void algorithm_reset_state(void)
{
    state.table = table_get_active();
    state.is_tripped = false;
    state.vote_count = state.no_vote_count = 0;
    for (uint32_t index = 0; index < MAX_CLASSES; index++)
        state.class_counts[index] = 0;
    for (uint32_t index = 0; index < MAX_FEATURES; index++)
        feature_set(&state.features, index, 0);
    program_clear_ring();
}

static void apply_vote(const struct group *group, uint32_t class_index)
{
    if (group->trip_mask >> class_index & 1) {
        increment_saturating(&state.vote_count);
        state.no_vote_count = 0;
    } else {
        increment_saturating(&state.no_vote_count);
        state.vote_count = 0;
    }
    if (state.vote_count >= group->confirm)
        state.is_tripped = true;
    else if (group->release && state.no_vote_count >= group->release)
        state.is_tripped = false;
}

uint32_t algorithm_process_sample(const int16_t *sample, struct status *status)
{
    const struct table *table = state.table;
    const struct entry_point *entry_point = status->taken ? &table->later_samples : &table->first_sample;
    status->digest = native_run(entry_point, sample, &state.features, status->digest);
    if (status->taken < table->settle)
        return 0;

    const struct group *group = &table->groups[status->group];
    uint32_t class_index = threaded_classify(group->threaded_code, &group->ensemble, &state.features);
    status->last_class = (uint16_t)class_index;
    apply_vote(group, class_index);
    uint32_t outputs = state.is_tripped;
    for (uint32_t index = 0; index < table->auxiliary_count; index++)
        if (feature_get(&state.features, table->auxiliary_features[index]) > 0)
            outputs |= 2u << index;
    return outputs;
}

void algorithm_finish_sample(struct status *status)
{
    if (status->taken >= state.table->settle)
        increment_saturating(&state.class_counts[status->last_class]);
    status->digest = update_digest(status->digest, status->last_class);
    program_advance_ring();
}

static uint8_t handle_load(const uint8_t *body, uint32_t length, uint32_t *count)
{
    if (length < sizeof(struct load) || length % 4)
        return RESULT_MALFORMED;
    uint32_t offset = ((const struct load *)body)->offset;
    if (offset == 0)
        device_stop_shot();
    return table_load(offset, body + sizeof(struct load), length - (uint32_t)sizeof(struct load), count);
}

static uint8_t handle_probe(const uint8_t *body, uint32_t length)
{
    if (length != sizeof(struct probe))
        return RESULT_MALFORMED;
    uint32_t first = ((const struct probe *)body)->first;
    if (first != 0 && first != PROBE_FEATURES)
        return RESULT_MALFORMED;
    for (uint32_t index = first; index < first + PROBE_FEATURES; index++) {
        int16_t value = feature_get(&state.features, index);
        device_append_reply(&value, sizeof value);
    }
    return RESULT_OK;
}

uint8_t algorithm_handle_request(uint8_t type, const uint8_t *body, uint32_t length, uint32_t *count)
{
    switch (type) {
    case REQUEST_LOAD: return handle_load(body, length, count);
    case REQUEST_COMMIT: return length ? RESULT_MALFORMED : table_commit(count);
    case REQUEST_PROBE: return handle_probe(body, length);
    default: return RESULT_UNSUPPORTED;
    }
}

uint32_t algorithm_get_table_crc(void)
{
    const struct table *table = table_get_active();
    return table ? table->crc : 0;
}

void algorithm_append_class_counts(void)
{
    const struct table *table = table_get_active();
    device_append_reply(state.class_counts, table ? 2 * table->classes : 0);
}
