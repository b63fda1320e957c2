/* Runs a generated model once.
 *
 * input.bin holds the given sizes, a saved state and the inputs. output.bin receives the status, the
 * instruction count, the stack depth, the size of the saved state, the measured sizes, that state and
 * the outputs. Each number takes eight bytes, and states and tensors are padded to their largest size.
 */
#include "exchange.h"
#include "net.h"
#include "platform.h"

#define TENSORS (NET_INPUTS + NET_OUTPUTS)
#define ALIGNED(bytes) __attribute__((aligned(bytes)))

static const size_t lengths[TENSORS] = {TENSOR_LENGTHS}, element_bytes[TENSORS] = {ELEMENT_BYTES};
static unsigned char params[NET_PARAMS_BYTES] ALIGNED(NET_ALIGN);
static unsigned char arena[NET_ARENA_BYTES] ALIGNED(NET_ALIGN);
static unsigned char tensor_data[TENSOR_BYTES + 16 * TENSORS] ALIGNED(8);
static unsigned char state[NET_STATE_BYTES];

int main(void)
{
    net_model model;
    void *tensors[TENSORS];
    size_t sizes[GIVEN + MEASURED + 1] = {0};
    uint64_t word, report[4] = {0};
    /* A tensor is aligned no better than its elements need, since some cores fault on the difference. */
    for (size_t at = 0, used = 0; at < TENSORS; used += (lengths[at++] + 15) / 8 * 8)
        tensors[at] = tensor_data + used + element_bytes[at];
    /* Poison the memory: these bytes are NaN in every float type, so an uninitialised read shows. */
    __builtin_memset(arena, 0xFF, sizeof arena);
    __builtin_memset(tensor_data, 0xFF, sizeof tensor_data);

    platform_open("net.params", 0);
    platform_read(params, sizeof params);
    platform_open("input.bin", 0);
    for (int at = 0; at < GIVEN; at++) {
        platform_read(&word, sizeof word);
        sizes[at] = (size_t)word;
    }
    platform_read(state, sizeof state);
    for (int at = 0; at < NET_INPUTS; at++)
        platform_read(tensors[at], lengths[at]);

    net_status status = net_init(&model, params, sizeof params, arena, sizeof arena);
#if defined(WITH_POOL) && defined(NET_THREADS)
    static net_pool pool;
    if (status == NET_OK) status = net_start_threads(&model, &pool);
#endif
    if (status == NET_OK) status = net_restore_state(&model, state, sizeof state);
    if (status == NET_OK) {
        platform_start_measuring();
        status = net_run(&model, ARGUMENTS);
        platform_stop_measuring(&report[1], &report[2]);
    }
#if defined(WITH_POOL) && defined(NET_THREADS)
    net_stop_threads(&model, &pool);
#endif
    if (status == NET_OK) status = net_save_state(&model, state, sizeof state);

    report[0] = (uint64_t)status;
#ifdef NET_CACHE_CAPACITY
    report[3] = net_state_bytes(&model);
#else
    report[3] = sizeof state;
#endif
    platform_open("output.bin", 1);
    platform_write(report, sizeof report);
    for (int at = GIVEN; at < GIVEN + MEASURED; at++) {
        word = sizes[at];
        platform_write(&word, sizeof word);
    }
    platform_write(state, sizeof state);
    for (int at = NET_INPUTS; at < TENSORS; at++)
        platform_write(tensors[at], lengths[at]);
    return 0;
}
