#include "bpe.h"

#include <stdlib.h>
#include <string.h>

/* Two neighbouring tokens become `result`. Merges of lower rank are made first. */
typedef struct {
    int left, right, rank, result;
} merge;

#include "bpe_tables.h"

typedef enum { LETTER, NUMBER, SPACE, OTHER } kind;

static kind next_kind(const char **at, const char *end)
{
    const uint32_t character = next_character(at, end);
    if (IS_IN(character, LETTERS)) return LETTER;
    if (IS_IN(character, NUMBERS)) return NUMBER;
    return IS_IN(character, SPACES) ? SPACE : OTHER;
}

static kind kind_at(const char *at, const char *end)
{
    return next_kind(&at, end);
}

/* The end of the word that starts at `start`. This is GPT-2's regular expression:
 *     's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+ */
static const char *word_end(const char *start, const char *end)
{
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; i < sizeof contractions / sizeof *contractions; i++) {
        const size_t length = strlen(contractions[i]);
        if (length <= (size_t)(end - start) && !memcmp(start, contractions[i], length)) return start + length;
    }

    const char *at = start + (*start == ' ' && start + 1 < end), *last = start;
    const kind run = kind_at(at, end);
    while (at < end && kind_at(at, end) == run) {
        last = at;
        next_character(&at, end);
    }
    /* A run of spaces leaves its last one to the word that follows. */
    return run == SPACE && at < end && last > start ? last : at;
}

static int compare_pairs(const void *a, const void *b)
{
    const merge *x = a, *y = b;
    return x->left != y->left ? x->left - y->left : x->right - y->right;
}

static size_t encode_word(const char *start, const char *end, int64_t *ids)
{
    size_t count = 0;
    for (; start < end; start++) {
        const int id = BYTE_IDS[(unsigned char)*start];
        if (id >= 0) ids[count++] = id; /* a vocabulary may lack bytes that its training never saw */
    }
    for (;;) {
        const merge *best = NULL;
        size_t place = 0;
        for (size_t i = 0; i + 1 < count; i++) {
            const merge pair = {.left = (int)ids[i], .right = (int)ids[i + 1]};
            const merge *found = bsearch(&pair, MERGES, MERGES_COUNT, sizeof pair, compare_pairs);
            if (found && (!best || found->rank < best->rank)) {
                best = found;
                place = i;
            }
        }
        if (!best) return count;
        ids[place] = best->result;
        count--;
        memmove(ids + place + 1, ids + place + 2, (count - place - 1) * sizeof *ids);
    }
}

/* The id of the added token, such as <|im_start|>, with which the text starts, or -1. */
static int added_token_at(const char *text)
{
    for (int i = 0; i < ADDED_IDS_COUNT; i++) {
        const text_span token = TOKENS[ADDED_IDS[i]];
        if (!strncmp(text, token.bytes, token.length)) return ADDED_IDS[i];
    }
    return -1;
}

/* No word reaches across an added token or, in some tokenisers, a digit. */
static const char *segment_end(const char *at, const char *end)
{
    if (next_kind(&at, end) == NUMBER && SPLITS_DIGITS) return at;
    while (at < end && added_token_at(at) < 0 && !(SPLITS_DIGITS && kind_at(at, end) == NUMBER))
        next_character(&at, end);
    return at;
}

size_t bpe_encode(const char *text, int64_t *ids)
{
    size_t count = 0;
    for (const char *end = text + strlen(text); text < end;) {
        const int added = added_token_at(text);
        if (added >= 0) {
            ids[count++] = added;
            text += TOKENS[added].length;
            continue;
        }
        for (const char *limit = segment_end(text, end); text < limit;) {
            const char *next = word_end(text, limit);
            count += encode_word(text, next, ids + count);
            text = next;
        }
    }
    return count;
}

text_span bpe_decode(int64_t id)
{
    return id < TOKENS_COUNT ? TOKENS[id] : (text_span){"", 0};
}

bool bpe_is_special(int64_t id)
{
    for (int i = 0; i < SPECIAL_IDS_COUNT; i++)
        if (SPECIAL_IDS[i] == id) return true;
    return false;
}
