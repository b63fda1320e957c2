ENTRY(reset)
MEMORY {
    CODE (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    STACK (rw) : ORIGIN = 0x20000000, LENGTH = 4M
    DATA (rw) : ORIGIN = 0x21000000, LENGTH = 16M
}
stack_top = ORIGIN(STACK) + LENGTH(STACK);

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text .text.* .rodata .rodata.*) } > CODE
    .ARM.exidx : { *(.ARM.exidx*) } > CODE
    .data : { *(.data .data.*) } > DATA
    .bss (NOLOAD) : { *(.bss .bss.*) } > DATA
}
