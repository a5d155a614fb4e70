"""Sphinx's settings for the manual, which ``tox -e docs`` builds into build/manual."""

import sys
from importlib import metadata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("_site")))

project = "stepgraph"
release = metadata.version("stepgraph")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "markdown_pages", "api_pages"]

myst_heading_anchors = 4
highlight_language = "none"

add_module_names = False
maximum_signature_line_length = 100
toc_object_entries = False  # every page would copy them all to draw its sidebar

html_theme = "furo"
html_title = f"stepgraph {release}"
html_copy_source = False
html_show_copyright = False
html_domain_indices = False
