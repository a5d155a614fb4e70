"""The plugins that ship with stepgraph. They use only its public API, as any other plugin must."""
