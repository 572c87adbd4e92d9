"""The DataModule that serves every data set's rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor

from brainalign._utils.files import digest
from brainalign._utils.seeds import derived_seed, seeded
from brainalign.augmentations import Augmentation
from brainalign.data.batches import Batch, Batches, augment
from brainalign.data.cache import MemoryCache
from brainalign.data.options import DataOptions, check_at_least_one
from brainalign.data.preparation import Prepared, prepare
from brainalign.data.readers.source import Split
from brainalign.data.signals import Placement, place
from brainalign.data.stages import Identity, StageName
from brainalign.errors import UserError
from brainalign.registry import to_recipe

# These options act on rows that are already prepared.
_SERVING = ("augmentations", "batch_size", "drop_last", "group_by_image", "placement")


class BrainData(DataOptions, LightningDataModule):
    """Responses paired with the features of the images that evoked them.

    Args:
        augmentations: Random changes to the training responses. Those drawn once come first.
        batch_size: Pairs per step.
        drop_last: Skip each epoch's partial batch, unless it is the only one.
        placement: Keep signals on the device or stream them from the cache.
            auto streams when they would fill over half of the free memory, or 4 GiB of the host's.
        group_by_image: Fill each batch with all subjects' responses to the same images.
    """

    def __init__(
        self,
        augmentations: list[Augmentation] | None = None,
        batch_size: int = 1024,
        drop_last: bool = False,
        placement: Placement = "auto",
        group_by_image: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_at_least_one(batch_size=batch_size)
        self.augmentations = augmentations or []
        self.group_by_image = group_by_image
        if not group_by_image and any(step.needs_groups for step in self.augmentations):
            raise UserError("Mixing between subjects needs --data.group_by_image true.")
        self.seed = torch.initial_seed()
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.placement = placement
        # A model that trains in 16 bits says so here, which halves the room that signals take.
        self.training_dtype = torch.float32
        self._prepared: Prepared | None = None

    def prepare(self, device: torch.device | None = None) -> Prepared:
        """Fill the caches, once. Image features are extracted on `device`."""
        if self._prepared is None:
            self._prepared = prepare(self, device or self._device)
        return self._prepared

    def prepare_from(self, memory: MemoryCache, device: torch.device) -> Prepared:
        """Prepare with whatever an earlier run has left in `memory`, and leave the rest there."""

        def afresh() -> Prepared:
            memory.drop("train", "val", "test")
            return prepare(self, device)

        self.memory = memory
        self._prepared = memory.get("prepared", content_key(to_recipe(self)), afresh)
        return self._prepared

    def identity(self, stage: StageName) -> Identity:
        """Digests of a stage's content, which do not depend on where the files are."""
        prepared = self.prepare()
        rows = prepared.stages[stage]
        split: Split = "test" if stage == "test" else "train"
        contents = [
            prepared.responses[subject].digests[split] for subject in dict.fromkeys(rows.subjects)
        ]
        return {
            "responses": digest(contents)[:16],
            "images": digest(rows.images + ([rows.templates.key] if rows.templates else []))[:16],
            "features": rows.features_digest[:16],
        }

    def identities(self) -> dict[StageName, Identity]:
        """That of each stage with rows, together with digests of what it was computed from."""
        prepared, found = self.prepare(), {}
        for name, rows in prepared.stages.items():
            if len(rows):
                origins = [prepared.responses[who].origin for who in dict.fromkeys(rows.subjects)]
                found[name] = self.identity(name) | {"responses_origin": digest(origins)[:16]}
                if origin := prepared.feature_origins.get("test" if name == "test" else "train"):
                    found[name]["features_origin"] = origin[:16]
        return found

    def check_trainable(self) -> None:
        images_per_batch = self.batch_size // self._rows_per_group()
        if min(images_per_batch, len(self.prepare().stages["train"].images)) < 2:
            raise UserError(
                "Contrastive training needs at least two images in a batch. "
                "Check --data.batch_size and the training trials."
            )

    def prepare_data(self) -> None:
        self.prepare()

    def train_dataloader(self) -> Batches:
        self.check_trainable()
        once = [augmentation for augmentation in self.augmentations if augmentation.once]
        with seeded(derived_seed(self.seed, "augmentations"), self._device):
            batches = self._batches("train", partial(augment, augmentations=once) if once else None)
        size = self.batch_size - self.batch_size % self._rows_per_group()
        targets = torch.from_numpy(self.prepare().stages["train"].targets)
        return replace(
            batches,
            batch_size=size,
            groups=targets if self.group_by_image else None,
            # A lone pair has no negatives, and BatchNorm refuses it.
            smallest_batch=size if self.drop_last else 2,
            shuffle=True,
            augmentations=[each for each in self.augmentations if not each.once],
        )

    def val_dataloader(self) -> Batches | list[Batches]:
        return self._batches("val") if self.val_fraction else []

    def test_dataloader(self) -> Batches:
        return self._batches("test")

    def predict_dataloader(self) -> Batches:
        return self._batches("test")

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Batch:
        return batch  # It is made there.

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _rows_per_group(self) -> int:
        targets = self.prepare().stages["train"].targets
        return int(np.bincount(targets).max()) if self.group_by_image else 1

    def _batches(
        self, name: StageName, change: Callable[[Tensor], Tensor] | None = None
    ) -> Batches:
        prepared, device = self.prepare(), self._device
        stage, dtype = (
            prepared.stages[name],
            self.training_dtype if name == "train" else torch.float32,
        )

        def load() -> Batches:
            subjects = [prepared.spec.subject_index(subject) for subject in stage.subjects]
            return Batches(
                place(stage.blocks, device, self.placement, self.cache_dir, change, dtype=dtype),
                torch.tensor(subjects, device=device),
                torch.as_tensor(stage.targets, device=device),
                {
                    role: torch.as_tensor(rows, device=device)
                    for role, rows in stage.features.items()
                },
                self.batch_size,
            )

        # Signals that were changed once belong to this run's seed, and serve no other.
        key = object() if change else (device, self.placement, dtype)
        return replace(self.memory.get(name, key, load), batch_size=self.batch_size)


def content_key(recipe: dict[str, Any]) -> str:
    """The same for the recipes of DataModules that prepare the same rows and features."""
    options = {name: value for name, value in recipe["options"].items() if name not in _SERVING}
    return digest([recipe["plugin"], options, list(options["views"])])
