"""Guests in WebAssembly text, put together from the bodies of their functions.

In a body, `@'text'` stands for the text's pointer and length, and `$BUF` for a buffer and its
limit. A guest imports only the host functions that it names.
"""

import logging
import re

from dra.scheduler.wasm.host_functions import HOST_FUNCTIONS, WASI

SUCCESS, ERROR, UNSCHEDULABLE, UNRESOLVABLE, WAIT, SKIP = range(6)
RESULTS = {
    **dict.fromkeys(("postfilter", "score", "permit"), "(result i64)"),
    **dict.fromkeys(("_start", "enqueue", "unreserve", "postbind"), ""),
}
IMPORTS = {name: (params, results) for name, (_, params, results) in HOST_FUNCTIONS.items()} | {
    (WASI, "environ_sizes_get"): (2, 1),
    (WASI, "args_sizes_get"): (2, 1),
    (WASI, "fd_prestat_get"): (2, 1),
    (WASI, "sock_accept"): (3, 1),
    (WASI, "proc_exit"): (1, 0),
}
BUFFER = 8192
HELPERS = f"""
(global $n (mut i32) (i32.const 0))
;; Logs what a getter has put into the buffer.
(func $echo (param $length i32) (call $log (i32.const 0) (i32.const {BUFFER}) (local.get $length)))
(func $say (param i32 i32) (call $log (i32.const 0) (local.get 0) (local.get 1)))
(func $digit (param i32)
  (i32.store8 (i32.const {BUFFER}) (i32.add (local.get 0) (i32.const 48)))
  (call $echo (i32.const 1)))
(func $recurse (result i32) (call $recurse))
(func $count (param i32) (global.set $n (i32.add (global.get $n) (local.get 0))))
;; Whether the text is in what a getter has put into the buffer.
(func $has (param $length i32) (param $text i32) (param $size i32) (result i32)
  (local $at i32) (local $same i32)
  (loop $next
    (if (i32.eq (local.get $same) (local.get $size)) (then (return (i32.const 1))))
    (if (i32.lt_u (i32.add (local.get $at) (local.get $same)) (local.get $length)) (then
      (if (i32.eq (i32.load8_u offset={BUFFER} (i32.add (local.get $at) (local.get $same)))
                  (i32.load8_u (i32.add (local.get $text) (local.get $same))))
        (then (local.set $same (i32.add (local.get $same) (i32.const 1))))
        (else (local.set $same (i32.const 0))
              (local.set $at (i32.add (local.get $at) (i32.const 1)))))
      (br $next))))
  (i32.const 0))
"""
NODE = "(call $node (i32.const 0) (call $currentNodeName (i32.const 0) (i32.const 256)) $BUF)"
POD = "(call $currentPod $BUF)"
NODE_NAME = "(call $currentNodeName $BUF)"


def wat(**bodies):
    code = HELPERS + "\n".join(
        f'(func (export "{name}") {RESULTS.get(name, "(result i32)")} {body})'
        for name, body in bodies.items()
    )
    data = bytearray(256)

    def place(match):
        text = match[1].encode()
        data.extend(text)
        return f"(i32.const {len(data) - len(text)}) (i32.const {len(text)})"

    code = re.sub("@'(.*?)'", place, code, flags=re.DOTALL)
    code = code.replace("$BUF", f"(i32.const {BUFFER}) (i32.const {2**16 - BUFFER})")
    imports = "\n".join(
        f'(import "{module}" "{name}" (func ${name} (param{" i32" * p}) (result{" i32" * r})))'
        for (module, name), (p, r) in IMPORTS.items()
        if re.search(rf"\${re.escape(name)}[ )]", code)
    )
    escaped = "".join(f"\\{byte:02x}" for byte in data)
    return (
        f'(module {imports} (memory (export "memory") 1) (data (i32.const 0) "{escaped}") {code})'
    )


def status(code=SUCCESS, reason=""):
    return f"(call $result.status_reason @'{reason}') (i32.const {code})"


def wide(high=0, low=0):
    return f"(i64.const {(high << 32) + low})"


def has(getter, text):
    return f"(call $has {getter} @'{text}')"


def when(condition, body):
    return f"(if {condition} (then {body} (return)))"


def say(text):
    return f"(call $say @'{text}')"


def succeed(export):
    return {"": "", "(result i64)": wide()}.get(RESULTS.get(export), status())


def announcing(*exports):
    return {export: say(export) + succeed(export) for export in exports}


class Stage:
    """A cluster whose scheduler has one guest, called `probe`."""

    def __init__(self, cluster, folder, caplog):
        self.cluster = cluster
        self._file = folder / "probe.wat"
        self._caplog = caplog
        caplog.set_level(logging.INFO)

    async def run(self, bodies, nodes=("n1",), settings=None, entry=None, backoff=0.01, **options):
        for node in nodes:
            await self.cluster.add_node(node)
        self._file.write_text(wat(**bodies))
        entry = {"wasm": str(self._file), "settings": settings, **(entry or {})}
        config = {"profiles": [{"plugins": [entry]}], "queue": {"initialBackoffSeconds": backoff}}
        self.scheduler = await self.cluster.run_scheduler(config, **options)
        plugins = self.scheduler.program._profiles["dra-scheduler"].plugins
        self.pool = next(plugin.pool for plugin in plugins if plugin.name == "probe")

    @property
    def said(self):
        prefix = "Plugin probe: "
        return [m.removeprefix(prefix) for m in self._caplog.messages if m.startswith(prefix)]

    async def hears(self, *lines):
        await self.cluster.wait_for(lambda: set(lines) <= set(self.said))

    async def settles(self):
        """Until no instance is lent."""
        await self.cluster.wait_for(lambda: not self.pool.lent)

    async def place(self, name, **spec):
        return await self.cluster.bound(await self.cluster.add_pod(name, **spec))
