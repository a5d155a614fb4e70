"""Adds what only the site needs to pages that are plain Markdown, so that they also read on a code host."""

import re

LINK = re.compile(r"\[([^\]]+)\]\(([\w/-]+)\.md\)")
FILE_FENCE = re.compile(r'^( *)```(\w+) title="([^"]+)"$', re.MULTILINE)


def navigation(index):
    """A part of the sidebar for each section of the index, with the pages that its list links to."""
    for section in index.split("\n## ")[1:]:
        caption, _, body = section.partition("\n")
        entries = "".join(f"{title} <{page}>\n" for title, page in LINK.findall(body))
        yield f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def prepare(app, name, source):
    text = FILE_FENCE.sub(r"\1```{code-block} \2\n\1:caption: '`\3`'\n", source[0])
    text = text.replace("](../examples/", "](path:../examples/")  # files to download, even those in Markdown
    if name == "index":
        text += "".join(navigation(text))
    elif name == "api":
        text += "\n```{toctree}\n:glob:\n:titlesonly:\n\napi/stepgraph\napi/stepgraph?*\napi/[!s]*\n```\n"
    elif name == "plugins":
        text += "\n```{toctree}\n:hidden:\n:glob:\n\nplugin-kinds/*\n```\n"
    source[0] = text


def setup(app):
    app.connect("source-read", prepare)
    return {"parallel_read_safe": True}
