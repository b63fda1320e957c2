#include "wav.h"

#include <stdint.h>
#include <string.h>

#include "system.h"

enum { PCM = 1, EXTENSIBLE = 0xFFFE };

static uint32_t u16(const unsigned char *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8;
}

static uint32_t u32(const unsigned char *bytes)
{
    return u16(bytes) | u16(bytes + 2) << 16;
}

/* After 12 bytes, a file is a list of chunks: a name, a length, and that many bytes up to an even
 * number. A program that wrote to a pipe leaves the last length too large, so the file's end limits it. */
static const unsigned char *find_chunk(const unsigned char *file, size_t bytes, const char *name, size_t *length)
{
    for (size_t at = 12; at + 8 <= bytes; at += 8 + *length + *length % 2) {
        *length = u32(file + at + 4);
        if (*length > bytes - at - 8) *length = bytes - at - 8;
        if (!memcmp(file + at, name, 4)) return file + at + 8;
    }
    return NULL;
}

float *read_wav(const char *path, unsigned rate, size_t *count)
{
    size_t bytes, format_bytes = 0, data_bytes = 0;
    const unsigned char *file = map_file(path, &bytes);
    const unsigned char *format = find_chunk(file, bytes, "fmt ", &format_bytes);
    const unsigned char *data = find_chunk(file, bytes, "data", &data_bytes);
    if (!format || !data || format_bytes < 16 || memcmp(file, "RIFF", 4) || memcmp(file + 8, "WAVE", 4))
        fail("%s is not a WAV file", path);

    const uint32_t encoding = u16(format) == EXTENSIBLE && format_bytes >= 26 ? u16(format + 24) : u16(format);
    const uint32_t channels = u16(format + 2), bits = u16(format + 14);
    if (encoding != PCM || bits != 16 || u32(format + 4) != rate || !channels)
        fail("%s is not 16-bit PCM at %u Hz; convert it with ffmpeg -i %s -ar %u new.wav", path, rate, path, rate);

    *count = data_bytes / 2 / channels;
    float *samples = allocate(*count * sizeof *samples);
    for (size_t i = 0; i < *count * channels; i++)
        samples[i / channels] += (float)(int16_t)u16(data + 2 * i) / 32768 / (float)channels;
    return samples;
}
