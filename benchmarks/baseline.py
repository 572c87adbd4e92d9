"""The same work, written as this field's code usually is. The benchmarks time it beside ours.

A per-sample Dataset with 4 workers, float32, the distances for each direction and again for the
accuracy, and predictions copied to the host at each step. It is given pinned memory, workers that
last between epochs and data that are already in memory.
"""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from lightning import LightningModule
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

WIDTH, WORKERS = 1024, 4


class Pairs(Dataset):
    def __init__(self, n_rows: int, n_chans: int, n_views: int) -> None:
        self.eeg = torch.randn(n_rows, n_chans, 250)
        self.views = 0.06 * torch.randn(n_views, n_rows, WIDTH)

    def __len__(self) -> int:
        return len(self.eeg)

    def __getitem__(self, row: int) -> dict[str, Tensor]:
        return {"eeg": self.eeg[row]} | {f"view{n}": own[row] for n, own in enumerate(self.views)}


def loader(data: Dataset, batch_size: int, **options: bool) -> DataLoader:
    return DataLoader(
        data,
        batch_size,
        num_workers=WORKERS,
        persistent_workers=True,
        pin_memory=torch.cuda.is_available(),
        multiprocessing_context="fork",
        **options,
    )


class Head(nn.Module):
    def __init__(self, n_inputs: int, dropout: float) -> None:
        super().__init__()
        self.first = nn.Linear(n_inputs, WIDTH)
        self.block = nn.Sequential(nn.GELU(), nn.Linear(WIDTH, WIDTH), nn.Dropout(dropout))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, values: Tensor) -> Tensor:
        hidden = self.first(values.flatten(1))
        return self.norm(hidden + self.block(hidden))


def eeg_project() -> nn.Module:
    return Head(17 * 250, 0.3)


def ts_conv() -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, 63)),
        *(nn.Conv2d(1, 40, (1, 25)), nn.AvgPool2d((1, 51), (1, 5)), nn.BatchNorm2d(40), nn.ELU()),
        *(nn.Conv2d(40, 40, (63, 1)), nn.BatchNorm2d(40), nn.ELU(), nn.Dropout(0.5)),
        *(nn.Conv2d(40, 40, 1), Head(1440, 0.5)),
    )


class Contrastive(LightningModule):
    """Subclasses give the points of a batch, and the logits between two sets of them."""

    points: Callable[[dict[str, Tensor]], tuple[Tensor, Tensor]]
    logits: Callable[[Tensor, Tensor], Tensor]

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        brain, images = self.points(batch)
        labels = torch.arange(len(brain), device=self.device)
        both = self.logits(brain, images), self.logits(images, brain)
        loss = sum(functional.cross_entropy(own, labels) for own in both) / 2
        with torch.no_grad():
            self.predictions.append(self.logits(brain, images).topk(5).indices.cpu().numpy())
        self.log("train_loss", loss, on_epoch=True, batch_size=len(brain))
        return loss

    def on_train_epoch_start(self) -> None:
        self.predictions: list[np.ndarray] = []

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 3e-4, weight_decay=1e-4)


class HyFI(Contrastive):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = eeg_project()
        self.semantic, self.perceptual = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.gate = nn.Linear(WIDTH, 1)
        self.log_k = nn.Parameter(torch.tensor(0.0))
        self.log_scale = nn.Parameter(torch.tensor(-0.5 * math.log(WIDTH)))

    def lift(self, vectors: Tensor) -> Tensor:
        radius = self.log_k.exp().sqrt() * vectors.norm(dim=-1, keepdim=True)
        return vectors * radius.clamp(1e-8, math.asinh(2**15)).sinh() / radius.clamp_min(1e-8)

    def points(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        k, t = self.log_k.exp(), self.gate(batch["view0"]).sigmoid()
        start = self.lift(self.semantic(functional.normalize(batch["view0"])))
        end = self.lift(self.perceptual(batch["view1"]))
        cosh = k * (_time(start, k) * _time(end, k) - (start * end).sum(-1, keepdim=True))
        beta = cosh.clamp_min(1 + 1e-6).acosh()
        images = (((1 - t) * beta).sinh() * start + (t * beta).sinh() * end) / beta.sinh()
        return self.lift(self.log_scale.exp() * self.encoder(batch["eeg"])), images

    def logits(self, x: Tensor, y: Tensor) -> Tensor:
        cosh = 0.07 * (_time(x, 0.07) @ _time(y, 0.07).T - x @ y.T)
        return -100 * cosh.clamp_min(1 + 1e-6).acosh() / 0.07**0.5


def _time(points: Tensor, k: Tensor | float) -> Tensor:
    return (1 / k + points.square().sum(-1, keepdim=True)).sqrt()


class NeuroBridge(Contrastive):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = nn.Sequential(encoder, nn.Linear(WIDTH, 512))
        self.projector = nn.Linear(WIDTH, 512)

    def points(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        return self.encoder(batch["eeg"]), functional.normalize(self.projector(batch["view0"]))

    def logits(self, x: Tensor, y: Tensor) -> Tensor:
        return 2.727 * x @ y.T


class Pictures(Dataset):
    def __init__(self, paths: list[Path], preprocess: Callable[[Image.Image], Tensor]) -> None:
        self.paths, self.preprocess = paths, preprocess

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> Tensor:
        return self.preprocess(Image.open(self.paths[row]))


@torch.no_grad()
def extract_features(paths: list[Path], model_name: str, device: torch.device) -> np.ndarray:
    """open_clip's usual loop: its model and its transform, on batches from a DataLoader."""
    import open_clip

    model, _, preprocess = open_clip.create_model_and_transforms(
        f"{model_name}-quickgelu", "openai", device=device
    )
    batches = loader(Pictures(paths, preprocess), 128)
    return torch.cat([model.eval().encode_image(own.to(device)).cpu() for own in batches]).numpy()
