"""`brainalign prepare`: fill the caches."""

from brainalign.cli import option_checks
from brainalign.cli.lightning import BrainalignCLI
from brainalign.data.summary import summarise
from brainalign.errors import UserError


def run(command: str, arguments: list[str]) -> None:
    cli = BrainalignCLI(command, arguments)
    for option in {"run_dir", "ckpt_path"}.intersection(cli.arguments.options):
        raise UserError(f"--{option}: {command} only fills the caches. Drop it.")
    option_checks.check_views(cli)
    cli.datamodule.prepare(cli.make_lone_trainer([], logger=False).strategy.root_device)
    option_checks.check_data(cli.datamodule)
    print(summarise(cli.datamodule))
