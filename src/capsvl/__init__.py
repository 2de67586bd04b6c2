"""Visual question answering that shows its evidence, learned from photos and text alone.

Importing this package loads no model code, so the metrics and the command line start quickly.
"""

import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from .configuration_capsvl import CapsVLConfig as CapsVLConfig
    from .configuration_captions import CaptionVQAConfig as CaptionVQAConfig
    from .image_processing_capsvl import CapsVLImageProcessor as CapsVLImageProcessor
    from .modeling_capsvl import CapsVLForPreTraining as CapsVLForPreTraining
    from .modeling_capsvl import CapsVLForQuestionAnswering as CapsVLForQuestionAnswering
    from .modeling_capsvl import CapsVLModel as CapsVLModel
    from .modeling_captions import CaptionVQAModel as CaptionVQAModel
    from .processing_capsvl import CapsVLProcessor as CapsVLProcessor

__version__ = "0.2.0"

_PACKAGE = Path(__file__).resolve().parent
STARTER_CHECKPOINT = str(_PACKAGE / "starter")
_METRIC = "capsvl_grounding/capsvl_grounding.py"
# A wheel carries the metric inside the package; a checkout has it at its root, where `evaluate` looks.
METRIC_PATH = str((_PACKAGE / _METRIC if (_PACKAGE / _METRIC).exists() else _PACKAGE.parents[1] / _METRIC).parent)

_MODULE_OF = {
    "CapsVLConfig": "configuration_capsvl",
    "CapsVLModel": "modeling_capsvl",
    "CapsVLForPreTraining": "modeling_capsvl",
    "CapsVLForQuestionAnswering": "modeling_capsvl",
    "CaptionVQAConfig": "configuration_captions",
    "CaptionVQAModel": "modeling_captions",
    "CapsVLImageProcessor": "image_processing_capsvl",
    "CapsVLProcessor": "processing_capsvl",
}
_PARTS = ("base", "layers", "outputs")  # the other modules that the models need, and that import transformers
__all__ = ["METRIC_PATH", "STARTER_CHECKPOINT"]
__all__ += list(_MODULE_OF)


def _load_modules() -> dict[str, Any]:
    return {module: importlib.import_module(f".{module}", __name__) for module in _MODULE_OF.values()}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    importlib.import_module("transformers")  # first, so that `_register` finds no module half loaded
    # All of them, since `_register` loads none if the program began by importing one of our inner modules.
    return getattr(_load_modules()[_MODULE_OF[name]], name)


@wrapt.when_imported("transformers")
def _register(_: object) -> None:
    """Load the modules that register themselves with the Auto classes, once a program uses transformers."""
    if not any(f"{__name__}.{module}" in sys.modules for module in (*_MODULE_OF.values(), *_PARTS)):
        _load_modules()


@wrapt.when_imported("transformers.pipelines")
def _register_pipeline(_: object) -> None:
    importlib.import_module(f"{__name__}.pipeline")
