/* Whisper's input: a log-mel spectrogram, with a frame of 25 ms every 10 ms. */
#ifndef LOG_MEL_H
#define LOG_MEL_H

#include <stddef.h>

enum { SAMPLE_RATE = 16000, HOP = 160 };

/* Fills features[bands][frames] from the first frames * HOP samples. Silence stands for missing ones. */
void log_mel(const float *samples, size_t count, int bands, int frames, float *features);

#endif
