"""A result as a zip archive of one JSON document and NumPy .npy files.

docs/saved-results.md specifies the format. An archive is untrusted: decoding constructs only
built-in values, arrays, data frames and the data classes of `hillside.data` and `hillside.results`.

Class and field names are part of the format. To rename one, keep its stored name with the class
attribute `saved_name`, or with `field(metadata={"saved_name": ...})`. A new field needs a default,
and a stored field that its class lacks is ignored.
"""

import dataclasses
import io
import json
import math
import pkgutil
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from hillside import data, results
from hillside.arguments import validate_size
from hillside.errors import InputError
from hillside.messages import quote_value
from hillside.results.stored import StoredTable

ARCHIVE_FORMAT = 1
"""Increment it only if a stored value changes its meaning, and keep a decoder for the old one."""
MAX_EXPANSION_BYTES = 4_000_000_000
_DOCUMENT_NAME, _FORMAT_NAME, _TAG = "result.json", "format.txt", "$type"
_PROVENANCE_FIELDS = ("options", "schema")
"""These record the caller's arguments, which can be of any type. Others are saved by type name."""
_NULLABLE_DTYPE = re.compile(r"str|string|boolean|(U?Int|Float)\d\d?")


@cache
def list_data_classes() -> dict[str, type]:
    """Return the classes that an archive can contain, by stored name."""
    modules = [
        import_module(f"{package.__name__}.{module.name}")
        for package in (data, results)
        for module in pkgutil.iter_modules(package.__path__)
    ]
    return {
        vars(value).get("saved_name", value.__name__): value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type)
        and value.__module__ == module.__name__
        and (dataclasses.is_dataclass(value) or hasattr(value, "_fields"))
    }


@cache
def get_stored_names(data_class: Any) -> dict[str, str]:
    """Map each constructor argument of a data class or named tuple to its stored name."""
    if not dataclasses.is_dataclass(data_class):
        return {name: name for name in data_class._fields}
    fields = (field for field in dataclasses.fields(data_class) if field.init)
    return {field.name: field.metadata.get("saved_name", field.name) for field in fields}


def build_archive(result: Any) -> bytes:
    """Serialize the data class instance `result`. Raise `TypeError` for an unsupported field."""
    encoder, buffer = _Encoder(), io.BytesIO()
    document = json.dumps(encoder.encode_fields(result), allow_nan=False, separators=(",", ":"))
    with zipfile.ZipFile(buffer, "w") as archive:
        # `ZipInfo` has a constant timestamp, so equal results give equal archives.
        archive.writestr(zipfile.ZipInfo(_FORMAT_NAME), str(ARCHIVE_FORMAT))
        archive.writestr(zipfile.ZipInfo(_DOCUMENT_NAME), document, zipfile.ZIP_DEFLATED, 1)
        for name, arrays in encoder.arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            if arrays[0].dtype.kind != "f":  # Draws barely compress.
                member.compress_type, member.compress_level = zipfile.ZIP_DEFLATED, 1
            with archive.open(member, "w", force_zip64=True) as file:
                np.save(file, np.concatenate(arrays), allow_pickle=False)
    return buffer.getvalue()


def read_archive[T](path: Path, result_class: type[T]) -> T:
    """Return the instance of `result_class` that `build_archive` serialized to `path`."""
    if not path.is_file():
        raise InputError(f"{path} is missing. It holds the saved result; restore it or rerun.")
    try:
        with zipfile.ZipFile(path) as archive:
            expansion = sum(member.file_size for member in archive.filelist) - path.stat().st_size
            validate_size(str(path), expansion, MAX_EXPANSION_BYTES, "unpacked bytes")
            if (archive_format := int(archive.read(_FORMAT_NAME))) != ARCHIVE_FORMAT:
                raise InputError(
                    f"{path} has format {archive_format}, and this release reads format "
                    f"{ARCHIVE_FORMAT}. Upgrade hillside."
                )
            decoder = _Decoder(archive)
            fields = json.loads(archive.read(_DOCUMENT_NAME), object_hook=decoder.decode_node)
        return _construct_instance(result_class, fields)
    except InputError:
        raise
    except (
        *(OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError, ArithmeticError),
        *(ValueError, TypeError, LookupError, AttributeError),
    ) as error:
        raise InputError(
            f"{path} is damaged, or is from a later release of hillside "
            f"({type(error).__name__}: {quote_value(error)})."
        ) from error


def _construct_instance[T](data_class: type[T], fields: Mapping[str, Any]) -> T:
    names = get_stored_names(data_class).items()  # type: ignore[arg-type]
    return data_class(**{name: fields[stored] for name, stored in names if stored in fields})


class _Encoder:
    """Converts values to JSON nodes. Arrays are concatenated by dtype, to keep members few."""

    def __init__(self) -> None:
        self.arrays: dict[str, list[np.ndarray]] = defaultdict(list)
        self._offsets: dict[str, int] = defaultdict(int)
        self._class_names = {value: name for name, value in list_data_classes().items()}
        self._shared: dict[int, tuple[int, object]] = {}
        """By `id`: the node number, and the value, which must stay alive to keep `id` unique."""

    def encode_fields(self, instance: Any) -> dict[str, Any]:
        fields = {}
        for name, stored_name in get_stored_names(type(instance)).items():  # type: ignore[arg-type]
            try:
                value = getattr(instance, name)
                fields[stored_name] = self._encode_value(value, name in _PROVENANCE_FIELDS)
            except TypeError as error:
                error.add_note(f"In the field {type(instance).__name__}.{name}")
                raise
        return fields

    def _encode_value(self, value: Any, is_provenance: bool = False) -> Any:
        def encode_items(items: Any) -> list[Any]:
            return [self._encode_value(item, is_provenance) for item in items]

        if type(value) in self._class_names or isinstance(value, np.ndarray | pd.DataFrame):
            return self._encode_shared(value)
        match value:
            case float() if not math.isfinite(value):
                return {_TAG: "float", "value": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case np.number() | np.bool_():
                return self._encode_value(value.item())
            case list():
                return encode_items(value)
            case tuple() | set() | frozenset() if not hasattr(value, "_fields"):
                items = value if isinstance(value, tuple) else sorted(value, key=repr)
                return {_TAG: type(value).__name__, "items": encode_items(items)}
            case Mapping() if all(isinstance(key, str) and key != _TAG for key in value):
                return dict(zip(value, encode_items(value.values()), strict=True))
            case Mapping():
                return {_TAG: "dict", "items": encode_items(map(list, value.items()))}
            case PurePath():
                return {_TAG: "path", "value": str(value)}
            case pd.Series():
                frame, name = value.to_frame(0), self._encode_value(value.name)
                return {_TAG: "series", "frame": self._encode_frame(frame), "name": name}
            case _ if is_provenance:
                return f"<{type(value).__name__}>"
            case _ if callable(value):
                return self._encode_shared(StoredTable(value()))
        raise TypeError(
            f"Cannot save a value of type {type(value).__name__}. A result's classes must be "
            "defined in hillside.results or hillside.data."
        )

    def _encode_shared(self, value: Any) -> dict[str, Any]:
        """Encode `value` once, and as a reference afterwards, so that its identity is preserved."""
        if id(value) in self._shared:
            return {_TAG: "reference", "target": self._shared[id(value)][0]}
        number = len(self._shared)
        self._shared[id(value)] = number, value
        if isinstance(value, np.ndarray):
            node = self._encode_array(value)
        elif isinstance(value, pd.DataFrame):
            node = self._encode_frame(value)
        else:
            name = self._class_names[type(value)]
            node = {_TAG: "object", "class": name, "fields": self.encode_fields(value)}
        return node | {"id": number}

    def _encode_array(self, array: np.ndarray) -> dict[str, Any]:
        if np.ma.isMaskedArray(array) or array.dtype.kind not in "biufmMOU":
            raise TypeError(f"Cannot save a {type(array).__name__} of dtype {array.dtype}.")
        flat = array.ravel()
        if array.dtype.kind in "OU":
            if pd.api.types.infer_dtype(flat, skipna=False) == "string":
                codes, items = pd.factorize(flat)
            else:  # `factorize` would merge None with NaN, and 1 with True.
                codes, items = np.arange(len(flat)), flat
            node = self._encode_codes(codes.reshape(array.shape), items)
            if array.dtype.kind == "O":
                return {_TAG: "objects", **node}
            return {_TAG: "strings", "length": array.dtype.itemsize // 4, **node}
        name = array.dtype.name
        self.arrays[name].append(flat)
        offset, self._offsets[name] = self._offsets[name], self._offsets[name] + array.size
        return {_TAG: "array", "dtype": name, "offset": offset, "shape": array.shape}

    def _encode_codes(self, codes: np.ndarray, items: Any) -> dict[str, Any]:
        encoded_codes = self._encode_array(codes.astype(np.int32))
        return {"codes": encoded_codes, "items": self._encode_value(items.tolist())}

    def _encode_column(self, column: pd.Series | pd.Index) -> dict[str, Any]:
        dtype = column.dtype
        if isinstance(dtype, np.dtype):
            return self._encode_array(column.to_numpy())
        if isinstance(dtype, pd.CategoricalDtype):
            node = self._encode_codes(pd.Categorical(column).codes, dtype.categories)
            return {_TAG: "categorical", "ordered": dtype.ordered, **node}
        if not _NULLABLE_DTYPE.fullmatch(dtype.name):
            raise TypeError(f"Cannot save the column {column.name!r} of dtype {dtype}.")
        return {_TAG: "nullable", "dtype": dtype.name, **self._encode_codes(*column.factorize())}

    def _encode_index(self, index: pd.Index) -> dict[str, Any]:
        names = self._encode_value(list(index.names))
        if isinstance(index, pd.RangeIndex):
            return {_TAG: "range", "bounds": [index.start, index.stop, index.step], "names": names}
        levels = [self._encode_column(index.get_level_values(n)) for n in range(index.nlevels)]
        return {_TAG: "index", "levels": levels, "names": names}

    def _encode_frame(self, frame: pd.DataFrame) -> dict[str, Any]:
        node = {
            _TAG: "frame",
            "index": self._encode_index(frame.index),
            "header": self._encode_index(frame.columns),
            "columns": [self._encode_column(column) for _, column in frame.items()],
        }
        return node | ({"attrs": self._encode_value(frame.attrs)} if frame.attrs else {})


class _Decoder:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        # Reading a whole member verifies its checksum before NumPy parses its header.
        self._arrays = {
            name.removesuffix(".npy"): np.lib.format.read_array(
                io.BytesIO(archive.read(name)), allow_pickle=False
            )
            for name in archive.namelist()
            if name.endswith(".npy")
        }
        self._shared: dict[int, Any] = {}

    def decode_node(self, node: dict[str, Any]) -> Any:
        """Convert a JSON object whose members are already decoded."""
        if _TAG not in node:
            return node
        value = self._build_value(node)
        if "id" in node:
            self._shared[node["id"]] = value
        return value

    def _build_value(self, node: dict[str, Any]) -> Any:
        match kind := node[_TAG]:
            case "object":
                return _construct_instance(list_data_classes()[node["class"]], node["fields"])
            case "reference":
                return self._shared[node["target"]]
            case "float" | "path":
                return {"float": float, "path": Path}[kind](node["value"])
            case "tuple" | "set" | "frozenset" | "dict":
                types = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
                return types[kind](node["items"])
            case "array":
                values = self._arrays[node["dtype"]][node["offset"] :]
                return values[: math.prod(map(int, node["shape"]))].reshape(node["shape"])
            case "objects":
                return np.fromiter(node["items"], object)[node["codes"]]
            case "strings":
                return np.array(node["items"], (np.str_, node["length"]))[node["codes"]]
            case "categorical":
                return pd.Categorical.from_codes(node["codes"], node["items"], node["ordered"])
            case "nullable" if _NULLABLE_DTYPE.fullmatch(node["dtype"]):
                return pd.array(node["items"], node["dtype"]).take(node["codes"], allow_fill=True)
            case "range":
                return pd.RangeIndex(*node["bounds"]).set_names(node["names"])
            case "index":
                levels = [pd.Index(v, v.dtype, tupleize_cols=False) for v in node["levels"]]
                index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
                return index.set_names(node["names"])
            case "series":
                series = node["frame"][0]
                series.name = node["name"]
                return series
            case "frame":
                return _build_frame(node)
        raise ValueError(f"unknown node type {kind}")


def _build_frame(node: Mapping[str, Any]) -> pd.DataFrame:
    # A `Series` with an explicit dtype stops pandas from inferring `str` for an object array.
    columns = {
        number: pd.Series(values, dtype=object) if values.dtype == object else values
        for number, values in enumerate(node["columns"])
    }
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(node["index"])))
    frame.index, frame.columns, frame.attrs = node["index"], node["header"], node.get("attrs", {})
    return frame
