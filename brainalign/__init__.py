"""Tell from EEG or MEG which image a person saw.

The public names are imported on first use, so that `brainalign --help` needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from brainalign.alignment import Alignment, Loss, load_model
    from brainalign.augmentations import Augmentation, RandomView, View
    from brainalign.decoding import Decoder, load
    from brainalign.encoders import Encoder
    from brainalign.errors import UserError
    from brainalign.evaluation import Calibration
    from brainalign.geometries import Geometry
    from brainalign.mixers import Mixer
    from brainalign.projectors import Projector
    from brainalign.registry import register
    from brainalign.spec import DataSpec
    from brainalign.vision import Backbone

__all__ = [
    "Alignment",
    "Augmentation",
    "Backbone",
    "Calibration",
    "DataSpec",
    "Decoder",
    "Encoder",
    "Geometry",
    "Loss",
    "Mixer",
    "Projector",
    "RandomView",
    "UserError",
    "View",
    "load",
    "load_model",
    "register",
]

_HOMES = {
    "Alignment": "alignment",
    "Augmentation": "augmentations",
    "Backbone": "vision",
    "Calibration": "evaluation",
    "DataSpec": "spec",
    "Decoder": "decoding",
    "Encoder": "encoders",
    "Geometry": "geometries",
    "Loss": "alignment",
    "Mixer": "mixers",
    "Projector": "projectors",
    "RandomView": "augmentations",
    "UserError": "errors",
    "View": "augmentations",
    "load": "decoding",
    "load_model": "alignment",
    "register": "registry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'brainalign' has no attribute {name!r}")
    return getattr(import_module(f"brainalign.{_HOMES[name]}"), name)
