/* Transcribes a WAV file with Whisper. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "decoder.h"
#include "encoder.h"
#include "log_mel.h"
#include "system.h"
#include "text.h"
#include "wav.h"
#include "whisper_tables.h"

static const int FEATURES_SHAPE[] = ENCODER_INPUT0_SHAPE; /* [1, bands, frames] */

static float features[ENCODER_INPUT0_ELEMENTS], encoded[ENCODER_OUTPUT0_ELEMENTS];
static float logits[DECODER_OUTPUT0_ELEMENTS];

_Static_assert(ENCODER_OUTPUT0_ELEMENTS == DECODER_INPUT1_ELEMENTS, "the decoder is of another model");
_Static_assert(END_ID < DECODER_OUTPUT0_ELEMENTS, "the tokeniser is of another model");

/* Appends a token to the decoder's cache, and leaves the scores of the next one in `logits`. The first
 * step also makes the keys and values of the encoded audio, which later steps find in the cache. */
static void step(decoder_model *decoder, int64_t id)
{
    const uint8_t use_cache = decoder_cache_length(decoder) > 0;
    const decoder_status status = decoder_run(decoder, &id, encoded, &use_cache, logits);
    if (status != DECODER_OK) fail("%s", decoder_status_text(status));
}

static int language_named(const char *code)
{
    char token[32];
    snprintf(token, sizeof token, "<|%s|>", code);
    for (int i = 0; i < LANGUAGE_IDS_COUNT; i++)
        if (!strcmp(TOKENS[LANGUAGE_IDS[i]].bytes, token)) return LANGUAGE_IDS[i];
    fail("the model has no choice of the language '%s'", code);
}

static int likeliest_language(void)
{
    int best = LANGUAGE_IDS[0];
    for (int i = 1; i < LANGUAGE_IDS_COUNT; i++)
        if (logits[LANGUAGE_IDS[i]] > logits[best]) best = LANGUAGE_IDS[i];
    return best;
}

/* The ids of text come first, then END_ID, and then those of instructions and timestamps. */
static int likeliest_text(bool is_first)
{
    for (int i = 0; i < SUPPRESSED_IDS_COUNT; i++) logits[SUPPRESSED_IDS[i]] = -INFINITY;
    for (int i = 0; is_first && i < SUPPRESSED_FIRST_IDS_COUNT; i++) logits[SUPPRESSED_FIRST_IDS[i]] = -INFINITY;
    int best = 0;
    for (int id = 1; id <= END_ID; id++)
        if (logits[id] > logits[best]) best = id;
    return best;
}

/* Prints the text of `encoded`. If `language` is negative, the model chooses it. */
static void decode(decoder_model *decoder, int language)
{
    decoder_reset(decoder);
    step(decoder, START_ID);
    if (LANGUAGE_IDS_COUNT > 0) {
        step(decoder, language < 0 ? likeliest_language() : language);
        step(decoder, TRANSCRIBE_ID);
    }
    step(decoder, NO_TIMESTAMPS_ID);
    for (int id = likeliest_text(true); id != END_ID; id = likeliest_text(false)) {
        fwrite(TOKENS[id].bytes, 1, TOKENS[id].length, stdout);
        fflush(stdout);
        if (decoder_cache_length(decoder) == DECODER_CACHE_CAPACITY) {
            fputs("\nstopped, since the cache is full", stderr);
            break;
        }
        step(decoder, id);
    }
    putchar('\n');
}

int main(int argc, char **argv)
{
    if (argc != 4 && argc != 5) fail("usage: transcribe ENCODER_PARAMS DECODER_PARAMS WAV [LANGUAGE]");
    const int language = argc == 5 ? language_named(argv[4]) : -1;
    size_t bytes, count;
    float *samples = read_wav(argv[3], SAMPLE_RATE, &count);

    encoder_model encoder;
    const void *params = map_file(argv[1], &bytes);
    void *encoder_arena = allocate(ENCODER_ARENA_BYTES);
    encoder_status status = encoder_init(&encoder, params, bytes, encoder_arena, ENCODER_ARENA_BYTES);
    if (status != ENCODER_OK) fail("%s: %s", argv[1], encoder_status_text(status));

    decoder_model decoder;
    params = map_file(argv[2], &bytes);
    void *decoder_arena = allocate(DECODER_ARENA_BYTES);
    const decoder_status ready = decoder_init(&decoder, params, bytes, decoder_arena, DECODER_ARENA_BYTES);
    if (ready != DECODER_OK) fail("%s: %s", argv[2], decoder_status_text(ready));

    /* The encoder takes 30 seconds at a time. */
    const int bands = FEATURES_SHAPE[1], frames = FEATURES_SHAPE[2];
    for (size_t at = 0; at < count; at += (size_t)frames * HOP) {
        log_mel(samples + at, count - at, bands, frames, features);
        status = encoder_run(&encoder, features, encoded);
        if (status != ENCODER_OK) fail("%s", encoder_status_text(status));
        decode(&decoder, language);
    }
    free(decoder_arena);
    free(encoder_arena);
    free(samples);
    return 0;
}
