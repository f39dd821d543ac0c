// Clocks the simulated core, and models the equipment on its pins: the host's UART, the sync source and
// an AD7606. It accesses only pins, so it also runs a synthesised netlist. model.h defines Model and clock().
// It uses no C++ library, which Zig would first have to compile.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

struct Pins {
    bool clock_stable = true, rx = true, sync = false, adc_busy = false, adc_dout = false;
    bool tx = true;
    // An edge's pin number is the index in this sequence.
    bool trip = false, aux1 = false, aux2 = false, aux3 = false, aux4 = false, aux5 = false, aux6 = false,
         aux7 = false, marker = false;
    bool adc_convst = false, adc_cs_n = true, adc_sclk = true, adc_reset = false;
    uint32_t divisor = 0, skip_cycles = 0, idle_cycles = 0;
    bool link_idle = false;
};

#include "model.h"

#ifdef _WIN32
#define EXPORT extern "C" __declspec(dllexport)
#else
#define EXPORT extern "C" __attribute__((visibility("default")))
#endif

namespace {

constexpr int INPUT_COUNT = 8;
constexpr double FULL_SCALE_V = 5.0;
// The data sheet's maximum conversion time.
constexpr double CONVERSION_S = 4.15e-6;
// The core needs this long to act on a change at its pins, so no cycles are skipped meanwhile.
constexpr uint64_t WAKEUP_CYCLES = 256;
// Only the pacer thread reports idle time. This limit lets the link thread check its host timeout.
constexpr double MAX_SKIP_S = 1e-3;
constexpr uint64_t NEVER = UINT64_MAX;

constexpr int LOGGED_PIN_COUNT = 9;

struct Edge {
    int64_t cycle, pin, level;
};

template <class T> T min(T a, T b) { return a < b ? a : b; }

// A first-in, first-out queue that grows as needed.
template <class T> struct Queue {
    T *items = nullptr;
    uint64_t first = 0, end = 0, capacity = 0;

    ~Queue() { free(items); }
    uint64_t size() const { return end - first; }

    void push(T item)
    {
        if (end == capacity && !(items = (T *)realloc(items, (capacity = 2 * capacity + 256) * sizeof(T))))
            abort();
        items[end++] = item;
    }

    // Move up to `max_count` items to `destination`, and return their count.
    uint64_t pop(T *destination, uint64_t max_count)
    {
        uint64_t count = min(max_count, size());
        for (uint64_t index = 0; index < count; index++)
            destination[index] = items[first++];
        if (first == end)
            first = end = 0;
        return count;
    }
};

struct Bench {
    static void *operator new(size_t size) { return malloc(size); }
    static void operator delete(void *address) { free(address); }

    Model model;
    Pins pins;
    double clock_hz;
    uint64_t max_skip_cycles;
    uint64_t now = 0, awake_until_cycle = WAKEUP_CYCLES;
    Queue<Edge> edges;
    bool logged_levels[LOGGED_PIN_COUNT] = {};

    Queue<uint8_t> to_device, from_device;
    uint32_t tx_bits = 0, tx_countdown = 0, rx_bits = 0, rx_bits_remaining = 0, rx_countdown = 0;

    bool adc_present = true, adc_was_reset = false;
    const double *wave = nullptr;
    uint64_t wave_start = 0, wave_inputs = 0, wave_points = 0, conversion_end_cycle = 0;
    double points_per_cycle = 0, volts[INPUT_COUNT] = {};
    uint16_t codes[INPUT_COUNT] = {};
    uint32_t adc_bit = 0;

    bool is_idle() const
    {
        return pins.link_idle && !to_device.size() && !tx_bits && !rx_bits_remaining &&
               now >= awake_until_cycle;
    }

    void drive_uart()
    {
        uint8_t byte;
        if (!tx_bits && to_device.size() && to_device.pop(&byte, 1)) {
            tx_bits = 0x200 | byte << 1;
            tx_countdown = pins.divisor;
        }
        if (tx_bits) {
            pins.rx = tx_bits & 1;
            awake_until_cycle = now + WAKEUP_CYCLES;
            if (!--tx_countdown) {
                tx_bits >>= 1;
                tx_countdown = pins.divisor;
            }
        }
    }

    void sample_uart()
    {
        if (!rx_bits_remaining) {
            rx_bits_remaining = pins.tx ? 0 : 9;
            rx_countdown = pins.divisor + pins.divisor / 2;
        } else if (!--rx_countdown) {
            rx_countdown = pins.divisor;
            rx_bits = rx_bits >> 1 | pins.tx << 8;
            if (!--rx_bits_remaining && pins.tx)
                from_device.push(uint8_t(rx_bits));
        }
    }

    void interpolate_waveform()
    {
        if (!wave)
            return;
        double point = min(double(now - wave_start) * points_per_cycle, double(wave_points - 1));
        uint64_t previous = uint64_t(point), next = min(previous + 1, wave_points - 1);
        for (uint64_t input = 0; input < wave_inputs; input++) {
            const double *row = wave + input * wave_points;
            volts[input] = row[previous] + (row[next] - row[previous]) * (point - previous);
        }
    }

    // Like a real AD7606, the model does not convert before its first reset.
    void simulate_adc(bool previous_convst, bool previous_sclk)
    {
        adc_was_reset |= pins.adc_reset;
        if (pins.adc_convst && !previous_convst && adc_was_reset && adc_present) {
            interpolate_waveform();
            pins.adc_busy = true;
            conversion_end_cycle = now + uint64_t(CONVERSION_S * clock_hz);
        }
        if (pins.adc_busy && now >= conversion_end_cycle) {
            pins.adc_busy = false;
            for (int input = 0; input < INPUT_COUNT; input++)
                codes[input] = int16_t(fmin(fmax(round(volts[input] / FULL_SCALE_V * 32768), -32768), 32767));
        }
        adc_bit = pins.adc_cs_n ? 0 : adc_bit + (pins.adc_sclk && !previous_sclk);
        pins.adc_dout =
            !pins.adc_cs_n && adc_bit < 16 * INPUT_COUNT && codes[adc_bit / 16] >> (15 - adc_bit % 16) & 1;
    }

    void log_edges()
    {
        const bool levels[LOGGED_PIN_COUNT] = {pins.trip, pins.aux1, pins.aux2, pins.aux3,  pins.aux4,
                                               pins.aux5, pins.aux6, pins.aux7, pins.marker};
        bool has_changed = false;
        for (int pin = 0; pin < LOGGED_PIN_COUNT; pin++)
            has_changed |= levels[pin] != logged_levels[pin];
        for (int pin = 0; has_changed && pin < LOGGED_PIN_COUNT; pin++)
            if (levels[pin] != logged_levels[pin])
                edges.push({int64_t(now), pin, logged_levels[pin] = levels[pin]});
    }

    // Simulate one cycle, and skip any idle cycles that follow, up to the cycle `limit`.
    void step(uint64_t limit)
    {
        drive_uart();
        pins.skip_cycles = 0;
        if (pins.idle_cycles && is_idle())
            pins.skip_cycles = uint32_t(min(min<uint64_t>(pins.idle_cycles, limit - now - 1), max_skip_cycles));
        bool previous_convst = pins.adc_convst, previous_sclk = pins.adc_sclk;
        clock(model, pins);
        log_edges();
        sample_uart();
        simulate_adc(previous_convst, previous_sclk);
        now += 1 + pins.skip_cycles;
    }
};

} // namespace

EXPORT Bench *bench_open(double clock_hz, uint32_t divisor)
{
    Bench *bench = new Bench;
    bench->clock_hz = clock_hz;
    bench->max_skip_cycles = uint64_t(MAX_SKIP_S * clock_hz);
    bench->pins.divisor = divisor;
    return bench;
}

EXPORT void bench_close(Bench *bench) { delete bench; }

EXPORT uint64_t bench_get_cycle(Bench *bench) { return bench->now; }

EXPORT void bench_set_adc_present(Bench *bench, bool present) { bench->adc_present = present; }

EXPORT void bench_write(Bench *bench, const uint8_t *bytes, uint64_t count)
{
    for (uint64_t index = 0; index < count; index++)
        bench->to_device.push(bytes[index]);
}

// Run until a frame is complete, the link is idle, or `cycles` have passed. Return the byte count.
EXPORT uint64_t bench_read(Bench *bench, uint8_t *bytes, uint64_t capacity, uint64_t cycles)
{
    Queue<uint8_t> &received = bench->from_device;
    for (uint64_t end = bench->now + cycles;
         bench->now < end && !bench->is_idle() && (received.size() < 2 || received.items[received.end - 1]);)
        bench->step(end);
    return received.pop(bytes, capacity);
}

// Play volts (input, point), if any, for `cycles`. Sync rises after `sync_cycles`, unless that is NEVER.
EXPORT void bench_apply(Bench *bench, const double *volts, uint64_t inputs, uint64_t points, double rate_hz,
                        uint64_t cycles, uint64_t sync_cycles)
{
    bench->wave = volts;
    bench->wave_start = bench->now;
    bench->wave_inputs = inputs;
    bench->wave_points = points;
    bench->points_per_cycle = rate_hz / bench->clock_hz;
    uint64_t end = bench->now + cycles, sync_cycle = sync_cycles == NEVER ? NEVER : bench->now + sync_cycles;
    while (bench->now < end) {
        if (bench->now == sync_cycle) {
            bench->pins.sync = true;
            bench->awake_until_cycle = bench->now + WAKEUP_CYCLES;
        }
        bench->step(bench->now < sync_cycle ? min(sync_cycle, end) : end);
    }
    bench->interpolate_waveform();
    bench->wave = nullptr;
    bench->pins.sync = false;
}

EXPORT uint64_t bench_take_edges(Bench *bench, Edge *edges, uint64_t capacity)
{
    return bench->edges.pop(edges, capacity);
}
