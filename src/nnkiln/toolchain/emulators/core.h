/* What bare_metal.c needs from a kind of core. Its start-up code calls `start`, and `fault` on a trap. */
#include <stdint.h>

/* A semihosting call, which the emulator carries out. */
uintptr_t core_call_host(uintptr_t operation, uintptr_t argument);
/* How many have run so far. */
uint64_t core_instructions(void);

void start(void);
void fault(void);
