/* The requests of docs/protocol.md, and the main loop that interleaves them with sample processing. */
#include "board.h"
#include "frame.h"
#include "host_timer.h"
#include "pacing.h"

#define WINDOW 6
/* Received bytes are parsed in chunks of this size, which bounds the delay of a due sample. */
#define CHUNK_BYTES 16
#define MAX_PERIOD_TICKS (INT32_MAX / (ANALOG_LEAD_SAMPLES + 1))
#define WAKE_HZ 10
/* Not a protocol result: the request stays pending, and is retried after each sample. */
#define RESULT_PENDING 0xFF

static const struct board_facts *board;
static bool was_reset;
static struct shot shot;
static struct host_timer host_timer;

static struct {
    uint8_t bytes[CHUNK_BYTES];
    uint32_t offset, count;
} chunk;
static struct frame_reader reader;
/* The length of the frame in `reader` that awaits its reply, or 0. */
static uint32_t request_length;
/* The bytes of the pending SAMPLES request that are already queued. */
static uint32_t queued_bytes;

static struct {
    struct __attribute__((packed)) {
        uint8_t type, sequence;
        struct ack ack;
        uint8_t payload[MAX_FRAME_BYTES - 2 - sizeof(struct ack)];
    } content;
    uint32_t payload_length;
    /* The length of `content` while it is being encoded, and otherwise 0. */
    uint32_t content_length;
    struct frame_writer writer;
    uint8_t wire[FRAME_WIRE_BYTES];
    uint32_t sent_length, wire_length;
} reply;

void device_append_reply(const void *bytes, uint32_t count)
{
    uint32_t free_bytes = (uint32_t)sizeof reply.content.payload - FRAME_CRC_BYTES - reply.payload_length;
    uint8_t *end = reply.content.payload + reply.payload_length;
    count = count < free_bytes ? count : free_bytes;
    reply.payload_length += count;
    for (uint32_t k = 0; k < count; k++)
        end[k] = ((const uint8_t *)bytes)[k];
}

void device_stop_shot(void)
{
    shot_stop(&shot);
}

static void append_text(const char *text)
{
    const volatile char *end = text; /* Volatile, so that the compiler does not call strlen. */
    while (*end)
        end++;
    device_append_reply(text, (uint32_t)(end - text));
}

static uint8_t handle_hello(void)
{
    struct identity identity = {
        .version = PROTOCOL_VERSION,
        .capabilities = CAPABILITY_TIMED | CAPABILITY_EDGES | (board->analog_inputs ? CAPABILITY_ANALOG : 0) |
                        (algorithm_info.table_bytes ? CAPABILITY_TABLES : 0),
        .tick_hz = board->tick_hz,
        .clock_ppm = board->clock_ppm,
        .table_bytes = algorithm_info.table_bytes,
        .window = WINDOW,
        .queue_samples = QUEUE_SAMPLES,
    };
    device_append_reply(&identity, sizeof identity);
    append_text(board->words);
    append_text(" ");
    append_text(algorithm_info.words);
    /* Last, so that the host rejects an identity that was truncated. */
    append_text(" build=" BUILD);
    was_reset = false;
    return RESULT_OK;
}

static uint8_t handle_start(const struct start *request)
{
    uint32_t input_count = algorithm_get_input_count();
    if (request->mode & ~(MODE_TIMED | MODE_END_AT_TRIP | MODE_ANALOG))
        return RESULT_UNSUPPORTED;
    if (!input_count)
        return RESULT_NO_TABLE;
    if (request->mode & MODE_ANALOG && input_count > board->analog_inputs)
        return RESULT_UNSUPPORTED;
    bool is_clocked = request->mode & (MODE_TIMED | MODE_ANALOG);
    if (request->group >= algorithm_get_group_count() ||
        (is_clocked && (request->period_ticks == 0 || request->period_ticks > MAX_PERIOD_TICKS)))
        return RESULT_MALFORMED;
    shot_start(&shot, request);
    return RESULT_OK;
}

static uint8_t handle_samples(const uint8_t *body, uint32_t length, uint32_t *count)
{
    if (!shot.is_running)
        return RESULT_NOT_RUNNING;
    if (shot.mode & MODE_ANALOG)
        return RESULT_UNSUPPORTED;
    uint32_t sample_bytes = 2 * shot.input_count;
    if (!queued_bytes) {
        if (length < sizeof(struct samples) || (length - sizeof(struct samples)) % sample_bytes)
            return RESULT_MALFORMED;
        uint32_t first = ((const struct samples *)body)->first;
        *count = shot.received;
        if (first != shot.received)
            return first < shot.received ? RESULT_OK : RESULT_OUT_OF_ORDER;
        queued_bytes = sizeof(struct samples);
    }
    if (queued_bytes < length && shot_enqueue(&shot, body + queued_bytes))
        queued_bytes += sample_bytes;
    if (queued_bytes < length || (!(shot.mode & MODE_TIMED) && shot_get_queue_length(&shot)))
        return RESULT_PENDING;
    queued_bytes = 0;
    *count = shot.received;
    return RESULT_OK;
}

static uint8_t handle_status(uint32_t *count)
{
    shot.relay.status.table_crc = algorithm_get_table_crc();
    device_append_reply(&shot.relay.status, sizeof shot.relay.status);
    algorithm_append_class_counts();
    *count = shot.received;
    return RESULT_OK;
}

static uint8_t handle_finish(uint32_t *count)
{
    if (!shot.is_running)
        return RESULT_NOT_RUNNING;
    shot.finished = true;
    return shot_get_queue_length(&shot) ? RESULT_PENDING : handle_status(count);
}

static uint8_t handle_group(const struct group_request *request)
{
    if (!shot.is_running)
        return RESULT_NOT_RUNNING;
    if (request->group >= algorithm_get_group_count())
        return RESULT_MALFORMED;
    shot.relay.switch_sample = request->at_sample;
    shot.relay.switch_group = request->group;
    return RESULT_OK;
}

static uint8_t handle_edges(uint32_t first, uint32_t *count)
{
    struct edge_log *log = &shot.relay.edge_log;
    *count = log->logged_count;
    if (first < log->released_count || first > log->logged_count)
        return RESULT_OUT_OF_ORDER;
    log->released_count = first;
    for (uint32_t index = first; index != log->logged_count && index - first < MAX_REPLY_EDGES; index++)
        device_append_reply(&shot.relay.edges[index % EDGE_LOG_RECORDS], sizeof(struct edge));
    return RESULT_OK;
}

static uint8_t dispatch_request(uint8_t type, const uint8_t *body, uint32_t length, uint32_t *count)
{
    switch (type) {
    case REQUEST_SAMPLES: return handle_samples(body, length, count);
    case REQUEST_HELLO: return length ? RESULT_MALFORMED : handle_hello();
    case REQUEST_FINISH: return length ? RESULT_MALFORMED : handle_finish(count);
    case REQUEST_STATUS: return length ? RESULT_MALFORMED : handle_status(count);
    case REQUEST_KEEP_ALIVE: return length ? RESULT_MALFORMED : RESULT_OK;
    case REQUEST_START:
        return length != sizeof(struct start) ? RESULT_MALFORMED : handle_start((const struct start *)body);
    case REQUEST_STOP:
        if (length)
            return RESULT_MALFORMED;
        shot_stop(&shot);
        return RESULT_OK;
    case REQUEST_GROUP:
        if (!algorithm_info.table_bytes)
            return RESULT_UNSUPPORTED;
        if (length != sizeof(struct group_request))
            return RESULT_MALFORMED;
        return handle_group((const struct group_request *)body);
    case REQUEST_EDGES:
        if (length != sizeof(struct edges))
            return RESULT_MALFORMED;
        return handle_edges(((const struct edges *)body)->first, count);
    default: return algorithm_handle_request(type, body, length, count);
    }
}

static uint8_t get_state(void)
{
    bool has_table = algorithm_info.table_bytes && algorithm_get_input_count();
    return (was_reset ? STATE_FRESH : 0) | (has_table ? STATE_TABLE : 0) |
           (shot.is_running ? STATE_RUNNING : 0) | (shot.relay.outputs & TRIP_OUTPUT ? STATE_TRIP : 0) |
           (shot.relay.edge_log.has_overflowed ? STATE_EDGE_OVERFLOW : 0);
}

/* Execute the pending request and fill in its reply. Return whether it made progress. */
static bool process_request(void)
{
    uint32_t count = 0, received_before = shot.received;
    bool finished_before = shot.finished;
    reply.payload_length = 0;
    uint8_t result = dispatch_request(reader.bytes[0], reader.bytes + 2, request_length - 2, &count);
    /* Also while the request is pending: the host is then waiting for the device. */
    host_timer_restart(&host_timer);
    if (result == RESULT_PENDING)
        return shot.received != received_before || shot.finished != finished_before;

    reply.content.type = reader.bytes[0] | REPLY_FLAG;
    reply.content.sequence = reader.bytes[1];
    reply.content.ack.result = result;
    reply.content.ack.state = get_state();
    reply.content.ack.count = count;
    reply.content_length = (uint32_t)(sizeof reply.content - sizeof reply.content.payload) + reply.payload_length;
    reply.sent_length = request_length = 0;
    return true;
}

static bool serve_link(void)
{
    if (reply.content_length) {
        reply.wire_length = frame_write(&reply.writer, (uint8_t *)&reply.content, reply.content_length, reply.wire);
        if (reply.wire_length)
            reply.content_length = 0;
        return true;
    }
    if (reply.sent_length < reply.wire_length) {
        reply.sent_length += board_send(reply.wire + reply.sent_length, reply.wire_length - reply.sent_length);
        return true;
    }
    if (request_length)
        return process_request();
    if (chunk.offset == chunk.count) {
        chunk.offset = 0;
        chunk.count = board_receive(chunk.bytes, CHUNK_BYTES);
    }
    while (chunk.offset < chunk.count && !request_length)
        request_length = frame_read(&reader, chunk.bytes[chunk.offset++]);
    return chunk.count != 0;
}

void device_init(const struct board_facts *facts)
{
    board = facts;
    was_reset = true;
    relay_clear(&shot.relay);
    shot_stop(&shot);
    algorithm_init();
}

void device_poll(void)
{
    bool busy = shot_advance(&shot);
    busy |= serve_link();
    if (shot.is_running && host_timer_has_expired(&host_timer, board))
        shot_stop(&shot);
    if (busy)
        return;
    /* Also before a distant sample: the host timer and a board's watchdog need these polls. */
    uint32_t wake_ticks = board_ticks() + board->tick_hz / WAKE_HZ;
    bool is_sample_sooner = shot.clock_running && (int32_t)(shot.next_instant - wake_ticks) < 0;
    board_sleep(is_sample_sooner ? shot.next_instant : wake_ticks);
}
