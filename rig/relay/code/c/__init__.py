"""Relays that are written in C, against targets/c_relay/rig_relay.h."""

from rig.relay.code.c.source import CSource, read_source

__all__ = ["CSource", "read_source"]
