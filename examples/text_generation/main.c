/* Continues a prompt with a language model. */
#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bpe.h"
#include "net.h"
#include "sampling.h"
#include "system.h"

static const char USAGE[] = "usage: generate [-n TOKENS] [-t TEMPERATURE] [-p TOP_P] [-s SEED] PARAMS PROMPT";

/* [1, positions, vocabulary]. With --last-position there is only one position. */
static const size_t LOGITS_SHAPE[] = NET_OUTPUT0_SHAPE;

static void check(net_status status)
{
    if (status != NET_OK) fail("%s", net_status_text(status));
}

/* Appends some tokens to the model's cache, and returns the logits of the token after them. */
static const float *run(net_model *model, const int64_t *ids, size_t count)
{
    static int64_t mask[NET_INPUT1_ELEMENTS];
    static float logits[NET_OUTPUT0_ELEMENTS];
    const size_t past = net_cache_length(model);
    for (size_t i = 0; i < count; i++) mask[past + i] = 1;

    /* The sizes come last, in the order in which the inputs first have them. */
#if NET_INPUTS == 3 /* Optimum's export takes the positions too. */
    static int64_t positions[NET_INPUT2_ELEMENTS];
    for (size_t i = 0; i < count; i++) positions[i] = (int64_t)(past + i);
    check(net_run(model, ids, mask, positions, logits, count, past));
#else /* onnxruntime-genai's takes them from the mask. */
    check(net_run(model, ids, mask, logits, count, past + count));
#endif
    return LOGITS_SHAPE[1] == 1 ? logits : logits + (count - 1) * LOGITS_SHAPE[2];
}

/* One run takes a limited number of tokens, so a long prompt goes in pieces. */
static const float *run_prompt(net_model *model, const char *prompt)
{
    int64_t *ids = allocate(strlen(prompt) * sizeof *ids);
    const size_t count = bpe_encode(prompt, ids), piece = NET_INPUT0_ELEMENTS;
    if (!count) fail("the prompt is empty");
    if (count > NET_CACHE_CAPACITY)
        fail("the prompt has %zu tokens, but the cache holds %d", count, NET_CACHE_CAPACITY);
    const float *logits = NULL;
    for (size_t at = 0; at < count; at += piece)
        logits = run(model, ids + at, count - at < piece ? count - at : piece);
    free(ids);
    return logits;
}

static double number_of(int flag, const char *text, double highest)
{
    char *end;
    const double number = strtod(text, &end);
    if (end == text || *end || !(number >= 0 && number <= highest))
        fail("-%c takes a number from 0 to %g", flag, highest);
    return number;
}

int main(int argc, char **argv)
{
    sampler chooser = {.temperature = 0.7, .top_p = 0.9, .random = 0};
    size_t max_tokens = 200;
    for (int flag; (flag = getopt(argc, argv, "n:t:p:s:")) != -1;) {
        switch (flag) {
        case 'n': max_tokens = (size_t)number_of(flag, optarg, 1e9); break;
        case 't': chooser.temperature = number_of(flag, optarg, 100); break;
        case 'p': chooser.top_p = number_of(flag, optarg, 1); break;
        case 's': chooser.random = (uint64_t)number_of(flag, optarg, 1e15); break;
        default: fail("%s", USAGE);
        }
    }
    if (argc - optind != 2) fail("%s", USAGE);

    size_t params_bytes;
    const void *params = map_file(argv[optind], &params_bytes);
    void *arena = allocate(NET_ARENA_BYTES);
    net_model model;
    check(net_init(&model, params, params_bytes, arena, NET_ARENA_BYTES));
#ifdef NET_THREADS
    net_pool pool;
    check(net_start_threads(&model, &pool));
#endif

    const float *logits = run_prompt(&model, argv[optind + 1]);
    for (size_t made = 1; made <= max_tokens; made++) {
        const int64_t id = sample(&chooser, logits, LOGITS_SHAPE[2]);
        if (bpe_is_special(id)) break;
        const text_span token = bpe_decode(id);
        fwrite(token.bytes, 1, token.length, stdout);
        fflush(stdout);
        if (made == max_tokens) break;
        if (net_cache_length(&model) == NET_CACHE_CAPACITY) {
            fputs("\nstopped, since the cache is full", stderr);
            break;
        }
        logits = run(&model, &id, 1);
    }
    putchar('\n');

#ifdef NET_THREADS
    net_stop_threads(&model, &pool);
#endif
    free(arena);
    return 0;
}
