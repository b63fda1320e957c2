/* UTF-8, and the types of the tables that c_tables.py writes. */
#ifndef TEXT_H
#define TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *bytes;
    size_t length;
} text_span;

typedef struct {
    uint32_t first, last;
} code_range;

/* Reads the character at *at, which is before `end`, and moves past it. A byte that starts no
 * character gives U+FFFD. */
uint32_t next_character(const char **at, const char *end);

bool in_ranges(uint32_t character, const code_range *sorted, size_t count);

#define IS_IN(character, table) in_ranges(character, table, table##_COUNT)

#endif
