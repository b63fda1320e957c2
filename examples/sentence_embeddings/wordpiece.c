#include "wordpiece.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A piece that does not start its word has "##" in front. */
typedef struct {
    const char *text;
    int id;
} piece;

/* What a character is without its accents and in lower case, if that differs. */
typedef struct {
    uint32_t character;
    const char *text;
} change;

#include "wordpiece_tables.h"

enum { MAX_WORD_BYTES = 4 * MAX_WORD_CHARACTERS };

typedef struct {
    int64_t *ids;
    size_t room, count;
    char word[MAX_WORD_BYTES]; /* the one that is being read */
    size_t word_bytes, word_characters;
} encoder;

static void emit(encoder *e, int id)
{
    if (e->count < e->room) e->ids[e->count] = id;
    e->count++;
}

static int compare_with_piece(const void *text, const void *item)
{
    return strcmp(text, ((const piece *)item)->text);
}

/* The longest piece at *at in the word, or NULL. It moves *at past the piece. */
static const piece *longest_piece(const encoder *e, size_t *at)
{
    char text[sizeof "##" + MAX_WORD_BYTES];
    for (size_t length = e->word_bytes - *at; length; length--) {
        snprintf(text, sizeof text, "%s%.*s", *at ? "##" : "", (int)length, e->word + *at);
        const piece *found = bsearch(text, PIECES, PIECES_COUNT, sizeof *PIECES, compare_with_piece);
        if (found) {
            *at += length;
            return found;
        }
    }
    return NULL;
}

/* A word is its pieces or, if it is too long or they do not cover it, one unknown token. */
static void end_word(encoder *e)
{
    const size_t before = e->count;
    bool is_known = e->word_characters <= MAX_WORD_CHARACTERS;
    for (size_t at = 0; is_known && at < e->word_bytes;) {
        const piece *found = longest_piece(e, &at);
        is_known = found != NULL;
        if (found) emit(e, found->id);
    }
    if (!is_known) {
        e->count = before;
        emit(e, UNKNOWN_ID);
    }
    e->word_bytes = e->word_characters = 0;
}

/* Spaces end a word. A punctuation mark or a Chinese character is a word of its own. */
static void add_normalized(encoder *e, const char *at, const char *end)
{
    while (at < end) {
        const char *start = at;
        const uint32_t character = next_character(&at, end);
        const bool is_space = IS_IN(character, SPACES), is_alone = IS_IN(character, ALONE);
        if (is_space || is_alone) end_word(e);
        if (!is_space && ++e->word_characters <= MAX_WORD_CHARACTERS) {
            while (start < at) e->word[e->word_bytes++] = *start++;
        }
        if (is_alone) end_word(e);
    }
}

static int compare_with_change(const void *key, const void *item)
{
    const uint32_t a = *(const uint32_t *)key, b = ((const change *)item)->character;
    return (a > b) - (a < b);
}

size_t wordpiece_encode(text_span text, int64_t *ids, size_t room)
{
    encoder e = {.ids = ids, .room = room};
    emit(&e, START_ID);
    for (const char *at = text.bytes, *end = at + text.length; at < end;) {
        const char *start = at;
        const uint32_t character = next_character(&at, end);
        if (IS_IN(character, DROPPED)) continue;
        const change *found = bsearch(&character, CHANGES, CHANGES_COUNT, sizeof *CHANGES, compare_with_change);
        if (found) add_normalized(&e, found->text, found->text + strlen(found->text));
        else add_normalized(&e, start, at);
    }
    end_word(&e);
    ids[e.count < room ? e.count : room - 1] = END_ID;
    return e.count + 1;
}
