/* Prints the embedding of each line of the input or, given a query, how similar each line is to it. */
#define _POSIX_C_SOURCE 200809L

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"
#include "system.h"
#include "wordpiece.h"

enum { MAX_TOKENS = NET_SIZE0_MAX, WIDTH = NET_OUTPUT0_ELEMENTS / MAX_TOKENS };

static void check(net_status status)
{
    if (status != NET_OK) fail("%s", net_status_text(status));
}

static double dot(const double *a, const double *b)
{
    double sum = 0;
    for (int i = 0; i < WIDTH; i++) sum += a[i] * b[i];
    return sum;
}

/* The mean of the model's vectors for the tokens, scaled to a length of 1. */
static void embed(net_model *model, text_span text, double *embedding)
{
    static int64_t ids[MAX_TOKENS], mask[MAX_TOKENS], token_types[MAX_TOKENS];
    static float vectors[NET_OUTPUT0_ELEMENTS];
    size_t count = wordpiece_encode(text, ids, MAX_TOKENS);
    if (count > MAX_TOKENS) {
        fprintf(stderr, "warning: a text of %zu tokens is cut to %d\n", count, MAX_TOKENS);
        count = MAX_TOKENS;
    }
    /* Each text runs at its own length, so there is no padding to mask. */
    for (size_t token = 0; token < count; token++) mask[token] = 1;
    check(net_run(model, ids, mask, token_types, vectors, count));

    memset(embedding, 0, WIDTH * sizeof *embedding);
    for (size_t token = 0; token < count; token++)
        for (int i = 0; i < WIDTH; i++) embedding[i] += vectors[token * WIDTH + i];
    const double length = fmax(sqrt(dot(embedding, embedding)), 1e-12);
    for (int i = 0; i < WIDTH; i++) embedding[i] /= length;
}

int main(int argc, char **argv)
{
    if (argc != 2 && argc != 3) fail("usage: embed PARAMS [QUERY] < LINES");
    size_t params_bytes;
    const void *params = map_file(argv[1], &params_bytes);
    void *arena = allocate(NET_ARENA_BYTES);
    net_model model;
    check(net_init(&model, params, params_bytes, arena, NET_ARENA_BYTES));

    double query[WIDTH] = {0}, embedding[WIDTH];
    if (argc == 3) embed(&model, (text_span){argv[2], strlen(argv[2])}, query);

    char *line = NULL;
    size_t room = 0;
    for (ssize_t length; (length = getline(&line, &room, stdin)) > 0;) {
        length -= line[length - 1] == '\n';
        embed(&model, (text_span){line, (size_t)length}, embedding);
        if (argc == 3) {
            printf("%.4f\t%.*s\n", dot(query, embedding), (int)length, line);
        } else {
            for (int i = 0; i < WIDTH; i++) printf("%.6f%c", embedding[i], i + 1 < WIDTH ? ' ' : '\n');
        }
    }
    if (ferror(stdin)) fail("cannot read the input");
    free(line);
    free(arena);
    return 0;
}
