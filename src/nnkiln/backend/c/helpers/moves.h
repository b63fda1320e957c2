/* Copying, filling and widening, in the layout of `scalar.h`. All callers share one copy of each function. */

/* Copies upwards, so the two may overlap if `to` is the lower. */
void nk_move(void *to, const void *from, ptrdiff_t bytes)
{
    unsigned char *p = (unsigned char *)to;
    const unsigned char *q = (const unsigned char *)from;
    uint32_t a, b;
    if (((uintptr_t)p | (uintptr_t)q) % 4 == 0) {
        for (; bytes >= 32; bytes -= 32, p += 32, q += 32) {
            NK_UNROLL for (int at = 0; at < 32; at += 8) {
                memcpy(&a, NK_WORD_ALIGNED(q + at), 4);
                memcpy(&b, NK_WORD_ALIGNED(q + at + 4), 4);
                memcpy(NK_WORD_ALIGNED(p + at), &a, 4);
                memcpy(NK_WORD_ALIGNED(p + at + 4), &b, 4);
            }
        }
    }
#if defined(__ARM_FEATURE_UNALIGNED)
    for (; bytes >= 8; bytes -= 8, p += 8, q += 8) {
        memcpy(&a, q, 4);
        memcpy(&b, q + 4, 4);
        memcpy(p, &a, 4);
        memcpy(p + 4, &b, 4);
    }
#endif
    for (; bytes > 0; bytes--) *p++ = *q++;
}

/* `word` is one element, as many times as it fits. */
void nk_fill(void *to, uint32_t word, ptrdiff_t bytes)
{
    unsigned char *p = (unsigned char *)to;
    for (; bytes > 0 && (uintptr_t)p % 4; bytes--, word = word >> 8 | word << 24) *p++ = (unsigned char)word;
    for (; bytes >= 16; bytes -= 16, p += 16) {
        NK_UNROLL for (int at = 0; at < 16; at += 4) memcpy(NK_WORD_ALIGNED(p + at), &word, 4);
    }
    for (; bytes > 0; bytes--, word = word >> 8 | word << 24) *p++ = (unsigned char)word;
}

void nk_widen_NARROW(int16_t *to, const NARROW_t *from, ptrdiff_t count)
{
    for (; count >= 16; count -= 16, to += 16, from += 16) {
        NK_UNROLL for (int at = 0; at < 16; at++) to[at] = from[at];
    }
    for (; count > 0; count--) *to++ = *from++;
}
