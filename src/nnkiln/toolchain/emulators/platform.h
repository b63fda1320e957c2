/* What driver.c needs from the system that it runs on. A failure ends the program. */
#include <stddef.h>
#include <stdint.h>

void platform_open(const char *name, int is_written);
/* These use the file that was opened last. */
void platform_read(void *data, size_t bytes);
void platform_write(const void *data, size_t bytes);

/* The instructions that run between the two calls, and the stack that they use below the caller's;
 * zeros where they cannot be measured. */
void platform_start_measuring(void);
void platform_stop_measuring(uint64_t *instructions, uint64_t *stack_bytes);
