/* Reads WAV files. */
#ifndef WAV_H
#define WAV_H

#include <stddef.h>

/* The samples of a 16-bit file of this rate, from -1 to 1, with its channels averaged. The caller
 * frees them. Any other file ends the program. */
float *read_wav(const char *path, unsigned rate, size_t *count);

#endif
