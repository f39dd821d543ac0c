#include "pacing.h"

#include "board.h"

void shot_stop(struct shot *shot)
{
    relay_open_outputs(&shot->relay);
    board_watch_sync(false);
    shot->is_running = false;
    shot->ended = true;
    shot->clock_running = false;
}

void shot_start(struct shot *shot, const struct start *start)
{
    shot_stop(shot);
    relay_clear(&shot->relay);
    shot->relay.status.group = start->group;
    shot->relay.period_ticks = start->period_ticks;
    shot->relay.marker_sample = start->marker_sample;
    algorithm_reset_state();
    shot->is_running = true;
    shot->input_count = algorithm_get_input_count();
    shot->mode = start->mode;
    shot->received = 0;
    shot->finished = shot->ended = false;
    board_watch_sync(shot->mode & MODE_ANALOG);
}

bool shot_enqueue(struct shot *shot, const uint8_t *bytes)
{
    if (shot_get_queue_length(shot) == QUEUE_SAMPLES)
        return false;
    int16_t *sample = shot->queue[shot->received++ % QUEUE_SAMPLES];
    for (uint32_t input = 0; input < shot->input_count; input++, bytes += 2)
        sample[input] = (int16_t)(bytes[0] | bytes[1] << 8);
    return true;
}

static void process_next_sample(struct shot *shot, uint32_t instant_ticks)
{
    int16_t *sample = shot->queue[shot->relay.status.taken % QUEUE_SAMPLES];
    if (shot->mode & MODE_ANALOG)
        board_convert(sample, shot->input_count);
    relay_process_sample(&shot->relay, sample, instant_ticks);
    if (shot->relay.outputs & TRIP_OUTPUT && shot->mode & MODE_END_AT_TRIP) {
        shot->ended = true;
        shot->clock_running = false;
    }
}

static void start_clock_when_ready(struct shot *shot)
{
    if (shot->mode & MODE_ANALOG) {
        uint32_t edge_ticks;
        if (!board_sync_edge(&edge_ticks))
            return;
        board_watch_sync(false);
        shot->relay.status.sync_sample = 0;
        shot->next_instant = edge_ticks + ANALOG_LEAD_SAMPLES * shot->relay.period_ticks;
        shot->clock_running = true;
    } else if (shot_get_queue_length(shot) >= (shot->finished ? 1 : QUEUE_SAMPLES)) {
        shot->next_instant = board_ticks();
        shot->clock_running = true;
    }
}

bool shot_advance(struct shot *shot)
{
    if (shot->ended)
        return false;
    if (!(shot->mode & (MODE_TIMED | MODE_ANALOG))) {
        if (!shot_get_queue_length(shot))
            return false;
        process_next_sample(shot, board_ticks());
        return true;
    }

    if (!shot->clock_running)
        start_clock_when_ready(shot);
    uint32_t instant_ticks = shot->next_instant;
    if (!shot->clock_running || (int32_t)(board_ticks() - instant_ticks) < 0)
        return false;
    shot->next_instant += shot->relay.period_ticks;
    if (shot->mode & MODE_ANALOG || shot_get_queue_length(shot))
        process_next_sample(shot, instant_ticks);
    else if (shot->finished)
        shot->clock_running = false;
    else
        increment_saturating(&shot->relay.status.underruns);
    return true;
}
