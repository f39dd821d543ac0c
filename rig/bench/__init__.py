"""Benches: the wire protocol, devices, emulators, toolchains, signal sources and trip sensors."""
