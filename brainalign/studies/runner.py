"""Do a list of runs, whatever protocol they come from. Studies and learning curves share this."""

import io
import sys
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, redirect_stdout
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import cloudpickle
import torch

from brainalign.config.plugin_code import code_digests
from brainalign.config.values import as_list
from brainalign.data import BrainData
from brainalign.data.cache import MemoryCache
from brainalign.data.module import content_key
from brainalign.data.preparation import Prepared
from brainalign.evaluation.results import marks
from brainalign.registry import from_recipe, plugins, to_recipe
from brainalign.runs import fitting, option_checks
from brainalign.runs.folder import RunFolder
from brainalign.runs.inputs import Inputs, check_current, checksum_of_starts
from brainalign.runs.options import EARLIER_RUNS
from brainalign.runs.setup import Setup
from brainalign.studies.workers import Task
from brainalign.training.checkpoint import KEY, read_checkpoint
from brainalign.training.history import History

_LINES_OF_LOG = 3

# Has tasks carried out, and yields each one's position as it ends, with a remark if it died. The
# second argument tells whether the task at a position has succeeded.
Executor = Callable[[list[Task], Callable[[int], bool]], Generator[tuple[int, str]]]


@dataclass(frozen=True)
class SharedSetup:
    """What the runs of one configuration share.

    Attributes:
        code: Digests of the user's classes.
        starts: The checkpoints that they start or borrow from.
        classes: Pickled. A worker cannot import a notebook's, or know which a call registered.
    """

    setup: Setup
    code: dict[str, str]
    starts: list[Path]
    classes: bytes

    @classmethod
    def of(cls, setup: Setup) -> Self:
        known = plugins().values()
        sent = [one for one in setup.classes if one in known or one.__module__ == "__main__"]
        code = code_digests(setup.classes)
        return cls(setup, code, fitting.starts_of(setup), cloudpickle.dumps(sent))


@dataclass(frozen=True)
class Job:
    """One run to be done.

    Attributes:
        options: What it changes in the shared configuration, by the options' full dotted names.
        data_recipe: The recipe of its data.
        after: The run that it starts or borrows from.
    """

    shared: SharedSetup
    folder: RunFolder
    options: dict[str, Any]
    data_recipe: dict[str, Any]
    after: RunFolder | None

    @classmethod
    def of(
        cls,
        shared: SharedSetup,
        path: Path,
        data_options: dict[str, Any],
        run_options: dict[str, Any] | None = None,
        data_recipe: dict[str, Any] | None = None,
        after: RunFolder | None = None,
    ) -> Self:
        """Make the job whose `data_options` are laid over `data_recipe`, or the shared data's."""
        options = {"run_dir": str(path), **(run_options or {})}
        options |= {f"data.init_args.{name}": value for name, value in data_options.items()}
        if after and shared.setup.model.borrows:
            options["borrow_from"] = [str(after.path), *as_list(shared.setup.config.borrow_from)]
        elif after:
            options["init_from"] = str(after.path)
        recipe = data_recipe or to_recipe(shared.setup.data)
        recipe = recipe | {"options": recipe["options"] | data_options}
        return cls(shared, RunFolder(path), options, recipe, after)

    @cached_property
    def data_key(self) -> str:
        """A digest that is the same for runs on the same data."""
        return content_key(self.data_recipe)

    def setup(self) -> Setup:
        return self.shared.setup.varied(self.options)


class Runner:
    """Checks that jobs can be done, and has them done. One that fine-tunes waits for its start.

    Args:
        device: Where image features are extracted.
        folder_option: The option that names the jobs' folder, such as --study_dir, for messages.
        used_by_some: Options that only some of the jobs need to have an effect in.

    Attributes:
        most_data_bytes: After `check`, the size of the largest job's data.
    """

    def __init__(
        self,
        jobs: list[Job],
        device: torch.device,
        folder_option: str,
        used_by_some: Collection[str] = (),
    ) -> None:
        self.jobs, self._device, self._folder_option = jobs, device, folder_option
        self._used_by_some = used_by_some
        self.most_data_bytes = 0
        self._inputs: dict[Path, Inputs] = {}

    def check(self, inspect: Callable[[list[Job], BrainData], None] | None = None) -> None:
        """Fill the caches, and refuse runs that are out of date or would leak, before any is made.

        `inspect` is shown each set of prepared data, with the jobs that use it.
        """
        self._check_stored_configs()
        memory = MemoryCache()
        jobs_on: dict[str, list[Job]] = {}
        for job in self.jobs:
            jobs_on.setdefault(job.data_key, []).append(job)
        # In the jobs' order, since a feature's last bits depend on the batch it was computed in.
        for jobs in jobs_on.values():
            try:
                data = from_recipe(jobs[0].data_recipe)
                prepared = data.prepare_from(memory, self._device)
            except Exception as error:
                # A finished run cannot be shown to be current without its data.
                if inspect or any(job.folder.finished for job in jobs):
                    raise
                # The runs on these data will meet it again, and log it. The others can go on.
                print(f"Some data cannot be prepared: {error}", file=sys.stderr)
                continue
            self._check_inputs(data, jobs)
            if inspect:
                inspect(jobs, data)
            self.most_data_bytes = max(self.most_data_bytes, _bytes_of(prepared))
        torch.cuda.empty_cache()

    def run(
        self, jobs: list[Job], execute: Executor, base: Path, tests: bool = True
    ) -> Iterator[str]:
        """Have the jobs done that are not yet, and yield a description of each failure.

        Args:
            base: The folder from which runs are named in messages.
            tests: False stops each run after its validation.
        """
        waiting = [job for job in jobs if not _is_done(job.folder, tests)]
        yield from self._run_together(
            [job for job in waiting if not job.after], execute, base, tests
        )
        # A run that failed has a checkpoint too, but nothing may start from it.
        if later := [job for job in waiting if job.after and job.after.finished]:
            yield from self._run_together(later, execute, base, tests)

    def run_here(self) -> None:
        """Do the jobs in this process, silently. Each checks itself, and a failure is raised."""
        memory = MemoryCache()
        for job in sorted(self.jobs, key=lambda job: job.after is not None):
            with redirect_stdout(io.StringIO()):
                fitting.fit(job.setup(), memory)

    def _run_together(
        self, jobs: list[Job], execute: Executor, base: Path, tests: bool
    ) -> list[str]:
        """Report each run as it ends, and return what went wrong."""
        tasks, failures = [self._task(job, tests) for job in jobs], {}
        with closing(execute(tasks, lambda number: _is_done(jobs[number].folder, tests))) as ends:
            for count, (number, remark) in enumerate(ends, start=1):
                folder = jobs[number].folder
                name = folder.path.relative_to(base).as_posix()
                if _is_done(folder, tests):
                    outcome = _figure_of(folder, tests)
                else:
                    lines = f"failed{remark}. Its log is {folder.log_file}"
                    outcome = "\n    ".join([lines, *folder.log()[-_LINES_OF_LOG:]])
                    failures[number] = f"{name}: {outcome}"
                print(f"[{count}/{len(jobs)}] {name}: {outcome}", file=sys.stderr, flush=True)
        return [failures[number] for number in sorted(failures)]

    def _task(self, job: Job, tests: bool) -> Task:
        shared, inputs = job.shared, self._inputs.get(job.folder.path)
        arguments = shared.setup.as_plain, job.options, shared.classes, inputs, tests
        return Task(arguments, job.data_key)

    def _check_stored_configs(self) -> None:
        """Refuse a changed configuration before any new run could be made with it."""
        # Resolving is slow, and one setup's runs on the same data differ in only three options.
        resolved: dict[tuple[int, str], dict[str, Any]] = {}
        for job in self.jobs:
            if not job.folder.started:
                job.folder.check_usable()
                continue
            if (key := (id(job.shared), job.data_key)) not in resolved:
                resolved[key] = job.setup().resolved_config()
            config = dict(resolved[key])
            for option in job.options.keys() & {"seed_everything", *EARLIER_RUNS}:
                config[option] = job.options[option]
            if config["wandb"]:
                config["wandb"] = config["wandb"] | {"name": job.options["wandb.name"]}
            if not job.folder.has_config(config):
                fitting.check_folder(job.setup(), job.folder, self._folder_option)

    def _check_inputs(self, data: BrainData, jobs: list[Job]) -> None:
        """Note each job's inputs, and refuse those that do not fit these prepared data."""
        if not any(job.folder.started for job in jobs):
            option_checks.check_data(data, excused=self._used_by_some)
        for job in jobs:
            shared, after = job.shared, job.after
            starts = shared.starts
            if after:
                starts = [after.tested_checkpoint, *starts] if after.finished else []
            inputs = Inputs(data.prepared.identities, shared.code, checksum_of_starts(starts))
            check_current(job.folder, inputs, self._folder_option)
            job.folder.note_minutes(data.prepared.training_minutes)
            self._inputs[job.folder.path] = inputs
            for start in () if job.folder.started else shared.starts:
                history_in(start).check_unseen(data, "test", start)


def history_in(checkpoint: Path) -> History:
    """Read what a checkpoint's weights have met, once for each content of the file."""
    return _history_in(checkpoint, checksum_of_starts([checkpoint]))


@lru_cache(maxsize=32)
def _history_in(checkpoint: Path, checksum: str | None) -> History:
    return History.of(read_checkpoint(checkpoint)[KEY])


def _is_done(folder: RunFolder, tests: bool) -> bool:
    return folder.finished if tests else folder.trained


def _figure_of(folder: RunFolder, tests: bool) -> str:
    if tests:
        metrics = folder.metrics()
        return f"top-1 {metrics['top1']:.1%}{marks(metrics)}"
    figures = folder.latest_figures()
    mark = " (simulated)" if figures["simulated"] else ""
    return f"validation top-1 {figures['val_top1']:.1%}{mark}"


def _bytes_of(prepared: Prepared) -> int:
    n_rows, spec = sum(map(len, prepared.stages.values())), prepared.spec
    features = sum(rows.nbytes for rows in prepared.stages["train"].features.values())
    return 4 * n_rows * spec.n_chans * spec.n_times + features
