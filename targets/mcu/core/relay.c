#include "relay.h"

#include "board.h"

void relay_open_outputs(struct relay *relay)
{
    relay->outputs = 0;
    board_set_trip(false);
    board_set_auxiliary_outputs(0);
    board_set_marker(false);
}

void relay_clear(struct relay *relay)
{
    /* Volatile, so that the compiler does not call memset, which the image lacks. */
    for (volatile uint32_t *word = (uint32_t *)relay; word < (uint32_t *)relay->edges; word++)
        *word = 0;
    relay->status.trip_sample = relay->status.release_sample = relay->status.sync_sample = NEVER;
    relay->switch_sample = NEVER;
}

/* Record that the outputs changed to `outputs`, `ticks` after the current sample's instant. */
static void record_edge(struct relay *relay, uint32_t outputs, uint32_t ticks)
{
    struct status *status = &relay->status;
    struct edge_log *log = &relay->edge_log;
    relay->outputs = outputs;
    if (log->logged_count - log->released_count == EDGE_LOG_RECORDS) {
        log->has_overflowed = true;
    } else {
        struct edge *edge = &relay->edges[log->logged_count++ % EDGE_LOG_RECORDS];
        edge->sample = status->taken;
        edge->ticks_and_outputs = ticks % (1u << EDGE_TICK_BITS) | outputs << EDGE_TICK_BITS;
    }
    if (outputs & TRIP_OUTPUT && status->trip_sample == NEVER) {
        status->trip_sample = status->taken;
        status->trip_ticks = ticks;
    }
    if (!(outputs & TRIP_OUTPUT) && status->trip_sample != NEVER && status->release_sample == NEVER)
        status->release_sample = status->taken;
}

void relay_process_sample(struct relay *relay, const int16_t *sample, uint32_t instant_ticks)
{
    struct status *status = &relay->status;
    uint32_t index = status->taken;
    if (index == relay->marker_sample)
        board_set_marker(true);
    if (index >= relay->switch_sample)
        status->group = relay->switch_group;

    uint32_t outputs = algorithm_process_sample(sample, status) % (1u << MAX_OUTPUTS);
    uint32_t changed_outputs = outputs ^ relay->outputs;
    if (changed_outputs > TRIP_OUTPUT)
        board_set_auxiliary_outputs(outputs >> 1);
    if (changed_outputs & TRIP_OUTPUT)
        board_set_trip(outputs & TRIP_OUTPUT);
    uint32_t ticks = board_ticks() - instant_ticks;

    if (changed_outputs)
        record_edge(relay, outputs, ticks);
    if (ticks > status->worst_ticks)
        status->worst_ticks = ticks;
    if (ticks > relay->period_ticks)
        increment_saturating(&status->overruns);
    algorithm_finish_sample(status);
    status->taken = index + 1;
}
