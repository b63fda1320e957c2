/* Lets Ctrl-C end a long run: about ten times a second, it runs Python's signal handlers.
 * The model's code counts its work, so that a short run never reads the clock. */
#define _POSIX_C_SOURCE 200809L
#include <stdint.h>

enum { BRIDGE_INTERRUPTED = 31, BRIDGE_WORK_PER_POLL = 1 << 20, BRIDGE_PERIOD_NS = 100000000 };

/* Runs the handlers, and says whether one raised an exception. */
static int bridge_handle_signals(void);

/* In nanoseconds. */
#if defined(_WIN32)
__declspec(dllimport) int __stdcall QueryPerformanceCounter(int64_t *);
__declspec(dllimport) int __stdcall QueryPerformanceFrequency(int64_t *);

static int64_t bridge_now(void)
{
    int64_t ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks / rate * 1000000000 + ticks % rate * 1000000000 / rate;
}
#else
#include <time.h>

static int64_t bridge_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}
#endif

/* `since` is when the handlers last ran; 0 at the first call of a run. */
#if defined(_MSC_VER)
__declspec(noinline)
#else
__attribute__((noinline))
#endif
static int bridge_is_interrupted(int64_t *since)
{
    const int64_t now = bridge_now();
    const int is_due = *since && now - *since > BRIDGE_PERIOD_NS;
    if (is_due || !*since) *since = now;
    return is_due && bridge_handle_signals();
}

#define NK_START_POLLING() int64_t polled_work = 0, polled_since = 0
#define NK_POLL(work) \
    if ((polled_work += work) > BRIDGE_WORK_PER_POLL) { \
        polled_work = 0; \
        if (bridge_is_interrupted(&polled_since)) return BRIDGE_INTERRUPTED; \
    }
