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
/* In each quad, a0 b0 a1 b1. */
f32xN f32xN_zip_low(f32xN a, f32xN b);
/* In each quad, a2 b2 a3 b3. */
f32xN f32xN_zip_high(f32xN a, f32xN b);
/* The first n quads, which are `stride` floats apart in memory. */
f32xN f32xN_load_quads(const float *p, ptrdiff_t stride, int n);
void f32xN_store_quads(float *p, ptrdiff_t stride, f32xN a, int n);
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
/* The same for unsigned a, and b within -64..64. */
i32xN i32xN_dot4_small(i32xN a, i32xN b, i32xN c);
/* c plus the products of all the bytes. */
int32_t i32xN_dot_bytes(i32xN a, i32xN b, int32_t c);
/* c plus the products of all the int16 halves. */
int32_t i32xN_dot_halves(i32xN a, i32xN b, int32_t c);
/* For an address that is a multiple of 4. */
i32xN i32xN_load_aligned(const void *p);
/* The first n bytes of a vector. The others are 0. */
i32xN i32xN_load_words_first(const void *p, int n);
i32xN i32xN_from_lanes(int32_t a, int32_t b, int32_t c, int32_t d);
/* c plus the two products of each lane's bfloat16 halves. */
f32xN f32xN_dot2(i32xN a, i32xN b, f32xN c);

boolxN boolxN_and(boolxN a, boolxN b);
boolxN boolxN_or(boolxN a, boolxN b);
boolxN boolxN_xor(boolxN a, boolxN b);
boolxN boolxN_not(boolxN a);

/* ---- Optional primitives. Each `n` of a suffix makes one more of the last operands a scalar. ---- */

f32xN f32xN_fma_n(f32xN a, float b, f32xN c);
i32xN i32xN_add_n(i32xN a, int32_t b);
i32xN i32xN_mul_n(i32xN a, int32_t b);
i32xN i32xN_shl_n(i32xN a, int32_t b);
i32xN i32xN_shr_n(i32xN a, int32_t b);
i32xN i32xN_mul_mantissa_n(i32xN a, int32_t b);
i32xN i32xN_scale_down_n(i32xN a, i32xN exponent, int32_t c);
i32xN i32xN_scale_down_nn(i32xN a, int32_t exponent, int32_t c);
i32xN i32xN_saturate_i8(i32xN a);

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
#if defined(NK_GNU)
    const f32xN lanes = {EACH(LANE < n ? p[LANE * stride] : 0)};
    return lanes;
#else
    const float lanes[LANES] = {EACH(LANE < n ? p[LANE * stride] : 0)};
    return f32xN_load(lanes);
#endif
}

/* The same for a stride of a few floats: it loads all that lies between, and picks its lanes. */
f32xN f32xN_load_spaced(const float *p, ptrdiff_t stride, int n)
{
    const int span = (n - 1) * (int)stride + 1;
    const i32xN positions = i32xN_mul(i32xN_iota(), i32xN_splat((int32_t)stride));
    f32xN lanes = f32xN_permute(span < LANES ? f32xN_load_first(p, span) : f32xN_load(p), positions);
    NK_UNROLL
    for (int at = LANES; at < span; at += LANES) {
        const int start = at < span - LANES ? at : span - LANES;
        const f32xN more = f32xN_permute(f32xN_load(p + start), i32xN_sub(positions, i32xN_splat(start)));
        lanes = f32xN_select(i32xN_lt(positions, i32xN_splat(at)), lanes, more);
    }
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

/* ---- Shuffles. A quad is four neighbouring lanes. ---- */

/* Lane i takes lane positions[i] % LANES. */
f32xN f32xN_permute(f32xN a, i32xN positions)
{
    float from[LANES];
    int32_t at[LANES];
    f32xN_store(from, a);
    i32xN_store(at, positions);
    const float lanes[LANES] = {EACH(from[at[LANE] & (LANES - 1)])};
    return f32xN_load_strided(lanes, 1, LANES);
}

/* Lane i takes table[positions[i]], of 16. */
f32xN f32xN_look_up(const float *table, i32xN positions)
{
    f32xN lanes = f32xN_permute(f32xN_load(table), positions);
    NK_UNROLL
    for (int at = LANES; at < 16; at += LANES)
        lanes = f32xN_select(i32xN_lt(positions, i32xN_splat(at)), lanes, f32xN_permute(f32xN_load(table + at), positions));
    return lanes;
}

/* Lane i takes table[positions[i] % 256]. */
i32xN i32xN_look_up_INTEGER(const INTEGER_t *table, i32xN positions)
{
    int32_t at[LANES];
    i32xN_store(at, i32xN_and(positions, i32xN_splat(255)));
    const int32_t lanes[LANES] = {EACH(table[at[LANE]])};
    return i32xN_load(lanes);
}

/* Vector number `part` of a0 b0 a1 b1 and so on. */
f32xN f32xN_interleave2(f32xN a, f32xN b, int part)
{
    const int32_t at[LANES] = {EACH((part * LANES + LANE) / 2)}, odd[LANES] = {EACH(LANE % 2)};
    const i32xN positions = i32xN_load(at);
    return f32xN_select(boolxN_from_i32(i32xN_load(odd)), f32xN_permute(b, positions), f32xN_permute(a, positions));
}

/* Vector number `part` of a0 b0 c0 a1 b1 c1 and so on. */
f32xN f32xN_interleave3(f32xN a, f32xN b, f32xN c, int part)
{
    const int32_t at[LANES] = {EACH((part * LANES + LANE) / 3)};
    const int32_t from[LANES] = {EACH((part * LANES + LANE) % 3)};
    const i32xN positions = i32xN_load(at), source = i32xN_load(from);
    a = f32xN_select(boolxN_from_i32(source), f32xN_permute(b, positions), f32xN_permute(a, positions));
    return f32xN_select(i32xN_eq(source, i32xN_splat(2)), f32xN_permute(c, positions), a);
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

/* A bit for each lane. */
uint32_t boolxN_bits(boolxN a)
{
    int32_t lanes[LANES];
    uint32_t bits = 0;
    i32xN_store(lanes, i32xN_from_bool(a));
    for (int lane = 0; lane < LANES; lane++)
        bits |= (uint32_t)lanes[lane] << lane;
    return bits;
}

int boolxN_any(boolxN a)
{
    return boolxN_bits(a) != 0;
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

/* a * b, below 2^22, rounded once with ties to even. */
i32xN f32xN_mul_nearest(f32xN a, f32xN b)
{
    float x[LANES], y[LANES];
    f32xN_store(x, a);
    f32xN_store(y, b);
    const int32_t lanes[LANES] = {EACH(f32_mul_nearest(x[LANE], y[LANE]))};
    return i32xN_load(lanes);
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

/* The bits of the nearest bfloat16. Ties go to even. */
i32xN f32xN_round_bf16(f32xN a)
{
    const i32xN bits = i32xN_from_bits(a), sixteen = i32xN_splat(16);
    const i32xN half = i32xN_add(i32xN_and(i32xN_shr(bits, sixteen), i32xN_splat(1)), i32xN_splat(0x7FFF));
    const i32xN high = i32xN_shr(i32xN_add(bits, half), sixteen);
    return i32xN_select(f32xN_is_nan(a), i32xN_splat(0x7FC0), i32xN_and(high, i32xN_splat(0xFFFF)));
}

f32xN i32xN_widen_bf16(i32xN a)
{
    return f32xN_from_bits(i32xN_shl(a, i32xN_splat(16)));
}

i32xN i32xN_fill_exponent(i32xN a)
{
    return i32xN_or(a, i32xN_splat(0x7F800000));
}

/* The low bits of each lane, as a number from `low` on. */
i32xN i32xN_wrap(i32xN a, int32_t low, int32_t bits)
{
    const i32xN above = i32xN_and(i32xN_sub(a, i32xN_splat(low)), i32xN_splat((1 << bits) - 1));
    return i32xN_add(above, i32xN_splat(low));
}

/* The same vector. A compiler then loads it once, and not again in each instruction that uses it. */
f32xN f32xN_in_register(f32xN a)
{
    return a;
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

/* a * b / 2^31, rounded, for b from 2^30 on. */
i32xN i32xN_mul_mantissa(i32xN a, i32xN b)
{
    return i32xN_mul_shr31(a, b);
}

i32xN i32xN_mul_high_word(i32xN a, i32xN b)
{
    return i32xN_mul_add_high(a, b, i32xN_splat(0), i32xN_splat(0));
}

/* a * 2^exponent + c, with ties upward, for an exponent in -31..-1. */
i32xN i32xN_scale_down(i32xN a, i32xN exponent, i32xN c)
{
    const i32xN one = i32xN_splat(1);
    return i32xN_add(i32xN_shr(i32xN_add(i32xN_shr(a, i32xN_not(exponent)), one), one), c);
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

/* a with its bits rotated to the left, by 1..31 places. */
i32xN i32xN_rotate(i32xN a, int places)
{
    const i32xN low = i32xN_splat((int32_t)(((uint32_t)1 << places) - 1));
    return i32xN_or(i32xN_shl(a, i32xN_splat(places)), i32xN_and(i32xN_shr(a, i32xN_splat(32 - places)), low));
}

/* The first word of Threefry-2x32-20: random bits, from a key and a counter of two words each. */
i32xN i32xN_threefry(i32xN key0, i32xN key1, i32xN a, i32xN b)
{
    i32xN key2 = i32xN_xor(i32xN_xor(key0, key1), i32xN_splat(0x1BD11BDA));
    for (int group = 0; group < 5; group++) {
        const i32xN used = key0;
        b = i32xN_add(i32xN_add(b, key1), i32xN_splat(group));
        a = i32xN_add(i32xN_add(a, key0), b);
        b = i32xN_xor(i32xN_rotate(b, group % 2 ? 17 : 13), a);
        a = i32xN_add(a, b);
        b = i32xN_xor(i32xN_rotate(b, group % 2 ? 29 : 15), a);
        a = i32xN_add(a, b);
        b = i32xN_xor(i32xN_rotate(b, group % 2 ? 16 : 26), a);
        a = i32xN_add(a, b);
        b = i32xN_xor(i32xN_rotate(b, group % 2 ? 24 : 6), a);
        key0 = key1;
        key1 = key2;
        key2 = used;
    }
    return i32xN_add(a, key0);
}

/* ---- In place of scalar helpers, at the widest width ---- */

/* The first position from `at` on whose key is below the limit, or n. */
ptrdiff_t nk_find_below(const int32_t *keys, ptrdiff_t at, ptrdiff_t n, int32_t limit)
{
    for (; at + LANES <= n; at += LANES) {
        const uint32_t below = boolxN_bits(i32xN_lt(i32xN_load(keys + at), i32xN_splat(limit)));
#if defined(NK_GNU)
        if (below) return at + __builtin_ctz(below);
#else
        if (below) break;
#endif
    }
    while (at < n && keys[at] >= limit)
        at++;
    return at;
}
