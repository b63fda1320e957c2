/* Carries a CRC-32, as in zlib, over more bytes, four bits at a time. */
static uint32_t nk_crc_update(uint32_t crc, const unsigned char *bytes, size_t count)
{
    static const uint32_t table[16] = {
        0x00000000, 0x1db71064, 0x3b6e20c8, 0x26d930ac, 0x76dc4190, 0x6b6b51f4,
        0x4db26158, 0x5005713c, 0xedb88320, 0xf00f9344, 0xd6d6a3e8, 0xcb61b38c,
        0x9b64c2b0, 0x86d3d2d4, 0xa00ae278, 0xbdbdf21c,
    };
    for (size_t i = 0; i < count; i++) {
        crc ^= bytes[i];
        crc = table[crc & 15] ^ (crc >> 4);
        crc = table[crc & 15] ^ (crc >> 4);
    }
    return crc;
}

#if UINTPTR_MAX > 0xffffffff || defined(__wasm__) || defined(__unix__) || defined(_WIN32)
/* With 2,400 bytes of stack to spare, there is a much faster way. x^300 + x^155 + x^117 + x^89 + 1
 * is a multiple of the CRC's polynomial, and so is its 64th power. Therefore the CRC stays the same
 * if a 64-bit word is cleared, and is XORed into those 145, 183, 211 and 300 words further on.
 * Done to word after word, that leaves only the last 300 for the table. */
enum { NK_RING = 300, NK_RING_BYTES = 8 * NK_RING };

/* ring[i] becomes word i of the bytes, with all that the earlier words pass on to it. */
static void nk_crc_fold(uint64_t *ring, const unsigned char *bytes, int first, int end)
{
    const int a = first < 145 ? 155 : -145, b = first < 183 ? 117 : -183;
    const int c = first < 211 ? 89 : -211;
    for (int i = first; i < end; i++) {
        uint64_t word;
        memcpy(&word, bytes + 8 * i, sizeof word);
        ring[i] ^= word ^ ring[i + a] ^ ring[i + b] ^ ring[i + c];
    }
}

static uint32_t nk_crc32(const unsigned char *bytes, size_t count)
{
    if (count < 2 * NK_RING_BYTES) return ~nk_crc_update(0xffffffff, bytes, count);
    uint64_t ring[NK_RING] = {0xffffffff};
    for (; count >= 2 * NK_RING_BYTES; bytes += NK_RING_BYTES, count -= NK_RING_BYTES) {
        nk_crc_fold(ring, bytes, 0, 145);
        nk_crc_fold(ring, bytes, 145, 183);
        nk_crc_fold(ring, bytes, 183, 211);
        nk_crc_fold(ring, bytes, 211, NK_RING);
    }
    uint32_t crc = 0;
    for (int i = 0; i < NK_RING; i++) { /* These words receive, but pass nothing on. */
        uint64_t word;
        memcpy(&word, bytes + 8 * i, sizeof word);
        word ^= ring[i] ^ ring[(i + 155) % NK_RING] ^ ring[(i + 117) % NK_RING];
        word ^= ring[(i + 89) % NK_RING];
        ring[i] = 0;
        crc = nk_crc_update(crc, (const unsigned char *)&word, sizeof word);
    }
    return ~nk_crc_update(crc, bytes + NK_RING_BYTES, count - NK_RING_BYTES);
}
#else
static uint32_t nk_crc32(const unsigned char *bytes, size_t count)
{
    return ~nk_crc_update(0xffffffff, bytes, count);
}
#endif
