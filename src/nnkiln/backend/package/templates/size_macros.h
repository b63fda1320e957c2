/* Arithmetic on dynamic sizes. Division rounds down, and treats a divisor of 0 as 1. */
#define NK_SIZE_MIN(a, b) ((a) < (b) ? (a) : (b))
#define NK_SIZE_FLOOR(a, b) ((a) / (b) - ((a) % (b) < 0))
#define NK_SIZE_DIV(a, b) NK_SIZE_FLOOR(a, (b) + ((b) == 0))
