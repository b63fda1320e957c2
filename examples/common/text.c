#include "text.h"

#include <stdlib.h>

uint32_t next_character(const char **at, const char *end)
{
    static const uint32_t lowest[] = {0, 0x80, 0x800, 0x10000};
    const uint32_t invalid = 0xFFFD, lead = (unsigned char)*(*at)++;
    if (lead < 0x80) return lead;

    /* The first byte says how many follow. Each of those starts with the bits 10, and has six more. */
    const int following = (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0);
    if (!following || lead > 0xF4 || end - *at < following) return invalid;
    uint32_t character = lead & (0x3Fu >> following);
    for (int i = 0; i < following; i++) {
        const unsigned char byte = (unsigned char)(*at)[i];
        if (byte >> 6 != 2) return invalid;
        character = character << 6 | (byte & 0x3F);
    }
    const bool is_surrogate = character >= 0xD800 && character < 0xE000;
    if (character < lowest[following] || character > 0x10FFFF || is_surrogate) return invalid;
    *at += following;
    return character;
}

static int compare_with_range(const void *key, const void *item)
{
    const uint32_t character = *(const uint32_t *)key;
    const code_range *range = item;
    return (character > range->last) - (character < range->first);
}

bool in_ranges(uint32_t character, const code_range *sorted, size_t count)
{
    return bsearch(&character, sorted, count, sizeof *sorted, compare_with_range) != NULL;
}
