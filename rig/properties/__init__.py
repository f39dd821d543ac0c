"""Hypothesis strategies and properties, and the pytest plugin."""
