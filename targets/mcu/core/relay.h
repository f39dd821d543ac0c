/* The relay's state during a shot: its outputs, their edge log and the status. */
#ifndef RELAY_H
#define RELAY_H

#include "algorithm.h"

#define EDGE_LOG_RECORDS 128
#define TRIP_OUTPUT 1u

/* A ring buffer. Record numbers count from START. */
struct edge_log {
    uint32_t logged_count;
    /* The host has read the records before this one. */
    uint32_t released_count;
    bool has_overflowed;
};

struct relay {
    struct status status;
    /* Bit k is set while output k is closed. */
    uint32_t outputs;
    uint32_t period_ticks;
    uint32_t marker_sample;
    /* A pending change of setting group. */
    uint32_t switch_sample;
    uint16_t switch_group;
    struct edge_log edge_log;
    struct edge edges[EDGE_LOG_RECORDS];
};

/* Clear the status and the edge log. */
void relay_clear(struct relay *relay);
/* Run the algorithm on `sample`, whose instant was `instant_ticks`, and drive the outputs. */
void relay_process_sample(struct relay *relay, const int16_t *sample, uint32_t instant_ticks);
void relay_open_outputs(struct relay *relay);

#endif
