"""What a selector reads, what it remembers, and how much it may do."""

import random
import re

import pytest

from dra.api.quantity import Quantity
from dra.devices.cel import functions
from dra.devices.cel.selector import DeviceFacts, Reads, Selector, SelectorError, compile_selector

A = 'device.attributes["d"]'
VARIABLE = r"\bV\b"


def device(driver="d", **attributes):
    return DeviceFacts(driver, {f"d/{name}": value for name, value in attributes.items()})


def outcome(selector, facts):
    try:
        return selector.matches(facts)
    except SelectorError as error:
        return str(error), error.key


@pytest.mark.parametrize(
    ("expression", "attributes", "capacity"),
    [
        ('device.driver == "d"', [], []),
        (f'{A}.a == 1 || has({A}.b) || "c" in {A} || {A}[?"e"].hasValue()', "abce", []),
        (f"cel.bind(x, {A}, cel.bind(y, x, y.a == 1))", "a", []),
        (f'cel.bind(x, {A}, [{{"b": 1}}].all(x, x.b == 1))', [], []),
        ('device.attributes[?"d"].orValue({}).a == 1', "a", []),
        ('device.capacity.d.memory == quantity("1")', [], ["memory"]),
    ],
)
def test_reads_are_known(expression, attributes, capacity):
    expected = (frozenset(f"d/{name}" for name in names) for names in (attributes, capacity))
    assert compile_selector(expression).reads == Reads(*expected)


def test_a_name_in_the_drivers_own_domain_is_short():
    selector = compile_selector("device.attributes[device.driver].a == 1")
    assert selector.reads.attributes == {"a"}
    assert selector.matches(device(a=1))
    assert outcome(selector, device("other", a=1))[1] == "other/a"


@pytest.mark.parametrize(
    "expression",
    [
        f"size({A}) == 2",
        f'{A}.exists(name, name == "b")',
        f"{A}[{A}.a] == 1",
        f"{A}.a in {A}",
        f"device.attributes[{A}.a].size() == 2",
        f"[{A}][0].b == 1",
        f"(true ? {A} : {{}}).b == 1",
        f'{A} == {{"a": dyn("b"), "b": dyn(1)}}',
        f"optional.of({A}).optMap(x, x.b == 1).value()",
        '"d" in device.attributes',
        "size(device.attributes) == 1",
    ],
)
def test_when_in_doubt_everything_is_read(expression):
    assert compile_selector(expression).reads is None


def test_leaving_out_what_is_not_read_never_changes_an_answer():
    rng = random.Random(1)
    maps = [A, "x", "dyn(x)", "device.attributes[device.driver]", 'all[?"d"].value()', "all.e"]
    tests = ["{}.a == 1", "has({}.b)", '"a" in {}', "{}.?b.orValue(true) == true", "size({}) == 2"]
    seen = set()
    for _ in range(60):
        left, right = (rng.choice(tests).format(rng.choice(maps)) for _ in range(2))
        body = f"({left}) {rng.choice(['&&', '||', '=='])} ({right})"
        template = f"cel.bind(all, device.attributes, cel.bind(x, all.d, ({body}) && GUARD))"
        narrow = Selector(template.replace("GUARD", "true"))
        wide = Selector(template.replace("GUARD", "size(all) >= 0"))
        for _ in range(10):
            names = rng.sample("abc", rng.randint(0, 3))
            facts = device(rng.choice("de"), **{n: rng.choice([1, True, 0]) for n in names})
            assert outcome(narrow, facts) == outcome(wide, facts), (body, facts)
            seen.add((narrow.reads is None, outcome(narrow, facts)))
    assert seen >= {(False, True), (False, False), (True, True)}


def test_devices_that_differ_only_in_what_is_not_read_share_one_evaluation(monkeypatch):
    calls = []
    counted = {(str,): lambda text: calls.append(text) or True}
    monkeypatch.setitem(functions.OVERLOADS, "isSemver", counted)
    selector = compile_selector(f"isSemver({A}.counted)")
    for index in range(50):
        assert selector.matches(device(uuid=f"GPU-{index}", counted=f"m{index % 2}"))
    assert calls == ["m0", "m1"]


@pytest.mark.parametrize(("test", "one", "true"), [("== 1", 1, True), ("== [1]", (1,), (True,))])
def test_true_is_not_remembered_as_one(test, one, true):
    selector = compile_selector(f"{A}.a {test}")
    assert [selector.matches(device(a=value)) for value in (one, true)] == [True, False]


def test_equal_capacities_that_kubernetes_stores_differently_are_kept_apart():
    selector = compile_selector("device.capacity.d.size.isInteger()")
    sizes = [{"d/size": Quantity.parse(text)} for text in ("1Pi", str(2**50))]
    assert [selector.matches(DeviceFacts("d", {}, size)) for size in sizes] == [False, True]


def test_a_missing_attribute_is_named_and_the_suggested_guard_works():
    for _ in range(2):
        message, key = outcome(compile_selector(f"{A}.numa == 1"), device())
        assert key == "d/numa"
    guards = message.partition("guard the lookup with ")[2].split(" or ")
    guarded = [compile_selector(f"{guard} && {A}.numa == 1") for guard in guards]
    assert [selector.matches(device()) for selector in guarded] == [False, False]


def nested(start, step, levels):
    body = f"size(dyn(v{levels})) > 0"
    for level in range(levels, 0, -1):
        body = f"cel.bind(v{level}, {re.sub(VARIABLE, f'v{level - 1}', step)}, {body})"
    return f"cel.bind(v0, {start}, {body})"


@pytest.mark.parametrize(
    "expression",
    [
        nested(f"{A}.a", "V + V + V + V + V + V + V + V", 8),
        nested("[1]", "V + V + V + V + V + V + V + V", 8),
        nested(f"{A}.a", 'V.replace("", V)', 3),
        nested('"aaaaaaaa"', 'V.split("").join(V)', 4),
        nested("[1]", "[V, V, V, V, V, V, V, V]", 8).replace("size(dyn(v8)) > 0", "v8 == v8"),
        # The checker believes these to be ints.
        nested(f"[0].first().orValue({A}.a)", f"[0][?1].orValue(dyn(V){' + dyn(V)' * 9})", 8),
        "lists.range(999999).all(x, x >= 0) && size(lists.range(999999)) > 0",
        f"lists.range({A}.n).all(x, size(lists.range({A}.n)) > 0)",
        f'lists.range(9000).all(x, !"{"a" * 64}".matches("(.?){{200}}b"))',
        "sets.contains(lists.range(5000), lists.range(5000))",
    ],
    ids=range(10),
)
def test_an_expensive_expression_is_refused_before_it_runs(expression):
    with pytest.raises(SelectorError, match="could take too long"):
        compile_selector(expression)


def test_a_value_beyond_kubernetes_limits_is_counted():
    selector = compile_selector(f'{A}.a.replace("", {A}.a) != ""')
    assert selector.matches(device(a="x" * 100))
    with pytest.raises(SelectorError, match="could take too long"):
        selector.matches(device(a="x" * 100_000))


def test_iterations_are_limited_even_where_an_error_would_be_absorbed():
    selector = compile_selector("lists.range(200).all(x, lists.range(60).all(y, true)) || true")
    with pytest.raises(SelectorError, match="more than 10,000 times"):
        selector.matches(device())


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("true" + " " * 10_240, "longer than 10240 bytes"),
        ("(" * 2000 + "true" + ")" * 2000, "this deeply"),
        ('quantity("1")' + ".add(1)" * 28 + ".isInteger()", "this deeply"),
        ('"\ud800" == ""', "not valid Unicode"),
        ("", "does not compile"),
    ],
    ids=range(5),
)
def test_limits_of_the_text(expression, message):
    with pytest.raises(SelectorError, match=message):
        compile_selector(expression)


def test_a_long_chain_of_alternatives_is_fine():
    selector = compile_selector(" || ".join(f"{A}.a == {index}" for index in range(250)))
    assert [selector.matches(device(a=value)) for value in (249, 250)] == [True, False]
