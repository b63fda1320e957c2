/* The vector helpers, written once for every width. `xN` becomes the number of lanes, as does
 * LANES. A target defines each prototype, and may replace any definition. Generated code gets the
 * helpers that it uses, each with the comment right above it.
 *
 * An i32xN also holds narrower integers, sign- or zero-extended. An `n` is a number of lanes, 0..LANES.
 */

/* ---- Primitives ---- */

f32xN f32xN_load(const float *p);
void f32xN_store(float *p, f32xN a);
f32xN f32xN_load_f16(const uint16_t *p);
void f32xN_store_16(uint16_t *p, f32xN a);
f32xN f32xN_splat(float x);
f32xN f32xN_add(f32xN a, f32xN b);
f32xN f32xN_sub(f32xN a, f32xN b);
f32xN f32xN_mul(f32xN a, f32xN b);
f32xN f32xN_div(f32xN a, f32xN b);
f32xN f32xN_fma(f32xN a, f32xN b, f32xN c);
f32xN f32xN_sqrt(f32xN a);
/* b if either is NaN. */
f32xN f32xN_least(f32xN a, f32xN b);
/* b if either is NaN. */
f32xN f32xN_greatest(f32xN a, f32xN b);
f32xN f32xN_rint(f32xN a);
f32xN f32xN_floor(f32xN a);
f32xN f32xN_ceil(f32xN a);
f32xN f32xN_trunc(f32xN a);
boolxN f32xN_eq(f32xN a, f32xN b);
boolxN f32xN_ne(f32xN a, f32xN b);
boolxN f32xN_lt(f32xN a, f32xN b);
boolxN f32xN_le(f32xN a, f32xN b);
f32xN f32xN_select(boolxN mask, f32xN a, f32xN b);
/* Lane i takes lane i ^ distance. */
f32xN f32xN_swap(f32xN a, int distance);
float f32xN_head(f32xN a);
f32xN f32xN_from_bits(i32xN a);
f32xN f32xN_from_i32(i32xN a);

i32xN i32xN_load(const int32_t *p);
i32xN i32xN_load_i8(const int8_t *p);
i32xN i32xN_load_u8(const uint8_t *p);
i32xN i32xN_load_i16(const int16_t *p);
i32xN i32xN_load_u16(const uint16_t *p);
/* Two int8 a lane, each widened to int16. */
i32xN i32xN_load_pairs(const void *p);
void i32xN_store(int32_t *p, i32xN a);
void i32xN_store_8(void *p, i32xN a);
void i32xN_store_16(void *p, i32xN a);
i32xN i32xN_splat(int32_t x);
i32xN i32xN_splat64(int64_t x);
i32xN i32xN_weave(i32xN even, i32xN odd);
i32xN i32xN_add(i32xN a, i32xN b);
i32xN i32xN_sub(i32xN a, i32xN b);
i32xN i32xN_mul(i32xN a, i32xN b);
i32xN i32xN_min(i32xN a, i32xN b);
i32xN i32xN_max(i32xN a, i32xN b);
i32xN i32xN_abs(i32xN a);
i32xN i32xN_and(i32xN a, i32xN b);
i32xN i32xN_or(i32xN a, i32xN b);
i32xN i32xN_xor(i32xN a, i32xN b);
i32xN i32xN_shl(i32xN a, i32xN b);
i32xN i32xN_shr(i32xN a, i32xN b);
boolxN i32xN_eq(i32xN a, i32xN b);
boolxN i32xN_lt(i32xN a, i32xN b);
i32xN i32xN_from_bits(f32xN a);
/* For lanes that are in range. */
i32xN i32xN_truncate(f32xN a);
/* For lanes that are in range; ties go to even. */
i32xN i32xN_nearest(f32xN a);
/* a * b / 2^31, rounded. */
i32xN i32xN_mul_shr31(i32xN a, i32xN b);
/* The high word of a * b + the int64 of these two words. */
i32xN i32xN_mul_add_high(i32xN a, i32xN b, i32xN low, i32xN high);
/* a * b / 2^c, rounded. */
i32xN i32xN_mul_shr(i32xN a, i32xN b, i32xN c);
/* c plus the two products of each lane's int16 halves. */
i32xN i32xN_dot2(i32xN a, i32xN b, i32xN c);
/* c plus the four products of each lane's bytes. */
i32xN i32xN_dot4(i32xN a, i32xN b, i32xN c);

boolxN boolxN_and(boolxN a, boolxN b);
boolxN boolxN_or(boolxN a, boolxN b);
boolxN boolxN_xor(boolxN a, boolxN b);
boolxN boolxN_not(boolxN a);

/* ---- Partial vectors ---- */

i32xN i32xN_iota(void)
{
    static const int32_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return i32xN_load(lanes);
}

boolxN boolxN_first(int n)
{
    return i32xN_lt(i32xN_iota(), i32xN_splat(n));
}

f32xN f32xN_load_first(const float *p, int n)
{
    float lanes[LANES] = {0};
    memcpy(lanes, p, (size_t)n * sizeof *p);
    return f32xN_load(lanes);
}

void f32xN_store_first(float *p, f32xN a, int n)
{
    float lanes[LANES];
    f32xN_store(lanes, a);
    memcpy(p, lanes, (size_t)n * sizeof *p);
}

i32xN i32xN_load_first(const int32_t *p, int n)
{
    return i32xN_from_bits(f32xN_load_first((const float *)(const void *)p, n));
}

void i32xN_store_first(int32_t *p, i32xN a, int n)
{
    int32_t lanes[LANES];
    i32xN_store(lanes, a);
    memcpy(p, lanes, (size_t)n * sizeof *p);
}

i32xN i32xN_load_NARROW_first(const NARROW_t *p, int n)
{
    NARROW_t lanes[LANES] = {0};
    memcpy(lanes, p, (size_t)n * sizeof *p);
    return i32xN_load_NARROW(lanes);
}

void i32xN_store_8_first(void *p, i32xN a, int n)
{
    int8_t lanes[LANES];
    i32xN_store_8(lanes, a);
    memcpy(p, lanes, (size_t)n);
}

void i32xN_store_16_first(void *p, i32xN a, int n)
{
    int16_t lanes[LANES];
    i32xN_store_16(lanes, a);
    memcpy(p, lanes, (size_t)n * 2);
}

f32xN f32xN_load_f16_first(const uint16_t *p, int n)
{
    uint16_t lanes[LANES] = {0};
    memcpy(lanes, p, (size_t)n * sizeof *p);
    return f32xN_load_f16(lanes);
}

void f32xN_store_16_first(uint16_t *p, f32xN a, int n)
{
    uint16_t lanes[LANES];
    f32xN_store_16(lanes, a);
    memcpy(p, lanes, (size_t)n * sizeof *p);
}

f32xN f32xN_load_strided(const float *p, ptrdiff_t stride, int n)
{
    const f32xN lanes = {EACH(LANE < n ? p[LANE * stride] : 0)};
    return lanes;
}

void f32xN_store_strided(float *p, ptrdiff_t stride, f32xN a, int n)
{
    float lanes[LANES];
    f32xN_store(lanes, a);
    NK_UNROLL
    for (int lane = 0; lane < n; lane++)
        p[lane * stride] = lanes[lane];
}

i32xN i32xN_swap(i32xN a, int distance)
{
    return i32xN_from_bits(f32xN_swap(f32xN_from_bits(a), distance));
}

int32_t i32xN_head(i32xN a)
{
    int32_t lanes[LANES];
    i32xN_store(lanes, a);
    return lanes[0];
}

i32xN i32xN_load_words(const void *p)
{
    return i32xN_load((const int32_t *)p);
}

/* The four bytes at p, in every lane. */
i32xN i32xN_splat_word(const void *p)
{
    int32_t word;
    memcpy(&word, p, sizeof word);
    return i32xN_splat(word);
}

/* ---- Comparisons and conversions ---- */

boolxN boolxN_from_i32(i32xN a)
{
    return i32xN_ne(a, i32xN_splat(0));
}

boolxN boolxN_splat(int x)
{
    return boolxN_from_i32(i32xN_splat(x));
}

boolxN boolxN_select(boolxN mask, boolxN a, boolxN b)
{
    return boolxN_xor(b, boolxN_and(mask, boolxN_xor(a, b)));
}

i32xN i32xN_select(boolxN mask, i32xN a, i32xN b)
{
    return i32xN_from_bits(f32xN_select(mask, f32xN_from_bits(a), f32xN_from_bits(b)));
}

boolxN i32xN_ne(i32xN a, i32xN b)
{
    return boolxN_not(i32xN_eq(a, b));
}

boolxN i32xN_le(i32xN a, i32xN b)
{
    return boolxN_not(i32xN_lt(b, a));
}

i32xN i32xN_from_bool(boolxN a)
{
    return i32xN_select(a, i32xN_splat(1), i32xN_splat(0));
}

boolxN f32xN_is_nan(f32xN a)
{
#if defined(NK_FINITE_MATH)
    return i32xN_lt(i32xN_splat(0x7F800000), i32xN_and(i32xN_from_bits(a), i32xN_splat(NK_HIDDEN(INT32_MAX))));
#else
    return f32xN_ne(a, a);
#endif
}

/* Saturates, and takes NaN to 0. */
i32xN i32xN_from_f32(f32xN a)
{
    const f32xN number = f32xN_select(f32xN_is_nan(a), f32xN_splat(0.0f), a);
    const i32xN whole = i32xN_truncate(f32xN_greatest(number, f32xN_splat(-2147483648.0f)));
    return i32xN_select(f32xN_lt(number, f32xN_splat(2147483648.0f)), whole, i32xN_splat(INT32_MAX));
}

/* Saturates to a narrow range, and takes NaN to 0. */
i32xN i32xN_saturate(f32xN a, float low, float high)
{
    if (low < 0)
        a = f32xN_select(f32xN_is_nan(a), f32xN_splat(0.0f), a);
    return i32xN_truncate(f32xN_least(f32xN_greatest(a, f32xN_splat(low)), f32xN_splat(high)));
}

f32xN f32xN_round_f16(f32xN a)
{
    uint16_t lanes[LANES];
    f32xN_store_16(lanes, a);
    return f32xN_load_f16(lanes);
}

/* The low bits of each lane, as a number from `low` on. */
i32xN i32xN_wrap(i32xN a, int32_t low, int32_t bits)
{
    const i32xN above = i32xN_and(i32xN_sub(a, i32xN_splat(low)), i32xN_splat((1 << bits) - 1));
    return i32xN_add(above, i32xN_splat(low));
}

/* ---- Arithmetic ---- */

f32xN f32xN_neg(f32xN a)
{
    return f32xN_from_bits(i32xN_xor(i32xN_from_bits(a), i32xN_splat(INT32_MIN)));
}

f32xN f32xN_abs(f32xN a)
{
    return f32xN_from_bits(i32xN_and(i32xN_from_bits(a), i32xN_splat(INT32_MAX)));
}

f32xN f32xN_min(f32xN a, f32xN b)
{
    return f32xN_select(f32xN_is_nan(a), a, f32xN_least(a, b));
}

f32xN f32xN_max(f32xN a, f32xN b)
{
    return f32xN_select(f32xN_is_nan(a), a, f32xN_greatest(a, b));
}

i32xN i32xN_neg(i32xN a)
{
    return i32xN_sub(i32xN_splat(0), a);
}

i32xN i32xN_not(i32xN a)
{
    return i32xN_xor(a, i32xN_splat(-1));
}

i32xN i32xN_fma(i32xN a, i32xN b, i32xN c)
{
    return i32xN_add(i32xN_mul(a, b), c);
}

/* c + a * b, for lanes that hold int16. */
i32xN i32xN_fma16(i32xN a, i32xN b, i32xN c)
{
    return i32xN_dot2(a, i32xN_and(b, i32xN_splat(0xFFFF)), c);
}

/* a * b / 2^31, rounded and saturated. */
i32xN i32xN_mul_high(i32xN a, i32xN b)
{
    const i32xN high = i32xN_mul_shr31(a, b);
    return i32xN_select(i32xN_eq(high, i32xN_splat(INT32_MIN)), i32xN_splat(INT32_MAX), high);
}

/* a / 2^b, with ties away from zero. */
i32xN i32xN_shr_round(i32xN a, i32xN b)
{
    const i32xN one = i32xN_splat(1), n = i32xN_min(i32xN_max(b, i32xN_splat(0)), i32xN_splat(31));
    const i32xN mask = i32xN_sub(i32xN_shl(one, n), one);
    const i32xN half = i32xN_sub(i32xN_shr(mask, one), i32xN_shr(a, i32xN_splat(31)));
    const i32xN down = i32xN_shr(a, n);
    return i32xN_select(i32xN_lt(half, i32xN_and(a, mask)), i32xN_add(down, one), down);
}

/* With x = n ln 2 + r, it is 2^(n-127+bias) times a polynomial for 2 e^r; 0 if n + bias is 0. */
f32xN f32xN_exp_biased(f32xN x, f32xN bias)
{
    const f32xN shifter = f32xN_add(f32xN_splat(12582912.0f), bias); /* 1.5 * 2^23 */
    const f32xN shifted = f32xN_fma(x, f32xN_splat(1.44269504f), shifter);
    const f32xN n = f32xN_sub(shifted, shifter);
    const f32xN r = f32xN_fma(n, f32xN_splat(-1.42860677e-6f), f32xN_fma(n, f32xN_splat(-0.693145752f), x));
    f32xN p = f32xN_fma(f32xN_splat(0.016580567f), r, f32xN_splat(0.083796196f));
    p = f32xN_fma(p, r, f32xN_splat(0.33335274f));
    p = f32xN_fma(p, r, f32xN_splat(0.99998295f));
    p = f32xN_fma(p, r, f32xN_splat(1.9999994f));
    p = f32xN_fma(p, r, f32xN_splat(2.0f));
    return f32xN_mul(p, f32xN_from_bits(i32xN_shl(i32xN_from_bits(shifted), i32xN_splat(23))));
}

/* Results that may be denormal are made 2^25 times too large, and then scaled down. */
f32xN f32xN_exp_nonpositive(f32xN x)
{
    x = f32xN_greatest(f32xN_splat(-104.6f), x);
    return f32xN_mul(f32xN_exp_biased(x, f32xN_splat(151.0f)), f32xN_splat(1.0f / 33554432));
}

/* Within 3 ulp. Results below 1 are made 2^25 times too large at first, since some are denormal. */
f32xN f32xN_exp(f32xN x)
{
    const boolxN is_small = f32xN_lt(x, f32xN_splat(0.0f));
    const f32xN bias = f32xN_select(is_small, f32xN_splat(151.0f), f32xN_splat(126.0f));
    const f32xN scale = f32xN_select(is_small, f32xN_splat(1.0f / 33554432), f32xN_splat(1.0f));
    x = f32xN_least(f32xN_splat(88.8f), f32xN_greatest(f32xN_splat(-104.6f), x));
    return f32xN_mul(f32xN_exp_biased(x, bias), scale);
}

/* Within 3 ulp. With x = 2^n m and m near 1, it is n ln 2 + 2 atanh((m - 1) / (m + 1)). */
f32xN f32xN_log(f32xN x)
{
    const f32xN zero = f32xN_splat(0.0f), one = f32xN_splat(1.0f), infinity = f32xN_splat(NK_INFINITY);
    const boolxN tiny = f32xN_lt(x, f32xN_splat(1.17549435e-38f));
    const i32xN bits = i32xN_from_bits(f32xN_select(tiny, f32xN_mul(x, f32xN_splat(8388608.0f)), x));
    const i32xN exponent = i32xN_shr(i32xN_sub(bits, i32xN_splat(0x3F3504F3)), i32xN_splat(23));
    const f32xN m = f32xN_from_bits(i32xN_sub(bits, i32xN_shl(exponent, i32xN_splat(23))));
    const f32xN n = f32xN_sub(f32xN_from_i32(exponent), f32xN_select(tiny, f32xN_splat(23.0f), zero));
    const f32xN z = f32xN_div(f32xN_sub(m, one), f32xN_add(m, one)), s = f32xN_mul(z, z);
    f32xN p = f32xN_fma(f32xN_splat(2.0f / 9), s, f32xN_splat(2.0f / 7));
    p = f32xN_fma(p, s, f32xN_splat(2.0f / 5));
    p = f32xN_fma(p, s, f32xN_splat(2.0f / 3));
    p = f32xN_fma(n, f32xN_splat(0.693147181f), f32xN_fma(f32xN_mul(p, s), z, f32xN_add(z, z)));
    p = f32xN_select(f32xN_lt(zero, x), p, f32xN_select(f32xN_eq(x, zero), f32xN_neg(infinity), f32xN_splat(NK_NAN)));
    return f32xN_select(f32xN_eq(x, infinity), x, p);
}

f32xN f32xN_sigmoid(f32xN x)
{
    x = f32xN_least(f32xN_splat(88.8f), f32xN_greatest(f32xN_splat(-87.5f), f32xN_neg(x)));
    return f32xN_div(f32xN_splat(1.0f), f32xN_add(f32xN_splat(1.0f), f32xN_exp_biased(x, f32xN_splat(126.0f))));
}

/* A minimax quotient of polynomials, within 4e-7 relative. */
f32xN f32xN_tanh(f32xN x)
{
    x = f32xN_least(f32xN_splat(9.0f), f32xN_greatest(f32xN_splat(-9.0f), x));
    const f32xN s = f32xN_mul(x, x), one = f32xN_splat(1.0f);
    f32xN p = f32xN_fma(f32xN_splat(1.33546365e-8f), s, f32xN_splat(2.060906e-5f));
    f32xN q = f32xN_fma(f32xN_splat(7.7765475e-7f), s, f32xN_splat(0.00032856327f));
    p = f32xN_fma(p, s, f32xN_splat(0.0034955868f));
    q = f32xN_fma(q, s, f32xN_splat(0.025876977f));
    p = f32xN_fma(p, s, f32xN_splat(0.13381024f));
    q = f32xN_fma(q, s, f32xN_splat(0.4671434f));
    p = f32xN_div(f32xN_mul(x, f32xN_fma(p, s, one)), f32xN_fma(q, s, one));
    return f32xN_least(one, f32xN_greatest(f32xN_splat(-1.0f), p));
}

/* A minimax quotient of polynomials, within 4e-7 relative. At 4.1 it is past 1 however it rounds. */
f32xN f32xN_erf(f32xN x)
{
    x = f32xN_least(f32xN_splat(4.1f), f32xN_greatest(f32xN_splat(-4.1f), x));
    const f32xN s = f32xN_mul(x, x);
    f32xN p = f32xN_fma(f32xN_splat(2.0872208e-6f), s, f32xN_splat(0.00028534135f));
    f32xN q = f32xN_fma(f32xN_splat(3.8498147e-5f), s, f32xN_splat(0.0011512738f));
    p = f32xN_fma(p, s, f32xN_splat(0.0037055365f));
    q = f32xN_fma(q, s, f32xN_splat(0.014848302f));
    p = f32xN_fma(p, s, f32xN_splat(0.05257175f));
    q = f32xN_fma(q, s, f32xN_splat(0.1134683f));
    p = f32xN_fma(p, s, f32xN_splat(0.18876953f));
    q = f32xN_fma(q, s, f32xN_splat(0.5006255f));
    p = f32xN_fma(p, s, f32xN_splat(1.1283791f));
    p = f32xN_div(f32xN_mul(x, p), f32xN_fma(q, s, f32xN_splat(1.0f)));
    return f32xN_least(f32xN_splat(1.0f), f32xN_greatest(f32xN_splat(-1.0f), p));
}

/* A function of the C library, one lane at a time. */
f32xN f32xN_each(float (*function)(float), f32xN a)
{
    float lanes[LANES];
    f32xN_store(lanes, a);
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = function(lanes[lane]);
    return f32xN_load(lanes);
}

/* A function of the C library, one lane at a time. */
f32xN f32xN_each2(float (*function)(float, float), f32xN a, f32xN b)
{
    float lanes[LANES], others[LANES];
    f32xN_store(lanes, a);
    f32xN_store(others, b);
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = function(lanes[lane], others[lane]);
    return f32xN_load(lanes);
}
