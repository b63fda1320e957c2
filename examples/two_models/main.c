/* Runs a float model and its int8 version side by side, and counts how often they agree. */
#include <stdio.h>

#include "exact.h"
#include "small.h"

enum { PIXELS = EXACT_INPUT0_ELEMENTS, DIGITS = EXACT_OUTPUT0_ELEMENTS };

static _Alignas(EXACT_ALIGN) unsigned char exact_arena[EXACT_ARENA_BYTES];
static _Alignas(SMALL_ALIGN) unsigned char small_arena[SMALL_ARENA_BYTES];

static int best(const float *scores)
{
    int found = 0;
    for (int digit = 1; digit < DIGITS; digit++)
        if (scores[digit] > scores[found]) found = digit;
    return found;
}

/* Each line of standard input is a label and 64 pixels from 0 to 16. */
int main(void)
{
    exact_model exact;
    small_model small;
    if (exact_init(&exact, NULL, 0, exact_arena, sizeof exact_arena) != EXACT_OK) return 1;
    if (small_init(&small, NULL, 0, small_arena, sizeof small_arena) != SMALL_OK) return 1;

    int label, seen = 0, agreed = 0;
    for (; scanf("%d", &label) == 1; seen++) {
        float pixels[PIXELS], exact_scores[DIGITS], small_scores[DIGITS];
        for (int i = 0; i < PIXELS; i++)
            if (scanf("%f", &pixels[i]) != 1) return 1;
        if (exact_run(&exact, pixels, exact_scores) != EXACT_OK) return 1;
        if (small_run(&small, pixels, small_scores) != SMALL_OK) return 1;
        agreed += best(exact_scores) == best(small_scores);
    }
    printf("the models agree on %d of %d digits\n", agreed, seen);
    return 0;
}
