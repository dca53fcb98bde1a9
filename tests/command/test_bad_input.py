# SPDX-License-Identifier: Apache-2.0
"""Bad input gets one line, exit status 2, and destroys nothing."""

import json

import pytest

from helpers import SMALL, assert_refused, flbench, has_gpu, plugin, result, run_file


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["gleu"], ["'gleu'", "geglu, gelu, "]),
        (["--platform", "tpu"], ["'tpu'", "cpu, cuda"]),
        (["--platform", "metax"], ["is unavailable", "doctor --platform metax"]),
        (["--dtype", "f64"], ["'f64'", "f32, f16, bf16"]),
        (["--dtype", ""], ["unknown dtype"]),
        (["--pass", "sideways"], ["forward, backward"]),
        (["--variant", "best"], ["'best'", "baseline, optimized, stock"]),
        (["--timer", "warm"], ["warm"]),
        (["--shape", "4096x"], ["malformed shape"]),
        (["--shape", "4x-1"], ["malformed shape"]),
        (["--shape", "4\n\x1b[2J"], ["malformed shape"]),
        (["--shape", "1000000x1000000"], ["cannot fit in memory", "smaller"]),
        (["--shape", "99999999999999999999x9"], ["cannot fit"]),
        (["softmax", "--param", "dim=2"], ["no dim 2"]),
        (["gelu", "--param", "dim=0"], ["no parameter 'dim'"]),
        (["--param", "colour=red"], ["parameters"]),
        (["--param", "dim"], ["NAME=VALUE"]),
        (["--rounds", "0"], ["--rounds"]),
        (["--budget", "nan"], ["--budget"]),
        (["--seed", "-1"], ["--seed"]),
        (["--shard", "4/4"], ["malformed shard"]),
        (["--plugin", "absent.so"], ["absent.so"]),
        (["--csv", "/absent/out.csv"], ["/absent/out.csv"]),
        (["--csv", "."], ["cannot write"]),
        (["--colour"], ["--colour", "--help"]),
    ],
)
def test_run(save, args, words):
    kept = save("precious")
    assert_refused(flbench("run", *args, "--json", kept), *words)
    assert kept.read_text() == "precious"
    assert list(kept.parent.iterdir()) == [kept]


def test_two_outputs_cannot_share_a_file(save):
    kept = save("precious")
    assert_refused(flbench("run", "--json", kept, "--csv", kept), "two outputs")


def test_unavailable_platform():
    assert_refused(
        flbench("run", "--platform", "cuda", env={"CUDA_VISIBLE_DEVICES": ""}), "unavailable"
    )


def test_absent_gpu():
    words = "no GPU 99" if has_gpu() else "unavailable"
    assert_refused(flbench("run", "--platform", "cuda", "--gpu", 99), words)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("gelu = optimized\ngelu baseline\n", ["my.conf:2", "op[.overload] = variant"]),
        ("gelu = fastest", ["my.conf:1", "'fastest'"]),
        ("gleu = stock", ["'gleu'"]),
        ("include my.conf", ["includes itself"]),
        ("include absent.conf", ["my.conf:1", "absent.conf"]),
    ],
)
def test_conf(save, text, words):
    env = {"FLAGOS_BACKEND_CONFIG": str(save(text, "my.conf"))}
    assert_refused(flbench("run", "gelu", *SMALL, env=env), *words)


def test_unknown_route_in_the_environment():
    assert_refused(flbench("run", env={"FLAGOS_OP_gelu": "fastest"}), "FLAGOS_OP_gelu", "fastest")


def test_python_without_pytorch():
    assert_refused(flbench("list", env={"FLBENCH_PYTHON": "/bin/false"}), "built against PyTorch")


def test_clashing_plugins(tmp_path):
    flag, original = plugin("example_kernel")
    copy = tmp_path / "copy.so"
    copy.write_bytes(original.read_bytes())
    assert_refused(flbench("list", flag, original, flag, copy), "already has a variant 'mine'")


GOOD = json.dumps(run_file(result(100)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (GOOD[:-30], "cut short"),
        ("", "empty"),
        ("hello", "not valid JSON"),
        ("[1]", "not a JSON object"),
        ("{}", "not flbench"),
        pytest.param("[" * 1_000_000, "limit of 64", id="deep"),
        (GOOD.replace('"version": 1', '"version": 2'), "newer flbench"),
        (run_file(result(-1)), "samples_us"),
        (run_file(result(1, status="fine")), "'fine'"),
        (run_file(result(1, metrics={"a.b": "fast"})), "'a.b'"),
    ],
)
def test_run_file(save, content, cause):
    bad = save(content)
    assert_refused(flbench("compare-runs", save(GOOD), bad), str(bad), cause)
    kept = save("precious")
    assert flbench("merge", bad, "-o", kept).returncode == 2
    assert kept.read_text() == "precious"


def test_oversized_run_file(save):
    huge = save("")
    with huge.open("wb") as file:
        file.truncate(2 << 30)
    assert_refused(flbench("compare-runs", huge, huge), "1024 MiB")


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["--threshold", "lots"], "percentage"),
        (["--threshold", "-5"], "percentage"),
        (["--threshold", "tiem=5"], "'tiem'"),
        (["--gate", "inference"], "'inference'"),
        (["--top", "-1"], "--top"),
        (["third.json"], "two files"),
    ],
)
def test_compare_flags(save, flags, word):
    assert_refused(flbench("compare-runs", save(GOOD), save(GOOD), *flags), word)
