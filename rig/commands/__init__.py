"""One module for each command: the library call behind it, joining the parts below."""
