/* Uses the hand-made program as `net`, with a parameter file, and as `rom`, embedded.
 * Valid as C99 and as C++. Arguments: net.params, a state to restore, a file to save one to. */
#define _POSIX_C_SOURCE 200112L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"
#include "rom.h"

#define CHECK(holds) ((holds) ? (void)0 : (printf("line %d: %s\n", __LINE__, #holds), exit(1)))

static unsigned char *params, *arena;
static const float x[5] = {1, -2, 3, 0, 0};
static const int8_t q[2] = {5, -7};
static int8_t sums[2];
static float kept[5], total[2];
static size_t count;

/* Exactly sized, so that a sanitizer sees any stray access. */
static unsigned char *allocate(size_t bytes)
{
    static void *memory;
    CHECK(posix_memalign(&memory, NET_ALIGN, bytes) == 0);
    return (unsigned char *)memset(memory, 0xA5, bytes);
}

static unsigned char *load(const char *path, size_t bytes)
{
    unsigned char *data = allocate(bytes);
    FILE *file = fopen(path, "rb");
    CHECK(file && fread(data, 1, bytes, file) == bytes && fgetc(file) == EOF);
    fclose(file);
    return data;
}

static net_status run(net_model *m, size_t n) { return net_run(m, x, q, sums, kept, total, n, &count); }

static net_status init_with_flipped(size_t byte)
{
    net_model m;
    params[byte] ^= 1;
    const net_status status = net_init(&m, params, NET_PARAMS_BYTES, arena, NET_ARENA_BYTES);
    params[byte] ^= 1;
    CHECK(status == NET_OK || run(&m, 3) == NET_BAD_ARGUMENT);
    return status;
}

static void test_bad_parameters(void)
{
    net_model m;
    CHECK(init_with_flipped(0) == NET_BAD_MAGIC);
    CHECK(init_with_flipped(4) == NET_BAD_VERSION);
    CHECK(init_with_flipped(8) == NET_BAD_HASH);
    CHECK(init_with_flipped(24) == NET_BAD_LENGTH);
    CHECK(init_with_flipped(39) == NET_BAD_LENGTH);
    CHECK(init_with_flipped(NET_PARAMS_BYTES - 1) == NET_BAD_CHECKSUM);
    params[NET_PARAMS_BYTES - 1] ^= 1;
    CHECK(net_init_trusted(&m, params, NET_PARAMS_BYTES, arena, NET_ARENA_BYTES) == NET_OK);
    params[NET_PARAMS_BYTES - 1] ^= 1;
    CHECK(net_init(&m, NULL, NET_PARAMS_BYTES, arena, NET_ARENA_BYTES) == NET_BAD_ARGUMENT);
    CHECK(net_init(&m, params, NET_PARAMS_BYTES, NULL, NET_ARENA_BYTES) == NET_BAD_ARGUMENT);
    CHECK(net_init(&m, params, NET_PARAMS_BYTES, arena, NET_ARENA_BYTES - 1) == NET_ARENA_TOO_SMALL);
    CHECK(net_init(&m, params, NET_PARAMS_BYTES, arena + 4, NET_ARENA_BYTES) == NET_BAD_ALIGNMENT);

    unsigned char *moved = allocate(NET_PARAMS_BYTES + 1);
    memcpy(moved + 1, params, NET_PARAMS_BYTES);
    CHECK(net_init(&m, moved + 1, NET_PARAMS_BYTES, arena, NET_ARENA_BYTES) == NET_BAD_ALIGNMENT);
    memcpy(moved, params, NET_PARAMS_BYTES);
    CHECK(net_init(&m, moved, NET_PARAMS_BYTES + 1, arena, NET_ARENA_BYTES) == NET_BAD_LENGTH);
    free(moved);

    CHECK(net_check_params(params, NET_PARAMS_BYTES) == NET_OK);
    for (size_t at = 0; at < NET_PARAMS_BYTES; at++) {
        unsigned char *cut = (unsigned char *)memcpy(allocate(at + !at), params, at);
        CHECK(net_init(&m, cut, at, arena, NET_ARENA_BYTES) == NET_BAD_LENGTH);
        free(cut);
        params[at] ^= 0x10;
        const net_status status = net_check_params(params, NET_PARAMS_BYTES);
        CHECK(at < 48 ? status != NET_OK : status == NET_BAD_CHECKSUM);
        CHECK(init_with_flipped(at) == NET_BAD_CHECKSUM || at < 48);
        params[at] ^= 0x10;
    }
}

static void test_runs(net_model *m)
{
    CHECK(run(m, 3) == NET_OK && sums[0] == 6 && sums[1] == -5);
    CHECK(count == 2 && kept[0] == 1 && kept[1] == 3 && total[0] == 12 && total[1] == 1);
    CHECK(run(m, NET_SIZE0_MIN - 1) == NET_BAD_SIZE && run(m, NET_SIZE0_MAX + 1) == NET_BAD_SIZE);
    CHECK(run(m, NET_SIZE0_MAX) == NET_OK && total[0] == 14 && total[1] == 2);
    CHECK(net_run(m, NULL, q, sums, kept, total, 1, &count) == NET_BAD_ARGUMENT);
    CHECK(net_run(m, x, q, sums, kept, total, 1, NULL) == NET_BAD_ARGUMENT);
    const float huge = 2000;
    CHECK(net_run(m, &huge, q, sums, kept, total, 1, &count) == NET_BAD_INDEX);
    CHECK(strcmp(net_status_text(NET_BAD_INDEX), "an index is out of range") == 0);
    net_reset(m);
    CHECK(run(m, NET_SIZE0_MIN) == NET_OK && total[0] == 11 && total[1] == 1);
}

static void test_saved_state(net_model *m, const char *from, const char *to)
{
    unsigned char *saved = load(from, NET_STATE_BYTES);
    for (size_t at = 0; at < NET_STATE_BYTES; at++) {
        CHECK(net_restore_state(m, saved, at) == NET_BAD_LENGTH);
        saved[at] ^= 1;
        CHECK(net_restore_state(m, saved, NET_STATE_BYTES) ==
              (at < 4 ? NET_BAD_MAGIC : at < 8 ? NET_BAD_VERSION : at < 16 ? NET_BAD_HASH : NET_BAD_CHECKSUM));
        saved[at] ^= 1;
    }
    CHECK(run(m, 1) == NET_OK && total[0] == 12 && total[1] == 2);
    CHECK(net_restore_state(m, saved, NET_STATE_BYTES) == NET_OK);
    CHECK(run(m, 1) == NET_OK && total[0] == 101 && total[1] == 8);
    CHECK(net_save_state(m, saved, NET_STATE_BYTES - 1) == NET_BAD_LENGTH);
    CHECK(net_save_state(m, saved, NET_STATE_BYTES) == NET_OK);
    FILE *file = fopen(to, "wb");
    CHECK(file && fwrite(saved, 1, NET_STATE_BYTES, file) == NET_STATE_BYTES && fclose(file) == 0);
    free(saved);
}

static void test_embedded(net_model *other)
{
    rom_model m;
    unsigned char *own = allocate(ROM_ARENA_BYTES), saved[ROM_STATE_BYTES];
    CHECK(rom_init(&m, params, NET_PARAMS_BYTES, own, ROM_ARENA_BYTES) == ROM_BAD_ARGUMENT);
    CHECK(rom_init(&m, NULL, ROM_PARAMS_BYTES, own, ROM_ARENA_BYTES) == ROM_OK);
    CHECK(rom_check_params(NULL, 0) == ROM_OK);
    CHECK(rom_run(&m, x, q, sums, kept, total, 1, &count) == ROM_OK);
    CHECK(sums[0] == 6 && sums[1] == -5 && total[0] == 11 && total[1] == 1);
    CHECK(net_save_state(other, saved, sizeof saved) == NET_OK);
    CHECK(rom_restore_state(&m, saved, sizeof saved) == ROM_OK);
    CHECK(rom_run(&m, x, q, sums, kept, total, 1, &count) == ROM_OK && total[1] == 9);
    free(own);
}

static void test_conversions(void)
{
    const float values[8] = {0.25f, -0.25f, 0.2f, 63.5f, 64.5f, -INFINITY, 1e30f, NAN};
    const int8_t expected[8] = {0, -2, -1, 126, 127, -128, 127, -1};
    const size_t shape[] = NET_INPUT0_SHAPE;
    int8_t integers[8];
    float floats[2];
    CHECK(NET_INPUTS == 2 && NET_OUTPUTS == 3 && shape[0] == 5 && NET_INPUT0_BYTES == 20);
    CHECK(NET_INPUT1_SCALE == 0.5f && NET_INPUT1_ZERO_POINT == -1);
    net_quantize_input1(values, integers, 8);
    CHECK(memcmp(integers, expected, 8) == 0);
    net_dequantize_output0(q, floats, 2);
    CHECK(floats[0] == 0.5f && floats[1] == -2.5f);
}

int main(int argc, char **argv)
{
    net_model m;
    CHECK(argc == 4);
    params = load(argv[1], NET_PARAMS_BYTES);
    arena = allocate(NET_ARENA_BYTES);
    test_bad_parameters();
    memset(arena, 0xA5, NET_ARENA_BYTES);
    CHECK(net_init(&m, params, NET_PARAMS_BYTES, arena, NET_ARENA_BYTES) == NET_OK);
    test_runs(&m);
    test_saved_state(&m, argv[2], argv[3]);
    test_embedded(&m);
    test_conversions();
    free(params);
    free(arena);
    puts("passed");
    return 0;
}
