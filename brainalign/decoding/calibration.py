"""The whitening of subjects and sessions that a model was not trained on."""

import json
from pathlib import Path

from brainalign._utils.files import absolute, write_json
from brainalign.data.preprocessing.whitening import Whitening
from brainalign.errors import UserError, reading
from brainalign.spec import Subject

FORMAT_VERSION = 2
FILE_START = b'{\n  "brainalign_calibration"'


class SessionWhitenings:
    """Each new session's whitening, for models whose preprocessing has the digest `key`."""

    def __init__(self, key: str) -> None:
        self._key = key
        self.sessions: dict[Subject, dict[str, Whitening]] = {}

    def save(self, path: str | Path) -> None:
        entries = [
            {"subject": subject, "session": session, "whitening": whitening.as_lists()}
            for subject, sessions in self.sessions.items()
            for session, whitening in sessions.items()
        ]
        if not entries:
            raise UserError("There is no calibration to save: no new subject or session was given.")
        content = {"brainalign_calibration": FORMAT_VERSION, "for": self._key, "sessions": entries}
        write_json(absolute(path), content)

    def load(self, path: str | Path) -> None:
        """Add the whitenings in a file that `save` wrote."""
        with reading(path := absolute(path), "a calibration"):
            content = json.loads(path.read_bytes())
            if content["brainalign_calibration"] > FORMAT_VERSION:
                raise UserError(f"{path} is of a later format. Upgrade brainalign.")
            if content["for"] != self._key:
                raise UserError(
                    f"{path} was made for a model with other preprocessing. Calibrate anew."
                )
            for entry in content["sessions"]:
                whitening = Whitening.from_record(entry["whitening"])
                self.sessions.setdefault(entry["subject"], {})[entry["session"]] = whitening
