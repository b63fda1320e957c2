/* core.h for a 32-bit RISC-V core in machine mode.
 *
 * Control registers are named by number, and read and written by `.insn`. That needs no Zicsr in
 * -march, for which a compiler may have no libraries.
 */
#include "core.h"

#define READ_CSR(number, value) __asm__ volatile(".insn i 0x73, 2, %0, x0, " #number " - 4096" : "=r"(value))

__asm__(".pushsection .vectors, \"ax\"\n"
        ".globl reset\n"
        "reset:\n"
        "    la sp, stack_top\n"
        "    la tp, thread_data\n"
        "    la t0, 1f\n"
        "    .insn i 0x73, 1, x0, t0, 0x305\n" /* mtvec, the address for traps */
        "    tail start\n"
        ".balign 4\n"
        "1:  tail fault\n"
        ".popsection\n");

/* The emulator knows the call by these three instructions, uncompressed and within one page. */
uintptr_t core_call_host(uintptr_t operation, uintptr_t argument)
{
    register uintptr_t a0 __asm__("a0") = operation, a1 __asm__("a1") = argument;
    __asm__ volatile(".balign 16\n .option push\n .option norvc\n"
                     "slli x0, x0, 0x1f\n ebreak\n srai x0, x0, 7\n .option pop"
                     : "+r"(a0) : "r"(a1) : "memory");
    return a0;
}

/* From minstret and minstreth. */
uint64_t core_instructions(void)
{
    uint32_t high, low, again;
    do {
        READ_CSR(0xB82, high);
        READ_CSR(0xB02, low);
        READ_CSR(0xB82, again);
    } while (high != again);
    return (uint64_t)high << 32 | low;
}
