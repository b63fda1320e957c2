/* Runs a model with its output over its input, and prints each block's work and then its output.
 * Work is counted in the basic blocks that -fsanitize-coverage=trace-pc reports. */
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

static long work;
void __sanitizer_cov_trace_pc(void) { work++; }

int main(void)
{
    static float buffer[NET_INPUT0_ELEMENTS + NET_OUTPUT0_ELEMENTS];
    net_model m;
    void *arena = aligned_alloc(NET_ALIGN, NET_ARENA_BYTES);
    if (net_init(&m, NULL, 0, arena, NET_ARENA_BYTES) != NET_OK) return 1;
    for (;;) {
        for (int i = 0; i < NET_INPUT0_ELEMENTS / NET_SIZE0_MAX * BLOCK; i++)
            if (scanf("%f", buffer + i) != 1) return 0;
        work = 0;
        if (net_run(&m, buffer, buffer, BLOCK) != NET_OK) return 1;
        printf("%ld", work);
        for (int i = 0; i < NET_OUTPUT0_ELEMENTS / NET_SIZE0_MAX * BLOCK; i++) printf(" %.9g", buffer[i]);
        printf("\n");
    }
}
