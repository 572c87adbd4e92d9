"""The DataModule for a lab's own files."""

from typing import Annotated, Any, Literal

from brainalign.config.effects import Effect
from brainalign.data.module import BrainData
from brainalign.data.preprocessing.treatment import Resampling, check_cleaning
from brainalign.data.readers.recordings.options import Cleaning, Clock, Modality, OnsetUnit, Reading
from brainalign.data.readers.recordings.reader import SIMULATION_MARKER, LabReader
from brainalign.registry import register

_CHOOSES = Effect.CHOOSING_TRIALS
_FINDS = Effect.FINDING_TRIALS | Effect.CHOOSING_TRIALS


@register
class Recordings(BrainData):
    """A lab's own epochs, or continuous recordings with their trials, in BIDS or any folder.

    Args:
        task: The task to read, several to pool, or all. Default: the only one that shows images.
        sessions: The sessions to read. Default: all.
        modality: Which signals to read. Needed if they are in separate files.
        ignore: Files and folders to pass over, as names or patterns such as old/*.
        subject_pattern: A regular expression whose group finds the subject in a name.
        table: A pattern for the tables of trials, beside each recording or under root.
        columns: Which column holds the image, onset, concept, split, category or code. An entry
            may be a template of columns in braces, and split a condition that test rows meet.
        rows: Conditions that a row must meet to be a trial, such as istarget == 0.
        trials_from: Where onsets come from: table, annotations, triggers, or a channel's name.
        codes: The annotations or triggers that are trials, as codes, ranges or patterns.
        trigger_mask: The bits of a trigger line that hold the images' codes, such as 255 for the
            lowest eight. The others, a button's say, are left out.
        shortest_trigger: The seconds that a trigger line's level must last to count.
        onset_unit: The unit of a table's onsets.
        onsets_from: Whether they count from the file's first sample or from the start of the
            acquisition, if the file lacks parts of that. auto goes by the recording's own marks.
        order: The order of the trials in each file. Say unknown for epochs that have been sorted
            or shuffled. The p-value then cannot allow for drift.
        sample_bits: For a Neuroscan file whose header does not tell: 16 or 32.
        compensation: The grade of gradient compensation that CTF recordings are brought to.
        exclude: Channels to leave out. auto takes those whose names or steps show that they are
            not EEG.
        filter: The pass band in Hz, where null leaves a side open. auto is 0.1 to 40 for
            continuous recordings.
        notch: The mains frequency, to take out with its harmonics, or a list of frequencies.
        reference: average, or the channels that become the EEG's reference.
        reject: Drop trials whose peak-to-peak amplitude is greater, in the file's unit, which is
            usually volts. One limit, or one for each type of channel.
        rate: Resample to this many Hz. auto is 250 for continuous recordings that are faster.
        resampling: For continuous recordings. exact keeps a sample at the stimulus, and mne is
            mne.Epochs.resample.
        whiten_by: Whether each session has its own whitening, or each subject one.
        robust: Damp trials that are far larger than the rest, and keep them out of the whitening.
            Whiten a recording apart if its level or scale is unlike the rest of its session.
    """

    folder_name = "recordings"
    reader: LabReader

    def __init__(
        self,
        task: Annotated[list[str | int] | str | int | None, _CHOOSES] = None,
        sessions: Annotated[list[int | str] | None, _CHOOSES] = None,
        modality: Annotated[Modality | None, _CHOOSES] = None,
        ignore: Annotated[list[str] | str | None, _CHOOSES] = None,
        subject_pattern: str | None = None,
        table: Annotated[str | None, _FINDS] = None,
        columns: Annotated[dict[str, str] | None, _FINDS] = None,
        rows: Annotated[list[str] | str | None, _FINDS] = None,
        trials_from: Annotated[str, _FINDS] = "table",
        codes: Annotated[list[int | str] | int | str | None, _FINDS] = None,
        trigger_mask: Annotated[int | None, _FINDS] = None,
        shortest_trigger: Annotated[float | None, _FINDS] = None,
        onset_unit: Annotated[OnsetUnit, _FINDS] = "s",
        onsets_from: Annotated[Clock, _FINDS] = "auto",
        order: Literal["as_shown", "unknown"] = "as_shown",
        sample_bits: Annotated[Literal[16, 32] | None, Effect.FINDING_TRIALS] = None,
        compensation: Literal[0, 1, 2, 3] | None = None,
        exclude: list[str] | str | None = "auto",
        filter: tuple[float | None, float | None] | Literal["auto"] | None = "auto",
        notch: float | list[float] | None = None,
        reference: list[str] | str | None = None,
        reject: float | dict[str, float] | None = None,
        rate: float | Literal["auto"] | None = "auto",
        resampling: Resampling = "exact",
        whiten_by: Literal["session", "subject"] = "session",
        robust: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(rate=None if rate == "auto" else rate, **kwargs)
        check_cleaning(filter, notch, reference, reject)
        self.treatment_options |= {"reference": reference, "reject": reject, "robust": robust}
        self._whiten_by, self.files_tell_order = whiten_by, order == "as_shown"
        split = self.split_options
        reading = Reading(
            task=task,
            sessions=sessions and [*sessions, *split.train_sessions, *split.test_sessions],
            modality=modality,
            ignore=ignore,
            subject_pattern=subject_pattern,
            table=table,
            columns=columns or {},
            rows=rows,
            trials_from=trials_from,
            codes=codes,
            onset_unit=onset_unit,
            onsets_from=onsets_from,
            exclude=exclude,
            trigger_mask=trigger_mask,
            shortest_trigger=shortest_trigger,
            sample_bits=sample_bits,
            compensation=compensation,
            channels=self.treatment_options["channels"],
        )
        band = filter if filter == "auto" or filter is None else (filter[0], filter[1])
        cleaning = Cleaning(band, notch, resampling, rate)
        self.reader = LabReader(self.places, reading, cleaning)

    @property
    def simulated(self) -> bool:
        return (self.root / SIMULATION_MARKER).is_file()

    @property
    def whitens_by_session(self) -> bool:
        return self._whiten_by == "session" and self.treatment_options["whitening"] != "none"

    def resolved_options(self) -> dict[str, Any]:
        """Files of epochs get no filter and keep their rate, whatever `auto` may come to mean."""
        resolved, cleaning = super().resolved_options(), self.reader.cleaning
        if not self.reader.has_continuous(self.chosen_subjects().everyone):
            if cleaning.band == "auto":
                resolved["filter"] = None
            if cleaning.rate == "auto":
                resolved["rate"] = None
        return resolved
