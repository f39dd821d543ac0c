"""Networks, solver, CTs and acquisition: the events of a study as waveforms."""
