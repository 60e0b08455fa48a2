def version() -> None:
    """The real package knows none either."""
