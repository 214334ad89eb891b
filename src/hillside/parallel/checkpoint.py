"""Task results stored as JSON Lines, so that an interrupted run can resume."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hillside.errors import InputError
from hillside.messages import format_option
from hillside.parallel.tasks import WorkerConfig, run_tasks

CHECKPOINT_FORMAT = 1
_ENTRY_PATTERN = re.compile(rb'^\{"format": \d+, "task": "[^"]*", "answer": ', re.MULTILINE)


def compute_task_key(*contents: Any) -> str:
    """Hash `contents`, the JSON-serialisable values that determine a task's result."""
    text = json.dumps(contents, sort_keys=True, default=lambda number: number.item())
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def encode_floats(numbers: Iterable[float]) -> list[float | None]:
    """Replace NaN and infinity, which JSON lacks, by None."""
    return [float(number) if math.isfinite(number) else None for number in numbers]


class Checkpoint:
    """An append-only result file. Lines of other tasks or formats are preserved and ignored."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
            content = path.read_bytes()
        except OSError as error:
            raise self._build_write_error(error) from error
        if not _is_checkpoint(content):
            raise InputError(
                f"{path} is not a checkpoint of hillside, and would be appended to. Move it, or "
                f"choose another {format_option('out')}."
            )
        self.results = dict(_parse_entries(content))
        self._has_partial_line = bool(content) and not content.endswith(b"\n")

    def append_result(self, key: str, result: Any) -> None:
        entry = {"format": CHECKPOINT_FORMAT, "task": key, "answer": result}
        line = "\n" * self._has_partial_line + json.dumps(entry, allow_nan=False) + "\n"
        try:
            with self.path.open("ab") as file:
                file.write(line.encode())
        except OSError as error:
            raise self._build_write_error(error) from error
        self.results[key], self._has_partial_line = result, False

    def run_pending_tasks[Task](
        self,
        function: Callable[[Task], Any],
        tasks: Mapping[str, Task],
        workers: WorkerConfig,
        description: str,
    ) -> list[Any]:
        """Run the `tasks` whose keys have no stored result. Results must be JSON-serialisable."""
        pending_keys = [key for key in tasks if key not in self.results]
        run_tasks(
            function,
            [tasks[key] for key in pending_keys],
            workers,
            description,
            lambda index, result: self.append_result(pending_keys[index], result),
        )
        return [self.results[key] for key in tasks]

    def _build_write_error(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot write the checkpoint {self.path}: {error.strerror}. "
            f"Set {format_option('out')} to a writable directory."
        )


def _is_checkpoint(content: bytes) -> bool:
    """Return whether `content` has an entry, or nothing but the beginnings of entries."""
    prefix = b'{"format": %d, "task": "' % CHECKPOINT_FORMAT
    return bool(_ENTRY_PATTERN.search(content)) or all(
        prefix.startswith(line[: len(prefix)]) for line in content.splitlines()
    )


def _parse_entries(content: bytes) -> Iterator[tuple[str, Any]]:
    for line in content.splitlines():
        # A truncated line is skipped, so its task runs again.
        with suppress(ValueError, KeyError, TypeError):
            entry = json.loads(line)
            if entry["format"] == CHECKPOINT_FORMAT:
                yield str(entry["task"]), entry["answer"]
