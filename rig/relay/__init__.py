"""Feature programs, the table format, compilers and reference execution."""
