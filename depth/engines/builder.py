"""Chooses an engine and builds it."""

from typing import Protocol

from depth.engines.base import Engine
from depth.geometry import LONGEST_NETWORK_SIDE, Size
from depth.weights import DEFAULT_MODEL, load_model


class Log(Protocol):
    def info(self, message: str, /) -> object: ...

    def warning(self, message: str, /) -> object: ...


class EngineBuilder:
    def __init__(
        self,
        *,
        engine: str = "auto",
        model: str = DEFAULT_MODEL,
        onnx_path: str = "",
        precision: str = "fp16",
        gpu_in_use: bool,
        log: Log,
    ) -> None:
        from depth.engines import choose_engine

        self._type = choose_engine(engine, gpu_in_use, log.warning)
        self._model = load_model(model)
        self.model_name = self._model.name
        self.trained = self._model.trained
        self.longest_side: int = getattr(self._model, "longest_side", LONGEST_NETWORK_SIDE)
        self.fixed_size: Size | None = None
        self.engine_name = self._type.name

    def build(self, size: Size) -> Engine:
        return self._type(self._model.tensors, size)
