/* What the page sees of the model: two arrays in the module's memory, and two functions. */
#include "digits.h"

#define EXPORT(name) __attribute__((export_name(name)))

static _Alignas(DIGITS_ALIGN) unsigned char arena[DIGITS_ARENA_BYTES];
static float input[DIGITS_INPUT0_ELEMENTS], output[DIGITS_OUTPUT0_ELEMENTS];
static digits_model model;

EXPORT("pixels") float *pixels(void) { return input; }
EXPORT("probabilities") float *probabilities(void) { return output; }
EXPORT("init") int init(void) { return digits_init(&model, NULL, 0, arena, sizeof arena); }
EXPORT("run") int run(void) { return digits_run(&model, input, output); }
