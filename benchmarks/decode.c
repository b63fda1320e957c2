/* Prints the seconds that a step of a language model takes, after a prompt: decode PARAMS PROMPT STEPS */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "net.h"

static _Alignas(NET_ALIGN) unsigned char arena[NET_ARENA_BYTES];
static int64_t ids[NET_INPUT0_ELEMENTS], mask[NET_INPUT1_ELEMENTS], positions[NET_INPUT2_ELEMENTS];
static float logits[NET_OUTPUT0_ELEMENTS];
static net_model model;

static void run(size_t count)
{
    const size_t past = net_cache_length(&model);
    for (size_t i = 0; i < count; i++) {
        positions[i] = (int64_t)(past + i);
        ids[i] = 200 + positions[i];
        mask[past + i] = 1;
    }
    if (net_run(&model, ids, mask, positions, logits, count, past) != NET_OK) exit(1);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
    if (argc != 4) return 2;
    const void *params = mmap(NULL, NET_PARAMS_BYTES, PROT_READ, MAP_PRIVATE, open(argv[1], O_RDONLY), 0);
    if (params == MAP_FAILED || net_init(&model, params, NET_PARAMS_BYTES, arena, sizeof arena) != NET_OK) return 1;
#ifdef NET_THREADS
    static net_pool pool;
    if (net_start_threads(&model, &pool) != NET_OK) return 1;
#endif
    const int steps = atoi(argv[3]);
    run((size_t)atoi(argv[2]));
    const double start = now();
    for (int step = 0; step < steps; step++) run(1);
    printf("%g\n", (now() - start) / steps);
    return 0;
}
