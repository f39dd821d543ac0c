/* The memory of the STM32F401RE, which the F446RE also has. */
MEMORY
{
    FLASH (rx) : ORIGIN = 0x08000000, LENGTH = 512K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 96K
}

ENTRY(reset)

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) . = ALIGN(4); } > FLASH

    /* First in RAM, so that an overflow faults instead of changing the table. */
    .stack (NOLOAD) : { . += 2K; stack_top = .; } > RAM
    .table (NOLOAD) : { *(.bss.table) } > RAM
    .data : { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    data_in_flash = LOADADDR(.data);
    .bss (NOLOAD) : { bss_start = .; *(.bss*) *(COMMON) . = ALIGN(4); bss_end = .; } > RAM

    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}
