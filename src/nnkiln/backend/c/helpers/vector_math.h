/* Transcendental functions of float vectors, in the layout of `vector.h`. Each reduces its argument
 * to a short interval and evaluates a minimax polynomial there. None needs a fused multiply-add.
 */

/* ---- Shared parts ---- */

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

/* a, negated in the lanes where the top bit of `sign` is set. */
f32xN f32xN_flip(f32xN a, i32xN sign)
{
    return f32xN_from_bits(i32xN_xor(i32xN_from_bits(a), i32xN_and(sign, i32xN_splat(INT32_MIN))));
}

/* Whether |x| is above a limit or is NaN. It compares bits, which fast math leaves alone. */
boolxN f32xN_exceeds(f32xN x, float limit)
{
    return i32xN_lt(i32xN_from_bits(f32xN_splat(limit)), i32xN_from_bits(f32xN_abs(x)));
}

/* ---- Exponentials ---- */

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

/* (e^x - 1) / 4, which is still finite where sinh and cosh are. */
f32xN f32xN_expm1_quarter(f32xN x)
{
    x = f32xN_least(f32xN_splat(89.5f), f32xN_greatest(f32xN_splat(-18.0f), x));
    const f32xN shifter = f32xN_splat(12582912.0f + 125), shifted = f32xN_fma(x, f32xN_splat(1.44269504f), shifter);
    const f32xN n = f32xN_sub(shifted, shifter);
    const f32xN r = f32xN_fma(n, f32xN_splat(-1.42860677e-6f), f32xN_fma(n, f32xN_splat(-0.693145752f), x));
    f32xN p = f32xN_fma(f32xN_splat(0.0013882518f), r, f32xN_splat(0.008366538f));
    p = f32xN_fma(p, r, f32xN_splat(0.0416672f));
    p = f32xN_fma(p, r, f32xN_splat(0.16666543f));
    p = f32xN_fma(p, r, f32xN_splat(0.49999997f));
    const f32xN scale = f32xN_from_bits(i32xN_shl(i32xN_from_bits(shifted), i32xN_splat(23)));
    return f32xN_fma(f32xN_fma(p, f32xN_mul(r, r), r), scale, f32xN_sub(scale, f32xN_splat(0.25f)));
}

/* Within 3 ulp. */
f32xN f32xN_expm1(f32xN x)
{
    return f32xN_mul(f32xN_expm1_quarter(x), f32xN_splat(4.0f));
}

/* Within 3 ulp. With e = e^|x| - 1, it is (e + e / (e + 1)) / 2. */
f32xN f32xN_sinh(f32xN x)
{
    const f32xN q = f32xN_expm1_quarter(f32xN_abs(x)), ratio = f32xN_div(q, f32xN_add(q, f32xN_splat(0.25f)));
    return f32xN_flip(f32xN_fma(ratio, f32xN_splat(0.5f), f32xN_add(q, q)), i32xN_from_bits(x));
}

/* Within 3 ulp. */
f32xN f32xN_cosh(f32xN x)
{
    const f32xN q = f32xN_add(f32xN_expm1_quarter(f32xN_abs(x)), f32xN_splat(0.25f));
    return f32xN_add(f32xN_add(q, q), f32xN_div(f32xN_splat(0.125f), q));
}

/* ---- Logarithms ---- */

/* The n for which a normal x > 0 is 2^n m, with m between 1 / sqrt(2) and sqrt(2). */
i32xN i32xN_exponent(f32xN x)
{
    return i32xN_shr(i32xN_sub(i32xN_from_bits(x), i32xN_splat(0x3F3504F3)), i32xN_splat(23));
}

/* x / 2^n, where both are normal or n is 0. */
f32xN f32xN_scale_down(f32xN x, i32xN n)
{
    return f32xN_from_bits(i32xN_sub(i32xN_from_bits(x), i32xN_shl(n, i32xN_splat(23))));
}

/* n ln 2 + ln(1 + f) for a small f, as 2 atanh(f / (f + 2)). */
f32xN f32xN_log_reduced(f32xN n, f32xN f)
{
    const f32xN z = f32xN_div(f, f32xN_add(f, f32xN_splat(2.0f))), s = f32xN_mul(z, z);
    f32xN p = f32xN_fma(f32xN_splat(2.0f / 9), s, f32xN_splat(2.0f / 7));
    p = f32xN_fma(p, s, f32xN_splat(2.0f / 5));
    p = f32xN_fma(p, s, f32xN_splat(2.0f / 3));
    return f32xN_fma(n, f32xN_splat(0.693147181f), f32xN_fma(f32xN_mul(p, s), z, f32xN_add(z, z)));
}

/* y where x is positive and finite, and the logarithm of x elsewhere. */
f32xN f32xN_log_or(f32xN x, f32xN y)
{
    const f32xN zero = f32xN_splat(0.0f), infinity = f32xN_splat(NK_INFINITY);
    y = f32xN_select(f32xN_lt(zero, x), y, f32xN_select(f32xN_eq(x, zero), f32xN_neg(infinity), f32xN_splat(NK_NAN)));
    return f32xN_select(f32xN_eq(x, infinity), x, y);
}

/* Within 3 ulp. */
f32xN f32xN_log(f32xN x)
{
    const boolxN tiny = f32xN_lt(x, f32xN_splat(1.17549435e-38f));
    const f32xN normal = f32xN_select(tiny, f32xN_mul(x, f32xN_splat(8388608.0f)), x);
    const i32xN exponent = i32xN_exponent(normal);
    const f32xN n = f32xN_sub(f32xN_from_i32(exponent), f32xN_select(tiny, f32xN_splat(23.0f), f32xN_splat(0.0f)));
    return f32xN_log_or(x, f32xN_log_reduced(n, f32xN_sub(f32xN_scale_down(normal, exponent), f32xN_splat(1.0f))));
}

/* Within 3 ulp. The rounded 1 + x gives only the exponent, so that a small x keeps its bits. */
f32xN f32xN_log1p(f32xN x)
{
    const f32xN one = f32xN_splat(1.0f), sum = f32xN_add(x, one);
    const i32xN n = i32xN_exponent(sum);
    const f32xN offset = f32xN_sub(f32xN_scale_down(one, i32xN_min(n, i32xN_splat(126))), one);
    return f32xN_log_or(sum, f32xN_log_reduced(f32xN_from_i32(n), f32xN_add(f32xN_scale_down(x, n), offset)));
}

/* Within 8 ulp. With x = 2^n m it is 2^(y n) e^(y ln m), where y is split so that y n is exact. */
f32xN f32xN_pow(f32xN x, f32xN y)
{
    const f32xN zero = f32xN_splat(0.0f);
    const i32xN exponent = i32xN_exponent(x);
    const f32xN n = f32xN_from_i32(exponent), f = f32xN_sub(f32xN_scale_down(x, exponent), f32xN_splat(1.0f));
    const f32xN high = f32xN_from_bits(i32xN_and(i32xN_from_bits(y), i32xN_splat(-4096)));
    const f32xN whole = f32xN_rint(f32xN_mul(high, n)), part = f32xN_mul(y, f32xN_log_reduced(zero, f));
    const f32xN rest = f32xN_fma(f32xN_sub(y, high), n, f32xN_sub(f32xN_mul(high, n), whole));
    const f32xN r = f32xN_fma(rest, f32xN_splat(0.693147181f), part);
    const boolxN is_zero = boolxN_and(i32xN_eq(i32xN_from_bits(x), i32xN_splat(0)), f32xN_lt(zero, y));
    const f32xN power = f32xN_select(is_zero, zero, f32xN_exp_biased(r, f32xN_add(whole, f32xN_splat(126.0f))));
    /* The C library takes negative, denormal and infinite x, extreme results, and large powers of m. */
    boolxN is_hard = boolxN_or(i32xN_lt(i32xN_from_bits(x), i32xN_splat(0x00800000)), f32xN_exceeds(x, 3e38f));
    is_hard = boolxN_or(is_hard, boolxN_or(f32xN_exceeds(whole, 120.0f), f32xN_exceeds(part, 1.5f)));
    is_hard = boolxN_and(is_hard, boolxN_not(is_zero));
    return boolxN_any(is_hard) ? f32xN_select(is_hard, f32xN_each2(powf, x, y), power) : power;
}

/* ln(1 + t), or ln(2 a) where a is so large that computing t may have overflowed. */
f32xN f32xN_log1p_unless_huge(f32xN t, f32xN a)
{
    const boolxN is_huge = f32xN_lt(f32xN_splat(1e9f), a);
    const f32xN y = f32xN_log1p(f32xN_select(is_huge, a, t));
    return f32xN_select(is_huge, f32xN_add(y, f32xN_splat(0.693147181f)), y);
}

/* Within 4 ulp. */
f32xN f32xN_asinh(f32xN x)
{
    const f32xN one = f32xN_splat(1.0f), a = f32xN_abs(x), s = f32xN_mul(x, x);
    const f32xN t = f32xN_add(a, f32xN_div(s, f32xN_add(one, f32xN_sqrt(f32xN_add(s, one)))));
    return f32xN_flip(f32xN_log1p_unless_huge(t, a), i32xN_from_bits(x));
}

/* Within 4 ulp. */
f32xN f32xN_acosh(f32xN x)
{
    const f32xN one = f32xN_splat(1.0f), d = f32xN_sub(x, one);
    const f32xN t = f32xN_add(d, f32xN_sqrt(f32xN_mul(d, f32xN_add(x, one))));
    return f32xN_select(f32xN_lt(x, one), f32xN_splat(NK_NAN), f32xN_log1p_unless_huge(t, x));
}

/* Within 4 ulp. */
f32xN f32xN_atanh(f32xN x)
{
    const f32xN a = f32xN_abs(x), y = f32xN_log1p(f32xN_div(f32xN_add(a, a), f32xN_sub(f32xN_splat(1.0f), a)));
    return f32xN_flip(f32xN_mul(y, f32xN_splat(0.5f)), i32xN_from_bits(x));
}

/* ---- Trigonometry. Beyond 32768, the reduction needs more bits, and is left to the C library. ---- */

/* x - n pi, by Cody and Waite's method: pi is in four parts, whose products with n are exact. */
f32xN f32xN_minus_pi_times(f32xN x, f32xN n)
{
    x = f32xN_fma(n, f32xN_splat(-0.00096702576f), f32xN_fma(n, f32xN_splat(-3.140625f), x));
    return f32xN_fma(n, f32xN_splat(-1.2154201e-10f), f32xN_fma(n, f32xN_splat(-6.277114e-07f), x));
}

/* sin(x + turn * pi), for a turn of 0 or 0.5. The lowest bit of `shifted` counts the half turns. */
f32xN f32xN_sine(f32xN x, float turn)
{
    const f32xN shifter = f32xN_splat(12582912.0f), turns = f32xN_splat(turn);
    const f32xN shifted = f32xN_add(f32xN_fma(x, f32xN_splat(0.318309886f), turns), shifter);
    const f32xN r = f32xN_minus_pi_times(x, f32xN_sub(f32xN_sub(shifted, shifter), turns)), s = f32xN_mul(r, r);
    f32xN p = f32xN_fma(f32xN_splat(2.604979e-06f), s, f32xN_splat(-0.00019809259f));
    p = f32xN_fma(p, s, f32xN_splat(0.008333062f));
    p = f32xN_fma(p, s, f32xN_splat(-0.1666666f));
    p = f32xN_least(f32xN_splat(1.0f), f32xN_greatest(f32xN_splat(-1.0f), f32xN_fma(f32xN_mul(p, s), r, r)));
    return f32xN_flip(p, i32xN_shl(i32xN_from_bits(shifted), i32xN_splat(31)));
}

/* Within 4 ulp. */
f32xN f32xN_sin(f32xN x)
{
    const boolxN is_far = f32xN_exceeds(x, 32768.0f);
    const f32xN y = f32xN_sine(x, 0.0f);
    return boolxN_any(is_far) ? f32xN_select(is_far, f32xN_each(sinf, x), y) : y;
}

/* Within 4 ulp. */
f32xN f32xN_cos(f32xN x)
{
    const boolxN is_far = f32xN_exceeds(x, 32768.0f);
    const f32xN y = f32xN_sine(x, 0.5f);
    return boolxN_any(is_far) ? f32xN_select(is_far, f32xN_each(cosf, x), y) : y;
}

/* Within 5 ulp. After an odd number of quarter turns, it is -1 / tan(r). */
f32xN f32xN_tan(f32xN x)
{
    const f32xN shifter = f32xN_splat(12582912.0f), shifted = f32xN_fma(x, f32xN_splat(0.636619772f), shifter);
    const f32xN r = f32xN_minus_pi_times(x, f32xN_mul(f32xN_sub(shifted, shifter), f32xN_splat(0.5f)));
    const f32xN s = f32xN_mul(r, r);
    f32xN p = f32xN_fma(f32xN_splat(0.009505019f), s, f32xN_splat(0.0029202418f));
    p = f32xN_fma(p, s, f32xN_splat(0.024553008f));
    p = f32xN_fma(p, s, f32xN_splat(0.05337734f));
    p = f32xN_fma(p, s, f32xN_splat(0.13339204f));
    p = f32xN_fma(p, s, f32xN_splat(0.3333314f));
    p = f32xN_fma(f32xN_mul(p, s), r, r);
    const boolxN is_odd = boolxN_from_i32(i32xN_and(i32xN_from_bits(shifted), i32xN_splat(1)));
    const boolxN is_far = f32xN_exceeds(x, 32768.0f);
    p = f32xN_select(is_odd, f32xN_div(f32xN_splat(-1.0f), p), p);
    return boolxN_any(is_far) ? f32xN_select(is_far, f32xN_each(tanf, x), p) : p;
}

/* Within 4 ulp. It finds the angle in the first octant, and then mirrors that. */
f32xN f32xN_atan2(f32xN y, f32xN x)
{
    const f32xN zero = f32xN_splat(0.0f), a = f32xN_abs(x), b = f32xN_abs(y);
    const boolxN is_steep = f32xN_lt(a, b);
    f32xN t = f32xN_div(f32xN_select(is_steep, a, b), f32xN_select(is_steep, b, a));
    t = f32xN_select(f32xN_eq(a, b), f32xN_select(f32xN_eq(a, zero), zero, f32xN_splat(1.0f)), t);
    const f32xN s = f32xN_mul(t, t);
    f32xN p = f32xN_fma(f32xN_splat(0.002920681f), s, f32xN_splat(-0.016367886f));
    p = f32xN_fma(p, s, f32xN_splat(0.0432118f));
    p = f32xN_fma(p, s, f32xN_splat(-0.075522095f));
    p = f32xN_fma(p, s, f32xN_splat(0.10666002f));
    p = f32xN_fma(p, s, f32xN_splat(-0.14211054f));
    p = f32xN_fma(p, s, f32xN_splat(0.19993773f));
    p = f32xN_fma(p, s, f32xN_splat(-0.33333153f));
    p = f32xN_fma(f32xN_mul(p, s), t, t);
    p = f32xN_select(is_steep, f32xN_sub(f32xN_splat(1.57079633f), p), p);
    p = f32xN_select(i32xN_lt(i32xN_from_bits(x), i32xN_splat(0)), f32xN_sub(f32xN_splat(3.14159265f), p), p);
    return f32xN_flip(p, i32xN_from_bits(y));
}

/* Within 4 ulp. */
f32xN f32xN_atan(f32xN x)
{
    return f32xN_atan2(x, f32xN_splat(1.0f));
}

/* asin(a), or in the lanes `is_high` acos(a), which is 2 asin(sqrt((1 - a) / 2)). */
f32xN f32xN_arc(f32xN a, boolxN is_high)
{
    const f32xN s = f32xN_select(is_high, f32xN_fma(a, f32xN_splat(-0.5f), f32xN_splat(0.5f)), f32xN_mul(a, a));
    const f32xN t = f32xN_select(is_high, f32xN_mul(f32xN_sqrt(s), f32xN_splat(2.0f)), a);
    f32xN p = f32xN_fma(f32xN_splat(0.042166367f), s, f32xN_splat(0.024179483f));
    p = f32xN_fma(p, s, f32xN_splat(0.045470383f));
    p = f32xN_fma(p, s, f32xN_splat(0.074952975f));
    p = f32xN_fma(p, s, f32xN_splat(0.16666752f));
    return f32xN_fma(f32xN_mul(p, s), t, t);
}

/* Within 4 ulp. */
f32xN f32xN_asin(f32xN x)
{
    const boolxN is_high = f32xN_lt(f32xN_splat(0.5f), f32xN_abs(x));
    const f32xN p = f32xN_arc(f32xN_abs(x), is_high);
    return f32xN_flip(f32xN_select(is_high, f32xN_sub(f32xN_splat(1.57079633f), p), p), i32xN_from_bits(x));
}

/* Within 4 ulp. */
f32xN f32xN_acos(f32xN x)
{
    const boolxN is_high = f32xN_lt(f32xN_splat(0.5f), f32xN_abs(x));
    const f32xN p = f32xN_flip(f32xN_arc(f32xN_abs(x), is_high), i32xN_from_bits(x));
    const f32xN high = f32xN_select(f32xN_lt(x, f32xN_splat(0.0f)), f32xN_add(p, f32xN_splat(3.14159265f)), p);
    return f32xN_select(is_high, high, f32xN_sub(f32xN_splat(1.57079633f), p));
}

/* ---- Activations ---- */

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
