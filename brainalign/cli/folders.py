"""The commands that take a run's or a study's folder, and `list`."""

from argparse import ArgumentParser

from tabulate import tabulate

import brainalign
from brainalign.config.files import presets
from brainalign.config.plugin_files import import_plugins
from brainalign.data.module import PLACES
from brainalign.decoding import sharing
from brainalign.errors import UserError
from brainalign.evaluation.results import describe
from brainalign.registry import plugins
from brainalign.runs import scoring
from brainalign.runs.reopening import StoredRun


def evaluate(command: str, words: list[str]) -> None:
    parser = _parser(command, "Score a finished run again.", "RUN_DIR")
    parser.add_argument("--trainer.accelerator", dest="accelerator", default="auto")
    moved = vars(parser.parse_args(words))
    folder, named, accelerator = map(moved.pop, ("folder", "plugins", "accelerator"))
    evaluation = scoring.evaluate(StoredRun(folder, moved), named, accelerator)
    print(describe(evaluation.metrics))
    if not evaluation.is_repeated:
        raise UserError("\n".join(evaluation.remarks))
    for remark in evaluation.remarks:
        print(remark)


def report(command: str, words: list[str]) -> None:
    parser = _parser(command, "Write DIR/report.html, for a run or a study.", "DIR")
    add, flag = parser.add_argument, ("true", "false")
    add("--analyses", nargs="+", metavar="NAME", help="Only these of the slower ones, or none.")
    add("--without", nargs="+", metavar="NAME", help="Leave these out.")
    add("--categories", metavar="FILE", help="A table of each image's or concept's category.")
    add("--distractors", metavar="DIR", help="Also score with these images in the gallery.")
    add("--run", help="For a study: the run to look into, as results.csv names it.")
    add("--wandb", choices=flag, help="Send the figures, if the run used W&B.")
    add("--wandb.images", dest="wandb_images", choices=flag, help="Also those that show stimuli.")
    add("--trainer.accelerator", dest="accelerator", choices=("auto", "cpu"), default="auto")
    options = vars(parser.parse_args(words))
    options |= {
        name: options[name] and options[name] == "true" for name in ("wandb", "wandb_images")
    }
    opened = brainalign.open(options.pop("folder"))
    print(f"Report{' (simulated)' * opened.simulated}: {opened.report(**options)}")


def export(command: str, words: list[str]) -> None:
    parser = ArgumentParser(f"brainalign {command}", description="Write one small file to share.")
    parser.add_argument("run", metavar="RUN_DIR", help="A run's folder, or a checkpoint.")
    parser.add_argument("--output", required=True, metavar="FILE")
    print(f"Exported: {sharing.export(**vars(parser.parse_args(words)))}")


def ensemble(command: str, words: list[str]) -> None:
    parser = ArgumentParser(f"brainalign {command}", description="Score finished runs together.")
    parser.add_argument("runs", nargs="+", metavar="RUN_DIR")
    print(brainalign.ensemble(*parser.parse_args(words).runs))


def show_list(command: str, words: list[str]) -> None:
    parser = ArgumentParser(f"brainalign {command}", description="Show presets and plug-ins.")
    parser.add_argument("--plugins", action="append", default=[], metavar="FILE_OR_MODULE")
    import_plugins(parser.parse_args(words).plugins)
    texts = {name: path.read_text(encoding="utf-8")[2:] for name, path in presets().items()}
    groups = {"presets (--config NAME)": texts}
    for name, cls in sorted(plugins().items(), key=lambda item: (item[1].kind, item[0])):
        origin = f"[{cls.__module__.partition('.')[0]}] ".replace("[brainalign] ", "")
        groups.setdefault(cls.kind, {})[name] = origin + (cls.__doc__ or "").strip()
    for title, texts in groups.items():
        rows = [("", name, text.partition("\n")[0]) for name, text in texts.items()]
        print(title, tabulate(rows, tablefmt="plain"), "", sep="\n")


def _parser(command: str, description: str, folder: str) -> ArgumentParser:
    parser = ArgumentParser(f"brainalign {command}", description=description)
    parser.add_argument("folder", metavar=folder)
    parser.add_argument("--plugins", action="append", default=[], metavar="FILE_OR_MODULE")
    for place in PLACES:
        parser.add_argument(f"--data.{place}", dest=place, help="If it has moved.")
    parser.add_argument("--data.backbone.weights", dest="weights", help="If they have moved.")
    return parser
