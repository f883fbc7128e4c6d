"""Digests of data and settings that stay the same from one process, or release, to the next."""

import ast
import functools
import hashlib
import inspect
import logging
import textwrap
from collections.abc import Callable, Mapping, Sequence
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
PLAIN = str, bytes, int, float, type(None)
CAPTURED = *PLAIN, np.generic, np.ndarray, tuple, frozenset
"""What counts of a closure. A list or a dict in one is as likely to be a log of the calls."""

Describe = Callable[[Any], Any]


def digest(value: Any) -> str:
    return hashlib.sha256(ascii(_describe(value, ())).encode()).hexdigest()[:32]


def _describe(value: Any, within: tuple[int, ...]) -> Any:
    """Plain data that says what `value` is, without addresses or the names of private modules."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, PLAIN):
        return value
    if id(value) in within or inspect.ismodule(value) or isinstance(value, logging.Logger):
        return type(value).__name__
    describe = functools.partial(_describe, within=(*within, id(value)))
    if isinstance(value, Mapping):
        return sorted(((describe(key), describe(item)) for key, item in value.items()), key=ascii)
    if isinstance(value, set | frozenset):
        return sorted(map(describe, value), key=ascii)
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, (np.ndarray, *PANDAS)) or sp.issparse(value):
        return _describe_array(value)
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords])
    if inspect.isclass(value) or inspect.isroutine(value) or isinstance(value, np.ufunc):
        return _describe_code(value, describe)
    if hasattr(value, "get_params"):
        return _describe_estimator(value, describe)
    if isinstance(value, slice | range | np.dtype) or not hasattr(value, "__dict__"):
        return type(value).__name__ if " at 0x" in repr(value) else repr(value)
    if type(value).__module__.startswith("sklearn.metrics"):
        # A scorer's class and attributes are private, and releases add empty ones.
        return sorted(filter(None, map(describe, vars(value).values())), key=ascii)
    return type(value).__name__, describe(vars(value))


def _describe_estimator(estimator: Any, describe: Describe) -> Any:
    """Defaults are left out, since a later release of its library may have more of them."""
    signature = inspect.signature(type(estimator).__init__).parameters
    params = {name: describe(item) for name, item in estimator.get_params(deep=False).items()}
    defaults = {name: repr(describe(signature[name].default)) for name in params & signature.keys()}
    changed = {name: v for name, v in params.items() if repr(v) != defaults.get(name, "None")}
    return type(estimator).__name__, sorted(changed.items())


def _describe_code(code: Any, describe: Describe) -> Any:
    """By name. A function of the user's script may change under its name, so by its text too."""
    if inspect.ismethod(code):
        return describe([code.__func__, code.__self__])
    name = getattr(code, "__name__", "")
    code = inspect.unwrap(code) if inspect.isfunction(code) else code
    if not inspect.isfunction(code):
        return name
    if code.__module__ not in ("__main__", "__mp_main__") and "<" not in code.__qualname__:
        return name
    held = [*(code.__defaults__ or ()), *(code.__kwdefaults__ or {}).values()]
    for cell in code.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            held.append(cell.cell_contents)
    counted = [item for item in held if isinstance(item, CAPTURED) or inspect.isroutine(item)]
    return name, _text_of(code), describe(counted)


def _text_of(function: Any) -> Any:
    """Without comments, layout, or the rest of the statement that a lambda stands in."""
    code = function.__code__
    with suppress(OSError, SyntaxError):
        if code.co_name != "<lambda>":
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
        nodes = ast.walk(ast.parse("".join(inspect.findsource(function)[0])))
        on_line = [
            n for n in nodes if isinstance(n, ast.Lambda) and n.lineno == code.co_firstlineno
        ]
        # Of several on one line, it is the last that starts before its own instructions.
        spans = [(line, at) for line, _, at, end in code.co_positions() if at or end]
        own = [n for n in on_line if spans and (n.lineno, n.col_offset) < max(spans)]
        if own or on_line:
            return ast.unparse(max(own or on_line, key=lambda node: node.col_offset))
    # Typed at a prompt. This much holds within one version of Python.
    return code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, PLAIN)]


def _describe_array(values: Any) -> Any:
    """By value, since pandas changes how it stores and hashes text and times."""
    if sp.issparse(values):
        values = values.tocsr()
        parts = values.data, values.indices.astype(np.int64), values.indptr.astype(np.int64)
        return values.shape, [_describe_array(part) for part in parts]
    if isinstance(values, pd.DataFrame):
        return [(str(name), _describe_array(column)) for name, column in values.items()]
    if isinstance(values.dtype, pd.CategoricalDtype):
        categorical = pd.Categorical(values)
        return [_describe_array(categorical.categories), _describe_array(categorical.codes)]
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        return str(values.dtype.tz), _describe_array(pd.DatetimeIndex(values).tz_convert(None))
    array = np.asarray(values) if isinstance(values.dtype, np.dtype) else values.to_numpy(object)
    if array.dtype.kind in "OT":
        flat = array.astype(object).ravel()
        return array.shape, digest(np.where(pd.isna(flat), np.array(None), flat).tolist())
    if array.dtype.kind in "mM":
        array = array.astype(f"{array.dtype.kind}8[ns]")
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return array.shape, array.dtype.str, hashlib.sha256(content.data).hexdigest()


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
