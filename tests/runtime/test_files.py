import io
import json
import os

import pytest

from dra.api.errors import InputError
from dra.api.pods import Pod
from dra.manifests.load import load
from dra.runtime import files
from tests.support.documents import of, pod


def load_files(paths):
    return load(files.read_documents(paths))


def write(path, name):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(pod(name)))
    return str(path)


def test_files_folders_and_standard_input_are_read_in_order(tmp_path, monkeypatch):
    folder = tmp_path / "folder"
    for name in ("b.YAML", "a.json", "a/c.yml", "notes.txt", ".hidden.yaml", ".git/d.yaml"):
        write(folder / name, name.replace("/", "-"))
    os.mkfifo(folder / "pipe.yaml")
    (folder / "loop").symlink_to(folder)
    (folder / "empty.yaml").write_text("# nothing yet\n")
    piped = io.BytesIO(json.dumps(pod("piped")).encode("utf-16"))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped))

    result = load_files([write(tmp_path / "z.txt", "first"), "-", str(folder), "-"])

    assert list(of(Pod, result)) == ["first", "piped", "a.json", "b.YAML", "a-c.yml"]
    assert result.notes == [f"no objects in: {folder / 'empty.yaml'}"]


def test_what_cannot_be_read_is_named(tmp_path):
    with pytest.raises(InputError, match=r'Cannot read ".*absent\\n": No such file'):
        load_files([str(tmp_path / "absent\n")])
    with pytest.raises(InputError, match=r"holds no \.yaml"):
        load_files([str(tmp_path)])
    (tmp_path / "broken.yaml").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"Cannot read .*broken\.yaml"):
        load_files([str(tmp_path)])


def test_the_size_limit_is_for_all_files_together_and_comes_before_parsing(tmp_path):
    paths = [tmp_path / name for name in "ab"]
    for path in paths:
        with path.open("wb") as file:
            file.truncate(33 * 2**20)
    with pytest.raises(InputError, match="b: the input is over the limit of 64 MiB"):
        load_files([str(path) for path in paths])


def test_a_folder_of_too_many_files_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_FILES", 1)
    for name in "ab":
        write(tmp_path / f"{name}.yaml", name)
    with pytest.raises(InputError, match="more than the limit of 1 files"):
        load_files([str(tmp_path)])
