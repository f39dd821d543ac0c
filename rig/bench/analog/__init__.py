"""Benches with instruments: signal generators, independent trip timing and black-box relays."""
