/* A distance relay for the study line-tap that solves the line's differential equation, v = R i + L di/dt,
 * by least squares over half a cycle. Unlike rig's own relays it has no phasors, no table and no trees. */
#include <string.h>

#include "rig_relay.h"

RIG_INPUTS(va, vb, vc, ia, ib, ic)
RIG_OUTPUTS(trip, start)
RIG_SETTING(reach_ohm, 24)
RIG_SETTING(resistance_ohm, 20)
RIG_SETTING(start_a, 250)
RIG_SETTING(earth_factor, 0.67f)

#define WINDOW (RIG_SAMPLES_PER_CYCLE / 2)
#define LOOP_COUNT 6
#define CONFIRM_SAMPLES 4

static struct loop {
    float voltage[WINDOW], current[WINDOW];
    uint8_t inside_count;
} loops[LOOP_COUNT];
static float previous_cycle[3][RIG_SAMPLES_PER_CYCLE];
static uint32_t sample_index, start_samples;

void rig_reset_state(void)
{
    memset(loops, 0, sizeof loops);
    memset(previous_cycle, 0, sizeof previous_cycle);
    sample_index = start_samples = 0;
}

/* Return whether the impedance that fits the loop's window lies inside the zone. */
static int is_inside_zone(const struct loop *loop)
{
    float ii = 0, id = 0, dd = 0, vi = 0, vd = 0;
    for (uint32_t age = 1; age < WINDOW; age++) {
        uint32_t older = (sample_index + age) % WINDOW, newer = (older + 1) % WINDOW;
        float voltage = (loop->voltage[older] + loop->voltage[newer]) / 2;
        float current = (loop->current[older] + loop->current[newer]) / 2;
        float slope = (loop->current[newer] - loop->current[older]) * (RIG_SAMPLES_PER_CYCLE / 6.2831853f);
        ii += current * current;
        id += current * slope;
        dd += slope * slope;
        vi += voltage * current;
        vd += voltage * slope;
    }
    float determinant = ii * dd - id * id;
    if (determinant < 1e6f)
        return 0;
    float resistance = (vi * dd - vd * id) / determinant, reactance = (vd * ii - vi * id) / determinant;
    return reactance > -1 && reactance < reach_ohm && resistance > -3 && resistance < resistance_ohm;
}

uint32_t rig_process_sample(const float input[])
{
    const float *voltage = input + RIG_INPUT_va, *current = input + RIG_INPUT_ia;
    float residual = current[0] + current[1] + current[2];
    uint32_t outputs = 0;
    for (uint32_t phase = 0; phase < 3; phase++) {
        float *previous = &previous_cycle[phase][sample_index % RIG_SAMPLES_PER_CYCLE];
        float change = current[phase] - *previous;
        *previous = current[phase];
        if (sample_index >= 2 * RIG_SAMPLES_PER_CYCLE && change * change > start_a * start_a)
            start_samples = 5 * RIG_SAMPLES_PER_CYCLE;
    }
    for (uint32_t index = 0; index < LOOP_COUNT; index++) {
        struct loop *loop = &loops[index];
        uint32_t phase = index % 3, next = (phase + 1) % 3, slot = sample_index % WINDOW;
        loop->voltage[slot] = voltage[phase] - (index < 3 ? 0 : voltage[next]);
        loop->current[slot] = current[phase] + (index < 3 ? earth_factor * residual : -current[next]);
        if (!start_samples || !is_inside_zone(loop))
            loop->inside_count = 0;
        else if (loop->inside_count < CONFIRM_SAMPLES)
            loop->inside_count++;
        else
            outputs |= RIG_OUTPUT_trip;
    }
    sample_index++;
    if (start_samples) {
        start_samples--;
        outputs |= RIG_OUTPUT_start;
    }
    return outputs;
}
