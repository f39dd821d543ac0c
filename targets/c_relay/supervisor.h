/* Detects a crash, a stack overflow or an endless loop in a user's relay, and measures its stack. */
#ifndef SUPERVISOR_H
#define SUPERVISOR_H

#include <stdint.h>

/* Unlikely to be in RAM at power-up. */
#define SUPERVISOR_IN_RELAY 0x52454C59u

struct fault_record {
    /* SUPERVISOR_IN_RELAY while the relay's code runs. */
    uint32_t marker;
    uint32_t cause;
    /* The sample that was being processed, or NEVER in rig_reset_state. */
    uint32_t sample;
    uint32_t timer_count;
};

/* It survives a reset of the board. */
extern volatile struct fault_record rig_supervisor_record;
/* The fault of the relay that caused the last reset. Its cause is FAULT_NONE after any other reset. */
extern struct fault_record rig_supervisor_last_fault;

void rig_supervisor_init(void);
void rig_supervisor_reset_stack_peak(void);
/* Return the most stack bytes in use since rig_supervisor_reset_stack_peak. */
uint32_t rig_supervisor_measure_stack_peak(void);

static inline void rig_supervisor_enter_relay(uint32_t sample)
{
    rig_supervisor_record.sample = sample;
    rig_supervisor_record.timer_count = 0;
    rig_supervisor_record.marker = SUPERVISOR_IN_RELAY;
}

static inline void rig_supervisor_leave_relay(void)
{
    rig_supervisor_record.marker = 0;
}

#endif
