/* The memory of the STM32F401RE for the core with a user's relay. The build defines rig_stack_bytes. */
MEMORY
{
    FLASH (rx) : ORIGIN = 0x08000000, LENGTH = 512K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 96K
}

ENTRY(rig_core_reset)

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) . = ALIGN(8); } > FLASH

    /* First in RAM, so that an overflow faults instead of changing a variable. */
    .stack (NOLOAD) : { rig_stack_limit = .; . += rig_stack_bytes; rig_core_stack_top = .; } > RAM
    .noinit (NOLOAD) : { *(.noinit) } > RAM
    .data : ALIGN(8) { rig_core_data_start = .; core-*.o(.data*) . = ALIGN(8); rig_core_data_end = .; } > RAM AT > FLASH
    rig_core_data_in_flash = LOADADDR(.data);
    .bss (NOLOAD) : { rig_core_bss_start = .; core-*.o(.bss*) . = ALIGN(8); rig_core_bss_end = .; } > RAM

    /* Restored before each shot. Last in RAM, so that a write beyond an array cannot change the core's state. */
    .relay_data : ALIGN(8) { rig_data_start = .; *(.data*) . = ALIGN(4); rig_data_end = .; } > RAM AT > FLASH
    rig_data_in_flash = LOADADDR(.relay_data);
    .relay_bss (NOLOAD) : { rig_bss_start = .; *(.bss*) *(COMMON) . = ALIGN(4); rig_bss_end = .; } > RAM

    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}
