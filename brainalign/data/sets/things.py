"""The DataModules of the public data sets on THINGS' images."""

from typing import Annotated, Any

from brainalign.config.effects import Effect
from brainalign.data.module import BrainData
from brainalign.data.names import subject_id
from brainalign.data.readers.things.alljoined import AlljoinedReader
from brainalign.data.readers.things.eeg1 import Eeg1Reader
from brainalign.data.readers.things.eeg2 import Eeg2Reader
from brainalign.data.readers.things.meg import MegReader
from brainalign.data.sets.recordings import Recordings
from brainalign.errors import UserError
from brainalign.registry import register

_AUTHORS_REPETITIONS = (2, 20)


@register
class ThingsEEG2(BrainData):
    """THINGS-EEG2, raw or in any of its preprocessed layouts.

    Args:
        raw: Read the raw recordings, even if there is a preprocessed copy beside them.
        session_repetitions: For raw recordings: how many repetitions of a training image and of
            a test image each session keeps. null keeps them all.
    """

    data_set = "ThingsEEG2"
    folder_name = "things-eeg2"
    usual_seconds_per_trial = 0.2
    reader: Eeg2Reader

    def __init__(
        self,
        raw: Annotated[bool, Effect.CHOOSING_TRIALS] = False,
        session_repetitions: Annotated[
            tuple[int, int] | None, Effect.CHOOSING_TRIALS
        ] = _AUTHORS_REPETITIONS,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if session_repetitions and min(session_repetitions) < 1:
            raise UserError("--data.session_repetitions must keep at least 1 of each.")
        self.reader = Eeg2Reader(self.places, raw, session_repetitions)

    def resolved_options(self) -> dict[str, Any]:
        return super().resolved_options() | {"raw": self.reader.reads_raw}

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        is_changed = tuple(self.reader.session_repetitions or ()) != _AUTHORS_REPETITIONS
        if is_changed and not self.reader.reads_raw:
            unused["data.session_repetitions"] = "it is for raw recordings. Add --data.raw true."
        return unused


@register
class ThingsMEG(BrainData):
    """THINGS-MEG, from OpenNeuro's FIF files or the authors' preprocessed copies."""

    data_set = "ThingsMEG"
    folder_name = "things-meg"
    usual_seconds_per_trial = 1.5

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reader = MegReader(self.places)


@register
class Alljoined(BrainData):
    """Alljoined-1.6M, from its authors' preprocessed files."""

    data_set = "Alljoined"
    folder_name = "alljoined"
    usual_seconds_per_trial = 0.2

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.reader = AlljoinedReader(self.places)


@register
class ThingsEEG1(Recordings):
    """THINGS-EEG1 in BIDS, with the options of a lab's recordings.

    Args:
        robust: As for `Recordings`. It is off, as in the papers.
    """

    data_set = "ThingsEEG1"
    folder_name = "things-eeg1"

    def __init__(self, robust: bool = False, **kwargs: Any) -> None:
        super().__init__(robust=robust, **kwargs)
        reading, choice = self.reader.reading, self.subject_choice
        if reading.columns or reading.onset_unit != "s" or reading.trials_from != "table":
            raise UserError(
                "ThingsEEG1 knows its tables. Drop --data.columns, .onset_unit and .trials_from."
            )
        named = set(map(subject_id, [*(choice.subjects or ()), *(choice.test_subjects or ())]))
        self.reader = Eeg1Reader(self.places, reading, self.reader.cleaning, named)
