/* COBS frames with a CRC. See docs/protocol.md. */
#ifndef FRAME_H
#define FRAME_H

#include <stdbool.h>
#include <stdint.h>

#include "constants.h"

#define FRAME_CRC_BYTES 4
/* COBS adds one byte to a frame, and a zero delimits it at each end. */
#define FRAME_WIRE_BYTES (MAX_FRAME_BYTES + 3)

/* All zeros is the state between frames. */
struct frame_reader {
    uint32_t length;
    uint32_t crc;
    uint32_t block_remaining;
    bool zero_pending;
    uint8_t bytes[MAX_FRAME_BYTES];
};

/* All zeros is the state between frames. */
struct frame_writer {
    /* The number of bytes that are encoded, and the same at the start of the current block. */
    uint32_t offset, block;
    uint32_t crc;
};

uint32_t crc32(const uint8_t *bytes, uint32_t count);

/* Decode `byte`. If it ends a valid frame, return the frame's length without its CRC; otherwise 0. */
uint32_t frame_read(struct frame_reader *reader, uint8_t byte);

/* Encode the next part of the `length` bytes of `content`. Return the length of `wire` once it is complete,
 * and until then 0. */
uint32_t frame_write(struct frame_writer *writer, const uint8_t *content, uint32_t length, uint8_t *wire);

#endif
