/* Stands in for immintrin.h: SIMDe, and the few intrinsics that its version 0.7.4 lacks. */
#pragma GCC system_header
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx2.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#include <simde/x86/avx512/abs.h>
#include <simde/x86/avx512/add.h>
#include <simde/x86/avx512/and.h>
#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/cmp.h>
#include <simde/x86/avx512/cmpeq.h>
#include <simde/x86/avx512/cmpgt.h>
#include <simde/x86/avx512/cvt.h>
#include <simde/x86/avx512/div.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/extract.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mul.h>
#include <simde/x86/avx512/mullo.h>
#include <simde/x86/avx512/or.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/roundscale.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/slli.h>
#include <simde/x86/avx512/sllv.h>
#include <simde/x86/avx512/sqrt.h>
#include <simde/x86/avx512/srli.h>
#include <simde/x86/avx512/srlv.h>
#include <simde/x86/avx512/storeu.h>
#include <simde/x86/avx512/sub.h>
#include <simde/x86/avx512/unpackhi.h>
#include <simde/x86/avx512/unpacklo.h>
#include <simde/x86/avx512/xor.h>

#define __mmask16 simde__mmask16
#undef _mm512_madd_epi16 /* its alias has the wrong parameters */
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define vpdpbusd_x4 simde_mm_dpbusd_epi32
#define vpdpbusd_x8 simde_mm256_dpbusd_epi32
#define vpdpbusd_x16 simde_mm512_dpbusd_epi32
#define vpdpwssd_x4 simde_mm_dpwssd_epi32
#define vpdpwssd_x8 simde_mm256_dpwssd_epi32
#define vpdpwssd_x16 simde_mm512_dpwssd_epi32

/* SIMDe has no bfloat16 either. The upper halves are added first, as in the instruction. */
#define BF16_DOT(lanes, c, a, b) ({ \
    typedef unsigned words __attribute__((vector_size(4 * lanes))); \
    typedef __typeof__(c) floats; \
    c + (floats)((words)a & 0xFFFF0000) * (floats)((words)b & 0xFFFF0000) + \
        (floats)((words)a << 16) * (floats)((words)b << 16); })
#define vdpbf16ps_x4(c, a, b) __extension__ BF16_DOT(4, c, a, b)
#define vdpbf16ps_x8(c, a, b) __extension__ BF16_DOT(8, c, a, b)
#define vdpbf16ps_x16(c, a, b) __extension__ BF16_DOT(16, c, a, b)
#define _kand_mask16(a, b) ((a) & (b))
#define _kor_mask16(a, b) ((a) | (b))
#define _kxor_mask16(a, b) ((a) ^ (b))
#define _knot_mask16(a) ((__mmask16) ~(a))
#define _mm512_cmplt_epi32_mask(a, b) _mm512_cmpgt_epi32_mask(b, a)
#define _mm512_cvtss_f32(a) (a)[0]

/* Those that AVX2 has at half the width are done in two halves. */
#define HALVES(type, x) ((union { __typeof__(x) whole; type half[2]; }){x}).half
#define JOINED(type, low, high) ((union { __typeof__(low) half[2]; type whole; }){{low, high}}).whole
#define BY_HALVES(result, part, function, a) \
    JOINED(result, function(HALVES(part, a)[0]), function(HALVES(part, a)[1]))
#define NEAREST_HALVES(a) _mm256_cvtps_ph(a, 0)
#define WIDENED_BYTES(function, a) JOINED(__m512i, function(a), function(_mm_srli_si128(a, 8)))

#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(a, mode) BY_HALVES(__m256i, __m256, NEAREST_HALVES, a)
#define _mm512_cvtph_ps(a) BY_HALVES(__m512, __m128i, _mm256_cvtph_ps, a)
#define _mm512_cvtepi32_ps(a) BY_HALVES(__m512, __m256i, _mm256_cvtepi32_ps, a)
#define _mm512_cvtps_epi32(a) BY_HALVES(__m512i, __m256, _mm256_cvtps_epi32, a)
#define _mm512_cvttps_epi32(a) BY_HALVES(__m512i, __m256, _mm256_cvttps_epi32, a)
#define _mm512_cvtepi16_epi32(a) BY_HALVES(__m512i, __m128i, _mm256_cvtepi16_epi32, a)
#define _mm512_cvtepu16_epi32(a) BY_HALVES(__m512i, __m128i, _mm256_cvtepu16_epi32, a)
#define _mm512_cvtepi8_epi32(a) WIDENED_BYTES(_mm256_cvtepi8_epi32, a)
#define _mm512_cvtepu8_epi32(a) WIDENED_BYTES(_mm256_cvtepu8_epi32, a)
#define _mm512_srav_epi32(a, b) \
    JOINED(__m512i, _mm256_srav_epi32(HALVES(__m256i, a)[0], HALVES(__m256i, b)[0]), \
           _mm256_srav_epi32(HALVES(__m256i, a)[1], HALVES(__m256i, b)[1]))

/* The low `bytes` of each of the 16 lanes in `mask`. Like the instructions, it touches no others. */
static inline void *move_lanes(void *to, size_t to_step, const void *from, size_t from_step,
                               size_t bytes, unsigned mask)
{
    for (size_t lane = 0; lane < 16; lane++)
        if (mask >> lane & 1)
            __builtin_memcpy((char *)to + lane * to_step, (const char *)from + lane * from_step, bytes);
    return to;
}

#define STORED(p, bytes, mask, a) move_lanes(p, bytes, (__typeof__(a)[]){a}, 4, bytes, mask)
#define LOADED(type, bytes, mask, p) (*(type *)move_lanes((type[1]){{0}}, bytes, p, bytes, bytes, mask))

#define _mm512_mask_storeu_ps(p, mask, a) STORED(p, 4, mask, a)
#define _mm512_mask_cvtepi32_storeu_epi16(p, mask, a) STORED(p, 2, mask, a)
#define _mm512_mask_cvtepi32_storeu_epi8(p, mask, a) STORED(p, 1, mask, a)
#define _mm512_cvtepi32_epi16(a) (*(__m256i *)STORED((__m256i[1]){{0}}, 2, 0xFFFF, a))
#define _mm512_cvtepi32_epi8(a) (*(__m128i *)STORED((__m128i[1]){{0}}, 1, 0xFFFF, a))
#define _mm512_maskz_loadu_ps(mask, p) LOADED(__m512, 4, mask, p)
#define _mm256_maskz_loadu_epi16(mask, p) LOADED(__m256i, 2, mask, p)
#define _mm_maskz_loadu_epi8(mask, p) LOADED(__m128i, 1, mask, p)
