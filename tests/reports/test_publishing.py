# SPDX-License-Identifier: Apache-2.0
"""A chapter or a peer that was not measured well is never published as merely absent."""

import json

import pytest

from helpers import ROOT, execute, flbench, result
from published import publish


def test_a_disturbed_chapter_is_marked(tmp_path):
    def timed(variant, us, **fields):
        figures = {"time.median_us": us}
        return result(us, variant=variant, metrics=figures, **fields) | {"benchmark": "ch04_x"}

    results = [timed("baseline", 50), timed("optimized", 7, warnings=["disturbed: by others"])]
    done = publish(tmp_path, results, "chapter_index", "chapter ch04_x")
    page = tmp_path / "README.md"
    assert done.returncode == 0, done.stderr
    assert "| Time | disturbed |" in page.read_text()
    assert "| Median, us | 50 | !7 |" in page.read_text()


def test_nothing_is_published_without_transformers(tmp_path):
    part, output = tmp_path / "chapters.json", tmp_path / "published.json"
    part.write_text('{"reason": "declined: it needs transformers: pip install transformers"}')
    output.write_text("earlier")
    env = {"FLBENCH": "true", "PARTS": str(tmp_path), "ONLY": "chapters"}
    done = execute(ROOT / "scripts/publish.sh", "cpu", output, env=env)
    assert done.returncode == 2
    assert "make models" in done.stderr
    assert not part.exists()  # or the next call would resume it, and keep the skips
    assert output.read_text() == "earlier"


@pytest.mark.parametrize(("liger", "status"), [("ok", 0), ("skipped", 2), (None, 2)])
def test_nothing_is_published_without_a_peer(save, tmp_path, liger, status):
    run = json.loads(flbench("verify", "gelu", "--shape=8x8", "--dtype=f32", "--json", "-").stdout)
    own = run["results"][0]
    run["results"] = [own | {"variant": "compile"}]
    if liger:
        run["results"].append(own | {"variant": "liger", "status": liger})
    assert flbench("merge", save(run), "-o", tmp_path / "peers.json").returncode == 0
    env = {"FLBENCH": "true", "PARTS": str(tmp_path), "ONLY": "^peers$"}
    done = execute(ROOT / "scripts/publish.sh", "cuda", tmp_path / "published.json", env=env)
    assert done.returncode == status, done.stderr
    assert ("the peer liger" in done.stderr) == bool(status)
