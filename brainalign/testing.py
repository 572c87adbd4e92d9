"""The contract that every plug-in must keep, as one check for its author's tests."""

import io
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.testing import assert_close

from brainalign._utils.checksums import files_in
from brainalign._utils.seeds import seeded
from brainalign.alignment import InfoNCE, Pairs
from brainalign.augmentations import Original
from brainalign.augmentations.view import IMAGE_SIZE
from brainalign.data import DataSet
from brainalign.data.splits.base import ROLES, checked_folds
from brainalign.data.trials import COLUMNS, trials_in_file
from brainalign.errors import listing
from brainalign.geometries import Lorentz
from brainalign.registry import Plugin, from_recipe, register, to_recipe
from brainalign.spec import DataSpec
from brainalign.vision import Backbone
from brainalign.vision.text import picture_parts

_BATCH, _DEPTH, _WIDTH = 4, 3, 16
SPEC = DataSpec(
    channels=("O1", "Oz", "O2", "Pz", "POz"),
    times=tuple(sample / 250 for sample in range(250)),
    sfreq=250.0,
    subjects=(1, 2),
    views={"semantic": _WIDTH, "perceptual": _WIDTH},
)


@register
class Pixels(Backbone):
    """An image's mean colours on a grid of 4 x 4, for trials that are to download nothing."""

    def load(self) -> nn.Module:
        return nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten())


def check_plugin(cls: type[Plugin], **options: Any) -> None:
    """Raise AssertionError unless `cls(**options)` keeps the contract of its kind.

    That covers shapes, finite values and gradients, and coming back alike from a checkpoint. A data
    set needs its `root`, and is read in a cache of its own.
    """
    sizes = {
        "encoder": (SPEC,),
        "front": (SPEC,),
        "projector": (_WIDTH,),
        "mixer": (_DEPTH, _WIDTH),
    }
    arguments = sizes.get(cls.kind, ())
    with seeded(0, torch.device("cpu")), TemporaryDirectory() as cache:
        if cls.kind == "data":
            usual = {"views": {"image": Original()}, "backbone": Pixels(), "cache_dir": cache}
            options = usual | options
        plugin: Any = register(cls)(*arguments, **options)
        if cls.kind == "model":
            plugin.build_for(
                replace(SPEC, views=dict.fromkeys(plugin.training_roles or SPEC.views, _WIDTH))
            )
        rebuilt = from_recipe(_saved_and_loaded(to_recipe(plugin)))
        twin = rebuilt(*arguments) if arguments else rebuilt
        globals()[f"_check_{cls.kind}"](plugin, twin)


def _check_encoder(encoder: Any, twin: Any) -> None:
    # The last is the index of a subject who was not trained on.
    subjects = torch.tensor([0, 1, 0, SPEC.n_subjects])
    signals = torch.randn(_BATCH, SPEC.n_chans, SPEC.n_times)
    _check_rows(encoder, twin, (signals, subjects), [SPEC.embed_dim])


def _check_front(layer: Any, twin: Any) -> None:
    subjects = torch.tensor([0, 1, 0, SPEC.n_subjects])
    signals = torch.randn(_BATCH, SPEC.n_chans, SPEC.n_times)
    _check_rows(layer, twin, (signals, subjects), signals.shape[1:])


def _check_term(term: Any, twin: Any) -> None:
    geometry, labels = Lorentz(), torch.arange(_BATCH)
    features = {role: torch.randn(_BATCH, _WIDTH) for role in term.view_roles}
    for instance in term, twin:
        instance.build(replace(SPEC, views=dict.fromkeys(features, _WIDTH)), _WIDTH, geometry)
        instance.start_epoch(1, _BATCH, torch.zeros(()))

    def through(module: Any, both: Tensor) -> Tensor:
        brain, images = geometry.lift(both)
        return module(
            Pairs(brain, images, features, labels, labels // 2, labels % 2, geometry, InfoNCE())
        )

    _check_module(term, twin, through, torch.randn(2, _BATCH, _WIDTH) / 4, ())


def _check_projector(projector: Any, twin: Any) -> None:
    _check_rows(projector, twin, (torch.randn(_BATCH, _WIDTH),), [projector.out_features])


def _check_mixer(mixer: Any, twin: Any) -> None:
    _check_rows(mixer, twin, (torch.randn(_BATCH, _DEPTH, _WIDTH),), [_WIDTH])


def _check_calibration(calibration: Any, twin: Any) -> None:
    queries, gallery = torch.randn(_BATCH + 1, _WIDTH), torch.randn(_BATCH, _WIDTH)
    _check_values(scores := calibration.score(queries, gallery), (_BATCH + 1, _BATCH))
    turned = twin.score(queries.flip(0), gallery).flip(0)
    assert_close(turned, scores, msg="it depends on the order of the queries, which may tell")


def _check_geometry(geometry: Any, twin: Any) -> None:
    vectors = torch.randn(2, _BATCH, _WIDTH) / 4
    vectors[1, 0], vectors[1, 1] = vectors[0, 0], 0  # Equal points, and the origin.

    def through(module: Any, both: Tensor) -> Tensor:
        x, y = module.lift(both[0]), module.lift(both[1])
        between = module.interpolate(x, y, torch.linspace(0, 1, _BATCH)[:, None])
        return module.affinity(between[1:], x) + module.score(y[1:], x) + module.distance(y[1:], x)

    _check_module(geometry, twin, through, vectors, (_BATCH - 1, _BATCH))
    x, y = geometry.lift(torch.randn(2, _BATCH, _WIDTH) / 4)
    for t, expected in (0.0, x), (1.0, y):
        ends = geometry.interpolate(x, y, torch.full((_BATCH, 1), t))
        assert_close(ends, expected, msg=f"interpolate misses its end at t = {t:g}")
    assert_close(geometry.distance(x, y), geometry.distance(y, x).T, msg="distance is asymmetric")
    nearest = geometry.score(x, x).argmax(1)
    assert torch.equal(nearest, torch.arange(_BATCH)), "a point does not score best with itself"
    if geometry.isotropic:
        rotation = torch.linalg.qr(torch.randn(_WIDTH + 2, _WIDTH)).Q.T
        turned = geometry.score(x @ rotation, y @ rotation)
        assert_close(turned, geometry.score(x, y), rtol=1e-3, atol=1e-3, msg="it is not isotropic")


def _check_loss(loss: Any, twin: Any) -> None:
    _check_module(
        loss, twin, lambda module, values: module(values), torch.randn(_BATCH, _BATCH) / 50, ()
    )
    paired = torch.eye(_BATCH) / 10
    assert loss(paired) < loss(paired.roll(1, 0)), "true pairs on the diagonal do not lower it"


def _check_model(model: Any, twin: Any) -> None:
    spec = model.spec
    gallery = {role: torch.randn(_BATCH + 1, _WIDTH) / 4 for role in spec.views}
    subjects = torch.zeros(_BATCH, dtype=torch.long)
    twin.build_for(spec)
    # Buffers that are yet to be fitted would pass no gradient.
    for buffer in () if model.takes_steps else filter(Tensor.is_floating_point, model.buffers()):
        buffer.normal_()
    _check_rows(
        model,
        twin,
        (torch.randn(_BATCH, spec.n_chans, spec.n_times), subjects),
        [_BATCH + 1],
        gallery,
    )


def _check_view(view: Any, twin: Any) -> None:
    for part, twin_part in zip(picture_parts(view), picture_parts(twin), strict=True):
        images = torch.randint(256, (2, 3, 4, 4), dtype=torch.uint8)
        images = nn.functional.interpolate(images, part.input_size)
        before, viewed = images.clone(), part(images)
        _check_values(viewed, (2, 3, IMAGE_SIZE, IMAGE_SIZE))
        assert torch.equal(images, before), "it changes its input"
        assert torch.equal(twin_part(images[1:]), viewed[1:]), (
            "it depends on the batch or on chance"
        )
        assert part.fingerprint() == twin_part.fingerprint(), "its fingerprint is not repeatable"


def _check_augmentation(augmentation: Any, twin: Any) -> None:
    signals = torch.randn(_BATCH, SPEC.n_chans, SPEC.n_times)
    before, results = signals.clone(), []
    for instance in augmentation, twin:
        with seeded(1, signals.device):
            results.append(instance.apply(signals))
    _check_values(results[0], signals.shape)
    assert torch.equal(signals, before), "it changes its input"
    assert torch.equal(*results), "it draws from something other than torch's generator"


@torch.no_grad()
def _check_backbone(backbone: Any, twin: Any) -> None:
    images = torch.rand(2, 3, IMAGE_SIZE, IMAGE_SIZE)
    features = backbone.load().eval()(images)
    _check_values(features, (2, features.shape[-1]))
    alone = twin.load().eval()(images[1:])
    assert_close(
        alone, features[1:], rtol=1e-3, atol=1e-3, msg="it depends on the batch or on chance"
    )
    assert backbone.fingerprint() == twin.fingerprint(), "its fingerprint is not repeatable"


def _check_data(data: Any, twin: Any) -> None:
    if isinstance(data, DataSet):
        _check_reading(data, data.find_subjects()[0])
    spec = data.prepared.spec
    batch = next(iter(data.test_dataloader()))
    _check_values(batch.signals, (len(batch.targets), spec.n_chans, spec.n_times))
    for role, features in batch.paired_features().items():
        _check_values(features, (len(batch.targets), spec.views[role]))
    assert data.identity("test") == twin.identity("test"), "its recipe gives other data"


def _check_split(split: Any, twin: Any) -> None:
    """Try a split on two subjects, who saw twelve images twice in each of three sessions."""
    images = [f"concept_{number}/image.jpg" for number in range(12)] * 2
    tables = [
        trials_in_file(
            f"sub-0{subject}_ses-0{session}.fif",
            images,
            session=f"ses-0{session}",
            concept=[image.partition("/")[0] for image in images],
            split=["test" if number % 12 < 4 else "train" for number in range(len(images))],
            order=np.arange(len(images)),
        ).assign(subject=subject)
        for subject in (1, 2)
        for session in (1, 2, 3)
    ]
    trials = pd.concat(tables, ignore_index=True)[list(COLUMNS)]
    folds, again = (checked_folds(instance, trials.copy()) for instance in (split, twin))
    assert [fold.name for fold in folds] == [fold.name for fold in again], "its folds vary"
    for fold, other in zip(folds, again, strict=True):
        is_same = all(np.array_equal(fold.in_use(role), other.in_use(role)) for role in ROLES)
        assert is_same, f"fold {fold.name} depends on chance"
        assert fold.train.any() and fold.test.any(), f"fold {fold.name} has an empty side"
        shared = set(trials["concept"][fold.train | fold.validation]) & set(
            trials["concept"][fold.test]
        )
        assert not shared, f"fold {fold.name} trains and tests on {listing(sorted(shared))}"


def _check_reading(data: DataSet, subject: Any) -> None:
    """A file that `files` leaves out could change without its cache being made again."""
    paths: set[Path] = set()
    watching = [True]

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if watching and event == "open" and isinstance(arguments[0], str | Path):
            paths.add(Path(arguments[0]).resolve())

    sys.addaudithook(watch)  # Python has no way to take it out again.
    try:
        first = data.read(subject)
    finally:
        watching.clear()
    named = {file.resolve() for path in data.files(subject) for file in files_in(Path(path))}
    unnamed = {
        path
        for path in paths - named
        if path.is_relative_to(data.root) and path.suffix[:3] != ".py" and path.is_file()
    }
    assert not unnamed, f"files does not name {listing(unnamed)}, which read opens"
    assert hasattr(first, "drop_log"), "what read returns must be mne.Epochs"
    again = data.read(subject).get_data()
    assert np.array_equal(first.get_data(), again, True), "read gives other signals the second time"


def _check_rows(
    module: nn.Module, twin: nn.Module, inputs: tuple[Tensor, ...], row: Sequence[int], *shared: Any
) -> None:
    """Check a module that must treat each row of a batch alone."""
    first, *rest = inputs
    _check_module(module, twin, lambda module, x: module(x, *rest, *shared), first, (_BATCH, *row))
    alone = module(*(values[:1] for values in inputs), *shared)
    together = module(*inputs, *shared)[:1]
    assert_close(alone, together, rtol=1e-4, atol=1e-4, msg="in testing, rows affect each other")


def _check_module(
    module: nn.Module,
    twin: nn.Module,
    call: Callable[[Any, Tensor], Tensor],
    values: Tensor,
    shape: tuple[int, ...],
) -> None:
    leaf = values.clone().requires_grad_()
    output = call(module.train(), leaf)
    _check_values(output, shape)
    output.backward(torch.randn_like(output))
    assert leaf.grad is not None and leaf.grad.any(), "no gradient reaches its input"
    for name, tensor in [("its input", leaf), *module.named_parameters()]:
        finite = tensor.grad is None or tensor.grad.isfinite().all()
        assert finite, f"the gradient of {name} is not finite"
    twin.load_state_dict(_saved_and_loaded(module.state_dict()))
    reloaded, original = call(twin.eval(), values), call(module.eval(), values)
    assert_close(reloaded, original, msg="saved and loaded again, it gives other outputs")


def _check_values(values: Tensor, shape: tuple[int, ...]) -> None:
    assert values.shape == shape, f"its output has the shape {tuple(values.shape)}, not {shape}"
    assert values.isfinite().all(), "its output is not finite"


def _saved_and_loaded(value: Any) -> Any:
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)
