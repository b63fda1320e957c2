/* Drives the tiny decoder of tests/runtime/decoders.py. Writes a saved state to the file that is named. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "net.h"

static unsigned char arena[NET_ARENA_BYTES] __attribute__((aligned(NET_ALIGN)));
static unsigned char saved[NET_STATE_BYTES], other[NET_STATE_BYTES];
static float logits[NET_OUTPUT0_ELEMENTS], first[NET_OUTPUT0_ELEMENTS];
static int64_t ids[8] = {1, 2, 3, 4, 5, 6, 7, 8}, mask[32];
static net_model m;

static net_status step(size_t count) { return net_run(&m, ids, mask, logits, count, net_cache_length(&m)); }

int main(int argc, char **argv)
{
    for (int i = 0; i < 32; i++) mask[i] = 1;
    memset(arena, 0xFF, sizeof arena); /* NaN, wherever a step would read what is only reserved */
    assert(net_init(&m, NULL, 0, arena, sizeof arena) == NET_OK);
    assert(NET_CACHE_CAPACITY == 16 && net_cache_length(&m) == 0);
    assert(step(5) == NET_OK && net_cache_length(&m) == 5);

    const size_t bytes = net_state_bytes(&m);
    assert(net_save_state(&m, saved, bytes - 1) == NET_BAD_LENGTH);
    assert(net_save_state(&m, saved, bytes) == NET_OK);
    assert(step(1) == NET_OK && logits[0] == logits[0]);
    memcpy(first, logits, sizeof logits);

    assert(net_run(&m, ids, mask, logits, 1, 5) == NET_CACHE_MISMATCH);
    assert(step(8) == NET_OK && step(3) == NET_CACHE_FULL && step(2) == NET_OK && step(1) == NET_CACHE_FULL);
    assert(net_state_bytes(&m) == NET_STATE_BYTES);
    assert(net_rewind(&m, 17) == NET_BAD_SIZE && net_rewind(&m, 5) == NET_OK);
    assert(net_save_state(&m, other, sizeof other) == NET_OK && !memcmp(saved, other, bytes));

    net_reset(&m);
    assert(net_cache_length(&m) == 0);
    assert(net_restore_state(&m, saved, bytes - 1) == NET_BAD_LENGTH);
    other[20] = 17;
    assert(net_restore_state(&m, other, sizeof other) == NET_CACHE_FULL);
    other[20] = 4;
    assert(net_restore_state(&m, other, sizeof other) == NET_BAD_CHECKSUM && net_cache_length(&m) == 0);
    memset(arena, 0xFF, sizeof arena);
    assert(net_restore_state(&m, saved, bytes) == NET_OK);
    assert(step(1) == NET_OK && !memcmp(first, logits, 200 * sizeof *logits));

    FILE *file = fopen(argv[argc - 1], "wb");
    return !file || fwrite(saved, 1, bytes, file) != bytes || fclose(file);
}
