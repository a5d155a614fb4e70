"""The channel protocol and the superstep loop: no I/O, no threads, no concrete channel."""
