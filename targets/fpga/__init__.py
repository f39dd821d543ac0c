"""The relay as gateware, in Amaranth. The package imports this directory by its path."""
