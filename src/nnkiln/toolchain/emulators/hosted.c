/* platform.h for a system that has the C library. */
#include <stdio.h>
#include <stdlib.h>

#include "platform.h"

static FILE *file;

static void expect(int is_done, const char *action)
{
    if (is_done) return;
    perror(action);
    exit(EXIT_FAILURE);
}

void platform_open(const char *name, int is_written)
{
    if (file) fclose(file);
    file = fopen(name, is_written ? "wb" : "rb");
    expect(file != NULL, name);
}

void platform_read(void *data, size_t bytes)
{
    expect(fread(data, 1, bytes, file) == bytes, "read");
}

void platform_write(const void *data, size_t bytes)
{
    expect(fwrite(data, 1, bytes, file) == bytes && fflush(file) == 0, "write");
}

void platform_start_measuring(void) {}

void platform_stop_measuring(uint64_t *instructions, uint64_t *stack_bytes)
{
    *instructions = *stack_bytes = 0;
}
