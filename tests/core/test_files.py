import os

import pytest

from cascade_core.files import write_atomic


@pytest.mark.parametrize(
    ("umask", "mode", "expected"), [(0o022, 0o644, 0o644), (0o077, 0o644, 0o600), (0, 0o600, 0o600)]
)
def test_a_file_is_no_more_open_than_its_mode_and_the_umask(tmp_path, umask, mode, expected):
    before = os.umask(umask)
    try:
        write_atomic(tmp_path / "a", b"new", mode)
    finally:
        os.umask(before)
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("a", expected)]
