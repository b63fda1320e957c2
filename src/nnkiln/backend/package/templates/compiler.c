/* In its MSVC mode clang hides __GNUC__, but it still has the extensions of gcc, and needs them. */
#if defined(__GNUC__) || defined(__clang__)
#define NK_GNU
#endif

/* Turn off -ffast-math, -Ofast and /fp:fast for this file, which needs IEEE arithmetic. */
#if defined(__clang__)
#if defined(__x86_64__) || defined(__i386__) || (defined(__aarch64__) && __clang_major__ >= 16)
#define NK_FLOAT_CONTROL
#elif __clang_major__ >= 18
#pragma clang fp reassociate(off) reciprocal(off)
#elif __clang_major__ >= 12
#pragma clang fp reassociate(off)
#endif
#elif defined(_MSC_VER)
#define NK_FLOAT_CONTROL
#elif defined(__GNUC__)
#pragma GCC push_options
#if __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    (__GNUC__ < 12 && defined(__GCC_IEC_559) && __GCC_IEC_559 == 0)
#pragma GCC optimize("no-fast-math")
#endif
#endif
#if defined(NK_FLOAT_CONTROL)
#pragma float_control(precise, on, push)
#endif

/* For Thumb-1, gcc frees a small stack frame by popping it into argument registers, while its allocation
   of registers across calls counts on those to be kept. A kernel would then get a wrong pointer. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__thumb__) && !defined(__thumb2__)
#pragma GCC optimize("no-ipa-ra")
#endif

#if defined(__clang__) && __FINITE_MATH_ONLY__
/* No pragma undoes clang's -ffinite-math-only, so infinity and NaN are hidden from its optimiser. */
#define NK_FINITE_MATH
#define NK_HIDDEN(bits) __extension__({ int32_t hidden = bits; __asm__("" : "+r"(hidden)); hidden; })
#define NK_FLOAT(bits) __builtin_bit_cast(float, NK_HIDDEN(bits))
#define NK_INFINITY NK_FLOAT(0x7F800000)
#define NK_NAN NK_FLOAT(0x7FC00000)
#if defined(NK_FLOAT_CONTROL)
#pragma float_control(except, on)
#endif
#else
#define NK_INFINITY INFINITY
#define NK_NAN NAN
#endif
