"""Why a file isn't read. Among several files, these are reasons to pass it over."""

from edge_agent.errors import UserError


class NotTraffic(UserError):
    """A file of another kind. It is passed over in a folder."""


class NothingToRead(NotTraffic):
    """An empty file, or another of Zeek's logs. It is passed over in what a shell's wildcard gives, too."""
