"""A write replaces a file whole, or not at all."""

import os
import resource

import pytest
from support import in_fork

from foothill._files import check_writable, write_whole


@pytest.fixture(params=["itself", "symbolic link", "hard link"])
def names(request, tmp_path):
    """An old file, and the name under which it is written."""
    old, link = tmp_path / "old", tmp_path / "link"
    old.write_bytes(b"the old one")
    old.chmod(0o604)
    if request.param == "itself":
        return old, old
    (link.symlink_to if request.param == "symbolic link" else link.hardlink_to)(old)
    return old, link


def test_links_and_the_mode_are_kept(names):
    old, name = names
    write_whole(name, b"new")
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (b"new", 0o604)
    assert name.samefile(old)


def test_a_failure_leaves_the_old_file_and_nothing_else(names, tmp_path):
    def on_a_full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        for path in (names[1], tmp_path / "fresh"):
            with pytest.raises(OSError, match="too large"):
                write_whole(path, b"x" * 1000)

    in_fork(on_a_full_disk)
    assert names[0].read_bytes() == b"the old one"
    assert set(tmp_path.iterdir()) == set(names)


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    check_writable(pipe)  # Opening it would wait for a reader.
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole(pipe, b"new")
        assert reader.read() == b"new"


def test_a_link_to_standard_output_adds_to_the_log(tmp_path):
    (link := tmp_path / "link").symlink_to("/dev/stdout")

    def redirected():
        os.dup2(os.open(tmp_path / "log", os.O_WRONLY | os.O_CREAT), 1)
        os.write(1, b"before, ")
        write_whole(link, b"new")
        os.write(1, b", after")

    in_fork(redirected)
    assert (tmp_path / "log").read_bytes() == b"before, new, after"
