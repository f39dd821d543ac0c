/* Sample scheduling: on arrival, on the timer from a queue, or on the timer from the converter. */
#ifndef PACING_H
#define PACING_H

#include "relay.h"

#define QUEUE_SAMPLES 128

struct shot {
    bool is_running;
    uint32_t input_count;
    uint32_t mode;
    uint32_t received;
    /* FINISH was received: the host sends no more samples. */
    bool finished;
    /* No more samples are processed. */
    bool ended;
    bool clock_running;
    uint32_t next_instant;
    struct relay relay;
    int16_t queue[QUEUE_SAMPLES][MAX_INPUTS];
};

void shot_start(struct shot *shot, const struct start *start);
void shot_stop(struct shot *shot);
/* Queue the little-endian sample in `bytes`. Return false if the queue is full. */
bool shot_enqueue(struct shot *shot, const uint8_t *bytes);
/* Process a sample if one is due, and return whether one was. */
bool shot_advance(struct shot *shot);

static inline uint32_t shot_get_queue_length(const struct shot *shot)
{
    return shot->ended || shot->mode & MODE_ANALOG ? 0 : shot->received - shot->relay.status.taken;
}

#endif
