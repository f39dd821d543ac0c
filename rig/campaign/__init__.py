"""Playing events on a bench, logging every shot, and computing the figures and verdict from the log."""
