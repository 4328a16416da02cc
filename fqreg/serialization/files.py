"""Write a result in the current format, and read one in any format."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fqreg.serialization.archive import insert_arrays, read_archive, write_archive
from fqreg.serialization.schema import FORMAT_VERSION, SavedResult, decode_result, encode_result
from fqreg.serialization.version1 import migrate_version_1

# Each maps a stored document of that version, and its arrays, to a document of the next version.
MIGRATIONS = {1: migrate_version_1}


def write_result(path: str | os.PathLike[str], result: SavedResult) -> None:
    write_archive(path, encode_result(result))


def read_result(path: str | os.PathLike[str], caller: Mapping[str, Any] | None) -> SavedResult:
    content = Path(path).read_bytes()
    try:
        document, arrays = read_archive(content)
        if (version := document["version"]) <= FORMAT_VERSION:
            while document["version"] < FORMAT_VERSION:
                document = MIGRATIONS[document["version"]](document, arrays)
            return decode_result(insert_arrays(document, arrays), caller)
    except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, TypeError, EOFError, RuntimeError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a file written by fqreg's save(): {error}") from None
    raise ValueError(
        f"{path} has format version {version}, from a newer fqreg; "
        f"this one reads up to version {FORMAT_VERSION}. Upgrade fqreg."
    )
