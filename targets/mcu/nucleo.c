/* The Nucleo-F401RE and Nucleo-F446RE. Addresses and bits follow ST's CMSIS headers stm32f401xe.h
 * and stm32f446xx.h. The pins are listed in docs/firmware.md. */
#include "board.h"
#include "constants.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define BIT(index) (1u << (index))

#define RCC_CR REGISTER(0x40023800)
#define RCC_PLLCFGR REGISTER(0x40023804)
#define RCC_CFGR REGISTER(0x40023808)
#define RCC_AHB1ENR REGISTER(0x40023830)
#define RCC_APB1ENR REGISTER(0x40023840)
#define RCC_APB2ENR REGISTER(0x40023844)
#define FLASH_ACR REGISTER(0x40023C00)
enum {
    HSIRDY = BIT(1),
    HSEON = BIT(16),
    HSERDY = BIT(17),
    HSEBYP = BIT(18),
    PLLON = BIT(24),
    PLLRDY = BIT(25)
};
enum { PLLN_336 = 336 << 6, PLLP_4 = BIT(16), PLLSRC_HSE = BIT(22), PLLQ_7 = 7 << 24, PLLR_2 = 2 << 28 };
enum { SW_PLL = 2, SWS_PLL = 2 << 2, PPRE1_2 = 4 << 10 };
enum { GPIOABC_EN = 7, TIM2EN = BIT(0), USART2EN = BIT(17), ADC1EN = BIT(8) };
enum { TWO_WAIT_STATES = 2, ICEN = BIT(9), DCEN = BIT(10) };

enum { PORT_A = 0x40020000, PORT_B = 0x40020400, PORT_C = 0x40020800 };
#define GPIO_MODER(port) REGISTER((port) + 0x00)
#define GPIO_PUPDR(port) REGISTER((port) + 0x0C)
#define GPIO_BSRR(port) REGISTER((port) + 0x18)
#define GPIO_AFR(port, pin) REGISTER((port) + 0x20 + (pin) / 8 * 4)
enum { OUTPUT = 1, ALTERNATE = 2, ANALOG = 3, PULL_UP = 1, PULL_DOWN = 2, AF_TIM2 = 1, AF_USART2 = 7 };
enum { TX_PIN = 2, RX_PIN = 3, TRIP_PIN = 5, MARKER_PIN = 6 }; /* Port A */
enum { SYNC_PIN = 10 };                                        /* Port B */
enum { FIRST_AUXILIARY_PIN = 4, AUXILIARY_PIN_COUNT = 7 };     /* Port C */

#define USART2_SR REGISTER(0x40004400)
#define USART2_DR REGISTER(0x40004404)
#define USART2_BRR REGISTER(0x40004408)
#define USART2_CR1 REGISTER(0x4000440C)
enum { ORE = BIT(3), RXNE = BIT(5), TXE = BIT(7), RE = BIT(2), TE = BIT(3), RXNEIE = BIT(5), UE = BIT(13) };

#define TIM2_CR1 REGISTER(0x40000000)
#define TIM2_DIER REGISTER(0x4000000C)
#define TIM2_SR REGISTER(0x40000010)
#define TIM2_CCMR2 REGISTER(0x4000001C)
#define TIM2_CCER REGISTER(0x40000020)
#define TIM2_CNT REGISTER(0x40000024)
#define TIM2_ARR REGISTER(0x4000002C)
#define TIM2_CCR1 REGISTER(0x40000034)
#define TIM2_CCR3 REGISTER(0x4000003C)
enum { CEN = BIT(0), CC1 = BIT(1), CC3 = BIT(3), CC3S_INPUT = 1, IC3F_8_TICKS = 3 << 4, CC3E = BIT(8) };

#define ADC1_SR REGISTER(0x40012000)
#define ADC1_CR2 REGISTER(0x40012008)
#define ADC1_SMPR1 REGISTER(0x4001200C)
#define ADC1_SMPR2 REGISTER(0x40012010)
#define ADC1_SQR3 REGISTER(0x40012034)
#define ADC1_DR REGISTER(0x4001204C)
#define ADC_CCR REGISTER(0x40012304)
enum { EOC = BIT(1), ADON = BIT(0), ALIGN_LEFT = BIT(11), SWSTART = BIT(30), ADCPRE_4 = BIT(16) };
enum { SAMPLE_15_CYCLES = 1 };

#define IWDG_KR REGISTER(0x40003000)
enum { WATCHDOG_START = 0xCCCC, WATCHDOG_RELOAD = 0xAAAA };

#define NVIC_ISER(irq) REGISTER(0xE000E100 + (irq) / 32 * 4)
#define SCB_AIRCR REGISTER(0xE000ED0C)
enum { TIM2_IRQ = 28, USART2_IRQ = 38, SYSTEM_RESET = 0x05FA0004 };

/* A0 to A5. */
static const struct {
    uint32_t port;
    uint8_t pin, channel;
} analog_inputs[] = {{PORT_A, 0, 0}, {PORT_A, 1, 1},  {PORT_A, 4, 4},
                     {PORT_B, 0, 8}, {PORT_C, 1, 11}, {PORT_C, 0, 10}};

static struct board_facts board_info = {"name=nucleo analog_inputs=6 adc_bits=12", 16000000, 40000, 6, false};

static volatile uint8_t receive_buffer[BOARD_RECEIVE_BYTES];
static volatile uint32_t received_count, read_count;
/* `received_count` at the last sleep, which distinguishes new bytes from those that the core left unread. */
static uint32_t count_at_sleep;
static uint32_t sync_interrupt;

/* Poll until `bits` are set in `reg`. Return false on timeout: the hardware may be absent or not emulated. */
static bool wait_for_bits(volatile uint32_t *reg, uint32_t bits)
{
    for (uint32_t attempts = 50000; attempts; attempts--)
        if ((*reg & bits) == bits)
            return true;
    return false;
}

/* Start the 84 MHz PLL from the ST-Link's 8 MHz clock, or else the RC oscillator. Return APB1's frequency. */
static uint32_t start_clock(void)
{
    /* A real part runs from HSI here. QEMU reads 0, and its timer counts at 1 GHz. */
    board_info.tick_hz_is_unknown = !(RCC_CR & HSIRDY);
    RCC_CR |= HSEBYP;
    RCC_CR |= HSEON;
    bool has_crystal = wait_for_bits(&RCC_CR, HSERDY);
    RCC_PLLCFGR = (has_crystal ? PLLSRC_HSE | 8 : 16) | PLLN_336 | PLLP_4 | PLLQ_7 | PLLR_2;
    RCC_CR |= PLLON;
    if (!wait_for_bits(&RCC_CR, PLLRDY))
        return board_info.tick_hz;
    /* Prefetch stays off: ST's STM32F40x errata name it as a source of ADC noise. */
    FLASH_ACR = TWO_WAIT_STATES | ICEN | DCEN;
    wait_for_bits(&FLASH_ACR, TWO_WAIT_STATES);
    RCC_CFGR = PPRE1_2;
    RCC_CFGR = PPRE1_2 | SW_PLL;
    wait_for_bits(&RCC_CFGR, SWS_PLL);
    board_info.tick_hz = MCU_TICK_HZ;
    if (has_crystal)
        board_info.clock_ppm = 100;
    return board_info.tick_hz / 2; /* The timers on a divided bus run at twice its rate. */
}

static void configure_pin(uint32_t port, uint32_t pin, uint32_t mode, uint32_t function, uint32_t pull)
{
    GPIO_AFR(port, pin) |= function << pin % 8 * 4;
    GPIO_PUPDR(port) |= pull << 2 * pin;
    GPIO_MODER(port) |= mode << 2 * pin;
}

static void start_peripherals(uint32_t apb1_hz)
{
    RCC_AHB1ENR |= GPIOABC_EN;
    RCC_APB1ENR |= TIM2EN | USART2EN;
    RCC_APB2ENR |= ADC1EN;
    (void)RCC_APB2ENR; /* A peripheral ignores writes for two cycles after it gets its clock. */

    configure_pin(PORT_A, TRIP_PIN, OUTPUT, 0, 0);
    configure_pin(PORT_A, MARKER_PIN, OUTPUT, 0, 0);
    for (uint32_t index = 0; index < AUXILIARY_PIN_COUNT; index++)
        configure_pin(PORT_C, FIRST_AUXILIARY_PIN + index, OUTPUT, 0, 0);
    configure_pin(PORT_A, TX_PIN, ALTERNATE, AF_USART2, 0);
    configure_pin(PORT_A, RX_PIN, ALTERNATE, AF_USART2, PULL_UP);
    configure_pin(PORT_B, SYNC_PIN, ALTERNATE, AF_TIM2, PULL_DOWN);

    ADC_CCR = ADCPRE_4;
    for (uint32_t input = 0; input < board_info.analog_inputs; input++) {
        uint32_t channel = analog_inputs[input].channel;
        configure_pin(analog_inputs[input].port, analog_inputs[input].pin, ANALOG, 0, 0);
        *(channel < 10 ? &ADC1_SMPR2 : &ADC1_SMPR1) |= (uint32_t)SAMPLE_15_CYCLES << channel % 10 * 3;
    }
    ADC1_CR2 = ADON | ALIGN_LEFT;

    TIM2_ARR = UINT32_MAX;
    TIM2_CCMR2 = CC3S_INPUT | IC3F_8_TICKS;
    TIM2_CCER = CC3E;
    TIM2_CR1 = CEN;
    NVIC_ISER(TIM2_IRQ) = BIT(TIM2_IRQ % 32);

    USART2_BRR = (apb1_hz + BAUD / 2) / BAUD;
    USART2_CR1 = UE | TE | RE | RXNEIE;
    NVIC_ISER(USART2_IRQ) = BIT(USART2_IRQ % 32);
}

static void handle_usart_interrupt(void)
{
    uint32_t count = received_count;
    while (USART2_SR & (RXNE | ORE)) {
        uint8_t byte = (uint8_t)USART2_DR;
        if (count - read_count < BOARD_RECEIVE_BYTES)
            receive_buffer[count++ % BOARD_RECEIVE_BYTES] = byte;
    }
    received_count = count;
}

/* The timer interrupt only wakes the core. */
static void handle_timer_interrupt(void)
{
    TIM2_DIER = 0;
}

/* A reset releases the outputs, and the host detects it by the FRESH state bit. */
__attribute__((weak)) void board_handle_fault(void)
{
    SCB_AIRCR = SYSTEM_RESET;
    for (;;) {
    }
}

__attribute__((weak)) void board_handle_system_timer(void)
{
}

uint32_t board_receive(uint8_t *bytes, uint32_t max_count)
{
    uint32_t first = read_count, available = received_count - first,
             count = available < max_count ? available : max_count;
    for (uint32_t k = 0; k < count; k++)
        bytes[k] = receive_buffer[(first + k) % BOARD_RECEIVE_BYTES];
    read_count = first + count;
    return count;
}

uint32_t board_send(const uint8_t *bytes, uint32_t count)
{
    uint32_t sent = 0;
    while (sent < count && USART2_SR & TXE)
        USART2_DR = bytes[sent++];
    return sent;
}

uint32_t board_ticks(void)
{
    return TIM2_CNT;
}

void board_sleep(uint32_t until_ticks)
{
    /* With interrupts masked, one that arrives after the test still ends the wait. */
    __asm__ volatile("cpsid i" ::: "memory");
    TIM2_CCR1 = until_ticks;
    TIM2_SR = ~(uint32_t)CC1;
    TIM2_DIER = CC1 | sync_interrupt;
    if (received_count == count_at_sleep && (int32_t)(until_ticks - TIM2_CNT) > 0)
        __asm__ volatile("wfi");
    count_at_sleep = received_count;
    __asm__ volatile("cpsie i" ::: "memory");
}

void board_set_trip(bool closed)
{
    GPIO_BSRR(PORT_A) = closed ? BIT(TRIP_PIN) : BIT(TRIP_PIN + 16);
}

void board_set_auxiliary_outputs(uint32_t levels)
{
    const uint32_t mask = BIT(AUXILIARY_PIN_COUNT) - 1;
    GPIO_BSRR(PORT_C) = ((levels & mask) | (~levels & mask) << 16) << FIRST_AUXILIARY_PIN;
}

void board_set_marker(bool closed)
{
    GPIO_BSRR(PORT_A) = closed ? BIT(MARKER_PIN) : BIT(MARKER_PIN + 16);
}

void board_watch_sync(bool watch)
{
    TIM2_SR = ~(uint32_t)CC3;
    sync_interrupt = watch ? CC3 : 0;
}

bool board_sync_edge(uint32_t *at_ticks)
{
    if (!(TIM2_SR & CC3))
        return false;
    *at_ticks = TIM2_CCR3;
    return true;
}

void board_convert(int16_t *sample, uint32_t inputs)
{
    for (uint32_t input = 0; input < inputs; input++) {
        ADC1_SQR3 = analog_inputs[input].channel;
        ADC1_CR2 = ADON | ALIGN_LEFT | SWSTART;
        /* A failed ADC must not read as zero input. */
        if (!wait_for_bits(&ADC1_SR, EOC))
            board_handle_fault();
        sample[input] = (int16_t)((int32_t)ADC1_DR - 32768);
    }
}

extern uint32_t stack_top[], data_in_flash[], data_start[], data_end[], bss_start[], bss_end[];

void reset(void)
{
    for (uint32_t *from = data_in_flash, *to = data_start; to < data_end;)
        *to++ = *from++;
    for (uint32_t *to = bss_start; to < bss_end;)
        *to++ = 0;
    start_peripherals(start_clock());
    device_init(&board_info);
    IWDG_KR = WATCHDOG_START; /* It resets the board after about half a second without a reload. */
    for (;;) {
        IWDG_KR = WATCHDOG_RELOAD;
        device_poll();
    }
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*exceptions[14])(void), (*interrupts[USART2_IRQ + 1])(void);
} vectors = {stack_top,
             reset,
             {board_handle_fault, board_handle_fault, [13] = board_handle_system_timer},
             {[TIM2_IRQ] = handle_timer_interrupt, [USART2_IRQ] = handle_usart_interrupt}};
