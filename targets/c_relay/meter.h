/* Measures the analog inputs for the wiring test, as the table of rig/bench/analog/wiring.py does. */
#ifndef METER_H
#define METER_H

#include "algorithm.h"
#include "relay_constants.h"
#include "rig_configuration.h"

struct meter_state {
    /* The meter is off while `slot_samples` is 0. */
    struct meter request;
    /* After one unused value, for each slot: every input's in-phase reading, then its own quadrature. */
    int16_t readings[2 * PROBE_FEATURES];
};

/* Accumulate sample number `index`, and return the trip output, which closes after the last slot. */
static inline uint32_t meter_process_sample(struct meter_state *meter, const int16_t *sample, uint32_t index)
{
    const struct meter *request = &meter->request;
    uint32_t slot = index / request->slot_samples, offset = index % request->slot_samples;
    if (slot >= RIG_INPUT_COUNT)
        return 1;
    int16_t *readings = meter->readings + 1 + slot * (RIG_INPUT_COUNT + 1);
    for (uint32_t input = 0; input < RIG_INPUT_COUNT; input++) {
        if (offset + request->half_cycle_samples == request->in_phase_sample)
            readings[input] = sample[input];
        if (offset == request->in_phase_sample)
            readings[input] = (int16_t)((readings[input] - sample[input]) / 2);
    }
    if (offset + request->half_cycle_samples == request->quadrature_sample)
        readings[RIG_INPUT_COUNT] = sample[slot];
    if (offset == request->quadrature_sample)
        readings[RIG_INPUT_COUNT] = (int16_t)((sample[slot] - readings[RIG_INPUT_COUNT]) / 2);
    return 0;
}

#endif
