"""nnkiln compiles neural networks ahead of time to C."""

from importlib import import_module
from typing import TYPE_CHECKING

from nnkiln.support.errors import NnkilnError, NnkilnWarning

__version__ = "0.1.0"
__all__ = ["NnkilnError", "NnkilnWarning", "compile", "generate", "interpret", "quantize", "verify"]

if TYPE_CHECKING:
    from nnkiln.api import compile, generate, interpret, quantize, verify
else:

    def __getattr__(name: str) -> object:
        """Import on first use, so that `nnkiln --help` does not wait for NumPy."""
        if name in __all__:
            return getattr(import_module("nnkiln.api"), name)
        if name == "onnx_backend":
            return import_module("nnkiln.onnx_backend")
        raise AttributeError(f"module 'nnkiln' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return [*__all__, "onnx_backend"]
