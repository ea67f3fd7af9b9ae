"""Glorot's uniform weights on the last layer's features, as in the published recipes. It needs training."""

READS_DEEP = False


def start(*_: object) -> None:
    """A new network comes with such a head."""
