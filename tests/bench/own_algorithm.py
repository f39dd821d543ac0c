"""A firmware image that has its own algorithm and takes no table."""

import rig

_SOURCE = """
#include <math.h>
#include "rig_relay.h"
RIG_INPUTS(ia, ib, ic)
RIG_OUTPUTS(trip)
void rig_reset_state(void) {}
uint32_t rig_process_sample(const float input[])
{
    return fabsf(input[0]) > 1400 || fabsf(input[1]) > 1400 || fabsf(input[2]) > 1400;
}
"""


def build_overcurrent_image(directory):
    """Write nucleo.bin into `directory`, and return its path. It trips above 1,400 A in any phase."""
    (directory / "overcurrent.c").write_text(_SOURCE)
    return (
        directory
        / rig.build("nucleo", relay=directory / "overcurrent.c", study="line-tap", out=directory).file
    )
