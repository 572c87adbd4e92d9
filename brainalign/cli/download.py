"""`brainalign download`: fetch and verify a public data set."""

import os
import re
import shlex
import sys
from argparse import ArgumentParser, Namespace
from getpass import getpass

from brainalign._utils.files import absolute, data_home
from brainalign.download import catalogue
from brainalign.download.archives import show_size
from brainalign.download.fetching import Downloads
from brainalign.errors import UserError, suggestion

_PASSWORD_HELP = "The images' password is in password_images.txt at https://osf.io/jum2f/."


def run(command: str, arguments: list[str]) -> None:
    options = _parse(command, arguments)
    dataset, default_root = options.dataset, data_home() / options.dataset
    items = catalogue.items_of(dataset, _subjects(options.subjects, dataset), options.raw)
    downloads = Downloads(absolute(options.root or default_root))
    with downloads.lock:
        missing = downloads.missing([i for i in items if not (i.images and options.no_images)])
        for item in missing:
            unverified = "" if item.sha256 else "  (estimated; no checksum is published)"
            print(f"{show_size(item.size):>9}  {item.target}{unverified}")
        if missing:
            print(f"{show_size(sum(item.size for item in missing)):>9}  in all", flush=True)
        downloads.check_room(missing)
        _accept_terms(dataset, missing, options.accept_terms)
        password = _password() if any(item.locked for item in missing) else None
        for item in missing:
            print(f"Fetching {item.target}", flush=True)
            downloads.fetch(item, password)

    words = ["brainalign", "fit", "--config", "hyfi_meg.yaml" if "meg" in dataset else "hyfi.yaml"]
    words += ["--config", f"{dataset.replace('-', '_')}.yaml"] * (dataset in catalogue.TERMS)
    words += ["--data.raw", "true"] if options.raw else []
    words += ["--data.root", str(downloads.root)] if downloads.root != default_root else []
    print(f"{dataset} is in {downloads.root}. Next:\n  {shlex.join(words)}")


def _parse(command: str, arguments: list[str]) -> Namespace:
    parser = ArgumentParser(f"brainalign {command}", description="Fetch a public data set.")
    parser.add_argument("dataset", metavar="DATASET", help=" or ".join(catalogue.N_SUBJECTS))
    parser.add_argument(
        "--subjects",
        "--data.subjects",
        nargs="+",
        help="'[1, 2]' or all. Default: the first",
    )
    parser.add_argument("--root", "--data.root", help="Default: where `fit` looks.")
    parser.add_argument(
        "--raw", action="store_true", help="Raw THINGS-EEG2, not the papers' input."
    )
    parser.add_argument("--no_images", action="store_true", help="Leave the images out.")
    parser.add_argument(
        "--accept_terms", action="store_true", help="Accept the terms that are shown."
    )
    options = parser.parse_args(arguments)
    if options.dataset not in catalogue.N_SUBJECTS:
        hint = suggestion(options.dataset, catalogue.N_SUBJECTS)
        raise UserError(f"There is no data set {options.dataset}. {hint}")
    return options


def _subjects(words: list[str] | None, dataset: str) -> list[int]:
    if not words:
        return catalogue.usual_subjects(dataset)[:1]
    labels = re.findall(r"[^\s,\[\]]+", " ".join(words).replace("sub-", ""))
    if labels == ["all"]:
        return catalogue.usual_subjects(dataset)
    if not labels or not all(label.isdecimal() for label in labels):
        raise UserError(f"--subjects takes numbers as in '[1, 2]', or all, not {' '.join(words)}.")
    return sorted(set(map(int, labels)))


def _accept_terms(dataset: str, missing: list[catalogue.Item], accepted: bool) -> None:
    images, restricted = any(i.images for i in missing), any(i.restricted for i in missing)
    for terms in filter(
        None, [missing and catalogue.TERMS.get(dataset), images and catalogue.IMAGE_TERMS]
    ):
        print(terms, flush=True)
    accepted |= not (images or restricted)
    if not accepted and sys.stdin.isatty():
        accepted = input("Do you accept these terms? [y/N] ").strip().lower() in ("y", "yes")
    if not accepted:
        raise UserError(
            "The terms were not accepted, and nothing was fetched.\nAccept them with --accept_terms"
            + ("." if restricted else ", or leave the images out with --no_images.")
        )


def _password() -> str:
    password = os.environ.get("THINGS_PASSWORD", "")
    if not password and sys.stdin.isatty():
        password = getpass(f"{_PASSWORD_HELP}\nPassword: ")
    if not password.strip():
        raise UserError(f"{_PASSWORD_HELP}\nGive it at the prompt, or in THINGS_PASSWORD.")
    return password.strip()
