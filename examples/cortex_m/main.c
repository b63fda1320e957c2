/* Classifies one handwritten digit, and writes the answer to the serial port. */
#include "board.h"
#include "digits.h"

DIGITS_STATIC_ARENA(arena);

static const float pixels[DIGITS_INPUT0_ELEMENTS] = {
    0, 0, 0,  6,  14, 4,  0,  0,
    0, 0, 4,  13, 2,  12, 0,  0,
    0, 0, 8,  6,  0,  12, 0,  0,
    0, 0, 2,  12, 6,  14, 0,  0,
    0, 0, 1,  12, 16, 9,  0,  0,
    0, 0, 13, 11, 6,  11, 0,  0,
    0, 0, 9,  11, 2,  7,  8,  0,
    0, 0, 0,  5,  10, 15, 13, 0,
};

int main(void)
{
    digits_model model;
    float probabilities[DIGITS_OUTPUT0_ELEMENTS];
    digits_status status = digits_init(&model, NULL, 0, arena, sizeof arena);
    if (status == DIGITS_OK) status = digits_run(&model, pixels, probabilities);
    if (status != DIGITS_OK) {
        board_print(digits_status_text(status));
        return 1;
    }
    int best = 0;
    for (int digit = 1; digit < DIGITS_OUTPUT0_ELEMENTS; digit++)
        if (probabilities[digit] > probabilities[best]) best = digit;
    const char answer[] = {(char)('0' + best), '\n', 0};
    board_print("read as ");
    board_print(answer);
    return 0;
}
