"""Parsing and type checking, against the declarations of Kubernetes' environment."""

import re
from functools import cache
from itertools import permutations

from cel_expr_python import cel

from dra.devices.cel.errors import SelectorError, unsupported
from dra.devices.cel.messages import POOL
from dra.devices.cel.tree import Expr, decode, decode_unchecked

MOST_BYTES = 10 * 1024  # Kubernetes' own limit

EXTENSIONS = """
extensions:
- name: bindings
- name: optional
- name: sets
- name: two-var-comprehensions
- {name: strings, version: 2}
- {name: lists, version: 2}
"""

_QUANTITY, _SEMVER = "kubernetes.Quantity", "kubernetes.Semver"
_SUMMABLE = ("int", "uint", "double", "google.protobuf.Duration")
_ORDERED = (*_SUMMABLE, "bool", "string", "bytes", "google.protobuf.Timestamp")

# Name, parameters, result. A leading dot marks a method, whose first parameter is the receiver.
_DECLARATIONS = [
    ("quantity", "string", _QUANTITY),
    ("isQuantity", "string", "bool"),
    ("sign", _QUANTITY, "int"),
    (".isInteger", _QUANTITY, "bool"),
    (".asInteger", _QUANTITY, "int"),
    (".asApproximateFloat", _QUANTITY, "double"),
    *[(f, f"{_QUANTITY} {t}", _QUANTITY) for f in (".add", ".sub") for t in (_QUANTITY, "int")],
    *[("semver", parameters, _SEMVER) for parameters in ("string", "string bool")],
    *[("isSemver", parameters, "bool") for parameters in ("string", "string bool")],
    *[(f, _SEMVER, "int") for f in (".major", ".minor", ".patch")],
    *[(".compareTo", f"{t} {t}", "int") for t in (_QUANTITY, _SEMVER)],
    *[(".isLessThan", f"{t} {t}", "bool") for t in (_QUANTITY, _SEMVER)],
    *[(".isGreaterThan", f"{t} {t}", "bool") for t in (_QUANTITY, _SEMVER)],
    (".find", "string string", "string"),
    (".findAll", "string string", "list<string>"),
    (".findAll", "string string int", "list<string>"),
    (".includes", "dyn dyn", "bool"),
    (".indexOf", "list<dyn> dyn", "int"),
    (".lastIndexOf", "list<dyn> dyn", "int"),
    *[(".sum", f"list<{t}>", t) for t in _SUMMABLE],
    *[(".isSorted", f"list<{t}>", "bool") for t in _ORDERED],
    *[(f, f"list<{t}>", t) for f in (".min", ".max") for t in _ORDERED],
    *[
        (f, f"{left} {right}", "bool")
        for f in ("_<_", "_<=_", "_>_", "_>=_")
        for left, right in permutations(("int", "uint", "double"), 2)
    ],
]

# The checker takes the longest name, so that the fields have exact types.
_FIELDS = {
    "device.driver": "string",
    "device.allowMultipleAllocations": "bool",
    "device.attributes": "map<string,map<string,dyn>>",
    "device.capacity": f"map<string,map<string,{_QUANTITY}>>",
}

_LEFT_OUT = {
    "url|isURL": "Kubernetes' URL library",
    "ip|isIP": "Kubernetes' IP address library",
    "cidr|isCIDR": "Kubernetes' CIDR library",
    "format": "Kubernetes' library of named formats",
    "unwrap|unwrapOpt": "unwrapping a list of optionals",
}


def check(expression: str) -> Expr:
    """The typed tree of a valid expression."""
    try:
        if len(expression.encode()) > MOST_BYTES:
            raise SelectorError(f"the expression is longer than {MOST_BYTES} bytes")
        parsed = _environment(True).compile(expression, disable_check=True)
        typed_fields = not _tests_device_field(decode_unchecked(parsed.serialize()))
        tree = decode(_environment(typed_fields).compile(expression).serialize())
    except UnicodeError:
        raise SelectorError("the expression is not valid Unicode") from None
    except RuntimeError as error:
        raise _explain(str(error)) from None
    return tree


def too_deep() -> SelectorError:
    return unsupported("nesting an expression this deeply", "split it into several selectors")


def _tests_device_field(node: Expr) -> bool:
    """With typed fields, the checker would take `has(device.driver)` for `device.driver`."""
    if node.kind == "has" and node.args[0].name.lstrip(".") == "device":
        return True
    return any(map(_tests_device_field, node.args))


@cache
def _environment(typed_fields: bool) -> cel.Env:
    variables = {"device": "map<string,dyn>"} | (_FIELDS if typed_fields else {})
    overloads: dict[str, list[cel.Overload]] = {}
    for index, (name, parameters, result) in enumerate(_DECLARATIONS):
        overloads.setdefault(name.lstrip("."), []).append(
            cel.Overload(
                f"kubernetes_{index}",
                cel.Type(result),
                [cel.Type(parameter) for parameter in parameters.split()],
                is_member=name.startswith("."),
            )
        )
    # Unlike `functions=`, an extension may add overloads to a function that exists.
    functions = [cel.FunctionDecl(name, each) for name, each in overloads.items()]
    return cel.NewEnv(
        descriptor_pool=POOL,
        config=cel.NewEnvConfigFromYaml(EXTENSIONS),
        variables={name: cel.Type(signature) for name, signature in variables.items()},
        extensions=[cel.CelExtension("kubernetes", functions)],
    )


def _explain(report: str) -> SelectorError:
    if "recursion" in report.partition("\n")[0]:
        return too_deep()
    for names, feature in _LEFT_OUT.items():
        if found := re.search(rf"undeclared reference to '({names})['.]", report):
            return unsupported(f"{found[1]} ({feature})")
    first = re.sub(r"^[A-Z_]+: (ERROR: )?| \(in container ''\)| \[[A-Z_]+\]$", "", report)
    first = re.sub(r"^<input>:(-?\d+):(-?\d+)", r"line \1, column \2", first.partition("\n")[0])
    return SelectorError(f"the expression does not compile: {first[:300]}")
