"""What a user must know of a model whose depth looks plausible and is not to be trusted."""

from depth.weights import DEMO_MODEL


def with_caveat(model: str, trained: bool) -> str:
    if model == DEMO_MODEL:
        return f"{model} (its depth is right only for the demo's rendered scenes)"
    return model if trained else f"{model} (untrained: the depth means nothing)"
