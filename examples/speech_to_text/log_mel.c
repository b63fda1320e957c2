#include "log_mel.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>

#include "system.h"

enum { WINDOW = 400, BINS = WINDOW / 2 + 1 };

static const double PI = 3.14159265358979323846;

/* Slaney's mel scale is linear up to 1 kHz, which is 15 mels, and logarithmic above. */
static double hertz_of(double mels)
{
    return mels < 15 ? mels * 1000 / 15 : 1000 * pow(6.4, (mels - 15) / 27);
}

/* For each band a triangle of area 1 over the bins, from the peak of the band below to that of the one above. */
static void make_filters(int bands, double (*filters)[BINS])
{
    const double step = (15 + 27 * log(SAMPLE_RATE / 2 / 1000.0) / log(6.4)) / (bands + 1);
    for (int band = 0; band < bands; band++) {
        const double low = hertz_of(band * step), peak = hertz_of((band + 1) * step);
        const double high = hertz_of((band + 2) * step);
        for (int bin = 0; bin < BINS; bin++) {
            const double hertz = (double)bin * SAMPLE_RATE / WINDOW;
            const double height = fmin((hertz - low) / (peak - low), (high - hertz) / (high - peak));
            filters[band][bin] = fmax(height, 0) * 2 / (high - low);
        }
    }
}

/* The Fourier transform of x[0], x[stride], ..., by the even and the odd ones while their number is even.
 * roots[k] is exp(-2 pi i k / WINDOW). */
static void transform(const double *x, int stride, const double complex *roots, double complex *y)
{
    const int count = WINDOW / stride, half = count / 2;
    if (count % 2) {
        for (int k = 0; k < count; k++) {
            y[k] = 0;
            for (int i = 0; i < count; i++) y[k] += x[i * stride] * roots[k * i * stride % WINDOW];
        }
        return;
    }
    transform(x, 2 * stride, roots, y);
    transform(x + stride, 2 * stride, roots, y + half);
    for (int k = 0; k < half; k++) {
        const double complex even = y[k], odd = y[half + k] * roots[k * stride];
        y[k] = even + odd;
        y[half + k] = even - odd;
    }
}

/* The signal is padded with silence up to `length`, and mirrored at both ends of that. */
static double sample_at(const float *samples, size_t count, int length, int at)
{
    at = at < length ? abs(at) : 2 * (length - 1) - at;
    return (size_t)at < count ? samples[at] : 0;
}

void log_mel(const float *samples, size_t count, int bands, int frames, float *features)
{
    double (*filters)[BINS] = allocate((size_t)bands * sizeof *filters);
    double complex roots[WINDOW], spectrum[WINDOW];
    make_filters(bands, filters);
    for (int k = 0; k < WINDOW; k++) roots[k] = cexp(-2 * PI * I * k / WINDOW);

    float loudest = -INFINITY;
    for (int frame = 0; frame < frames; frame++) {
        double windowed[WINDOW];
        for (int i = 0; i < WINDOW; i++) {
            const double hann = (1 - creal(roots[i])) / 2;
            windowed[i] = hann * sample_at(samples, count, frames * HOP, frame * HOP - WINDOW / 2 + i);
        }
        transform(windowed, 1, roots, spectrum);
        double power[BINS];
        for (int bin = 0; bin < BINS; bin++) power[bin] = creal(spectrum[bin] * conj(spectrum[bin]));
        for (int band = 0; band < bands; band++) {
            double energy = 0;
            for (int bin = 0; bin < BINS; bin++) energy += filters[band][bin] * power[bin];
            features[band * frames + frame] = (float)log10(fmax(energy, 1e-10));
            loudest = fmaxf(loudest, features[band * frames + frame]);
        }
    }
    /* Keep a range of 80 dB, and scale it to about -1 to 1. */
    for (int i = 0; i < bands * frames; i++) features[i] = (fmaxf(features[i], loudest - 8) + 4) / 4;
    free(filters);
}
