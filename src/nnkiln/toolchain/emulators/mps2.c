/* platform.h for QEMU's MPS2 board with a Cortex-M4. It uses the host's files, by semihosting. */
#include "platform.h"

enum { SYS_OPEN = 0x01, SYS_WRITE = 0x05, SYS_READ = 0x06, SYS_EXIT = 0x18 };
enum { MODE_READ = 1, MODE_WRITE = 5, EXIT_DONE = 0x20026, EXIT_FAULT = 0x20023 };
enum { WATCHED_WORDS = 16 * 1024, UNTOUCHED = 0x5AC3A53C };

#define FPU_ACCESS (*(volatile uint32_t *)0xE000ED88)
#define TIMER_CONTROL (*(volatile uint32_t *)0x40000000)
#define TIMER_VALUE (*(volatile uint32_t *)0x40000004)
/* The timer runs at 25 MHz, and the emulator is told to take a nanosecond for an instruction. */
#define INSTRUCTIONS_PER_TICK 40

extern char stack_top[];
int main(void);

static uintptr_t file;
static volatile uint32_t *watched;

static uintptr_t host(uintptr_t operation, uintptr_t argument)
{
    register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void fault(void)
{
    host(SYS_EXIT, EXIT_FAULT);
}

/* The emulator loads the data and starts with zeroed memory. */
void reset(void)
{
    FPU_ACCESS |= 0xF << 20;
    host(SYS_EXIT, main() ? EXIT_FAULT : EXIT_DONE);
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};

void platform_open(const char *name, int is_written)
{
    uintptr_t block[] = {(uintptr_t)name, is_written ? MODE_WRITE : MODE_READ, 0};
    while (name[block[2]]) block[2]++;
    file = host(SYS_OPEN, (uintptr_t)block);
    if (file == UINTPTR_MAX) fault();
}

static void transfer(uintptr_t operation, const void *data, size_t bytes)
{
    const uintptr_t block[] = {file, (uintptr_t)data, bytes};
    if (bytes && host(operation, (uintptr_t)block)) fault();
}

void platform_read(void *data, size_t bytes)
{
    transfer(SYS_READ, data, bytes);
}

void platform_write(const void *data, size_t bytes)
{
    transfer(SYS_WRITE, data, bytes);
}

/* Paints the stack below the caller, to see later how much of it was overwritten. */
void platform_start_measuring(void)
{
    uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    watched = top - WATCHED_WORDS;
    for (int at = 0; at < WATCHED_WORDS; at++) watched[at] = UNTOUCHED;
    TIMER_VALUE = UINT32_MAX;
    TIMER_CONTROL = 1;
}

/* The depth is counted from this function's own frame, so that it is never too low. */
void platform_stop_measuring(uint64_t *instructions, uint64_t *stack_bytes)
{
    *instructions = (uint64_t)(UINT32_MAX - TIMER_VALUE + 1) * INSTRUCTIONS_PER_TICK;
    int at = 0;
    while (at < WATCHED_WORDS && watched[at] == UNTOUCHED) at++;
    *stack_bytes = (uintptr_t)__builtin_frame_address(0) + 8 - (uintptr_t)(watched + at);
}
