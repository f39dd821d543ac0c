/* Runs a user's C relay under the sanitizers, with only rig_reset_state between its shots.
 * Standard input has the u32 counts of shots and of samples in each, the settings, and then the samples. */
#include <stdio.h>
#include <stdlib.h>

#include "rig_bindings.h"

int main(void)
{
    uint32_t counts[2];
    float settings[RIG_SETTING_COUNT + 1], input[RIG_INPUT_COUNT];
    if (!fread(counts, sizeof counts, 1, stdin) || !fread(settings, sizeof settings, 1, stdin))
        return 2;
    rig_apply_settings(settings);
    for (uint32_t shot = 0; shot < counts[0]; shot++) {
        fputs("rig-shot\n", stderr);
        rig_reset_state();
        for (uint32_t sample = 0; sample < counts[1] && fread(input, sizeof input, 1, stdin); sample++)
            rig_process_sample(input);
    }
    return 0;
}
