"""Sentences that account for each of a lab's files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from brainalign.data.names import subject_label
from brainalign.data.readers.recordings.finding import Found, stem
from brainalign.data.readers.recordings.trial_files import TrialFile
from brainalign.errors import listing

_MOST_NAMES = 12
# BIDS' tables that say nothing of trials or channels.
_OTHER_TABLES = re.compile(r"(participants|scans|sessions|electrodes|beh|physio)\.tsv$")


def account(found: Found, read: Sequence[TrialFile], root: Path) -> list[str]:
    """What was read of each subject, what was not and why, and how."""
    by_subject, by_reason = defaultdict(list), defaultdict(list)
    for file in read:
        by_subject[subject_label(file.file.subject or 0)].append(file.file.path.name)
    used = {path for file in read for path in file.paths}
    # A table that belongs to a recording which was passed over is accounted for with that.
    passed_over = {(path.parent, stem(path)) for path in found.skipped}
    loose = [
        path
        for path in found.companions
        if path not in used
        and (path.parent, stem(path)) not in passed_over
        and not _OTHER_TABLES.search(path.name)
    ]
    for path, reason in (found.skipped | dict.fromkeys(loose, "no recording uses it")).items():
        by_reason[reason].append(path.relative_to(root).as_posix())
    if found.other_subjects:
        by_reason["other subjects"] = list(map(subject_label, found.other_subjects))
    return [
        *(f"Read for {who}: {listing(names, _MOST_NAMES)}." for who, names in by_subject.items()),
        *(f"Not read ({why}): {listing(names, _MOST_NAMES)}." for why, names in by_reason.items()),
        *(note for file in read for note in file.notes),
    ]
