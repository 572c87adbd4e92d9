"""Tell from EEG or MEG which image a person saw.

The public names are imported on first use, so that `brainalign --help` needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from brainalign.alignment import Alignment, Loss, Pairs, Term, ViewTerm
    from brainalign.api import Run, Study, features, fit, open, study, trials
    from brainalign.api.ensembles import Ensemble, ensemble
    from brainalign.augmentations import Augmentation, RandomView, View
    from brainalign.data import DataSet, Fold, Split
    from brainalign.data.readers.arrays import epochs_from_array
    from brainalign.decoding import Decoder, load
    from brainalign.encoders import Encoder
    from brainalign.errors import UserError
    from brainalign.evaluation import Calibration, RetrievalMetrics
    from brainalign.front_layers import FrontLayer
    from brainalign.geometries import Geometry
    from brainalign.linear import ClosedFormMethod, TrainingSet
    from brainalign.mixers import Mixer
    from brainalign.projectors import Projector
    from brainalign.registry import register
    from brainalign.spec import DataSpec
    from brainalign.training.method import load_model
    from brainalign.vision import Backbone

_NAMES_IN = {
    "api": "Run Study features fit open study trials",
    "api.ensembles": "Ensemble ensemble",
    "alignment": "Alignment Loss Pairs Term ViewTerm",
    "augmentations": "Augmentation RandomView View",
    "data": "DataSet Fold Split",
    "data.readers.arrays": "epochs_from_array",
    "decoding": "Decoder load",
    "encoders": "Encoder",
    "errors": "UserError",
    "evaluation": "Calibration RetrievalMetrics",
    "front_layers": "FrontLayer",
    "geometries": "Geometry",
    "linear": "ClosedFormMethod TrainingSet",
    "mixers": "Mixer",
    "projectors": "Projector",
    "registry": "register",
    "spec": "DataSpec",
    "training.method": "load_model",
    "vision": "Backbone",
}
_HOMES = {name: home for home, names in _NAMES_IN.items() for name in names.split()}
# `from brainalign import *` must not hide Python's own `open`.
__all__ = sorted(_HOMES.keys() - {"open"})


def __getattr__(name: str) -> Any:
    if name == "analysis":
        return import_module("brainalign.analysis")
    if name not in _HOMES:
        raise AttributeError(f"module 'brainalign' has no attribute {name!r}")
    return getattr(import_module(f"brainalign.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
