"""Why a thread stays behind."""


class CannotImport(Exception):
    """The message completes "Thread X was not imported: ...", and says what to do."""


class UnknownTasks(CannotImport):
    """A step has results that belong to none of the tasks that were found in it."""
