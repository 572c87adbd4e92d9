"""The concepts that are to be kept out of training, for a later test on another data set."""

from brainalign._utils.files import absolute
from brainalign._utils.pickles import read_pickled_dict
from brainalign.data.names import concept_key, concept_of
from brainalign.data.readers.tables import read_table, text_column, tidy_columns
from brainalign.errors import UserError
from brainalign.vision.images import images_under


def concepts_in(given: list[str] | str | None) -> list[str]:
    """A list of names, or a path to THINGS-EEG2's list of images, a table or a folder."""
    if not isinstance(given, str):
        return sorted(set(map(concept_key, given or [])))
    if not (path := absolute(given)).exists():
        raise UserError(f"--data.without_concepts: {path} does not exist. Write names as '[a, b]'.")
    if path.is_dir():
        names = [concept_of(image.parent.name) for image in images_under(path)]
    elif path.suffix == ".npy":
        names = list(map(str, read_pickled_dict(path, ("test_img_concepts",))["test_img_concepts"]))
    else:
        table = tidy_columns(read_table(path, ["concept"]), path, ("concept",))
        names = text_column(table, "concept", path).tolist()
    if not names:
        raise UserError(f"--data.without_concepts: {path} names no concepts.")
    return concepts_in(names)
