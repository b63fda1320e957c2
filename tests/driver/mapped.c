/* Runs a model of one int32 in and one float vector out, with its parameters mapped. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "net.h"

static _Alignas(NET_ALIGN) unsigned char arena[NET_ARENA_BYTES];

int main(int argc, char **argv)
{
    if (argc != 3) return 2;
    void *params = mmap(NULL, NET_PARAMS_BYTES, PROT_READ, MAP_SHARED, open(argv[1], O_RDONLY), 0);
    const int32_t row = atoi(argv[2]);
    float y[NET_OUTPUT0_ELEMENTS];
    net_model model;
    net_status status = net_init_trusted(&model, params, NET_PARAMS_BYTES, arena, sizeof arena);
    if (status == NET_OK) status = net_run(&model, &row, y);
    if (status != NET_OK) return 1;
    for (int i = 0; i < NET_OUTPUT0_ELEMENTS; i++) printf("%g\n", y[i]);
    return 0;
}
