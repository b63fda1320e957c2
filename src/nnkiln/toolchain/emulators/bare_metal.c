/* platform.h for a board with no system. It uses the host's files, by semihosting. */
#include "core.h"
#include "platform.h"

enum { SYS_OPEN = 0x01, SYS_WRITE = 0x05, SYS_READ = 0x06, SYS_EXIT = 0x18 };
enum { MODE_READ = 1, MODE_WRITE = 5, EXIT_DONE = 0x20026, EXIT_FAULT = 0x20023 };
enum { WATCHED_WORDS = 16 * 1024, UNTOUCHED = 0x5AC3A53C };

int main(void);

static uintptr_t file;
static volatile uint32_t *watched;
static uint64_t started;

void fault(void)
{
    for (;;) core_call_host(SYS_EXIT, EXIT_FAULT);
}

/* The emulator loads the data and starts with zeroed memory. */
void start(void)
{
    core_call_host(SYS_EXIT, main() ? EXIT_FAULT : EXIT_DONE);
}

void platform_open(const char *name, int is_written)
{
    uintptr_t block[] = {(uintptr_t)name, is_written ? MODE_WRITE : MODE_READ, __builtin_strlen(name)};
    file = core_call_host(SYS_OPEN, (uintptr_t)block);
    if (file == UINTPTR_MAX) fault();
}

static void transfer(uintptr_t operation, const void *data, size_t bytes)
{
    const uintptr_t block[] = {file, (uintptr_t)data, bytes};
    if (bytes && core_call_host(operation, (uintptr_t)block)) fault();
}

void platform_read(void *data, size_t bytes)
{
    transfer(SYS_READ, data, bytes);
}

void platform_write(const void *data, size_t bytes)
{
    transfer(SYS_WRITE, data, bytes);
}

static inline __attribute__((always_inline)) uint32_t *stack_pointer(void)
{
    uint32_t *top;
#if defined(__riscv)
    __asm__ volatile("mv %0, sp" : "=r"(top));
#else
    __asm__ volatile("mov %0, sp" : "=r"(top));
#endif
    return top;
}

/* Paints the stack below the caller, to see later how much of it was overwritten. */
void platform_start_measuring(void)
{
    watched = stack_pointer() - WATCHED_WORDS;
    for (int at = 0; at < WATCHED_WORDS; at++) watched[at] = UNTOUCHED;
    started = core_instructions();
}

/* The depth is counted from above this function's own frame, so that it is never too low. */
void platform_stop_measuring(uint64_t *instructions, uint64_t *stack_bytes)
{
    *instructions = core_instructions() - started;
    int at = 0;
    while (at < WATCHED_WORDS && watched[at] == UNTOUCHED) at++;
    *stack_bytes = (uintptr_t)stack_pointer() + 32 - (uintptr_t)(watched + at);
}
