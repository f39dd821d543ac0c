"""Simulated instruments as SCPI servers on loopback, and the wires and relay between them."""
