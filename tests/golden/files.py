"""The golden files that are kept compressed."""

import lzma
from pathlib import Path


def golden(name):
    return lzma.decompress(Path(__file__).with_name(name).read_bytes())
