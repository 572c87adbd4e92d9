"""The base class of a user's own data set."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from brainalign.config.plugin_code import code_digests
from brainalign.data.readers.given_epochs import EpochsReader
from brainalign.data.sets.recordings import Recordings
from brainalign.registry import option_parameters, to_recipe
from brainalign.spec import Subject


class DataSet(Recordings):
    """A data set of your own. The split, the whitening and the checks are those of `Recordings`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reader = EpochsReader(self.places, self.reader.reading, self.reader.cleaning, self)

    @abstractmethod
    def find_subjects(self) -> list[Subject]:
        """The subjects under `self.root`, as numbers or labels, without reading their signals."""

    @abstractmethod
    def files(self, subject: Subject) -> Sequence[Path]:
        """Every file that `read` opens. It is called again only after one of them has changed."""

    @abstractmethod
    def read(self, subject: Subject) -> Any:
        """The subject's trials as `mne.Epochs`, with the metadata that a lab's epochs have."""

    def reading_key(self) -> list[Any]:
        # What `read` depends on besides its files: the class's code, and the options that it adds.
        options = to_recipe(self)["options"]
        added = {name: options[name] for name in options.keys() - option_parameters(DataSet)}
        return [self.data_set, code_digests([type(self)]), str(self.root), added]
