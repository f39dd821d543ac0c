/* For the STM32F4. Core registers follow the ARMv7-M Architecture Reference Manual, chapter B3. */
#include "supervisor.h"

#include <stdbool.h>

#include "relay_constants.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define BIT(index) (1u << (index))

#define RCC_CSR REGISTER(0x40023874)
enum { RMVF = BIT(24), IWDGRSTF = BIT(29) };

#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)
#define SYST_CVR REGISTER(0xE000E018)
enum { TIMER_ENABLE = BIT(0), TICKINT = BIT(1), PROCESSOR_CLOCK = BIT(2), MAX_RELOAD = 0xFFFFFF };
/* A call that spans this many timer periods, of 0.2 s at 84 MHz, counts as an endless loop. */
#define MAX_TIMER_COUNT 3

#define SCB_AIRCR REGISTER(0xE000ED0C)
#define SCB_CPACR REGISTER(0xE000ED88)
enum { SYSTEM_RESET = 0x05FA0004, FPU_FULL_ACCESS = 0xF << 20 };

#define MPU_CTRL REGISTER(0xE000ED94)
#define MPU_RBAR REGISTER(0xE000ED9C)
#define MPU_RASR REGISTER(0xE000EDA0)
enum { MPU_ENABLE = BIT(0), PRIVDEFENA = BIT(2), REGION_VALID = BIT(4), REGION_ENABLE = BIT(0) };
enum { NO_ACCESS = 0, READ_WRITE = 3 << 24, READ_ONLY = 6 << 24, NORMAL_MEMORY = BIT(17) };

#define STACK_PATTERN 0xC5A35C3Au
/* A push that faults leaves the stack pointer up to this far above the stack's limit. */
#define MAX_PUSH_BYTES 128

extern uint32_t rig_stack_limit[], stack_top[];

__attribute__((section(".noinit"))) volatile struct fault_record rig_supervisor_record;
struct fault_record rig_supervisor_last_fault;
/* Below this address the stack holds the pattern. */
static uint32_t *stack_peak_address = rig_stack_limit;

/* Make every address below the peripherals fault, apart from reading the flash and using 96 KB of RAM. */
static void protect_memory(void)
{
    static const struct {
        uint32_t start, size_exponent, attributes;
    } regions[] = {
        {0, 30, NO_ACCESS},
        {0x08000000, 19, READ_ONLY | NORMAL_MEMORY},
        {0x20000000, 16, READ_WRITE | NORMAL_MEMORY},
        {0x20010000, 15, READ_WRITE | NORMAL_MEMORY},
    };
    for (uint32_t index = 0; index < sizeof regions / sizeof *regions; index++) {
        MPU_RBAR = regions[index].start | REGION_VALID | index;
        MPU_RASR = regions[index].attributes | (regions[index].size_exponent - 1) << 1 | REGION_ENABLE;
    }
    MPU_CTRL = MPU_ENABLE | PRIVDEFENA;
}

void rig_supervisor_init(void)
{
    if (rig_supervisor_record.marker == SUPERVISOR_IN_RELAY) {
        /* The reset button can also interrupt the relay, which is no fault. */
        rig_supervisor_last_fault.cause = RCC_CSR & IWDGRSTF ? FAULT_TIMEOUT : rig_supervisor_record.cause;
        rig_supervisor_last_fault.sample = rig_supervisor_record.sample;
    }
    RCC_CSR |= RMVF;
    rig_supervisor_record.cause = FAULT_NONE;
    rig_supervisor_leave_relay();

    SCB_CPACR |= FPU_FULL_ACCESS;
    protect_memory();
    __asm__ volatile("dsb; isb" ::: "memory");
    /* QEMU has no watchdog. */
    SYST_RVR = MAX_RELOAD;
    SYST_CVR = 0;
    SYST_CSR = TIMER_ENABLE | TICKINT | PROCESSOR_CLOCK;
    rig_supervisor_reset_stack_peak();
}

void rig_supervisor_reset_stack_peak(void)
{
    uint32_t *stack_pointer;
    __asm__ volatile("mov %0, sp" : "=r"(stack_pointer));
    for (volatile uint32_t *word = stack_peak_address; word < stack_pointer; word++)
        *word = STACK_PATTERN;
    stack_peak_address = rig_stack_limit;
}

uint32_t rig_supervisor_measure_stack_peak(void)
{
    uint32_t *word = rig_stack_limit;
    while (*word == STACK_PATTERN)
        word++;
    stack_peak_address = word;
    return (uint32_t)((uintptr_t)stack_top - (uintptr_t)word);
}

/* Reset the board, which opens the outputs. The host then asks for `cause`. */
__attribute__((noreturn)) static void reset_board(uint32_t cause)
{
    rig_supervisor_record.cause = cause;
    __asm__ volatile("dsb" ::: "memory");
    SCB_AIRCR = SYSTEM_RESET;
    for (;;) {
    }
}

__attribute__((used)) static void classify_fault(uintptr_t stack_pointer)
{
    bool is_overflow = stack_pointer < (uintptr_t)rig_stack_limit + MAX_PUSH_BYTES;
    reset_board(is_overflow ? FAULT_STACK_OVERFLOW : FAULT_CRASH);
}

/* The stack pointer may be invalid here, so it is replaced before any C code runs. */
__attribute__((naked)) void board_handle_fault(void)
{
    __asm__ volatile("mov r0, sp; movw r1, :lower16:%c0; movt r1, :upper16:%c0; mov sp, r1; b classify_fault"
                     :
                     : "i"(stack_top));
}

void board_handle_system_timer(void)
{
    if (rig_supervisor_record.marker == SUPERVISOR_IN_RELAY && ++rig_supervisor_record.timer_count >= MAX_TIMER_COUNT)
        reset_board(FAULT_TIMEOUT);
}
