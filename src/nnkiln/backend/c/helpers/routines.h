/* The ops that are written by hand, in the layout of `scalar.h`. */

/* ---- Sorting. An entry is an int64 with a key in its high word and the key's position in its low word. ---- */

int64_t nk_entry(const int32_t *keys, ptrdiff_t at)
{
    return keys[at] * ((int64_t)1 << 32) + at;
}

/* Puts an entry in place of heap[at], and sinks it to where it belongs in the max-heap heap[0..n). */
void nk_sift(int64_t *heap, ptrdiff_t at, ptrdiff_t n, int64_t entry)
{
    const ptrdiff_t top = at;
    /* Floyd's way: down to a leaf without a hard branch, and then up, which is seldom far. */
    for (ptrdiff_t child; (child = 2 * at + 1) < n; at = child) {
        if (child + 1 < n) child += heap[child + 1] > heap[child];
        heap[at] = heap[child];
    }
    for (; at > top && heap[(at - 1) >> 1] < entry; at = (at - 1) >> 1)
        heap[at] = heap[(at - 1) >> 1];
    heap[at] = entry;
}

/* The first position from `at` on whose key is below the limit, or n. */
ptrdiff_t nk_find_below(const int32_t *keys, ptrdiff_t at, ptrdiff_t n, int32_t limit)
{
    while (at < n && keys[at] >= limit)
        at++;
    return at;
}

/* The positions of the `count` smallest keys of each row, in order. A heap keeps the best so far. */
void i32_smallest(const int32_t *keys, int64_t *order, ptrdiff_t rows, ptrdiff_t n, ptrdiff_t count)
{
    for (; rows > 0 && count > 0; rows--, keys += n, order += count) {
        for (ptrdiff_t at = count; at-- > 0;)
            nk_sift(order, at, count, nk_entry(keys, at));
        for (ptrdiff_t at = count; (at = nk_find_below(keys, at, n, (int32_t)(order[0] >> 32))) < n; at++)
            nk_sift(order, 0, count, nk_entry(keys, at));
        for (ptrdiff_t end = count; end-- > 0;) {
            const int64_t largest = order[0];
            nk_sift(order, 0, end, order[end]);
            order[end] = largest & INT32_MAX;
        }
    }
}

/* ---- Non-maximum suppression ---- */

/* Whether two boxes, each (low, low, high, high), have an intersection over union above `most`. */
int FLOAT_overlap(const FLOAT_t *a, const FLOAT_t *b, FLOAT_t most)
{
    const FLOAT_t height = FLOAT_min(a[2], b[2]) - FLOAT_max(a[0], b[0]);
    const FLOAT_t width = FLOAT_min(a[3], b[3]) - FLOAT_max(a[1], b[1]);
    const FLOAT_t areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]);
    return height > 0 && width > 0 && height * width / (areas - height * width) > most;
}

/* Greedy non-maximum suppression of lists of boxes that come best first. */
void FLOAT_suppress(const FLOAT_t *boxes, const uint8_t *candidates, const FLOAT_t *most, uint8_t *kept, ptrdiff_t lists, ptrdiff_t n, ptrdiff_t limit)
{
    for (; lists > 0; lists--, boxes += 4 * n, candidates += n, kept += n) {
        ptrdiff_t count = 0;
        memcpy(kept, candidates, (size_t)n);
        for (ptrdiff_t best = 0; best < n; best++) {
            kept[best] = kept[best] && count < limit;
            if (!kept[best])
                continue;
            count++;
            for (ptrdiff_t other = best + 1; other < n; other++)
                kept[other] = kept[other] && !FLOAT_overlap(boxes + 4 * best, boxes + 4 * other, *most);
        }
    }
}
