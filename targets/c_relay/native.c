/* The entry points of a C relay's shared library on the host. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "rig_bindings.h"
#include "rig_relay.h"

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

static uint32_t shot_count;
static struct {
    char *segment, *copy;
    size_t size;
} snapshot;

#ifdef __linux__
#include <link.h>

/* Above this size, loading the library again is faster than copying its variables. */
#define MAX_SNAPSHOT_BYTES (1 << 20)

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

/* Copy the segment that holds all static variables, `snapshot` among them, unless some are thread-local. */
static void take_snapshot(void)
{
    char *base = (char *)&__ehdr_start;
    const ElfW(Phdr) *headers = (const void *)(base + __ehdr_start.e_phoff);
    for (const ElfW(Phdr) *header = headers; header < headers + __ehdr_start.e_phnum; header++) {
        if (header->p_type == PT_TLS)
            return;
        if (header->p_type == PT_LOAD && (size_t)((char *)&snapshot - base - header->p_vaddr) < header->p_memsz) {
            snapshot.segment = base + header->p_vaddr;
            snapshot.size = header->p_memsz;
        }
    }
    if (snapshot.size <= MAX_SNAPSHOT_BYTES && (snapshot.copy = malloc(snapshot.size)))
        memcpy(snapshot.copy, snapshot.segment, snapshot.size);
}
#else
static void take_snapshot(void) {}
#endif

/* Give all static variables their initial values. Return false if the library must be loaded again instead. */
EXPORT bool rig_restore_memory(void)
{
    if (!snapshot.copy)
        return false;
    memcpy(snapshot.segment, snapshot.copy, snapshot.size);
    return true;
}

/* Play one shot of `inputs`, shaped (sample, input), into `output_bits`.
 * Return the number of shots since the memory was initial. */
EXPORT uint32_t rig_play_shot(const float *settings, const float *inputs, uint32_t sample_count,
                              uint8_t *output_bits)
{
    if (shot_count == 0 && !snapshot.copy)
        take_snapshot();
    if (shot_count == 0)
        srand(1); /* This state is in the C library, which is not restored. */
    rig_apply_settings(settings);
    rig_reset_state();
    for (uint32_t index = 0; index < sample_count; index++, inputs += RIG_INPUT_COUNT)
        output_bits[index] = rig_order_outputs(rig_process_sample(inputs));
    return ++shot_count;
}
