/* The interface of a relay that is written in C. See docs/own-relay.md.
 *
 *     RIG_INPUTS(ia, ib, ic)      The order of `input`. Defines the indices RIG_INPUT_ia and so on.
 *     RIG_OUTPUTS(trip, alarm)    The order of the result's bits. Defines the masks RIG_OUTPUT_trip and so on.
 *     RIG_SETTING(pickup_a, 900)  Declares the float `pickup_a`, which --set changes with no new build.
 *
 * RIG_RATE_HZ, RIG_FREQUENCY_HZ and RIG_SAMPLES_PER_CYCLE are constants: integers where the value is whole.
 * RIG_NATIVE is defined in the build for the host, which has a complete C library.
 */
#ifndef RIG_RELAY_H
#define RIG_RELAY_H

#include <stdint.h>

/* Generated for each build from the declarations and the study. */
#include "rig_configuration.h"

#ifndef RIG_READING_DECLARATIONS
#define RIG_INPUTS(...)
#define RIG_OUTPUTS(...)
#define RIG_SETTING(name, default_value) extern float name;
#endif

/* Called before each shot, after the settings have their values. It must initialise all state. */
void rig_reset_state(void);

/* Called for each sample, with primary amperes and volts. Bit k of the result is output k. */
uint32_t rig_process_sample(const float input[]);

#endif
