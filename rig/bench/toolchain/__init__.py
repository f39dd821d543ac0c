"""Building and flashing firmware images and FPGA bitstreams."""
