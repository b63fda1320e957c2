#include "sampling.h"

#include <math.h>
#include <stdlib.h>

#include "system.h"

typedef struct {
    int64_t id;
    double weight;
} candidate;

/* A number from 0 up to 1, by SplitMix64, so that a seed means the same with every C library. */
static double uniform(uint64_t *state)
{
    uint64_t bits = *state += 0x9E3779B97F4A7C15u;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

static int likeliest_first(const void *a, const void *b)
{
    const candidate *x = a, *y = b;
    if (x->weight != y->weight) return x->weight < y->weight ? 1 : -1;
    return x->id < y->id ? -1 : 1;
}

int64_t sample(sampler *s, const float *logits, size_t count)
{
    size_t best = 0;
    for (size_t id = 1; id < count; id++)
        if (logits[id] > logits[best]) best = id;
    if (s->temperature == 0) return (int64_t)best;

    candidate *candidates = allocate(count * sizeof *candidates);
    double total = 0;
    for (size_t id = 0; id < count; id++) {
        candidates[id] = (candidate){(int64_t)id, exp((logits[id] - logits[best]) / s->temperature)};
        total += candidates[id].weight;
    }
    if (!(total >= 1)) fail("the model's logits are not finite");

    /* Most tokens are too unlikely to be within top_p even all together, so they need no sorting. */
    const double least = fmin(1, (1 - s->top_p) * total / (double)count);
    size_t likely = 0;
    for (size_t id = 0; id < count; id++)
        if (candidates[id].weight >= least) candidates[likely++] = candidates[id];
    qsort(candidates, likely, sizeof *candidates, likeliest_first);

    size_t kept = 1;
    double mass = candidates[0].weight;
    while (kept < likely && mass < s->top_p * total) mass += candidates[kept++].weight;

    size_t chosen = 0;
    double left = uniform(&s->random) * mass;
    while (chosen + 1 < kept && left >= candidates[chosen].weight) left -= candidates[chosen++].weight;
    const int64_t id = candidates[chosen].id;
    free(candidates);
    return id;
}
