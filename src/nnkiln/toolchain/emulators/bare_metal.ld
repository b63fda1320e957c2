/* A board's script defines the regions BOOT, where its core starts, and RAM. */
ENTRY(reset)
SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > BOOT
    .stack (NOLOAD) : { . += 1M; stack_top = .; } > RAM
    .text : { *(.text .text.*) *(.rodata .rodata.* .srodata .srodata.*) } > RAM
    .ARM.exidx : { *(.ARM.exidx*) } > RAM
    .data : { *(.data .data.* .sdata .sdata.*) } > RAM
    .bss (NOLOAD) : { *(.sbss .sbss.* .bss .bss.*) . = ALIGN(16); thread_data = .; . += 64; } > RAM
}
