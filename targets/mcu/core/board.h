/* What the portable core needs from a board, and the two calls that a board makes into it.
 *
 * The core is C99 with no heap, no floating point and no library. It assumes a little-endian
 * processor and an arithmetic >>.
 */
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>
#include <stdint.h>

/* A board must buffer this many received bytes: a window of frames, plus a retransmission. */
#define BOARD_RECEIVE_BYTES 2048

struct board_facts {
    /* The identity's key=value words, apart from the build. */
    const char *words;
    uint32_t tick_hz;
    uint32_t clock_ppm;
    uint32_t analog_inputs;
    /* Disables the host timeout. Only for an emulator that has no pins and no clock tree. */
    bool tick_hz_is_unknown;
};

void device_init(const struct board_facts *facts);
/* Do one bounded step of work, or sleep. Call it in an endless loop. */
void device_poll(void);

/* Copy up to `max_count` received bytes to `bytes`, and return their count. */
uint32_t board_receive(uint8_t *bytes, uint32_t max_count);
/* Send up to `count` of `bytes` without blocking, and return the count sent. */
uint32_t board_send(const uint8_t *bytes, uint32_t count);

/* Return a free-running 32-bit tick counter. */
uint32_t board_ticks(void);
/* Return at `until_ticks` at the latest; sooner if a byte arrives or a sync edge is waiting. */
void board_sleep(uint32_t until_ticks);

void board_set_trip(bool closed);
/* Drive the outputs other than the trip: bit k of `levels` is output k + 1. */
void board_set_auxiliary_outputs(uint32_t levels);
void board_set_marker(bool closed);

/* Clear any captured sync edge. If `watch` is set, the next one ends a sleep. */
void board_watch_sync(bool watch);
/* Return whether a sync edge was captured, and store its time in `at_ticks`. */
bool board_sync_edge(uint32_t *at_ticks);
void board_convert(int16_t *sample, uint32_t inputs);

/* Exception handlers. The board's are weak symbols, which an algorithm may replace. */
void board_handle_fault(void);
void board_handle_system_timer(void);

#endif
