/* Errors, memory and files. Each of these ends the program if it fails. */
#ifndef SYSTEM_H
#define SYSTEM_H

#include <stddef.h>

/* Takes the arguments of printf. */
_Noreturn void fail(const char *format, ...);

/* Zeroed memory, aligned for any model's arena. Release it with free. */
void *allocate(size_t bytes);

/* Maps a whole file for reading. It starts at a page, which is aligned for any model's parameters. */
const void *map_file(const char *path, size_t *bytes);

#endif
