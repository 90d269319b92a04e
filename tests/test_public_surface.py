"""Programs written against a release must keep working, so every public name and argument is pinned.

To add to the surface, add its line to public_surface.txt. No line may ever be changed or removed.
"""

import enum
import importlib
import inspect
from pathlib import Path

import typer

from rosbuf.backends.cuda.driver import Driver
from rosbuf.transport import wire

MODULES = [
    "rosbuf",
    "rosbuf.msg",
    "rosbuf.message_filters",
    "rosbuf.backends",
    "rosbuf.backends.cuda",
    "rosbuf.testing",
]
# Public, though in no `__all__`.
REACHED = ["rosbuf.logger.Logger", "rosbuf.clock.Clock", "rosbuf.msg.ExperimentalTensor"]
NOT_CONSTRUCTED = {"Publisher", "Subscription", "Timer", "Stream", "Link", "Logger", "Clock"}
# Members that rosbuf's own modules call on each other.
INTERNAL = {
    "Backend": {"allocate", "pool", "receive", "writes_finished"},
    "Block": {"free"},
    "SimulatedDriver": set(vars(Driver)),
}
COMMANDS = {"rosbuf": "rosbuf.tools.cli", "rosbuf-depth": "depth.cli"}


def arguments(function):
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty, default=getattr(each.default, "name", each.default))
        for each in signature.parameters.values()
        if each.name not in ("self", "cls") and not each.name.startswith("_")
    ]
    return str(inspect.Signature(bare))


def described(name, value):
    if isinstance(value, type) and issubclass(value, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in value)
    elif isinstance(value, type):
        ours = [base for base in value.__mro__ if base.__module__.startswith("rosbuf")]
        made_by_users = value.__name__ not in NOT_CONSTRUCTED and not value.__name__.endswith("Handle")
        makers = [vars(base)[each] for base in ours for each in ("__init__", "__new__") if each in vars(base)]
        yield name + (arguments(makers[0]) if makers and made_by_users else "")
        members = {each for base in ours for each in [*vars(base), *inspect.get_annotations(base)]}
        members -= INTERNAL.get(value.__name__, set())
        for member in sorted(each for each in members if not each.startswith("_")):
            yield from described(f"{name}.{member}", getattr(value, member, None))
    else:
        yield name + (arguments(value) if callable(value) else "")


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    for path in REACHED:
        module, _, name = path.rpartition(".")
        yield from described(name, getattr(importlib.import_module(module), name))
    for program, module in COMMANDS.items():
        for name, command in sorted(
            typer.main.get_group(importlib.import_module(module).app).commands.items()
        ):
            yield " ".join([program, name, *(flag for each in command.params for flag in each.opts)])
    yield f"wire version {wire.VERSION}"


def test_the_public_surface_is_as_pinned():
    assert list(surface()) == Path(__file__).with_name("public_surface.txt").read_text().splitlines()
