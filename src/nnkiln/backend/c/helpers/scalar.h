/* The scalar helpers. Each family is written once: FLOAT stands for f32 and f64, SIGNED and
 * UNSIGNED for the integer types, INTEGER for both and ANY for all. In a family F, F_t is the C
 * type, F_wrap an unsigned type that is no narrower than int, and F_BITS, F_MIN and F_MAX are its
 * width and limits. They follow `ir/scalars.py`, and none has undefined behaviour.
 */

/* ---- Sizes ---- */

ptrdiff_t size_min(ptrdiff_t a, ptrdiff_t b)
{
    return a < b ? a : b;
}

/* Rounds down, unlike `/`. */
ptrdiff_t size_div(ptrdiff_t a, ptrdiff_t b)
{
    return b <= 0 ? a : a >= 0 ? a / b : -((b - 1 - a) / b);
}

/* An address that gcc cannot see through, so that it reaches the neighbours from this one. */
uintptr_t nk_anchor(uintptr_t address, ptrdiff_t offset)
{
    address += (uintptr_t)offset;
#if defined(__GNUC__) && !defined(__clang__)
    __asm__ volatile("" : "+r"(address));
#endif
    return address;
}

/* After this, the compiler loads its operands anew, and does not keep old ones on the stack. */
void nk_reload(void)
{
#if defined(__GNUC__)
    __asm__ volatile("" : : : "memory");
#endif
}

/* ---- Work stealing. `taken` has a counter for each thread, 16 ints (a cache line) apart. ---- */

void nk_reset_shares(int *taken, int threads)
{
    memset(taken, 0, (size_t)threads * 16 * sizeof *taken);
}

/* The same for work that may be too small at run time to hand out. Gives how many threads are to do it. */
int nk_start_shares(int *taken, int threads, int is_large)
{
    nk_reset_shares(taken, threads);
    taken[1] = !is_large;
    return is_large ? threads : 1;
}

/* The next share for thread `part` to do: one of its own, else one of three neighbours', else -1. */
int nk_next_share(int *taken, int part, int shares, int threads)
{
    if (part == 0 && taken[1]) return *taken < shares ? (*taken)++ : -1;
#if (defined(__GCC_ATOMIC_INT_LOCK_FREE) && __GCC_ATOMIC_INT_LOCK_FREE == 2) || defined(_MSC_VER)
    for (int next = 0; next < (threads < 4 ? threads : 4); next++) {
        const int owner = (part + next) % threads;
#if defined(NK_GNU)
        const int share = owner * shares / threads + __atomic_fetch_add(taken + 16 * owner, 1, __ATOMIC_RELAXED);
#else
        const int share = owner * shares / threads + (int)_InterlockedExchangeAdd((long *)taken + 16 * owner, 1);
#endif
        if (share < (owner + 1) * shares / threads) return share;
    }
    return -1;
#else
    const int share = part * shares / threads + taken[16 * part]++;
    return share < (part + 1) * shares / threads ? share : -1;
#endif
}

/* ---- Floats ---- */

int FLOAT_is_nan(FLOAT_t a)
{
#if defined(NK_FINITE_MATH)
    return (__builtin_bit_cast(int32_t, (float)a) & NK_HIDDEN(INT32_MAX)) > 0x7F800000;
#else
    return a != a;
#endif
}

/* NaN if either is. */
FLOAT_t FLOAT_min(FLOAT_t a, FLOAT_t b)
{
    return a < b || FLOAT_is_nan(a) ? a : b;
}

/* NaN if either is. */
FLOAT_t FLOAT_max(FLOAT_t a, FLOAT_t b)
{
    return a > b || FLOAT_is_nan(a) ? a : b;
}

/* b if either is NaN. */
FLOAT_t FLOAT_least(FLOAT_t a, FLOAT_t b)
{
    return a < b ? a : b;
}

/* b if either is NaN. */
FLOAT_t FLOAT_greatest(FLOAT_t a, FLOAT_t b)
{
    return a > b ? a : b;
}

/* For |x| < 2^22. Adding 1.5 * 2^23 rounds it, with ties to even, into the low bits of a float. */
int32_t f32_nearest(float x)
{
    const float raised = x + 12582912.0f;
    return i32_from_bits(&raised) - 0x4B400000;
}

/* a * b, below 2^22, rounded once with ties to even. A double holds the product exactly. */
int32_t f32_mul_nearest(float a, float b)
{
    const double raised = (double)a * (double)b + 6755399441055744.0;
    return (int32_t)(i64_from_bits(&raised) - INT64_C(0x4338000000000000));
}

float f32_sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

double f64_sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

/* musl's acoshf gives a number for some x below -1, where there is none. */
float f32_acosh(float x)
{
    return x < 1 ? NK_NAN : acoshf(x);
}

double f64_acosh(double x)
{
    return x < 1 ? (double)NK_NAN : acosh(x);
}

float f32_from_f16(uint16_t half)
{
    uint32_t bits = (uint32_t)(half & 0x7FFF) << 13;
    float x;
    if (bits >= (uint32_t)0x7C00 << 13)
        bits |= 0x7F800000u;
    else if (bits >= (uint32_t)0x0400 << 13)
        bits += (uint32_t)112 << 23;
    else
        return (half & 0x8000 ? -1.0f : 1.0f) * (float)(half & 0x3FF) / 16777216.0f;
    memcpy(&x, &bits, sizeof x);
    return half & 0x8000 ? -x : x;
}

/* Rounds once, with ties to even. */
uint16_t f16_from_f64(double x)
{
    const unsigned sign = signbit(x) ? 0x8000u : 0u;
    int exponent = -13;
    x = fabs(x);
    if (f64_is_nan(x) || x >= 65520.0)
        return (uint16_t)(sign | (f64_is_nan(x) ? 0x7E00u : 0x7C00u));
    if (x >= 1.0 / 16384)
        (void)frexp(x, &exponent);
    return (uint16_t)(sign | (((unsigned)(exponent + 13) << 10) + (unsigned)rint(ldexp(x, 11 - exponent))));
}

float u16_widen_bf16(uint16_t half)
{
    const uint32_t bits = (uint32_t)half << 16;
    return f32_from_bits(&bits);
}

int32_t i32_fill_exponent(int32_t a)
{
    return a | 0x7F800000;
}

/* Ties go to even. */
uint16_t f32_round_bf16(float x)
{
    const uint32_t bits = u32_from_bits(&x);
    return (uint16_t)(f32_is_nan(x) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

ANY_t ANY_from_bits(const void *p)
{
    ANY_t x;
    memcpy(&x, p, sizeof x);
    return x;
}

/* ---- Integers ---- */

/* Saturates, and takes NaN to 0. */
INTEGER_t INTEGER_from_f64(double x)
{
    if (f64_is_nan(x))
        return 0;
    return x >= (double)INTEGER_MAX ? INTEGER_MAX : x > (double)INTEGER_MIN ? (INTEGER_t)x : INTEGER_MIN;
}

INTEGER_t INTEGER_add(INTEGER_t a, INTEGER_t b)
{
    return (INTEGER_t)((INTEGER_wrap)a + (INTEGER_wrap)b);
}

INTEGER_t INTEGER_sub(INTEGER_t a, INTEGER_t b)
{
    return (INTEGER_t)((INTEGER_wrap)a - (INTEGER_wrap)b);
}

INTEGER_t INTEGER_mul(INTEGER_t a, INTEGER_t b)
{
    return (INTEGER_t)((INTEGER_wrap)a * (INTEGER_wrap)b);
}

INTEGER_t INTEGER_neg(INTEGER_t a)
{
    return INTEGER_sub(0, a);
}

INTEGER_t INTEGER_not(INTEGER_t a)
{
    return (INTEGER_t)~a;
}

INTEGER_t INTEGER_min(INTEGER_t a, INTEGER_t b)
{
    return a < b ? a : b;
}

INTEGER_t INTEGER_max(INTEGER_t a, INTEGER_t b)
{
    return a > b ? a : b;
}

int INTEGER_eq(INTEGER_t a, INTEGER_t b)
{
    return a == b;
}

int INTEGER_ne(INTEGER_t a, INTEGER_t b)
{
    return a != b;
}

int INTEGER_lt(INTEGER_t a, INTEGER_t b)
{
    return a < b;
}

int INTEGER_le(INTEGER_t a, INTEGER_t b)
{
    return a <= b;
}

INTEGER_t INTEGER_shl(INTEGER_t a, INTEGER_t b)
{
    return (INTEGER_wrap)b < INTEGER_BITS ? (INTEGER_t)((INTEGER_wrap)a << b) : 0;
}

SIGNED_t SIGNED_shr(SIGNED_t a, SIGNED_t b)
{
    return (SIGNED_t)(a >> ((SIGNED_wrap)b < SIGNED_BITS ? b : SIGNED_BITS - 1));
}

UNSIGNED_t UNSIGNED_shr(UNSIGNED_t a, UNSIGNED_t b)
{
    return b < UNSIGNED_BITS ? (UNSIGNED_t)(a >> b) : 0;
}

SIGNED_t SIGNED_abs(SIGNED_t a)
{
    return a < 0 ? SIGNED_neg(a) : a;
}

UNSIGNED_t UNSIGNED_abs(UNSIGNED_t a)
{
    return a;
}

SIGNED_t SIGNED_div(SIGNED_t a, SIGNED_t b)
{
    return b == 0 ? 0 : b == -1 ? SIGNED_neg(a) : (SIGNED_t)(a / b);
}

UNSIGNED_t UNSIGNED_div(UNSIGNED_t a, UNSIGNED_t b)
{
    return b == 0 ? 0 : (UNSIGNED_t)(a / b);
}

INTEGER_t INTEGER_rem(INTEGER_t a, INTEGER_t b)
{
    return b == 0 ? 0 : INTEGER_sub(a, INTEGER_mul(INTEGER_div(a, b), b));
}

UNSIGNED_t UNSIGNED_pow(UNSIGNED_t a, UNSIGNED_t b)
{
    UNSIGNED_t power = 1;
    for (; b; b >>= 1, a = UNSIGNED_mul(a, a))
        if (b & 1)
            power = UNSIGNED_mul(power, a);
    return power;
}

SIGNED_t SIGNED_pow(SIGNED_t a, SIGNED_t b)
{
    return b < 0 && a != 1 && a != -1 ? 0 : (SIGNED_t)u64_pow((uint64_t)a, (uint64_t)b);
}

/* a * b / 2^c, rounded. */
int32_t i32_mul_shr(int32_t a, int32_t b, int32_t c)
{
    const int places = i32_min(i32_max(c, 1), 62);
    return (int32_t)(((int64_t)a * b + ((int64_t)1 << (places - 1))) >> places);
}

/* a * b / 2^31, rounded. */
int32_t i32_mul_shr31(int32_t a, int32_t b)
{
    return (int32_t)(((int64_t)a * b + ((int32_t)1 << 30)) >> 31);
}

/* a * b / 2^31, rounded and saturated. */
int32_t i32_mul_high(int32_t a, int32_t b)
{
    return a == INT32_MIN && b == INT32_MIN ? INT32_MAX : i32_mul_shr31(a, b);
}

/* The high word of a * b + the int64 of these two words. */
int32_t i32_mul_add_high(int32_t a, int32_t b, int32_t low, int32_t high)
{
    return i32_add((int32_t)(((int64_t)a * b + (uint32_t)low) >> 32), high);
}

/* a * b / 2^31, rounded, for b from 2^30 on. */
int32_t i32_mul_mantissa(int32_t a, int32_t b)
{
    return i32_mul_shr31(a, b);
}

int32_t i32_mul_high_word(int32_t a, int32_t b)
{
    return i32_mul_add_high(a, b, 0, 0);
}

/* For b in 0..31. */
int32_t i32_shr_in_range(int32_t a, int32_t b)
{
    return a >> (b & 31);
}

/* a * 2^exponent + c, with ties upward, for an exponent in -31..-1. It rounds by a last bit. */
int32_t i32_scale_down(int32_t a, int32_t exponent, int32_t c)
{
    return i32_add(i32_shr_in_range(a, ~exponent), i32_add(c, c) + 1) >> 1;
}

int32_t i32_saturate_NARROW(int32_t a)
{
    return i32_min(i32_max(a, NARROW_MIN), NARROW_MAX);
}

/* a / 2^b, with ties away from zero. */
int32_t i32_shr_round(int32_t a, int32_t b)
{
    const int places = i32_min(i32_max(b, 0), 31);
    const int32_t mask = (int32_t)(((uint32_t)1 << places) - 1);
    return (a >> places) + ((a & mask) > (mask >> 1) + (a < 0));
}

/* The first word of Threefry-2x32-20: random bits, from a key and a counter of two words each. */
int32_t i32_threefry(int32_t key0, int32_t key1, int32_t count0, int32_t count1)
{
    static const uint8_t turns[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    const uint32_t keys[3] = {(uint32_t)key0, (uint32_t)key1, (uint32_t)(key0 ^ key1 ^ 0x1BD11BDA)};
    uint32_t a = (uint32_t)count0, b = (uint32_t)count1;
    for (unsigned group = 0; group < 5; group++) {
        a += keys[group % 3];
        b += keys[(group + 1) % 3] + group;
        for (unsigned step = 0; step < 4; step++) {
            const int turn = turns[group % 2 * 4 + step];
            a += b;
            b = (b << turn | b >> (32 - turn)) ^ a;
        }
    }
    return (int32_t)(a + keys[2]);
}

int32_t i32_clz(int32_t a)
{
    int32_t zeros = 32;
    for (uint32_t bits = (uint32_t)a; bits; bits >>= 1)
        zeros--;
    return zeros;
}

/* ---- Dot products in one register. A target that has them defines the prototypes. ---- */

int32_t i32_splat_word(const void *p)
{
    return i32_from_bits(p);
}

/* The first n bytes of a word, 1 to 3. The others are 0. */
int32_t i32_splat_word_first(const void *p, int n)
{
    const uint8_t *bytes = (const uint8_t *)p;
    return n == 1 ? bytes[0] : u16_from_bits(p) | (n == 3 ? (int32_t)bytes[2] << 16 : 0);
}

int32_t i32_load_words(const void *p);
/* Two numbers as the int16 halves of a word. */
int32_t i32_pair(int32_t a, int32_t b);
/* Bytes number `first` and `first` + 2, each widened to int16. */
int32_t i32_widen_pair(int32_t a, int first);
/* c + a * b, for factors that fit int16. */
int32_t i32_fma16(int32_t a, int32_t b, int32_t c);
/* c plus the two products of the int16 halves. */
int32_t i32_dot2(int32_t a, int32_t b, int32_t c);
/* The same, where c may be needed again. */
int32_t i32_fma_pairs(int32_t a, int32_t b, int32_t c);
/* The greater of each pair of bytes. */
int32_t i32_max_of_i8(int32_t a, int32_t b);
int32_t i32_max_of_u8(int32_t a, int32_t b);
/* c plus the high word of a * b. */
int32_t i32_add_high_word(int32_t a, int32_t b, int32_t c);
/* c plus the four products of the bytes. */
int32_t i32_dot4(int32_t a, int32_t b, int32_t c);
