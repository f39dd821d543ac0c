/* The interface between the core (protocol, pacing, pins, edge log) and the relay's algorithm.
 * An image links the core with exactly one implementation, such as table/algorithm.c. */
#ifndef ALGORITHM_H
#define ALGORITHM_H

#include <stdbool.h>
#include <stdint.h>

#include "constants.h"

struct algorithm_info {
    /* The maximum size of a table, or 0 for an algorithm that takes none. */
    uint32_t table_bytes;
    /* The algorithm's key=value words of the identity, such as "outputs=trip,zone2". */
    const char *words;
};

extern const struct algorithm_info algorithm_info;

/* Called once, after a reset of the board. */
void algorithm_init(void);
/* Return the number of values in a sample, or 0 while the algorithm lacks its table. */
uint32_t algorithm_get_input_count(void);
uint32_t algorithm_get_group_count(void);

/* Called at each START. */
void algorithm_reset_state(void);
/* Process sample number `status->taken` in setting group `status->group`, and return the outputs: bit k
 * is output k, and bit 0 is the trip. It may update `status->digest` and `status->last_class`. */
uint32_t algorithm_process_sample(const int16_t *sample, struct status *status);
/* Called after the pins have been driven, for work that must not delay them. */
void algorithm_finish_sample(struct status *status);

/* Execute a request that the core does not handle: LOAD, COMMIT, PROBE or an unknown `type`.
 * Return its result. `count` is the ack's count. */
uint8_t algorithm_handle_request(uint8_t type, const uint8_t *body, uint32_t length, uint32_t *count);
/* Return the status's table_crc. */
uint32_t algorithm_get_table_crc(void);
/* Append the bytes that follow the status in a reply. */
void algorithm_append_class_counts(void);

/* The core's functions for the algorithm. */

/* Append `count` of `bytes` to the reply. Bytes beyond a frame's capacity are dropped. */
void device_append_reply(const void *bytes, uint32_t count);
/* Act as on STOP. */
void device_stop_shot(void);

static inline void increment_saturating(uint16_t *count)
{
    *count = (uint16_t)(*count + (*count != UINT16_MAX));
}

#endif
