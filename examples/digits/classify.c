/* Classifies handwritten digits. Each line of the file is a label and 64 pixels from 0 to 16. */
#include <stdio.h>

#include "digits.h"

enum { SIDE = 8, DRAWN = 3 };

DIGITS_STATIC_ARENA(arena);

static int read_sample(FILE *file, int *label, float *pixels)
{
    if (fscanf(file, "%d", label) != 1) return 0;
    for (int i = 0; i < DIGITS_INPUT0_ELEMENTS; i++)
        if (fscanf(file, "%f", &pixels[i]) != 1) return 0;
    return 1;
}

static void draw(const float *pixels)
{
    for (int i = 0; i < SIDE * SIDE; i++) {
        fputs(pixels[i] > 10 ? "##" : pixels[i] > 4 ? "::" : "  ", stdout);
        if (i % SIDE == SIDE - 1) putchar('\n');
    }
}

int main(int argc, char **argv)
{
    FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (!file) {
        fputs("usage: classify SAMPLES\n", stderr);
        return 2;
    }

    /* Compiled with --embed, so there is no parameter file to pass. */
    digits_model model;
    digits_status status = digits_init(&model, NULL, 0, arena, sizeof arena);

    float pixels[DIGITS_INPUT0_ELEMENTS], probabilities[DIGITS_OUTPUT0_ELEMENTS];
    int label, seen = 0, right = 0;
    while (status == DIGITS_OK && read_sample(file, &label, pixels)) {
        status = digits_run(&model, pixels, probabilities);
        if (status != DIGITS_OK) break;
        int best = 0;
        for (int digit = 1; digit < DIGITS_OUTPUT0_ELEMENTS; digit++)
            if (probabilities[digit] > probabilities[best]) best = digit;
        right += best == label;
        if (seen++ < DRAWN) {
            draw(pixels);
            printf("read as %d (%.1f%%), labelled %d\n\n", best, 100 * probabilities[best], label);
        }
    }
    fclose(file);
    if (status != DIGITS_OK) {
        fprintf(stderr, "error: %s\n", digits_status_text(status));
        return 1;
    }
    printf("%d of %d digits are classified correctly\n", right, seen);
    return 0;
}
