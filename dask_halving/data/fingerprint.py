"""Digests of data and settings that stay the same from one process, or release, to the next."""

import functools
import hashlib
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dask_halving.data.blocks import Block
from dask_halving.data.dataset import Dataset
from dask_halving.data.rows import PANDAS
from dask_halving.work import MB, Capacity, Job, Work, in_jobs, run_all

WHOLE_BYTES = 512 * MB
SAMPLED_BLOCKS = 5
MAX_DEPTH = 20


def digest(value: Any) -> str:
    return hashlib.sha256(repr(_describe(value, 0)).encode()).hexdigest()[:32]


def _describe(value: Any, depth: int) -> Any:
    """Plain data that says what `value` is, without addresses or the names of private modules."""
    describe = functools.partial(_describe, depth=depth + 1)
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | bytes | int | float) or depth > MAX_DEPTH:
        return value if depth <= MAX_DEPTH else None
    if isinstance(value, Mapping):
        return sorted(((describe(key), describe(item)) for key, item in value.items()), key=repr)
    if isinstance(value, set | frozenset):
        return sorted(map(describe, value), key=repr)
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, (np.ndarray, *PANDAS)) or sp.issparse(value):
        return _describe_array(value)
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords])
    if inspect.isclass(value) or inspect.isroutine(value):
        return _describe_code(value, describe)
    if hasattr(value, "get_params"):
        # Defaults are left out, since a later release of its library may have more of them.
        signature = inspect.signature(type(value).__init__).parameters
        params = {name: describe(item) for name, item in value.get_params(deep=False).items()}
        defaults = {
            name: repr(describe(signature[name].default)) for name in params & signature.keys()
        }
        changed = {name: v for name, v in params.items() if repr(v) != defaults.get(name, "None")}
        return type(value).__name__, sorted(changed.items())
    if isinstance(value, slice | range | np.dtype) or not hasattr(value, "__dict__"):
        return type(value).__name__ if " at 0x" in repr(value) else repr(value)
    return type(value).__name__, sorted(map(describe, vars(value).values()), key=repr)


def _describe_code(code: Any, describe: Any) -> Any:
    """By name. A function of the user's script may change under its name, so by its text too."""
    name = getattr(code, "__qualname__", "")
    if not inspect.isfunction(code) or not (code.__module__ == "__main__" or "<" in name):
        return name
    held = [cell.cell_contents for cell in code.__closure__ or ()]
    plain = [describe(item) for item in held if isinstance(item, str | int | float)]
    with suppress(OSError):
        return name, inspect.getsource(code).strip(), plain
    return name, plain


def _describe_array(values: Any) -> Any:
    if sp.issparse(values):
        values = values.tocsr()
        parts = values.data, values.indices.astype(np.int64), values.indptr.astype(np.int64)
        return values.shape, [_describe_array(part) for part in parts]
    names = [str(name) for name in values.columns] if isinstance(values, pd.DataFrame) else None
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = pd.Series(values.ravel()).astype(str)
    if isinstance(values, PANDAS):
        values = pd.util.hash_pandas_object(values, index=False).to_numpy()
    content = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    return names, values.shape, values.dtype.str, hashlib.sha256(content.data).hexdigest()


def _digest_blocks(blocks: Sequence[Block]) -> list[str]:
    return [digest(vars(block.read())) for block in blocks]


def digest_data(dataset: Dataset, capacity: Capacity) -> Work[str]:
    """Covers all labels and weights. Of a large X in storage, it covers a few blocks."""
    blocks = dataset.blocks
    if not dataset.in_memory and dataset.bytes_of(dataset.n_rows) > WHOLE_BYTES:
        sampled = set(np.linspace(0, len(blocks) - 1, SAMPLED_BLOCKS).astype(int).tolist())
        rest = blocks[0].spans.keys() - {"X"}
        blocks = [b if index in sampled else b.only(rest) for index, b in enumerate(blocks)]
    jobs = (Job("fingerprint", _digest_blocks, (part,)) for part in in_jobs(blocks, capacity))
    return digest([each for part in (yield from run_all(jobs)) for each in part])
