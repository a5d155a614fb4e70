from durability.support import world_fixture  # noqa: F401
