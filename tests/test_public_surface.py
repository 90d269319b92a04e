"""Programs written against a release must keep working, so all that it promises is pinned."""

from pathlib import Path

from tests.public_surface import surface


def test_the_public_surface_is_as_pinned():
    pinned, present = (
        set(Path(__file__).with_name("public_surface.txt").read_text().splitlines()),
        set(surface()),
    )
    lost, new = ("\n".join(sorted(lines)) for lines in (pinned - present, present - pinned))
    assert pinned == present, (
        f"promised, but now changed or gone:\n{lost}\n\nnot pinned yet:\n{new}\n\n"
        "A released line may only grow, by an optional argument or a message class. To pin what is new, run\n"
        "python -m tests.public_surface > tests/public_surface.txt"
    )
