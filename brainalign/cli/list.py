"""`brainalign list`: presets and plug-ins."""

from argparse import ArgumentParser

from brainalign.cli.plugins import import_plugins
from brainalign.presets import presets
from brainalign.registry import plugins


def run(command: str, arguments: list[str]) -> None:
    parser = ArgumentParser(f"brainalign {command}", description="Show presets and plug-ins.")
    parser.add_argument("--plugins", action="append", default=[], metavar="FILE_OR_MODULE")
    import_plugins(parser.parse_args(arguments).plugins)

    print("presets (--config NAME)")
    for name, path in presets().items():
        _print_row(name, path.read_text(encoding="utf-8").removeprefix("# "))
    for kind in sorted({cls.kind for cls in plugins().values()}):
        print(f"\n{kind}")
        for name, cls in sorted(plugins(kind).items()):
            package = cls.__module__.partition(".")[0]
            origin = "" if package == "brainalign" else f"[{package}] "
            _print_row(name, origin + (cls.__doc__ or "").strip())


def _print_row(name: str, description: str) -> None:
    first_line = description.partition("\n")[0]
    print(f"  {name:<23} {first_line}")
