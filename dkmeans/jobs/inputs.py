"""All that a job reads, and the key by which the job is known."""

import hashlib
import io
import json
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from fsspec.utils import glob_translate
from numpy.typing import NDArray

from dkmeans import __version__, storage
from dkmeans.engine.context import Listener, Progress
from dkmeans.errors import DataError, OptionError, ResultError, RetryableError
from dkmeans.fit.renumbering import Previous, centers_for
from dkmeans.jobs.work import OutputFolder
from dkmeans.model import Model
from dkmeans.options.declaration import options_of
from dkmeans.options.fitting import INITS, Settings
from dkmeans.options.job import Job
from dkmeans.options.reading import InputOptions, ReadOptions, names_file
from dkmeans.readers import finding
from dkmeans.readers.opening import open_with
from dkmeans.readers.source import Source
from dkmeans.results.models import load_model
from dkmeans.results.publication import ResultFolder
from dkmeans.storage.folders import open_folder
from dkmeans.storage.result_names import MODEL, PARTS, SUMMARY, WORK

_OWN_RESULT = "the result that this job replaces"  # Stands for it in the key.
_ALWAYS_IN_KEY = ("feature_names", "ids", "converged", "cosine")
"""A model's other fields count only where they are set, so that adding one changes no old result's key."""


class InputChangedError(RetryableError):
    """The input was written to while the job read it."""


class Inputs:
    """A job's data, and the models or centres that `model`, `init` and `previous` name."""

    def __init__(self, job: Job, listener: Listener) -> None:
        self._job, self._listener, self.note = job, listener, listener.note
        self._settings = {name: getattr(job, name) for name in options_of(Settings) if name != "init"}
        Settings(**self._settings)  # Refuses bad options before anything is touched.
        self._output = open_folder(storage.resolve_output(job.output)).location
        self.data = [
            job.input,
            *(value for value in (job.weights, job.feature_weights, job.truth) if value and _is_stored(value)),
        ]
        named = {"init": "" if job.init in INITS else str(job.init), "previous": job.previous}
        self._followed = [name for name, at in named.items() if at and open_folder(at).location == self._output]
        elsewhere = {
            name: at for name, at in (named | {"model": job.model}).items() if at and name not in self._followed
        }
        self._check_no_overlap([*self.data, *elsewhere.values()])
        self._fingerprint = finding.fingerprint(self.data)
        self._loaded = {name: self._load(name, location) for name, location in elsewhere.items()}
        self._from_output: dict[str, tuple[Any, dict[str, Any]]] = {}
        if job.update and len(self.data) > 1:
            raise OptionError("With --update, --weights and --truth must be columns of the files, not a file apart.")
        if job.nearest:
            self._check_nearest(job.nearest)

    @cached_property
    def key(self) -> str:
        """Equal for jobs that give the same result. The threads, cluster and memory play no part in that."""
        return _digest([__version__, *self._facts])

    @cached_property
    def work_key(self) -> str:
        """Equal for runs that may share a checkpoint. With `--overwrite` it sees a rewrite that kept a file's time."""
        return _digest([self.key, self._inode_times()]) if self._job.overwrite else self.key

    @cached_property
    def labelling_key(self) -> str:
        """Equal for predictions that give a file of the same name and content the same labels."""
        job = self._job
        options = job.given("model") | {"report": None}, job.given("reading")
        return _digest([__version__, self.model, *options, storage.resolve(job.input)])

    def is_job_of(self, summary: dict[str, Any] | None) -> bool:
        """Whether the result is this job's, be it from an earlier version of dkmeans."""
        return summary is not None and summary.get("job") == _digest([summary.get("dkmeans_version"), *self._facts])

    @cached_property
    def _facts(self) -> list[Any]:
        """A job that follows on from its own folder must still be known when it has replaced what it read there."""
        job = self._job
        earlier = dict.fromkeys(self._followed, _OWN_RESULT) | self._loaded
        facts: list[Any] = [job.command, job.given("model") | earlier, job.given("reading"), self._fingerprint]
        facts += (location for location in self.data if storage.is_url(location))  # Its query may choose the data.
        facts += self._inode_times() if self.follows_itself else []  # Its result stands even under --overwrite.
        facts += ["update"] if job.update else []
        if hidden := next(filter(finding.hides_changes, self.data), None):
            self.note(f"{storage.display(hidden)} does not tell when it changes, so every run is a new job.")
            facts.append(uuid.uuid4().hex)
        return facts

    def _inode_times(self) -> list[int]:
        """When each local file was last changed in any way, which unlike its own time no program can put back."""
        local = (file.location for at in self.data if not storage.is_url(at) for file in finding.files_read(at))
        return [Path(file).stat().st_ctime_ns for file in local]

    @property
    def follows_itself(self) -> bool:
        return bool(self._followed)

    def follow(self, result: ResultFolder) -> None:
        """Read what the job wants from its own result folder, which on the first night is empty."""
        for name in self._followed:
            if summary := result.summary():
                self._from_output[name] = load_model(getattr(self._job, name)), summary
            else:
                self.note(f"{result.name} holds no result yet, so --{name} has nothing to follow.")

    def open(
        self,
        scratch: str,
        files: finding.InputFiles | None = None,
        ids: Sequence[str] | None = None,
        learned: Mapping[str, Any] | None = None,
    ) -> Source:
        """The input, or some of its `files`. Earlier ones may have settled the `ids`, and what else was `learned`."""
        job = self._job
        self._listener.observe(Progress("open"))
        reading = {name: getattr(job, name) for name in options_of(InputOptions)}
        reading |= {} if ids is None else {"id": tuple(ids)}
        like = self.model and replace(self.model, reading={**self.model.reading, **(learned or {})})
        source = open_with(files or job.input, ReadOptions(like=like, scratch=scratch, **reading))
        size = f"{source.name}: {source.rows:,} rows, {source.features:,} feature{'s' * (source.features != 1)}."
        for note in (size, *source.notes):
            self.note(note)
        return source

    @property
    def model(self) -> Model | None:
        return self._loaded["model"][0] if "model" in self._loaded else None

    def settings(self, source: Source) -> Settings:
        named = self._job.init if self._job.init in INITS else "auto"
        start, _ = (self._loaded | self._from_output).get("init", (named, {}))
        if isinstance(start, Model):
            start = replace(start, centers=centers_for(source, start, "--init"), feature_names=source.feature_names)
        return Settings(init=start, **self._settings)

    def previous(self, source: Source) -> Previous | None:
        if earlier := (self._loaded | self._from_output).get("previous"):
            return Previous.of(earlier[0], earlier[1].get("next_cluster_id", 0), source)
        return None

    def check_unchanged(self) -> None:
        if finding.fingerprint(self.data) != self._fingerprint:
            name = storage.display(self._job.input)
            raise InputChangedError(f"{name} changed during the run; run again when nothing is writing to it.")

    def _check_nearest(self, count: int) -> None:
        if self.model:
            most = len(self.model.centers)
        elif isinstance(self._job.k, tuple):
            most = max(self._job.k)
        else:
            from dkmeans.scoring.sweep import AUTO_KS  # Slow to import.

            most = max(AUTO_KS)
        if count > most:
            k = "the largest K" if self._job.sweeps else "K"
            raise OptionError(f"--nearest {count} is more than {k}, which is {most:,}.")

    def _check_no_overlap(self, read: list[str]) -> None:
        """Nothing that the job reads may lie within, around or (as a glob) across what it writes."""
        written = [f"{self._output}/{name}" for name in (SUMMARY, *PARTS, WORK)]
        for location in read:
            place, name = open_folder(location).location, storage.display(location)
            try:
                covers = re.compile(f"{re.escape(place)}$|{glob_translate(place)}").match
            except ValueError as error:
                raise OptionError(f"{name} is not a valid glob: {storage.reason(error)}.") from None
            if any(each in _with_parents(place) or any(map(covers, _with_parents(each))) for each in written):
                raise ResultError(f"The result would overlap {name}, which this job reads; use another folder.")

    def _load(self, name: str, location: str) -> tuple[Any, dict[str, Any]]:
        """A model or an array of centres, and the summary beside it."""
        if name == "init" and location.endswith(".npy"):
            return _load_centres(location), {}
        result = ResultFolder(location)
        if name == "init" and not result.folder.children():
            raise OptionError(f"--init takes {', '.join(INITS)}, a .npy file or a model, and {result.name} is none.")
        home = OutputFolder(result.folder.location.removesuffix(f"/{MODEL}"))
        if home.is_moving():
            with home.locked(self._job.lease, self.note):
                pass  # Taking the lock finishes the move.
        try:
            summary = result.summary()
        except ResultError as error:  # Here the folder is an input.
            raise DataError(str(error)) from None
        model = load_model(location)
        if result.summary() != summary:
            raise RetryableError(f"{result.name} was replaced while it was being read.")
        return model, {"next_cluster_id": summary.get("next_cluster_id", 0)} if summary else {}


def _is_stored(value: str) -> bool:
    return names_file(value) or any(Path(value, name).is_file() for name in ("", "zarr.json", ".zarray"))


def _with_parents(location: str) -> list[str]:
    """The location, and every folder that holds it."""
    return list(accumulate(location.split("/"), "{}/{}".format))


def _load_centres(location: str) -> NDArray[Any]:
    filesystem, path = storage.filesystem(location)
    try:
        return np.asarray(np.load(io.BytesIO(filesystem.cat_file(path)), allow_pickle=False))
    except (FileNotFoundError, ValueError, EOFError) as error:
        raise OptionError(f"Cannot read centres from {storage.display(location)}: {error}") from error


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=_digestible).encode()).hexdigest()[:32]


def _digestible(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, np.generic):
        return value.item()
    unset = {name for name, field in vars(value).items() if field is None or field is False}
    return {name: field for name, field in vars(value).items() if name not in unset or name in _ALWAYS_IN_KEY}
