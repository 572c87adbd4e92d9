"""`brainalign prepare`: fill the caches."""

from brainalign.cli.lightning import BrainalignCLI
from brainalign.data.summary import summarise


def run(command: str, arguments: list[str]) -> None:
    cli = BrainalignCLI(command, arguments)
    cli.datamodule.prepare(cli.make_lone_trainer([], logger=False).strategy.root_device)
    print(summarise(cli.datamodule))
