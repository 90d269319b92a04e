import codecs

import pytest

from rosbuf import ConfigurationError
from rosbuf._support.text import read_text

TEXT = "name: caf\xe9\nsize: 1\n"


@pytest.mark.parametrize(
    "content",
    [
        *(TEXT.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")),
        codecs.BOM_UTF8 + TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace(" ", "\xa0").encode(),
    ],
)
def test_text_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert read_text(tmp_path / "file", 1024, ConfigurationError) == TEXT


def test_a_file_over_the_limit_is_refused_with_the_callers_error_and_cure(tmp_path):
    (tmp_path / "file").write_bytes(b"#" * 2048)
    assert len(read_text(tmp_path / "file", 2048, ConfigurationError)) == 2048
    with pytest.raises(ConfigurationError, match="over 1 KiB; shorten it"):
        read_text(tmp_path / "file", 1024, ConfigurationError, "shorten it")
