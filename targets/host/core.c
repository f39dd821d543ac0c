/* A board made of standard input and output, for running the firmware's core under the sanitizers.
 * Each input is a u32 length and the bytes for the serial port. Each output is the same for the replies. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"

#define MAX_POLLS 10000000

static uint8_t input[1 << 18], output[1 << 18];
static uint32_t input_offset, input_length, output_length, ticks;
/* The core reads more input only after it has answered every earlier request. */
static bool input_exhausted;

uint32_t board_receive(uint8_t *bytes, uint32_t max_count)
{
    uint32_t count = input_length - input_offset < max_count ? input_length - input_offset : max_count;
    memcpy(bytes, input + input_offset, count);
    input_offset += count;
    input_exhausted = count == 0;
    return count;
}

uint32_t board_send(const uint8_t *bytes, uint32_t count)
{
    memcpy(output + output_length, bytes, count);
    output_length += count;
    return count;
}

uint32_t board_ticks(void) { return ticks++; }
void board_sleep(uint32_t until_ticks) { ticks = until_ticks; }
void board_set_trip(bool closed) { (void)closed; }
void board_set_auxiliary_outputs(uint32_t levels) { (void)levels; }
void board_set_marker(bool closed) { (void)closed; }
void board_watch_sync(bool watch) { (void)watch; }
bool board_sync_edge(uint32_t *at_ticks) { return (*at_ticks = ticks) % 3 == 0; }
void board_convert(int16_t *sample, uint32_t inputs) { memset(sample, (int)ticks, 2 * inputs); }

int main(void)
{
    static const struct board_facts board_info = {"name=host", 84000000, 0, 6, false};
    device_init(&board_info);
    while (fread(&input_length, 4, 1, stdin) && fread(input, input_length, 1, stdin)) {
        input_offset = output_length = 0;
        input_exhausted = false;
        for (uint32_t polls = 0; !input_exhausted; polls++) {
            if (polls == MAX_POLLS) {
                fputs("the firmware hangs\n", stderr);
                return 1;
            }
            device_poll();
        }
        fwrite(&output_length, 4, 1, stdout);
        fwrite(output, output_length, 1, stdout);
    }
    return 0;
}
