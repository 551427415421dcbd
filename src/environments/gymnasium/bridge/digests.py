"""Hashes that are the same in every process: of a value, and of the source that defines a task."""

import ast
import dis
import enum
import hashlib
import importlib.machinery
import importlib.util
import random
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic, enum.Enum, range)
DATA = (*SCALARS, tuple, list, dict, set, np.ndarray, types.SimpleNamespace)
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)


def digest_of(pieces: Iterable[str | bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(hashlib.sha256(piece.encode(errors="replace") if isinstance(piece, str) else piece).digest())
    return digest.hexdigest()[:16]


def value_digest(value: Any) -> str:
    return digest_of(contents(value, {}))


def contents(value: Any, seen: dict[int, Any]) -> Iterator[str | bytes]:
    """What cannot be read, such as an open connection, counts by its type alone. So does a generator of random numbers."""
    yield type(value).__qualname__
    if isinstance(value, SCALARS):
        yield repr(value)
    elif isinstance(value, (type, types.ModuleType)):
        yield value.__name__
    elif isinstance(value, (set, frozenset)):
        yield from sorted(map(value_digest, value))
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield from (f"{value.dtype}{value.shape}", value.tobytes())
    elif id(value) not in seen and not isinstance(value, GENERATORS):
        seen[id(value)] = value
        with suppress(Exception):
            for part in parts_of(value):
                yield from contents(part, seen)
        yield "end"


def parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, (list, tuple, np.ndarray)):
        return list(value)
    if isinstance(value, types.FunctionType):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, value.__defaults__, value.__kwdefaults__, closure
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    # What pandas and PyTorch would pickle has caches and addresses in it.
    if hasattr(value, "to_numpy"):
        return value.to_numpy(), getattr(value, "axes", None)
    if hasattr(value, "__array__"):
        return [np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)]
    return [list(part) if isinstance(part, Iterator) else part for part in value.__reduce_ex__(4)[1:]]


def source_digest(definitions: Iterable[Any], modules: Iterable[str] = ()) -> str:
    """A hash of the modules that define these classes and functions, of `modules`, and of the user's own modules that any of
    them imports. An installed package that they import counts by its version. The values that they read count too."""
    found: dict[str, str] = {}
    named = {module for module in modules if module}
    for definition in definitions:
        for own in getattr(definition, "__mro__", [definition]):
            name = getattr(own, "__module__", None) or ""
            if values := list(values_read_by(own, set())):
                found[f"what {name}.{getattr(own, '__qualname__', '')} reads"] = value_digest(values)
            if getattr(sys.modules.get(name), "__file__", None):
                named.add(name)
            elif name == "__main__":
                # A notebook has no file.
                body = [part for part in vars(own).values() if callable(part) or isinstance(part, SCALARS)]
                found[f"{own.__qualname__} in a notebook"] = value_digest(body if isinstance(own, type) else own)
    waiting, read = list(named), set()
    while waiting:
        if (name := waiting.pop()) in read or not (path := file_of(name)):
            continue
        read.add(name)
        package = name.partition(".")[0]
        if is_installed(path):
            found[f"{package}'s version"] = found.get(f"{package}'s version") or version_of(package)
            if name in named:
                found[name] = digest_of([path.read_bytes()])
        elif not path.is_relative_to(Path(random.__file__).parent):
            found[name] = digest_of([source := path.read_bytes()])
            waiting += imports_of(source, name if path.stem == "__init__" else name.rpartition(".")[0])
    return digest_of(f"{name} {digest}" for name, digest in sorted(found.items()))


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def values_read_by(definition: Any, seen: set[Any]) -> Iterator[Any]:
    """The data and the functions that a user's class or function reads from outside itself. A script or a notebook may change
    those, and no file would show it."""
    if isinstance(definition, type):
        for member in vars(definition).values():
            if isinstance(function := getattr(member, "__func__", getattr(member, "fget", member)), types.FunctionType):
                yield from values_read_by(function, seen)
        return
    if not isinstance(definition, types.FunctionType) or definition in seen:
        return
    seen.add(definition)
    path = Path(definition.__globals__.get("__file__") or "")
    if is_installed(path) or path.is_relative_to(Path(random.__file__).parent):
        return
    steps = list(instructions_of(definition.__code__))
    # A name that the code itself assigns, such as a counter, is no part of the task's definition.
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    loaded = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} & definition.__globals__.keys()
    values = {name: definition.__globals__[name] for name in loaded}
    for name, cell in zip(definition.__code__.co_freevars, definition.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    for name in sorted(values.keys() - assigned):
        if isinstance(value := values[name], types.FunctionType):
            yield from (value.__code__, *values_read_by(value, seen))
        elif not isinstance(value, type) and (
            isinstance(value, DATA) or is_dataclass(value) or hasattr(value, "to_numpy")
        ):
            yield name, value


def instructions_of(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from instructions_of(inner)


def file_of(name: str) -> Path | None:
    """A module's file, which is found without importing anything."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if not file and (spec := spec_of(name)):
        file = spec.origin
    return Path(file) if file and Path(file).is_file() else None


def spec_of(name: str) -> importlib.machinery.ModuleSpec | None:
    parent = name.rpartition(".")[0]
    with suppress(ImportError, ValueError, KeyError):
        if not parent or name in sys.modules:
            return importlib.util.find_spec(name)
        if (outer := spec_of(parent)) and outer.submodule_search_locations:
            return importlib.machinery.PathFinder.find_spec(name, outer.submodule_search_locations)
    return None


def version_of(package: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        path = file_of(package)
        return digest_of([path.read_bytes()] if path else [])


def imports_of(source: bytes, package: str) -> list[str]:
    """Every name that may be a module which this source imports, with the packages that hold it."""
    names = [package]
    # A compiled module has no source to parse.
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    names += [f"{base}.{alias.name}" for alias in node.names]
    return [name.rsplit(".", depth)[0] for name in names if name for depth in range(name.count(".") + 1)]
