"""The time-stepped solver, for circuits with capacitance, arcs or controlled sources.

The network stays R-L, so its modes are those of the exact solver. Everything else is the EMF of a branch:
a port (a line end or a capacitor), a nonlinear branch (an arc or a core), or a control (a machine).
"""
