"""One run of a graph, written once for both drivers."""
