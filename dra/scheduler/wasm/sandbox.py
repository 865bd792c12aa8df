"""Running a guest's code within its limits: no files, network or environment."""

import math
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial
from typing import cast

import wasmtime
from wasmtime import Caller, Engine, Func, FuncType, Linker, Memory, Trap, TrapCode, ValType

from dra.api.text import printable
from dra.scheduler.wasm.call import GuestCall
from dra.scheduler.wasm.errors import GuestError
from dra.scheduler.wasm.host_functions import HOST_FUNCTIONS, HostCallContext
from dra.scheduler.wasm.settings import WasmSettings

_TICK_SECONDS = 0.05
_MOST_TABLES, _MOST_TABLE_ELEMENTS = 8, 2**20
_PAGE = 2**16
# The memory is None while the module is being instantiated.
_running: ContextVar[tuple[GuestCall, Memory | None]] = ContextVar("running")


@cache
def engine() -> Engine:
    """The process has one. A thread ticks its epoch, since a guest blocks the event loop."""
    config = wasmtime.Config()
    config.epoch_interruption = True
    # Waiting on shared memory would escape the time limit.
    config.wasm_threads = False
    made = Engine(config)

    def tick() -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            made.increment_epoch()

    threading.Thread(target=tick, name="wasm-epoch", daemon=True).start()
    return made


@cache
def linker() -> Linker:
    made = Linker(engine())
    made.define_wasi()
    made.allow_shadowing = True
    for (module, name), (function, parameters, results) in HOST_FUNCTIONS.items():
        signature = FuncType(*([ValType.i32() for _ in range(n)] for n in (parameters, results)))
        made.define_func(module, name, signature, partial(_enter, function), access_caller=True)
    return made


def _enter(function: Callable[..., int | None], caller: Caller, *arguments: int) -> int | None:
    call, memory = _running.get()
    access = HostCallContext(call, caller, memory or cast(Memory, caller["memory"]))
    return function(access, *[argument & 0xFFFFFFFF for argument in arguments])


class GuestInstance:
    """A guest with memory of its own. After a GuestError it is broken, and of no further use."""

    def __init__(self, module: wasmtime.Module, settings: WasmSettings, call: GuestCall) -> None:
        """Runs the guest's start-up, with `call`. Raises GuestError."""
        self.broken = False
        self._settings = settings
        self._ticks = math.ceil(settings.call_seconds / _TICK_SECONDS) + 1
        self._memory: Memory | None = None
        self._functions: dict[str, Func] = {}
        store = self._store = wasmtime.Store(engine())
        store.set_limits(settings.memory_bytes, _MOST_TABLE_ELEMENTS, 1, _MOST_TABLES, 1)
        wasi = wasmtime.WasiConfig()
        wasi.argv = [call.host.name, *settings.args]
        store.set_wasi(wasi)

        def start() -> None:
            exports = linker().instantiate(store, module).exports(store)
            self._memory = cast(Memory, exports["memory"])
            self._functions = {name: f for name, f in exports.items() if isinstance(f, Func)}
            for name in ("_initialize", "_start"):
                try:
                    if name in self._functions:
                        self._functions[name](store)
                except wasmtime.ExitTrap as ended:
                    if ended.code:
                        raise

        self._limited(call, start)

    def run(self, export: str, call: GuestCall) -> None:
        """Raises GuestError."""
        call.value = self._limited(call, partial(self._functions[export], self._store)) or 0

    def close(self) -> None:
        """Frees its memory now, since a traceback may refer to the instance for long."""
        self.broken = True
        self._store.close()

    def _limited(self, call: GuestCall, code: Callable[[], int | None]) -> int | None:
        self._store.set_epoch_deadline(self._ticks)
        token = _running.set((call, self._memory))
        self.broken = True
        try:
            value = code()
        except (Trap, wasmtime.WasmtimeError) as error:
            raise GuestError(self._describe(error)) from None
        finally:
            _running.reset(token)
        self.broken = False
        return value

    def _describe(self, error: Exception) -> str:
        if isinstance(error, wasmtime.ExitTrap):
            return f"it exited with code {error.code}"
        if isinstance(error, Trap) and error.trap_code is TrapCode.INTERRUPT:
            return f"it did not return within {self._settings.call_seconds:g} s"
        # The cause comes last, after a backtrace.
        cause = str(error).strip("\0\n ").splitlines()[-1].strip()
        used = self._memory.data_len(self._store) if self._memory else 0
        # Allocators grow the memory by doubling it.
        if 2 * used > max(self._settings.memory_bytes, 2 * _PAGE):
            cause += f", perhaps at its memory limit of {self._settings.memory_mib} MiB"
        return printable(cause, 300)
