/* What the driver asks of the machine that it runs on. A failure ends the program. */
#include <stddef.h>
#include <stdint.h>

void machine_open(const char *name, int is_written);
/* On the file that was opened last. */
void machine_read(void *data, size_t bytes);
void machine_write(const void *data, size_t bytes);

/* The instructions that run between the two calls, and the stack that they use below the caller's;
 * zeros where they cannot be measured. */
void machine_start_measuring(void);
void machine_stop_measuring(uint64_t *instructions, uint64_t *stack_bytes);
