/* The table in RAM: its upload, and the checks that it passes before it becomes active. */
#ifndef TABLE_H
#define TABLE_H

#include "native.h"
#include "threaded.h"

struct group {
    uint16_t trip_mask;
    uint16_t confirm;
    uint16_t release;
    struct ensemble ensemble;
    const struct threaded_code *threaded_code;
};

struct table {
    uint32_t crc;
    uint32_t inputs;
    uint32_t classes;
    uint32_t settle;
    /* The features that drive outputs 1 and up. */
    uint32_t auxiliary_count;
    const uint32_t *auxiliary_features;
    struct entry_point first_sample, later_samples;
    uint32_t group_count;
    struct group groups[MAX_GROUPS];
};

/* Return the active table, or 0. */
const struct table *table_get_active(void);

/* These return a protocol result and set the ack's count. Offset 0 discards the active table. */
uint8_t table_load(uint32_t offset, const uint8_t *bytes, uint32_t length, uint32_t *received_bytes);
uint8_t table_commit(uint32_t *crc);

#endif
