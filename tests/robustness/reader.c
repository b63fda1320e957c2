/* reader PARAMS params|state: reads files from stdin, each after its length, as parameters or as
 * saved states, runs the model with those that it accepts, and answers each with its status. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

/* Of the exact size, so that the sanitizer sees any stray access. */
static void *allocate(size_t size)
{
    void *memory;
    if (posix_memalign(&memory, NET_ALIGN, size) != 0) abort();
    return memory;
}

static void *load(FILE *file, size_t size)
{
    void *data = allocate(size);
    if (!file || fread(data, 1, size, file) != size) abort();
    return data;
}

int main(int argc, char **argv)
{
    if (argc != 3) abort();
    void *params = load(fopen(argv[1], "rb"), NET_PARAMS_BYTES), *arena = allocate(NET_ARENA_BYTES);
    uint32_t size;
    while (fread(&size, sizeof size, 1, stdin) == 1) {
        void *data = load(stdin, size);
        float x[3] = {1, 2, 3}, y[3];
        net_model m;
        net_status status;
        if (strcmp(argv[2], "params") == 0) {
            net_init(&m, data, size, arena, NET_ARENA_BYTES);
            status = net_check_params(data, size);
        } else {
            net_init(&m, params, NET_PARAMS_BYTES, arena, NET_ARENA_BYTES);
            status = net_restore_state(&m, data, size);
        }
        net_run(&m, x, y); /* also after a refusal */
        putchar(status);
        fflush(stdout);
        free(data);
    }
    free(params);
    free(arena);
    return 0;
}
