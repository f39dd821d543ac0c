"""Conversion of other programs' networks into study files."""
