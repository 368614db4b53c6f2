import pytest

from filbert.process import cache


@pytest.mark.parametrize(
    "damage", [lambda stored: b"", lambda stored: stored[:-1], lambda stored: stored[:40] + b"?" + stored[41:]]
)
def test_a_damaged_entry_counts_as_absent(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("FILBERT_CACHE_DIR", str(tmp_path))
    cache.write_entry("entry", b"some timings of a card")
    assert cache.read_entry("entry") == b"some timings of a card"
    (path,) = tmp_path.iterdir()
    path.with_name("other").write_bytes(path.read_bytes())
    path.write_bytes(damage(path.read_bytes()))
    assert [cache.read_entry(name) for name in ("entry", "other", "absent")] == [None] * 3


def test_with_nowhere_to_write_it_warns_and_goes_on(monkeypatch, caplog):
    monkeypatch.setenv("FILBERT_CACHE_DIR", "/dev/null/cache")
    cache.write_entry("entry", b"timings")
    assert cache.read_entry("entry") is None
    assert "until FILBERT_CACHE_DIR names a writable folder" in caplog.text
