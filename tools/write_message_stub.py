"""Writes the stub through which editors and type checkers see the standard message classes.

Run it after changing rosbags' version: python tools/write_message_stub.py
"""

from collections.abc import Iterator
from pathlib import Path

import rosbuf.msg
from rosbuf.msg._message import Field, Message

STUB = Path(__file__).parent.parent / "rosbuf" / "msg" / "_standard.pyi"
PREAMBLE = """\
# Written by tools/write_message_stub.py. At run time these classes are built on first use.
# fmt: off
from array import array
from typing import Any, ClassVar, Generic, TypeVar

from numpy.typing import NDArray
from typing_extensions import dataclass_transform

from rosbuf.buffer import Buffer
from rosbuf.msg._message import Message
from rosbuf.msg._tensor import TensorMessage

_T = TypeVar("_T")

class _Converted(Generic[_T]):
    def __get__(self, message: object, owner: object) -> _T: ...
    def __set__(self, message: object, value: Any) -> None: ...

@dataclass_transform(kw_only_default=True)
class _Standard(Message): ...

class ExperimentalTensor(TensorMessage): ...
"""
SCALARS = {"bool": "bool", "string": "str", "float32": "float", "float64": "float"}


def annotation(field: Field) -> str:
    item = field.element.__name__ if isinstance(field.element, type) else SCALARS.get(field.element, "int")
    if not field.container:
        return item
    if field.is_buffer:
        return "_Converted[Buffer]"
    if not field.typecode:
        return f"_Converted[list[{item}]]"
    return "_Converted[NDArray[Any]]" if field.container == "array" else f"_Converted[array[{item}]]"


def class_lines(kind: type[Message]) -> Iterator[str]:
    yield f"\nclass {kind.__name__}(_Standard):"
    for name, value in vars(kind).items():
        if name[0].isupper():
            yield f"    {name}: ClassVar[{type(value).__name__}]"
    for name, field in kind._fields.items():
        yield f"    {name}: {annotation(field)} = ..."


def stub() -> str:
    names = [name for name in dir(rosbuf.msg) if name[0].isupper() and name != "ExperimentalTensor"]
    return PREAMBLE + "".join(
        f"{line}\n" for name in names for line in class_lines(getattr(rosbuf.msg, name))
    )


if __name__ == "__main__":
    STUB.write_text(stub())
