/* Start-up code and a serial port for Arm's MPS2 board. */
#include <stdint.h>

#include "board.h"

#define FPU_ACCESS (*(volatile uint32_t *)0xE000ED88)
#define RESET_CONTROL (*(volatile uint32_t *)0xE000ED0C)
#define UART ((volatile uint32_t *)0x40004000)
enum { UART_DATA, UART_STATE, UART_CONTROL, UART_DIVIDER = 4 };

extern char stack_top[], data_image[], data_start[], data_end[], bss_end[];
int main(void);

void board_print(const char *text)
{
    for (; *text; text++) {
        while (UART[UART_STATE] & 1) {}
        UART[UART_DATA] = (uint8_t)*text;
    }
}

/* QEMU, told not to reboot, ends here. */
static void restart(void)
{
    RESET_CONTROL = 0x05FA0004;
    for (;;) {}
}

void reset(void)
{
    FPU_ACCESS |= 0xF << 20;
    __builtin_memcpy(data_start, data_image, (uintptr_t)data_end - (uintptr_t)data_start);
    __builtin_memset(data_end, 0, (uintptr_t)bss_end - (uintptr_t)data_end);
    UART[UART_DIVIDER] = 217; /* 115,200 baud */
    UART[UART_CONTROL] = 1;
    main();
    restart();
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, restart, restart}};
