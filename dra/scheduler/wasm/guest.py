"""Compiling a file, and checking that it is a guest of the ABI."""

from functools import lru_cache
from pathlib import Path

from wasmtime import FuncType, MemoryType, Module, ValType, WasmtimeError
from wasmtime._bindings import wasmtime_wasm_valtype_equal

from dra.api.errors import InputError
from dra.api.text import printable
from dra.scheduler.wasm.sandbox import engine, linker

_LARGEST_FILE = 128 * 2**20
_STATUS, _WIDE, _NOTHING = ["i32"], ["i64"], list[str]()

# By name: what each returns. None has parameters.
_EXTENSION_POINTS = {
    **dict.fromkeys(("prefilter", "addpod", "removepod", "filter", "prescore"), _STATUS),
    **dict.fromkeys(("normalizescore", "reserve", "prebind", "bind"), _STATUS),
    **dict.fromkeys(("postfilter", "score", "permit"), _WIDE),
    **dict.fromkeys(("unreserve", "postbind"), _NOTHING),
}
_EXPORTS = _EXTENSION_POINTS | dict.fromkeys(("_start", "_initialize", "enqueue"), _NOTHING)


class GuestModule:
    def __init__(self, file: Path) -> None:
        """Raises InputError."""
        try:
            self.module = _compile(_read(file))
            self.exports = _checked_exports(self.module)
            _check_imports(self.module)
        except ValueError as error:
            raise InputError(
                f"{file} cannot be loaded as a WebAssembly plugin: {printable(str(error), 400)}. "
                "docs/wasm.md says what a guest exports and may import."
            ) from error
        self.imports = {each.name for each in self.module.imports}


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    if not data or len(data) > _LARGEST_FILE:
        raise ValueError("it is over 128 MiB" if data else "it is empty")
    return data


@lru_cache(maxsize=8)  # Takes a second, and a file is loaded for each profile and for the check.
def _compile(data: bytes) -> Module:
    try:
        return Module(engine(), data)
    except WasmtimeError as error:
        raise ValueError(f"it is not a valid module ({_one_line(error)})") from error


def _checked_exports(module: Module) -> set[str]:
    types = {each.name: each.type for each in module.exports}
    for name in sorted(types.keys() & _EXPORTS):
        found, results = types[name], _EXPORTS[name]
        if (
            not isinstance(found, FuncType)
            or found.params
            or [_type_name(result) for result in found.results] != results
        ):
            raise ValueError(f"its export {name} must be a function () -> ({', '.join(results)})")
    if not types.keys() & _EXTENSION_POINTS:
        raise ValueError(f"it exports none of {', '.join(_EXTENSION_POINTS)}")
    if not isinstance(types.get("memory"), MemoryType):
        raise ValueError("it does not export its memory as `memory`")
    return types.keys() & _EXPORTS


def _type_name(found: ValType) -> str | None:
    """ValType's own `str` and `==` abort the process on a vector, and on most references."""
    for known in (ValType.i32(), ValType.i64()):
        if wasmtime_wasm_valtype_equal(found.ptr(), known.ptr()):
            return str(known)
    return None


def _check_imports(module: Module) -> None:
    try:
        linker().instantiate_pre(module)
    except WasmtimeError as error:
        raise ValueError(_one_line(error)) from error


def _one_line(error: WasmtimeError) -> str:
    return " ".join(str(error).split())
