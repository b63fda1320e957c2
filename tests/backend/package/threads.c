/* Uses the hand-made program with three threads, embedded as `net`. Valid as C99 and as C++. */
#define _POSIX_C_SOURCE 200112L
#include <assert.h>
#include <stdio.h>
#include <time.h>

#include "net.h"

static unsigned char arena[NET_ARENA_BYTES] __attribute__((aligned(NET_ALIGN)));

/* Each run squares `n` numbers, one a part. */
static void check_runs(net_model *m, int runs)
{
    for (int run = 0; run < runs; run++) {
        const size_t n = (size_t)run % NET_THREADS + 1;
        float x[NET_THREADS], y[NET_THREADS] = {0};
        for (size_t i = 0; i < n; i++) x[i] = (float)(run + (int)i);
        assert(net_run(m, x, y, n) == NET_OK);
        for (size_t i = 0; i < n; i++) assert(y[i] == x[i] * x[i]);
    }
}

static void backwards(void *calls, void (*task)(void *, int), void *frame, int parts)
{
    ++*(int *)calls;
    while (parts--) task(frame, parts);
}

int main(void)
{
    net_model m;
    int calls = 0;
    assert(net_init(&m, NULL, 0, arena, sizeof arena) == NET_OK);
    check_runs(&m, 3);
    net_set_parallel_for(&m, backwards, &calls);
    check_runs(&m, 3);
    assert(calls == 3);
#ifndef NET_NO_PTHREADS
    net_pool pool;
    for (int round = 0; round < 2; round++) {
        const struct timespec until_they_sleep = {0, 20000000};
        assert(net_start_threads(&m, &pool) == NET_OK);
        check_runs(&m, 300);
        nanosleep(&until_they_sleep, NULL);
        check_runs(&m, 3);
        if (round) nanosleep(&until_they_sleep, NULL);
        net_stop_threads(&m, &pool);
        net_stop_threads(&m, &pool);
        check_runs(&m, 3);
    }
    assert(calls == 3);
#endif
    puts("passed");
    return 0;
}
