#define _POSIX_C_SOURCE 200809L

#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ALIGNMENT = 64 };

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}

void *allocate(size_t bytes)
{
    void *block;
    if (posix_memalign(&block, ALIGNMENT, bytes ? bytes : 1) != 0) fail("out of memory");
    return memset(block, 0, bytes);
}

const void *map_file(const char *path, size_t *bytes)
{
    struct stat status;
    const int file = open(path, O_RDONLY);
    if (file < 0 || fstat(file, &status) != 0) fail("cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode) || !status.st_size) fail("%s is empty, or not a regular file", path);
    *bytes = (size_t)status.st_size;
    const void *pages = mmap(NULL, *bytes, PROT_READ, MAP_SHARED, file, 0);
    if (pages == MAP_FAILED) fail("cannot map %s: %s", path, strerror(errno));
    close(file);
    return pages;
}
