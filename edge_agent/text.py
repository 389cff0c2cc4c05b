"""Making untrusted text safe to show."""


def printable(text: object, limit: int = 1000) -> str:
    """`text` on one line, with control and direction characters escaped, cut to `limit` characters."""
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text)[: limit + 1])
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."
