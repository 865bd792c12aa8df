"""What expressions mean. `A`, `C` and `OUTER` stand for the lookups in `expand`."""

import re

import pytest

from dra.api.quantity import Quantity
from dra.devices.cel.selector import DeviceFacts, SelectorError, compile_selector
from dra.devices.cel.semver import Semver

DRIVER = "gpu.example.com"
DEVICE = DeviceFacts(
    DRIVER,
    {
        f"{DRIVER}/model": "Big-100",
        f"{DRIVER}/index": 1,
        f"{DRIVER}/healthy": True,
        f"{DRIVER}/firmware": Semver.parse("2.10.1-rc.1+b7"),
        "other.example.com/zone": "é1,é2",
    },
    {f"{DRIVER}/memory": Quantity.parse("80Gi"), f"{DRIVER}/cache": Quantity.parse("1.5Gi")},
)

TRUE = r"""
device.driver == "gpu.example.com"
A.model == "Big-100" && A["index"] == 1 && A.index == 1.0 && A.index != true
A.healthy && A.model in ["a", "Big-100"] && !(A.healthy in [1])
!device.allowMultipleAllocations && has(device.allowMultipleAllocations)
device.attributes[device.driver].index == 1
device.attributes["gpu." + "example.com"].index == 1
has(A.model) && !has(A.absent) && "model" in A && has(device.driver)
size(OUTER["unknown.com"]) == 0 && !has(OUTER["unknown.com"].x) && !("x" in OUTER.unknown)
size(device.capacity["unknown.com"]) == 0
!("unknown.com" in OUTER) && "gpu.example.com" in OUTER && size(OUTER) == 2
has(OUTER.unknown) && OUTER[?"unknown.com"].hasValue()
cel.bind(all, OUTER, size(all["unknown.com"]) == 0)
cel.bind(d, device, cel.bind(all, d.attributes, !has(all["unknown.com"].x)))
cel.bind(gpu, A, gpu.healthy && gpu.index < 2)
cel.bind(unused, A.absent, true)
["unknown.com"].all(domain, size(OUTER[domain]) == 0)
OUTER.exists(domain, OUTER[domain].exists(name, name == "zone"))
[{"driver": 1}].all(device, device.driver == 1)
'device.attributes["x"]'.size() == 22
A.?absent.orValue(7) == 7 && A[?"index"].value() == 1 && !A.?absent.hasValue()
A.?model == optional.of("Big-100") && A.?absent == optional.none() && A.?index != optional.of(2)
OUTER[?"unknown.com"].?x.orValue(1) == 1 && OUTER[?"gpu.example.com"].index.value() == 1
device.?attributes[?"unknown.com"].hasValue()
C.?memory == optional.of(quantity("81920Mi"))
A.?index.optMap(i, i + 1).value() == 2 && [?A.?absent, ?A.?index].size() == 1
!optional.ofNonZeroValue("").hasValue() && [1, 2].last().value() == 2
A.absent == 1 || true
!(A.absent == 1 && false)
1 < 1.5 && 2u > 1 && A.index <= 1u
C.memory == quantity("81920Mi") && C.memory != quantity("80G")
C.memory.compareTo(quantity("40Gi")) == 1 && C.memory.isLessThan(quantity("1T"))
C.memory.isGreaterThan(quantity("1e9")) && sign(quantity("-1m")) == -1
C.memory in [quantity("40Gi"), quantity("81920Mi")] && C.cache in [quantity("1.5Gi")]
C.memory.add(1).sub(quantity("80Gi")).asInteger() == 1 && C.cache.asInteger() == 1610612736
quantity("1.5k").isInteger() && quantity("99Ti").isInteger() && quantity("9e18").isInteger()
!quantity("1000m").isInteger() && !quantity("1.5Gi").isInteger() && !quantity("1Pi").isInteger()
!quantity("500m").add(quantity("500m")).isInteger() && !quantity("1e19").isInteger()
quantity("1.5").asApproximateFloat() == 1.5 && quantity("0.1n") == quantity("1n")
isQuantity("1Ki") && !isQuantity("1KiB") && !isQuantity("1K") && !isQuantity(" 1")
isQuantity("Gi") && !isQuantity("") && isQuantity("+.5")
A.firmware == semver("2.10.1-rc.1") && A.firmware.isLessThan(semver("2.10.1"))
A.firmware.isGreaterThan(semver("2.9.0")) && A.firmware.compareTo(semver("3.0.0")) == -1
[A.firmware.major(), A.firmware.minor(), A.firmware.patch()] == [2, 10, 1]
semver("v01.2", true) == semver("1.2.0") && isSemver("1", true) && !isSemver("1")
A.firmware != "2.10.1" && !("2.10.1" == A.firmware)
type(A.firmware) == type(semver("1.0.0")) && type(A.firmware) != type(dyn(C.memory))
type(A.index) == int && type(A.model) == string
A.model.lowerAscii().startsWith("big") && A.model.upperAscii().endsWith("G-100")
A.model.contains("g-1") && A.model.split("-") == ["Big", "100"] && A.model.charAt(7) == ""
"a,b,c".split(",", 2) == ["a", "b,c"] && "éa".split("") == ["é", "a"] && "a".split(",", 0) == []
"".split(",") == [""] && "".split("") == [] && "abc".split("", 2) == ["a", "bc"]
"aaa".replace("a", "b", 2) == "bba" && "éb".replace("", "-") == "-é-b-"
"aa".replace("a", "b", -1) == "bb" && "aa".replace("a", "b", 0) == "aa"
"héllo".substring(1, 3) == "él" && "ab".substring(2) == "" && " \ta\u00a0".trim() == "a"
["a", "b"].join("/") == "a/b" && strings.quote("a\n\"") == '"a\\n\\""'
"éaéa".indexOf("a") == 1 && "éaéa".indexOf("a", 2) == 3 && "éaéa".lastIndexOf("a", 2) == 1
"ab".indexOf("") == 0 && "ab".lastIndexOf("") == 2 && "".lastIndexOf("a") == -1
"ab".indexOf("a", 5) == -1 && "ab".lastIndexOf("a", 2) == -1
"%s-%d-%x-%s%%".format([string(A.model), 1234, 255, true]) == "Big-100-1234-ff-true%"
A.model.matches("^(?i)big-\\d+$") && !matches(A.model, "^100")
A.model.find("[0-9]+") == "100" && A.model.find("z") == ""
"a1b22".findAll("[0-9]+") == ["1", "22"] && "a1b22".findAll("[0-9]", 1) == ["1"]
"baaé".findAll("a*") == ["", "aa", ""] && "a".findAll("a", 0) == []
int("-12") == -12 && double("1e3") == 1000.0 && uint(A.index) == 1u && int(2.9) == 2
string(A.index) == "1" && string(1234567.0) == "1.234567e+06" && string(100.0) == "100"
string(0.00001) == "1e-05" && bool("True") && size(bytes("é")) == 2
duration("90s") > duration("1m") && timestamp("2024-02-01T00:00:00Z").getMonth() == 1
7 / 2 == 3 && -7 % 2 == -1
[1, 2, 2].isSorted() && !["b", "a"].isSorted() && [3, 1].min() == 1 && ["a", "b"].max() == "b"
[1, 2].sum() == 3 && [0.5, 1.0].sum() == 1.5 && [1.0].filter(x, false).sum() + 1.0 == 1.0
[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [A.healthy].indexOf(1) == -1
sets.contains([1, 2], [A.index]) && sets.equivalent([1, 1], [1]) && !sets.intersects([1], [2])
sets.contains([C.memory], [quantity("81920Mi")]) && !sets.intersects([A.healthy], [A.index])
[1, 2, 3].exists_one(x, x > 2) && [1, 2].map(x, x * 2) == [2, 4] && [1, 2].filter(x, x > 1) == [2]
[5, 6].all(i, x, x == i + 5) && A.exists(name, value, name == "index" && value == 1)
[5, 6].transformList(i, x, i + x) == [5, 7] && [5, 6].existsOne(i, x, i == 1)
{"a": 1}.transformMap(k, v, v + 1) == {"a": 2} && {"a": 1}.transformMapEntry(k, v, {v: k})[1] == "a"
C.all(name, C[name].isGreaterThan(quantity("1")))
"""

# The API server of Kubernetes 1.34 does not take these functions yet.
TRUE_ON_NEWER_CLUSTERS = r"""
[3, 1].sort() == [1, 3] && [1, 2].reverse() == [2, 1] && [1, 2, 3].slice(1, 2) == [2]
[[1], [2]].flatten() == lists.range(3).slice(1, 3) && ["bb", "a"].sortBy(s, size(s))[0] == "a"
[quantity("1k"), quantity("1000")].distinct().size() == 1 && [1, 1].distinct() == [1]
A.model.includes("Big-100") && !A.model.includes("Big") && !A.firmware.includes("2.10.1")
"""

FAIL = r"""
A.absent == 1                                # no attribute gpu.example.com/absent
OUTER["unknown.com"].x == 1                  # no attribute unknown.com/x
C.absent == quantity("1")                    # no capacity gpu.example.com/absent
A["ab" + "sent"] == 1                        # no such key "absent"
A.index                                      # must give a bool, not int
A.firmware == "2.10.1"                       # write that value as semver
A.?firmware == optional.of("2.10.1")         # write that value as semver
dyn(C.memory) == "80Gi"                      # write that value as quantity
A.firmware.compareTo(quantity("1")) == 0     # does not apply to (version, quantity)
A.model.major() == 1                         # does not apply to (string)
A.model > 1                                  # overload
A.firmware > dyn(semver("1.0.0"))            # overload
quantity(A.model) == C.memory                # not a quantity
semver(A.model) == A.firmware                # not a semantic version
quantity("1.5").asInteger() == 1             # isInteger
A.model.matches(A.model + "(")               # invalid regular expression
int(" " + string(A.index)) == 1              # cannot convert
int(A.healthy) == 1                          # cannot convert a bool
double("1e99" + string(A.index)) > 0.0       # too large
timestamp(A.model) > timestamp(0)            # cannot convert
A.firmware in ["2.10.1", "3.0.0"]            # write that value as semver
A.index / 0 == 1                             # zero
A.index + 9223372036854775807 > 0            # overflow
[A.index, dyn(9223372036854775807)].sum() > 0 # overflow
[1].filter(x, false).min() == 1              # empty list
A.model.substring(9) == ""                   # substring
A.?absent.value() == 1                       # optional.none()
[1, 2].transformMapEntry(i, x, {0: x}) == {} # already exists
"""

INVALID = r"""
device.driver ==                             # line 1, column 17
device.driver                                # must give a bool, not string
device.driver == 1                           # no matching overload
device.drvier == "a"                         # no such field 'drvier'
device["driver"] == "a"                      # no such field
gpu.model == "a"                             # undeclared reference to 'gpu
C.memory == "80Gi"                           # no matching overload
C.memory >= quantity("1")                    # no matching overload
A.model.matches("(")                         # invalid regular expression
A.model in ["a", 1]                          # must not mix int and string
A.firmware.dra_hidden == ""                  # reserved
"""

UNSUPPORTED = r"""
isIP(A.model)                                # isIP
ip("10.0.0.1").family() == 4                 # IP address library
cidr("10.0.0.0/8").containsIP("10.0.0.1")    # CIDR library
url("https://example.com").getHost() == ""   # URL library
format.dns1123Label().validate("a").hasValue() # named formats
optional.unwrap([A.?model]) == []            # list of optionals
[A.?model].unwrapOpt() == []                 # list of optionals
[OUTER][0]["unknown.com"] == {}              # passing device.attributes around
[device].size() == 1                         # passing device around
[1u].max() == 1u                             # max with uint values
[A.index, A.?index][1] == A.index            # may hold an optional
cel.bind(x, dyn([A.?index]), x.includes(1))  # may hold an optional
dyn(A.?healthy)                              # result that may be an optional
[duration("1s")].sum() == duration("1s")     # sum with what may hold an optional, a type or a time
string(duration("1.5s")) == "1.5s"           # string with what may hold
duration("1.5s").getMilliseconds() == 1500   # getMilliseconds of a duration
"ab".indexOf("", 5) == 2                     # empty string beyond the end
A.model.matches(".{1000}.{1000}")            # a regular expression this large
"%.2f".format([1.0]) == "1.00"               # %.2f of a double
quantity("1e999") == C.memory                # exponent above
"""


def expand(expression):
    for short, long in {
        "A": f'OUTER["{DRIVER}"]',
        "C": f'device.capacity["{DRIVER}"]',
        "OUTER": "device.attributes",
    }.items():
        expression = re.sub(rf"\b{short}\b", long, expression)
    return expression


def rows(table):
    return [[cell.strip() for cell in row.split(" # ")] for row in table.strip().splitlines()]


def evaluate(expression, device=DEVICE):
    return compile_selector(expand(expression)).matches(device)


@pytest.mark.parametrize(["expression"], rows(TRUE) + rows(TRUE_ON_NEWER_CLUSTERS))
def test_holds(expression):
    assert evaluate(expression) is True
    assert evaluate(f"!({expression})") is False


@pytest.mark.parametrize(("expression", "message"), rows(FAIL))
def test_fails_on_the_device(expression, message):
    selector = compile_selector(expand(expression))
    with pytest.raises(SelectorError, match=re.escape(message)):
        selector.matches(DEVICE)


@pytest.mark.parametrize(("expression", "message"), rows(INVALID))
def test_does_not_compile(expression, message):
    with pytest.raises(SelectorError, match=re.escape(message)):
        compile_selector(expand(expression))


@pytest.mark.parametrize(("expression", "name"), rows(UNSUPPORTED))
def test_is_refused_by_name(expression, name):
    with pytest.raises(SelectorError, match=f"{re.escape(name)}.* is not supported by dra"):
        evaluate(expression)


@pytest.mark.parametrize(
    "expression",
    [
        "A.numa.includes(2) && !A.numa.includes(3) && !A.numa.includes(true)",
        "2 in A.numa && A.numa == [1, 2] && A.numa[1] == 2 && A.numa.sum() == 3",
        "A.numa.all(node, A.numa.exists(other, other != node))",
        "sets.contains(A.numa, [1]) && A.numa.indexOf(2) == 1",
        'A.abi.includes(semver("2.0.0")) && A.abi.exists(v, v.major() == 1)',
    ],
)
def test_list_attributes(expression):
    attributes = {f"{DRIVER}/numa": (1, 2), f"{DRIVER}/abi": (Semver(1, 0, 0), Semver(2, 0, 0))}
    assert evaluate(expression, DeviceFacts(DRIVER, attributes))
