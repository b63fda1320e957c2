/* core.h for any Cortex-M. CLOCK_MHZ is the rate of the board's SysTick timer. */
#include "core.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define FPU_ACCESS REGISTER(0xE000ED88)
#define TICK_CONTROL REGISTER(0xE000E010)
#define TICK_RELOAD REGISTER(0xE000E014)
#define TICK_VALUE REGISTER(0xE000E018)
enum { PERIOD = 1 << 24, ENABLE = 1, INTERRUPT = 2, CORE_CLOCK = 4 };

extern char stack_top[];
static volatile uint32_t periods;

uintptr_t core_call_host(uintptr_t operation, uintptr_t argument)
{
    register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

/* The emulator is told to take a nanosecond for each instruction, so a timer counts them. */
uint64_t core_instructions(void)
{
    uint32_t whole, left;
    do {
        whole = periods;
        left = TICK_VALUE;
    } while (whole != periods || left == 0);
    return ((uint64_t)whole * PERIOD + PERIOD - left) * 1000 / CLOCK_MHZ;
}

static void tick(void)
{
    periods++;
}

void reset(void)
{
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    FPU_ACCESS |= 0xF << 20;
    __asm__ volatile("dsb\n isb" : : : "memory");
#endif
    TICK_RELOAD = PERIOD - 1;
    TICK_VALUE = 0;
    TICK_CONTROL = ENABLE | INTERRUPT | CORE_CLOCK;
    start();
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[15])(void);
} vectors = {stack_top, {reset, fault, fault, [14] = tick}};
