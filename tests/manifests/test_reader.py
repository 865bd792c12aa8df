import codecs

import pytest
import yaml

from dra.api.errors import InputError
from dra.manifests import reader
from dra.manifests.reader import documents


@pytest.fixture(autouse=True, params=["libyaml", "python"])
def parser(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(reader, "_Parser", yaml.BaseLoader)


def read(text):
    return documents(text.encode(), "f.yaml")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2024-05-01T10:00:00Z", "2024-05-01T10:00:00Z"),
        ("0000:12:30.0", "0000:12:30.0"),
        ("12:30", "12:30"),
        ("1e3", 1000),
        ("2.0", 2),
        ("0.5", 0.5),
        ("010", 8),
        ("0x1F", 31),
        ("1_000", 1000),
        ("1.2.3", "1.2.3"),
        ("9" * 5000, "9" * 5000),
        ("Off", False),
        ("yes", True),
        ("n", "n"),
        ("'yes'", "yes"),
        ("!!str 1", "1"),
        ("=", "="),
        ("<<", "<<"),
        ("~", None),
        ("{1: a, on: b}", {"1": "a", "true": "b"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_scalars(text, value):
    (document,) = read(f"key: {text}")
    assert (type(document["key"]), document["key"]) == (type(value), value)


@pytest.mark.parametrize("text", ["a: é\nb: |\n  x\n", '{\n\t"a": "\\u00e9",\n"b": "x\\n"}\n'])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_encodings_and_line_ends(text, newline, mark, encoding):
    data = mark + text.replace("\n", newline).encode(encoding)
    assert documents(data, "f") == [{"a": "é", "b": "x\n"}]


@pytest.mark.parametrize(
    "text",
    [
        "a: 1\n---\na: 2",
        "\ufeffa: 1\n\ufeff---\na: 2",
        '{"a": 1}\n{"a": 2}',
        '{"a": 1}\n---\n{a: 2}',
    ],
)
def test_several_documents(text):
    assert read(text) == [{"a": 1}, {"a": 2}]


def test_merges_and_aliases_share_nothing():
    (found,) = read("a: &a {x: [1], z: 1}\nb: &b {x: 2, w: 2}\nc: {z: 3, <<: [*a, *b]}")
    assert found["c"] == {"x": [1], "z": 3, "w": 2}
    assert found["c"]["x"] is not found["a"]["x"]


def doubling(step):
    lines = (f"a{i}: &a{i} " + step.replace("PREVIOUS", f"*a{i - 1}") for i in range(1, 60))
    return "a0: &a0 {k: v}\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: [", "f.yaml, line [23]: not valid YAML"),
        ("a:\n\tb: 1", "line 2: .*not tabs"),
        ("a: 1\nb: \x1b", "line 2: .*control character"),
        ('{"a": 1\n"b": 2}', "line 2: not valid JSON"),
        ("kind: Pod\nkind: Node", 'line 2: the key "kind" is repeated.* ---'),
        ('{"a": 1, "a": 2}', 'the key "a" is repeated'),
        ('{"a": "\\ud800"}', "half of a character"),
        ("```yaml\na: 1\n```", "Remove the ``` lines"),
        ('// exported\n{\n "a": 1\n}', "Remove the // comments"),
        ("a:\u00a01\nb: 2", "no-break spaces"),
        ("a: " + "[" * 100_000, "limit of 100 levels"),
        ("a: {{ .Values.a }}", "render it first"),
        ("a: !!python/name:os.getcwd x", "is not supported"),
        ("a: &a [*a]", "no finished anchor"),
        ("a: {<<: 1}", "takes a mapping"),
        ("[" * 100_000, "limit of 100 levels"),
        ("[" * 101 + "]" * 101, "limit of 100 levels"),
        ("a: " + "[" * 101 + "]" * 101, "limit of 100 levels"),
        ("a: &a " + "[" * 60 + "]" * 60 + "\nb: " + "[" * 60 + "*a" + "]" * 60, "100 levels"),
        (doubling("[PREVIOUS, PREVIOUS]"), "aliases repeat more than the limit"),
        (doubling("{<<: [PREVIOUS, PREVIOUS]}"), "aliases repeat more than the limit"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 600}]", "aliases repeat more than the limit"),
        ("[" + "0," * 5_000_001, "limit of 5,000,000 values"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_another_encoding_is_refused():
    with pytest.raises(InputError, match="f, line 2: not UTF-8"):
        documents("a: 1\nb: é".encode("latin-1"), "f")


def test_utf_16_without_a_byte_order_mark_is_json_only():
    assert documents('{"a": "é"}'.encode("utf-16-le"), "f") == [{"a": "é"}]
    with pytest.raises(InputError, match=r"f, line 1: .*Save it as UTF-8"):
        documents("a: 1".encode("utf-16-le"), "f")


def test_half_of_a_character_is_refused_in_yaml_too():
    with pytest.raises(InputError, match=r"line 1: .*(half of a character|Unicode character)"):
        read('a: "\\ud800"')
