"""A document as a zip archive: strict JSON in `fqreg.json`, and a `.npy` entry for each array."""

import errno
import io
import json
import math
import os
import zipfile
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from fqreg.documents import Document

_DOCUMENT_NAME = "fqreg.json"
# Several times the largest file that the limits on coefficients and levels of τ allow in practice.
MAX_UNCOMPRESSED_BYTE_COUNT = 2**33


def write_archive(path: str | os.PathLike[str], document: Document) -> None:
    """Write beside the target and rename, so that a failure leaves an existing file and its mode intact."""
    arrays: dict[int, tuple[str, Any]] = {}
    text = json.dumps(_extract_arrays(document, arrays), allow_nan=False)
    target = Path(path).resolve()
    mode = target.stat().st_mode & 0o7777 if target.exists() else None
    if mode is not None and not (mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "The file is read-only", os.fspath(path))
    temporary_path = target.with_name(f".fqreg.{uuid4().hex}")
    try:
        temporary_path.touch(0o666 if mode is None else 0o600, exist_ok=False)
        with temporary_path.open("wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr(_DOCUMENT_NAME, text)
                for name, array in arrays.values():
                    with archive.open(name, "w", force_zip64=array.nbytes > 2**30) as entry:
                        np.save(entry, array.astype(float) if array.dtype.kind == "f" else array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            temporary_path.chmod(mode)
        temporary_path.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)


def read_archive(content: bytes) -> tuple[Any, dict[str, Any]]:
    """Return the JSON document as it is stored, and the arrays by entry name."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNCOMPRESSED_BYTE_COUNT:
            raise ValueError(f"its contents exceed the limit of {MAX_UNCOMPRESSED_BYTE_COUNT} bytes")
        names = [name for name in archive.namelist() if name != _DOCUMENT_NAME]
        arrays = {name: np.load(io.BytesIO(archive.read(name)), allow_pickle=False) for name in names}
        return json.loads(archive.read(_DOCUMENT_NAME)), arrays


def insert_arrays(node: Any, arrays: dict[str, Any]) -> Any:
    """Replace each {"$array": name} by that array."""
    if isinstance(node, dict):
        return (
            arrays[node["$array"]]
            if "$array" in node
            else {key: insert_arrays(item, arrays) for key, item in node.items()}
        )
    return [insert_arrays(item, arrays) for item in node] if isinstance(node, list) else node


def _extract_arrays(node: Any, arrays: dict[int, tuple[str, Any]]) -> Any:
    if isinstance(node, np.generic):
        node = float(node) if node.dtype.kind == "f" else node.item()
    if isinstance(node, float) and not math.isfinite(node):
        return None if math.isnan(node) else _extract_arrays(np.array(node), arrays)
    if isinstance(node, np.ndarray):
        return {"$array": arrays.setdefault(id(node), (f"{len(arrays)}.npy", node))[0]}
    if isinstance(node, dict):
        return {key: _extract_arrays(item, arrays) for key, item in node.items()}
    return [_extract_arrays(item, arrays) for item in node] if isinstance(node, list | tuple) else node
