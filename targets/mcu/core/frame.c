#include "frame.h"

#define MAX_BLOCK_CODE 0xFF
/* A reply is encoded in parts of this size, which bounds the delay of a due sample. */
#define PART_BYTES 32
#define MIN_FRAME_BYTES (2 + FRAME_CRC_BYTES)

static const uint32_t crc_table[256] = CRC_TABLE;

static uint32_t update_crc(uint32_t crc, uint8_t byte)
{
    return ~(crc_table[(uint8_t)(~crc ^ byte)] ^ ~crc >> 8);
}

uint32_t crc32(const uint8_t *bytes, uint32_t count)
{
    uint32_t crc = 0;
    while (count--)
        crc = update_crc(crc, *bytes++);
    return crc;
}

/* The CRC is updated per byte, so that the end of a frame does not delay a sample. */
static void store_byte(struct frame_reader *reader, uint8_t byte)
{
    if (reader->length < MAX_FRAME_BYTES) {
        reader->bytes[reader->length++] = byte;
        reader->crc = update_crc(reader->crc, byte);
    } else {
        reader->length = MAX_FRAME_BYTES + 1;
    }
}

uint32_t frame_read(struct frame_reader *reader, uint8_t byte)
{
    if (byte == 0) {
        uint32_t length = reader->length;
        bool is_complete =
            reader->block_remaining == 0 && length >= MIN_FRAME_BYTES && length <= MAX_FRAME_BYTES;
        bool is_valid = is_complete && reader->crc == CRC_RESIDUE;
        reader->length = reader->crc = reader->block_remaining = 0;
        reader->zero_pending = false;
        return is_valid ? length - FRAME_CRC_BYTES : 0;
    }
    if (reader->block_remaining) {
        reader->block_remaining--;
        store_byte(reader, byte);
    } else {
        if (reader->zero_pending)
            store_byte(reader, 0);
        reader->block_remaining = byte - 1u;
        reader->zero_pending = byte != MAX_BLOCK_CODE;
    }
    return 0;
}

uint32_t frame_write(struct frame_writer *writer, const uint8_t *content, uint32_t length, uint8_t *wire)
{
    uint32_t offset = writer->offset, block = writer->block, crc = writer->crc;
    const uint32_t part_end = offset + PART_BYTES;
    /* The leading delimiter separates the frame from any debug text sent before it. */
    *wire++ = 0;
    while (offset < length + FRAME_CRC_BYTES) {
        if (offset == part_end) {
            writer->offset = offset, writer->block = block, writer->crc = crc;
            return 0;
        }
        uint8_t byte = offset < length ? content[offset] : (uint8_t)crc;
        crc = offset < length ? update_crc(crc, byte) : crc >> 8;
        wire[++offset] = byte;
        /* No frame is long enough to need a second block without a zero between them. */
        if (byte == 0) {
            wire[block] = (uint8_t)(offset - block);
            block = offset;
        }
    }
    wire[block] = (uint8_t)(offset + 1 - block);
    wire[offset + 1] = 0;
    writer->offset = writer->block = writer->crc = 0;
    return offset + 3;
}
