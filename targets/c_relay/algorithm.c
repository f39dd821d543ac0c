/* The firmware core's algorithm for a user's C relay: inputs in primary units, settings and a clean state. */
#include "algorithm.h"

#include "meter.h"
#include "relay_constants.h"
#include "rig_bindings.h"
#include "supervisor.h"

const struct algorithm_info algorithm_info = {0, IDENTITY_WORDS};

/* The primary value of one code is `high + low`. A fused multiply-add of both rounds as the host does. */
static const struct {
    float high, low;
} input_scales[RIG_INPUT_COUNT] = INPUT_SCALES;

/* One spare element, because C has no empty arrays. */
static union {
    uint32_t words[RIG_SETTING_COUNT + 1];
    float values[RIG_SETTING_COUNT + 1];
} settings = {INITIAL_SETTING_WORDS};

static struct meter_state meter;
/* The meter's configuration for the next shot. The first sample of that shot clears it. */
static struct meter next_meter;

/* Set after a fault in rig_reset_state. The host repeats that START, which would otherwise fault again and
 * never be answered. The rejection has the FRESH bit, from which the host learns of the reset. */
static bool rejects_next_start;

/* All static variables of the relay and of the C library. */
extern uint32_t rig_data_in_flash[], rig_data_start[], rig_data_end[], rig_bss_start[], rig_bss_end[];

void algorithm_init(void)
{
    rig_supervisor_init();
    rejects_next_start = rig_supervisor_last_fault.cause != FAULT_NONE && rig_supervisor_last_fault.sample == NEVER;
}

uint32_t algorithm_get_input_count(void)
{
    if (rejects_next_start) {
        rejects_next_start = false;
        return 0;
    }
    return RIG_INPUT_COUNT;
}

uint32_t algorithm_get_group_count(void)
{
    return 1;
}

void algorithm_reset_state(void)
{
    meter.request = next_meter;
    if (meter.request.slot_samples)
        return;
    for (uint32_t *from = rig_data_in_flash, *to = rig_data_start; to < rig_data_end;)
        *to++ = *from++;
    for (uint32_t *to = rig_bss_start; to < rig_bss_end;)
        *to++ = 0;
    rig_apply_settings(settings.values);
    rig_supervisor_reset_stack_peak();
    rig_supervisor_enter_relay(NEVER);
    rig_reset_state();
    rig_supervisor_leave_relay();
}

uint32_t algorithm_process_sample(const int16_t *sample, struct status *status)
{
    if (meter.request.slot_samples) {
        next_meter.slot_samples = 0;
        return meter_process_sample(&meter, sample, status->taken);
    }
    float input[RIG_INPUT_COUNT];
    for (uint32_t index = 0; index < RIG_INPUT_COUNT; index++) {
        float code = sample[index];
        input[index] = __builtin_fmaf(code, input_scales[index].high, code * input_scales[index].low);
    }
    rig_supervisor_enter_relay(status->taken);
    uint32_t bits = rig_process_sample(input);
    rig_supervisor_leave_relay();
    return rig_order_outputs(bits);
}

void algorithm_finish_sample(struct status *status)
{
    (void)status;
}

static uint8_t handle_setting(const struct setting *request, uint32_t length)
{
    if (length != sizeof *request || request->index >= RIG_SETTING_COUNT)
        return RESULT_MALFORMED;
    settings.words[request->index] = request->value;
    return RESULT_OK;
}

static uint8_t handle_diagnostics(void)
{
    rejects_next_start = false;
    struct diagnostics diagnostics = {
        .stack_bytes = rig_supervisor_measure_stack_peak(),
        .fault = rig_supervisor_last_fault.cause,
        .fault_sample = rig_supervisor_last_fault.sample,
    };
    for (uint32_t index = 0; index != RIG_SETTING_COUNT; index++)
        diagnostics.settings_digest = diagnostics.settings_digest * DIGEST_MULTIPLIER + settings.words[index];
    device_append_reply(&diagnostics, sizeof diagnostics);
    return RESULT_OK;
}

static uint8_t handle_meter(const struct meter *request, uint32_t length)
{
    if (length != sizeof *request)
        return RESULT_MALFORMED;
    next_meter = *request;
    meter = (struct meter_state){0};
    device_stop_shot();
    return RESULT_OK;
}

static uint8_t handle_probe(const struct probe *request, uint32_t length)
{
    if (!meter.request.slot_samples)
        return RESULT_UNSUPPORTED;
    if (length != sizeof *request || (request->first != 0 && request->first != PROBE_FEATURES))
        return RESULT_MALFORMED;
    device_append_reply(meter.readings + request->first, PROBE_FEATURES * sizeof *meter.readings);
    return RESULT_OK;
}

uint8_t algorithm_handle_request(uint8_t type, const uint8_t *body, uint32_t length, uint32_t *count)
{
    (void)count;
    switch (type) {
    case REQUEST_SETTING: return handle_setting((const struct setting *)body, length);
    case REQUEST_DIAGNOSTICS: return length ? RESULT_MALFORMED : handle_diagnostics();
    case REQUEST_METER: return handle_meter((const struct meter *)body, length);
    case REQUEST_PROBE: return handle_probe((const struct probe *)body, length);
    default: return RESULT_UNSUPPORTED;
    }
}

uint32_t algorithm_get_table_crc(void)
{
    return 0;
}

void algorithm_append_class_counts(void) {}
