"""Words about an image as a view of it, through a backbone's text tower."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from brainalign._utils.files import absolute, digest, lock_for
from brainalign._utils.progress import progress_bar
from brainalign.augmentations.view import View
from brainalign.config.effects import Place
from brainalign.errors import UserError
from brainalign.registry import register
from brainalign.vision.backbone import Backbone
from brainalign.vision.feature_cache import FeatureCache

_BLANK = re.compile(r"\{(.*?)\}")
_SENTENCES_AT_ONCE = 256


@register
class Text(View):
    """A sentence for each image, made from its concept's name or its caption.

    Args:
        template: The sentence, with {concept} or {caption} in it. Default: "a photo of {concept}",
            or with a table of captions the caption alone.
        captions: A table with the columns image and caption. Default: the captions.csv with the
            data.
        backbone: Whose text tower reads it. Default: data.backbone.
    """

    def __init__(
        self,
        template: str | None = None,
        captions: Place = None,
        backbone: Backbone | None = None,
    ) -> None:
        self.template = template or ("{caption}" if captions else "a photo of {concept}")
        self.captions, self.backbone = absolute(captions) if captions else None, backbone
        self.blanks = set(_BLANK.findall(self.template))
        if not self.blanks or self.blanks - {"concept", "caption"}:
            raise UserError(
                f"Text: the template {self.template!r} must have {{concept}} or {{caption}} in it, "
                "and nothing else in braces."
            )
        if captions and "caption" not in self.blanks:
            raise UserError("Text: the template has no {caption}, so the captions go unused.")

    @property
    def name(self) -> str:
        words = "_".join(re.findall(r"\w+", self.template.casefold()))
        return (f"{self.backbone.name}_" if self.backbone else "") + f"text_{words}"

    def sentence(self, **words: str) -> str:
        return _BLANK.sub(lambda blank: words[blank[1]], self.template)

    def apply(self, images: Tensor) -> Tensor:
        raise UserError(f"The view {self.name} is text, and has no pixels.")

    def resolved_options(self) -> dict[str, Any]:
        return {"captions": self.captions and str(self.captions)}


def has_text(view: View) -> bool:
    return any(isinstance(part, Text) for part in view.parts())


def picture_parts(view: View) -> list[View]:
    return [part for part in view.parts() if not isinstance(part, Text)]


class TextTower:
    """Embeds sentences, and computes only those that the cache lacks."""

    def __init__(self, backbone: Backbone, cache_dir: Path, device: torch.device) -> None:
        self._backbone, self._device = backbone, device
        self.cache = FeatureCache(cache_dir, [backbone.fingerprint(), "text"])

    @torch.no_grad()
    def features(self, sentences: Sequence[str]) -> np.ndarray:
        """Embed sentences as (sentences, width), from the cache where it has them."""
        key_of = {sentence: digest(sentence) for sentence in sentences}
        with lock_for(self.cache.folder):
            self.cache.refresh()
            # Sentences of like length need the least padding.
            new = sorted(
                (sentence for sentence in key_of if key_of[sentence] not in self.cache), key=len
            )
            starts = range(0, len(new), _SENTENCES_AT_ONCE)
            for start in progress_bar(starts, "Text features", disable=len(starts) < 2):
                some = new[start : start + _SENTENCES_AT_ONCE]
                self.cache.add(
                    [key_of[sentence] for sentence in some], self._embed(some).float().cpu().numpy()
                )
        return self.cache.get([key_of[sentence] for sentence in sentences])

    @cached_property
    def _embed(self) -> Callable[[list[str]], Tensor]:
        return self._backbone.load_text(self._device)
