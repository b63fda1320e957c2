/* Runs a generated model with no room for error: each buffer ends at a page that cannot be
 * touched, what lies before it is poisoned, and the inputs and the parameters are read-only.
 *
 * The standard input has the parameters and then, for each run, the given sizes, the inputs and
 * the lengths of the outputs. The outputs and the measured sizes go to the standard output.
 * `call.h` defines ARGUMENTS, GIVEN and MEASURED. If it defines IN_ARENA as the inputs' offsets,
 * every second run has its inputs there, starting with the last.
 */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "call.h"
#include "net.h"

void __asan_poison_memory_region(const volatile void *start, size_t bytes) __attribute__((weak));

static size_t word(void)
{
    uint64_t found;
    if (fread(&found, sizeof found, 1, stdin) != 1) exit(2);
    return (size_t)found;
}

static void *fenced(size_t bytes, size_t alignment, int is_read)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (bytes / page + 1) * page;
    char *fence = mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (fence == MAP_FAILED) exit(2);
    char *first = fence + page, *start = first + (room - bytes) / alignment * alignment;
    mprotect(first, room, PROT_READ | PROT_WRITE);
    memset(first, 0xFF, room); /* NaN in every float type */
    if (is_read && fread(start, 1, bytes, stdin) != bytes) exit(2);
    if (is_read) mprotect(first, room, PROT_READ);
    if (__asan_poison_memory_region) __asan_poison_memory_region(first, (size_t)(start - first));
    return start;
}

static void check(net_status status)
{
    if (status == NET_OK) return;
    fprintf(stderr, "%s\n", net_status_text(status));
    exit(1);
}

#if defined(NET_THREADS) && defined(NET_NO_PTHREADS)
/* No part may rely on the work of another. */
static void last_part_first(void *context, void (*task)(void *, int), void *frame, int parts)
{
    (void)context;
    while (parts-- > 0)
        task(frame, parts);
}
#endif

int main(void)
{
    net_model model;
    const size_t params_bytes = word();
    const void *params = fenced(params_bytes, NET_ALIGN, 1);
    void *arena = fenced(NET_ARENA_BYTES, NET_ALIGN, 0);
    check(net_init(&model, params, params_bytes, arena, NET_ARENA_BYTES));
#if defined(NET_THREADS) && defined(NET_NO_PTHREADS)
    net_set_parallel_for(&model, last_part_first, NULL);
#elif defined(NET_THREADS)
    static net_pool pool;
    check(net_start_threads(&model, &pool));
#endif
    for (size_t runs = word(); runs > 0; runs--) {
        void *tensors[NET_INPUTS + NET_OUTPUTS];
        size_t lengths[NET_INPUTS + NET_OUTPUTS], sizes[GIVEN + MEASURED + 1];
        for (int at = 0; at < GIVEN; at++)
            sizes[at] = word();
        for (int at = 0; at < NET_INPUTS + NET_OUTPUTS; at++) {
            lengths[at] = word();
            tensors[at] = fenced(lengths[at], 1, at < NET_INPUTS);
        }
#if defined(IN_ARENA)
        const size_t offsets[] = {IN_ARENA};
        for (int at = 0; at < NET_INPUTS && runs % 2; at++)
            tensors[at] = memcpy((char *)arena + offsets[at], tensors[at], lengths[at]);
#endif
        check(net_run(&model, ARGUMENTS));
        fwrite(sizes + GIVEN, sizeof *sizes, MEASURED, stdout);
        for (int at = NET_INPUTS; at < NET_INPUTS + NET_OUTPUTS; at++)
            fwrite(tensors[at], 1, lengths[at], stdout);
    }
    return 0;
}
