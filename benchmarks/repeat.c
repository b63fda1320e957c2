/* Runs a model of fixed sizes on inputs.bin, and writes outputs.bin. Then, for each count that it reads,
 * it runs the model so often and prints a line. Its caller has the clock. */
#include <stdio.h>

#include "exchange.h"
#include "net.h"

#define TENSORS (NET_INPUTS + NET_OUTPUTS)

static const size_t lengths[TENSORS] = {TENSOR_LENGTHS};
NET_ALIGNED static unsigned char params[NET_PARAMS_BYTES];
NET_ALIGNED static unsigned char data[TENSOR_BYTES + NET_ALIGN * TENSORS];
NET_STATIC_ARENA(arena);

int main(void)
{
    net_model model;
    void *tensors[TENSORS];
    FILE *weights = fopen("net.params", "rb"), *in = fopen("inputs.bin", "rb"), *out = fopen("outputs.bin", "wb");
    if (!weights || !in || !out || !fread(params, sizeof params, 1, weights)) return 1;
    for (size_t at = 0, used = 0; at < TENSORS; used += (lengths[at++] / NET_ALIGN + 1) * NET_ALIGN) {
        tensors[at] = data + used;
        if (at < NET_INPUTS && fread(tensors[at], 1, lengths[at], in) != lengths[at]) return 1;
    }
    if (net_init(&model, params, sizeof params, arena, sizeof arena) || net_run(&model, ARGUMENTS)) return 1;
    for (int at = NET_INPUTS; at < TENSORS; at++) fwrite(tensors[at], 1, lengths[at], out);
    fclose(out);

    for (int count; scanf("%d", &count) == 1;) {
        while (count--) net_run(&model, ARGUMENTS);
        puts("done");
        fflush(stdout);
    }
    return 0;
}
