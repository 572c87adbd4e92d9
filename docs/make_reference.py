"""Print the Python reference, from the docstrings."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import docstring_parser

import brainalign
from brainalign import analysis, testing

HOMES = brainalign, analysis, testing
SECTIONS = {
    "Runs and studies": "fit study open trials epochs_from_array features Run Study",
    "Trained models": "load Decoder load_model ensemble Ensemble RetrievalMetrics",
    "Analyses": " ".join(analysis.__all__),
    "Base classes": "register DataSpec Encoder FrontLayer Projector Mixer Geometry Loss Term "
    "ViewTerm Pairs Calibration View RandomView Augmentation Backbone Alignment DataSet "
    "ClosedFormMethod TrainingSet Split Fold",
    "Checks and errors": "check_plugin UserError",
}


def described(thing: Any) -> str:
    doc = docstring_parser.parse(inspect.getdoc(thing) or "")
    arguments = (f"- `{p.arg_name}`: {' '.join(str(p.description).split())}" for p in doc.params)
    parts = doc.short_description, doc.long_description, "\n".join(arguments)
    return "\n\n".join(filter(None, parts))


def call(name: str, function: Any) -> str:
    if isinstance(function, property):
        return f"`{name}`"
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    bare = signature.replace(parameters=parameters, return_annotation=signature.empty)
    return f"`{name}{re.sub(r'self(, )?', '', str(bare), count=1)}`"


def members(cls: type) -> Iterator[str]:
    """Those that it defines itself, or has from a private base, and that say what they do."""
    for base in cls, *(base for base in cls.__bases__ if base.__name__.startswith("_")):
        for name, member in vars(base).items():
            is_code = inspect.isfunction(member) or isinstance(member, property)
            if is_code and not name.startswith("_") and member.__doc__:
                yield f"{call('.' + name, member)}: {described(member)}"


def reference() -> str:
    parts = ["# Python reference", "`make reference` writes this page from the docstrings."]
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        for name in names.split():
            home = next(home for home in HOMES if hasattr(home, name))
            thing = getattr(home, name)
            is_class = inspect.isclass(thing)
            parts += [
                f"### {name}",
                *([] if is_class else [call(f"{home.__name__}.{name}", thing)]),
            ]
            parts += [described(thing), *(members(thing) if is_class else [])]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
