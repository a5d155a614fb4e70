"""Lays distributions out in a folder as an installer would."""


def provider(*names, kind="channels", value="dict"):
    """The source of a plugin module that offers ``value`` under each name."""
    return (
        f"import stepgraph\n@stepgraph.hookimpl\ndef stepgraph_{kind}():\n    return dict.fromkeys({names}, {value})\n"
    )


def install(folder, name, offers, source=""):
    """``offers`` is ``{kind: names}``, or the raw bytes of entry_points.txt. Returns the module's name."""
    module = name.lower().replace("-", "_")
    info = folder / f"{module}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    if isinstance(offers, dict):
        groups = ([f"[stepgraph.{kind}]", *(f"{one} = {module}" for one in names)] for kind, names in offers.items())
        offers = "\n".join(line for group in groups for line in group).encode()
    (info / "entry_points.txt").write_bytes(offers)
    (folder / f"{module}.py").write_text(source)
    return module
