"""Export of the simulated example surveys that ship with the package."""

from importlib.resources import files
from os import PathLike
from pathlib import Path

from hillside.errors import InputError
from hillside.reporting.output_directory import write_files


def example(directory: str | PathLike[str] = "examples") -> Path:
    """Write the simulated example surveys to `directory`, where README.txt describes them."""
    directory = Path(directory)
    contents = {file.name: file.read_bytes() for file in (files("hillside") / "examples").iterdir()}
    for name, content in contents.items():
        if (path := directory / name).is_file() and path.read_bytes() != content:
            raise InputError(f"{path} exists and would be replaced. Choose another directory.")
    write_files(directory, contents)
    return directory
