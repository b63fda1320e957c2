/* An LV2 plug-in around a streamed model. Nothing in `run` allocates, locks or waits. */
#include <lv2/core/lv2.h>
#include <stdlib.h>

#include "overdrive.h"

#if OVERDRIVE_HOP != 1
#error "a host's block may have any length, so a model with a larger hop needs a queue around it"
#endif

/* As in overdrive.ttl. */
enum { PORT_IN, PORT_OUT, PORT_DRIVE, PORT_LATENCY, PORTS };

typedef struct {
    _Alignas(OVERDRIVE_ALIGN) unsigned char arena[OVERDRIVE_ARENA_BYTES];
    overdrive_model model;
    float *ports[PORTS];
} Plugin;

static LV2_Handle instantiate(const LV2_Descriptor *descriptor, double rate, const char *bundle,
                              const LV2_Feature *const *features)
{
    (void)descriptor, (void)rate, (void)bundle, (void)features;
    Plugin *self = aligned_alloc(_Alignof(Plugin), sizeof *self);
    if (!self) return NULL;
    for (int port = 0; port < PORTS; port++) self->ports[port] = NULL;
    if (overdrive_init(&self->model, NULL, 0, self->arena, sizeof self->arena) == OVERDRIVE_OK) return self;
    free(self);
    return NULL;
}

static void connect_port(LV2_Handle handle, uint32_t port, void *data)
{
    if (port < PORTS) ((Plugin *)handle)->ports[port] = data;
}

static void activate(LV2_Handle handle) { overdrive_reset(&((Plugin *)handle)->model); }

/* The host may give one buffer for both the input and the output, which the model allows. */
static void run(LV2_Handle handle, uint32_t frames)
{
    Plugin *self = handle;
    float **ports = self->ports;
    for (size_t done = 0, block; done < frames; done += block) {
        block = frames - done < OVERDRIVE_SIZE0_MAX ? frames - done : OVERDRIVE_SIZE0_MAX;
        overdrive_run(&self->model, ports[PORT_IN] + done, ports[PORT_DRIVE], ports[PORT_OUT] + done, block);
    }
    if (ports[PORT_LATENCY]) *ports[PORT_LATENCY] = OVERDRIVE_OUTPUT0_DELAY;
}

LV2_SYMBOL_EXPORT const LV2_Descriptor *lv2_descriptor(uint32_t index)
{
    static const LV2_Descriptor descriptor = {
        "urn:nnkiln:overdrive", instantiate, connect_port, activate, run, NULL, free, NULL,
    };
    return index == 0 ? &descriptor : NULL;
}
