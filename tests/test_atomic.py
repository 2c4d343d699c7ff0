import stat
import sys

import pytest

from tfmjax import atomic


def write(path, content, folder):
    with atomic.replacing(path) as new:
        if folder:
            new.mkdir()
        for file in [new / "a", new / "b"] if folder else [new]:
            file.write_text(content)


def read(path):
    return [file.read_text() for file in (sorted(path.iterdir()) if path.is_dir() else [path])]


@pytest.fixture(params=["file", "folder", "folder without exchange"])
def folder(request, monkeypatch):
    if request.param == "folder without exchange":
        monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    return request.param != "file"


def test_a_replacement_keeps_the_mode_follows_links_and_leaves_nothing_behind(tmp_path, folder):
    path, mode = tmp_path / "made" / "thing", 0o700 if folder else 0o600
    write(path, "old", folder)
    path.chmod(mode)
    (tmp_path / "link").symlink_to(path)
    write(tmp_path / "link", "new", folder)
    assert set(read(path)) == {"new"}
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert list(path.parent.iterdir()) == [path]


# An interrupt may land between opening a file and entering its `with`.
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_line_leaves_the_old_thing_or_the_new(tmp_path, folder):
    def interrupt(frame, event, _):
        nonlocal lines_left
        if frame.f_code.co_filename not in (atomic.__file__, __file__):
            return None
        lines_left -= event == "line"
        if lines_left < 0:
            raise KeyboardInterrupt
        return interrupt

    found, tracer = [], sys.gettrace()
    for lines in range(60):
        path, lines_left = tmp_path / str(lines), lines
        write(path, "old", folder)
        sys.settrace(interrupt)
        try:
            write(path, "new", folder)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        found.append(tuple(read(path)))
    assert lines_left > 0
    assert set(found) == {(content,) * (1 + folder) for content in ("old", "new")}


def test_a_file_never_replaces_a_folder(tmp_path):
    write(tmp_path / "thing", "old", folder=True)
    with pytest.raises(IsADirectoryError):
        write(tmp_path / "thing", "new", folder=False)
    assert read(tmp_path / "thing") == ["old", "old"]
