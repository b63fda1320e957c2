/* Chooses the next token from a model's logits. */
#ifndef SAMPLING_H
#define SAMPLING_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    double temperature; /* divides the logits; at 0 the likeliest token is always chosen */
    double top_p;       /* only the likeliest tokens whose probabilities add up to this are drawn */
    uint64_t random;    /* the generator's state, at first a seed */
} sampler;

int64_t sample(sampler *s, const float *logits, size_t count);

#endif
