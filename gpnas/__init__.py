"""Neural architecture search for DEAP: labelled images in, a Pareto front of trained models out."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpnas.api import EosaStrategy, export, load, report, resume, search, toolbox, train
    from gpnas.errors import UserError
    from gpnas.estimator import ImageClassifier
    from gpnas.registry import mutation, objective, primitive
    from gpnas.types import Footprint, Image, Outcome, Pretrained, Range, Shape, State, Tensor, Vector, Weights

__version__ = "0.2.0"
__all__ = [
    "EosaStrategy", "Footprint", "Image", "ImageClassifier", "Outcome", "Pretrained", "Range", "Shape", "State",
    "Tensor", "UserError", "Vector", "Weights", "export", "load", "mutation", "objective", "primitive", "report",
    "resume", "search", "toolbox", "train",
]  # fmt: skip

# In a checkout, primitives/, seeds/ and configs/ lie beside this package; in a wheel they are inside it.
_root = Path(__file__).parent.parent
if not (Path(__file__).parent / "primitives").is_dir():
    __path__.append(str(_root))


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the subpackage `search` would put it in the place of the function."""
        if name != "search" or not isinstance(value, ModuleType):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package


def __getattr__(name: str) -> Any:
    """Import on first use, so that `gpnas --help` loads nothing heavy."""
    if name in __all__:
        for module in ("errors", "types", "registry", "api", "estimator"):
            if name in (members := vars(import_module(f"gpnas.{module}"))):
                return members[name]
    raise AttributeError(f"module 'gpnas' has no attribute {name!r}")
