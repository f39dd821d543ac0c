/* A two-zone distance relay for faults between phases, after the differential-equation method.
 *
 * Each phase-to-phase loop obeys v = R i + L di/dt, also during the DC offset, so no phasor is needed.
 * A least-squares fit over half a cycle gives R and X.
 */
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "rig_relay.h"

RIG_INPUTS(ia, ib, ic, va, vb, vc)
RIG_OUTPUTS(trip, zone1, zone2)

RIG_SETTING(zone1_ohm, 16)     /* The reactive reach of each zone, in primary ohms. */
RIG_SETTING(zone2_ohm, 26)
RIG_SETTING(resistive_ohm, 15) /* The resistive reach of both zones. */
RIG_SETTING(min_current_a, 400)
RIG_SETTING(zone1_delay_ms, 12) /* Longer than the window, so that one corrupt sample cannot trip. */
RIG_SETTING(zone2_delay_ms, 150)

#define PHASE_COUNT 3
#define WINDOW_SAMPLES (RIG_SAMPLES_PER_CYCLE / 2)

/* The values of one loop midway between two samples. `slope` is di/dt over the angular frequency. */
struct midpoint {
    float voltage, current, slope;
};

static struct {
    struct midpoint windows[PHASE_COUNT][WINDOW_SAMPLES];
    float previous_voltage[PHASE_COUNT], previous_current[PHASE_COUNT];
    float slope_gain;
    uint32_t sample_count, zone1_count, zone2_count;
} state;

void rig_reset_state(void)
{
    memset(&state, 0, sizeof state);
    /* This gain makes the difference of two samples exact at the power frequency. */
    state.slope_gain = 0.5f / tanf((float)M_PI / RIG_SAMPLES_PER_CYCLE);
}

/* Return the reactance of the loop in `window`, or INFINITY unless its fault is forward and within reach. */
static float measure_reactance(const struct midpoint *window)
{
    float ii = 0, is = 0, ss = 0, vi = 0, vs = 0;
    for (const struct midpoint *point = window; point < window + WINDOW_SAMPLES; point++) {
        ii += point->current * point->current;
        is += point->current * point->slope;
        ss += point->slope * point->slope;
        vi += point->voltage * point->current;
        vs += point->voltage * point->slope;
    }
    float determinant = ii * ss - is * is;
    if (ii <= WINDOW_SAMPLES * min_current_a * min_current_a || determinant <= 0)
        return INFINITY;
    float resistance = (vi * ss - vs * is) / determinant;
    float reactance = (vs * ii - vi * is) / determinant;
    bool is_forward = resistance + reactance > 0;
    return is_forward && fabsf(resistance) < resistive_ohm ? reactance : INFINITY;
}

/* Count consecutive samples in a zone, and return whether they span `delay_ms`. */
static bool advance_timer(uint32_t *count, bool is_in_zone, float delay_ms)
{
    *count = is_in_zone ? *count + 1 : 0;
    return *count > delay_ms * RIG_RATE_HZ / 1000;
}

uint32_t rig_process_sample(const float input[])
{
    const float *currents = &input[RIG_INPUT_ia], *voltages = &input[RIG_INPUT_va];
    float reactance = INFINITY;
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        float voltage = voltages[phase] - voltages[(phase + 1) % PHASE_COUNT];
        float current = currents[phase] - currents[(phase + 1) % PHASE_COUNT];
        state.windows[phase][state.sample_count % WINDOW_SAMPLES] = (struct midpoint){
            .voltage = (voltage + state.previous_voltage[phase]) / 2,
            .current = (current + state.previous_current[phase]) / 2,
            .slope = (current - state.previous_current[phase]) * state.slope_gain,
        };
        state.previous_voltage[phase] = voltage;
        state.previous_current[phase] = current;
        if (state.sample_count >= WINDOW_SAMPLES) {
            float loop_reactance = measure_reactance(state.windows[phase]);
            if (loop_reactance < reactance)
                reactance = loop_reactance;
        }
    }
    state.sample_count++;

    uint32_t outputs = 0;
    if (advance_timer(&state.zone1_count, reactance < zone1_ohm, zone1_delay_ms))
        outputs |= RIG_OUTPUT_zone1 | RIG_OUTPUT_trip;
    if (advance_timer(&state.zone2_count, reactance < zone2_ohm, zone2_delay_ms))
        outputs |= RIG_OUTPUT_zone2 | RIG_OUTPUT_trip;
    return outputs;
}
