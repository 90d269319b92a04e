"""Names from files and the words of other processes must not steer the terminal."""


def printable(line: str) -> str:
    """With control characters, line ends included, escaped as in Python."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
