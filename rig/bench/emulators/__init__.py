"""Emulated devices: the microcontroller in unicorn or QEMU, and the simulated gateware."""
