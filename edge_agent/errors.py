"""The one exception that commands show as a line instead of a traceback."""


class UserError(Exception):
    """Something the user can put right. The message is one line: the cause, then the remedy."""
