"""The wire protocol: constants, frames, the serial link and the device interface."""
