/* Measures the time since the host's last request. See "Host timeout" in docs/protocol.md. */
#ifndef HOST_TIMER_H
#define HOST_TIMER_H

#include "board.h"
#include "constants.h"

/* Counts whole seconds, because HOST_TIMEOUT_S of a fast timer can exceed 32 bits of ticks. */
struct host_timer {
    uint32_t second_start_ticks;
    uint32_t elapsed_s;
};

static inline void host_timer_restart(struct host_timer *timer)
{
    timer->second_start_ticks = board_ticks();
    timer->elapsed_s = 0;
}

/* Return whether HOST_TIMEOUT_S has passed since the restart. Call it at least once a second. */
static inline bool host_timer_has_expired(struct host_timer *timer, const struct board_facts *board)
{
    if (board_ticks() - timer->second_start_ticks < board->tick_hz || board->tick_hz_is_unknown)
        return false;
    timer->second_start_ticks += board->tick_hz;
    return ++timer->elapsed_s >= HOST_TIMEOUT_S;
}

#endif
