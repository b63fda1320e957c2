/* Runs a generated model once.
 *
 * The file `request` has the given sizes, a saved state and the inputs. The file `reply` gets the
 * status, the instructions, the stack's depth, the measured sizes, a saved state and the outputs.
 * Numbers take eight bytes, and tensors the room of their largest sizes.
 */
#include "exchange.h"
#include "machine.h"
#include "net.h"

#define TENSORS (NET_INPUTS + NET_OUTPUTS)
#define ALIGNED(bytes) __attribute__((aligned(bytes)))

static const size_t lengths[TENSORS] = {TENSOR_LENGTHS};
static unsigned char params[NET_PARAMS_BYTES] ALIGNED(NET_ALIGN);
static unsigned char arena[NET_ARENA_BYTES] ALIGNED(NET_ALIGN);
static unsigned char room[TENSOR_BYTES + 8 * TENSORS] ALIGNED(8);
static unsigned char state[NET_STATE_BYTES];

int main(void)
{
    net_model model;
    void *tensors[TENSORS];
    size_t sizes[GIVEN + MEASURED + 1] = {0};
    uint64_t word, report[3] = {0};
    for (size_t at = 0, used = 0; at < TENSORS; used += (lengths[at++] + 7) / 8 * 8)
        tensors[at] = room + used;
    /* NaN in every float type, so that nothing can rely on memory that it has not written. */
    __builtin_memset(arena, 0xFF, sizeof arena);
    __builtin_memset(room, 0xFF, sizeof room);

    machine_open("net.params", 0);
    machine_read(params, sizeof params);
    machine_open("request", 0);
    for (int at = 0; at < GIVEN; at++) {
        machine_read(&word, sizeof word);
        sizes[at] = (size_t)word;
    }
    machine_read(state, sizeof state);
    for (int at = 0; at < NET_INPUTS; at++)
        machine_read(tensors[at], lengths[at]);

    net_status status = net_init(&model, params, sizeof params, arena, sizeof arena);
    if (status == NET_OK) status = net_restore_state(&model, state, sizeof state);
    if (status == NET_OK) {
        machine_start_measuring();
        status = net_run(&model, ARGUMENTS);
        machine_stop_measuring(&report[1], &report[2]);
    }
    if (status == NET_OK) status = net_save_state(&model, state, sizeof state);

    report[0] = (uint64_t)status;
    machine_open("reply", 1);
    machine_write(report, sizeof report);
    for (int at = GIVEN; at < GIVEN + MEASURED; at++) {
        word = sizes[at];
        machine_write(&word, sizeof word);
    }
    machine_write(state, sizeof state);
    for (int at = NET_INPUTS; at < TENSORS; at++)
        machine_write(tensors[at], lengths[at]);
    return 0;
}
