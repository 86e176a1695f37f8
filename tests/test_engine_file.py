"""Engine files: the format of docs/engine-format.md, damage, rebuilding, and load-or-build."""

import contextlib
import os
import resource
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import BUILD, ROOT
from models import DIGITS, WEIGHTS, assert_dense, dense, noise, parse
from xxhash import xxh3_128_intdigest

OPTIONS, MODEL, MODEL_WEIGHTS, MAKER, PLANS, CONSTANTS = range(6)
X = noise(3, 16)


def checksum(data):
    return xxh3_128_intdigest(bytes(data)).to_bytes(16, "little")


def sections(file):
    (count,) = struct.unpack_from("<I", file, 12)
    places = (struct.unpack_from("<QQ", file, 40 + 32 * number) for number in range(count))
    return [slice(offset, offset + size) for offset, size in places]


def resealed(file):
    """The file with checksums that fit its contents."""
    file = bytearray(file)
    for number, section in enumerate(sections(file)):
        file[56 + 32 * number : 72 + 32 * number] = checksum(file[section])
    file[16:32] = checksum(file[32 : 40 + 32 * len(sections(file))])
    return bytes(file)


def flipped(file, position):
    return file[:position] + bytes([file[position] ^ 1]) + file[position + 1 :]


@pytest.fixture
def engine(braze):
    return braze.build(dense(), "--device", "cpu")


def test_the_file_is_as_specified(engine):
    file = engine.read_bytes()
    assert struct.unpack_from("<8sI", file) == (b"\x89BRAZE\r\n", 1)
    assert struct.unpack_from("<Q", file, 32) == (len(file),)
    assert resealed(file) == file
    assert all(section.start % 256 == 0 for section in sections(file))
    model = onnx.load_from_string(file[sections(file)[MODEL]])
    assert [node.op_type for node in model.graph.node] == ["MatMul", "Relu"]
    assert WEIGHTS.tobytes() in file[sections(file)[MODEL_WEIGHTS]]


def test_builds_are_reproducible(braze, device):
    for name in "ab":
        braze("build", DIGITS, "-o", braze.folder / name, "--device", device)
    assert (braze.folder / "a").read_bytes() == (braze.folder / "b").read_bytes()


def test_an_engine_needs_no_model(braze, engine):
    (braze.folder / "model.onnx").unlink()
    assert_dense(braze.run(engine, {"x": X})[0], X)
    assert "rebuilding" not in braze("run", engine).stderr


def test_format_1_stays_readable(braze, device):
    """The file was built from models.dense() with --shape x=1x16:2x16:4x16. It is never to be made again."""
    path = ROOT / "tests/data/format_1.engine"
    assert_dense(braze.run(path, {"x": X}, "--device", device)[0], X)
    assert braze.json("inspect", path)["max_batch"] == 4


def test_an_engine_opens_on_the_cpu(braze, device):
    engine = braze.build(dense(), "--device", device)
    assert braze.json("run", engine)["device"] == device
    assert_dense(braze.run(engine, {"x": X}, "--device", "cpu")[0], X)


def test_building_for_a_gpu_that_is_absent(braze):
    engine = braze.folder / "engine"
    no_gpu = {"env": os.environ | {"BRAZE_CUDA_DRIVER": str(braze.folder / "absent.so")}}
    done = braze("build", braze.save(dense()), "-o", engine, "--arch", "sm_86", status=None, **no_gpu)
    if done.returncode and "cannot load NVRTC" in done.stderr:
        pytest.skip("there is no NVRTC")
    assert braze.json("inspect", engine, **no_gpu)["target"] == "sm_86"
    assert "is for cuda" in braze("run", engine, status=1, **no_gpu).stderr
    assert_dense(braze.run(engine, {"x": X}, "--device", "cpu")[0], X)


@pytest.mark.parametrize(("forged", "reason"), [("build", "another build"), ("target", "planned for")])
def test_plans_of_another_maker_are_rebuilt(braze, engine, forged, reason, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(braze.folder / "cache"))
    file = engine.read_bytes()
    maker = sections(file)[MAKER]
    position = maker.stop - 1 if forged == "build" else file.index(b"cpu", maker.start) + len(b"cpu\x12.")
    file = resealed(flipped(file, position))
    engine.write_bytes(flipped(file, sections(file)[PLANS].start))  # foreign plans are not even read
    for way in "rebuilding", "from the cache":
        assert_dense(braze.run(engine, {"x": X})[0], X)
        assert reason in braze.log and way in braze.log
    for number in MODEL, MODEL_WEIGHTS:
        engine.write_bytes(flipped(file, sections(file)[number].start))
        assert "damaged" in braze("run", engine, status=1).stderr


def test_processes_plan_once_for_another_device(braze, gpu, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(braze.folder / "cache"))
    for weights in WEIGHTS, -WEIGHTS:
        engine = braze.build(dense(weights), "--device", "cpu", "--effort", "0")
        command = [braze.path, "run", engine, "--device", "cuda"]
        processes = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(3)]
        logs = "".join(process.communicate()[1] for process in processes)
        assert (logs.count("rebuilding"), logs.count("plans from the cache")) == (1, 2)
        assert_dense(braze.run(engine, {"x": X}, "--device", "cuda")[0], X, weights)


def test_plans_for_another_gpu_are_rebuilt(braze, gpu, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(braze.folder / "cache"))
    engine = braze.build(dense(), *gpu)
    file = engine.read_bytes()
    file = resealed(flipped(file, file.index(b"sm_", sections(file)[MAKER].start) + len(b"sm_")))
    engine.write_bytes(flipped(file, sections(file)[PLANS].start))
    assert_dense(braze.run(engine, {"x": X})[0], X)
    assert "planned for cuda" in braze.log and "rebuilding" in braze.log


def test_damage_to_what_is_used_is_found(braze, engine):
    file = engine.read_bytes()
    used = [sections(file)[number] for number in (OPTIONS, MAKER, PLANS, CONSTANTS)]
    header = range(8, 40 + 32 * len(sections(file)), 7)
    for position in [*header, *(p for s in used for p in (s.start, (s.start + s.stop) // 2, s.stop - 1))]:
        engine.write_bytes(flipped(file, position))
        log = braze("run", engine, status=1).stderr
        assert "damaged" in log or "format" in log
    for section in used:
        engine.write_bytes((file[: section.start] + bytes(4096) + file[section.start + 4096 :])[: len(file)])
        assert "damaged" in braze("run", engine, status=1).stderr


@pytest.mark.parametrize(
    "other",
    [
        "(float[] x, float[] z) => (float[] y) { y = Add(x, z) }",
        "(double[] x) => (double[] y) { y = Relu(x) }",
        "(float[] x) => (float[] y, float[] z) { y = Relu(x) z = Neg(x) }",
    ],
)
def test_the_source_of_another_engine_is_refused(braze, other):
    """Without a rank, planning waits for the first run."""
    foreign = braze.build(parse(other), "--device", "cpu").read_bytes()
    engine = braze.build(parse("(float[] x) => (float[] y) { y = Relu(x) }"), "--device", "cpu")
    file, source = bytearray(engine.read_bytes()), foreign[sections(foreign)[MODEL]]
    file += bytes(-len(file) % 4096)
    struct.pack_into("<QQ", file, 40 + 32 * MODEL, len(file), len(source))
    struct.pack_into("<Q", file, 32, len(file) + len(source))
    engine.write_bytes(resealed(file + source))
    options = braze.input_options({"x": np.ones(3, np.float32)})
    assert "plans and source differ" in braze("run", engine, *options, status=1).stderr


def test_a_cut_file_is_found(braze, engine):
    file = engine.read_bytes()
    for size in 8, 39, 100, len(file) // 2, len(file) - 1:
        engine.write_bytes(file[:size])
        assert "truncated" in braze("run", engine, status=1).stderr


def test_a_failed_save_keeps_the_earlier_file(braze, engine):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    earlier, files = engine.read_bytes(), set(braze.folder.iterdir())
    log = braze("build", DIGITS, "-o", engine, "--device", "cpu", status=1, preexec_fn=fill_disk).stderr
    assert f"cannot write '{engine}'" in log
    assert engine.read_bytes() == earlier and set(braze.folder.iterdir()) == files
    assert "No such file" in braze("build", DIGITS, "-o", braze.folder / "absent/engine", status=1).stderr
    assert "Is a directory" in braze("build", DIGITS, "-o", braze.folder, status=1).stderr


def test_a_replaced_engine_keeps_its_permissions(braze, engine):
    engine.chmod(0o600)
    braze("build", braze.save(dense()), "-o", engine, "--device", "cpu")
    assert engine.stat().st_mode & 0o777 == 0o600


def test_an_engine_whose_line_ends_were_converted(braze, engine):
    engine.write_bytes(engine.read_bytes().replace(b"\r\n", b"\n"))
    assert "a braze engine that is damaged" in braze("run", engine, status=1).stderr


def test_a_killed_save_leaves_the_old_file_or_the_new(braze, engine):
    """Each build is killed once it has written that much."""

    def written(process):
        return int(Path(f"/proc/{process.pid}/io").read_text().split()[3])

    weights = noise(16, 1 << 17)
    model = braze.save(parse("(float[n, 16] x) => (float y) { p = MatMul(x, w) y = Relu(p) }", w=weights))
    for size in weights.nbytes // 2, weights.nbytes * 3 // 2, weights.nbytes * 2:
        with subprocess.Popen([braze.path, "build", model, "-o", engine, "--device", "cpu"]) as process:
            with contextlib.suppress(OSError):  # it has just ended
                while process.poll() is None and written(process) < size:
                    pass
            process.kill()
        (y,) = braze.run(engine, {"x": X})
        assert_dense(y, X, WEIGHTS if y.shape[1] == 32 else weights)


def test_an_engine_may_be_written_to_a_pipe(braze, engine):
    os.mkfifo(pipe := braze.folder / "pipe")
    with subprocess.Popen([braze.path, "build", braze.save(dense()), "-o", pipe, "--device", "cpu"]):
        assert pipe.read_bytes() == engine.read_bytes()


def test_the_cache_survives_rivals_and_damage_and_is_optional(braze, gpu):
    def build(cache, count=1):
        environment = os.environ | {"BRAZE_CACHE_DIR": str(cache)}
        engines = [braze.folder / f"{number}.engine" for number in range(count)]
        commands = ([braze.path, "build", model, "-o", engine, *gpu, "--effort", "0"] for engine in engines)
        assert not any([process.wait() for process in [subprocess.Popen(c, env=environment) for c in commands]])
        for engine in engines:
            np.testing.assert_array_equal(braze.run(engine, {"x": X})[0], -X)

    model, cache = braze.save(parse("(float[3, 16] x) => (float y) { y = Neg(x) }")), braze.folder / "cache"
    build(cache, count=3)
    entries = {path: path.read_bytes() for path in cache.iterdir()}
    assert entries and all(path.suffix == ".bzc" for path in entries)
    for path, content in entries.items():
        path.write_bytes(content[:512] + bytes(len(content) - 512))
    build(cache)
    assert all(path.read_bytes()[512:].strip(b"\0") for path in entries)
    build("/proc/none")  # unwritable even for root


def start_example(folder):
    command = [BUILD / "load_or_build", folder / "model.onnx", folder / "model.engine"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process):
    log = process.communicate()[0]
    assert process.returncode == 0 and "y: 1x32" in log, log
    return log


def test_load_or_build_trusts_only_a_current_engine(braze):
    def log():
        return finish(start_example(braze.folder))

    engine = braze.build(dense(), "--precision", "fp16", "--workspace", "2GiB")
    assert "other options" in log()
    assert "loading" in log()
    file = engine.read_bytes()
    for damaged in b"", file[:-1], *(flipped(file, section.start) for section in sections(file)):
        engine.write_bytes(damaged)
        assert "building" in log()
        assert engine.read_bytes() == file
    braze.save(dense(-WEIGHTS))
    assert "another model" in log()


def test_external_data_counts_as_the_model(braze):
    onnx.save(dense(), braze.folder / "model.onnx", save_as_external_data=True, location="weights")
    assert "no such file yet" in finish(start_example(braze.folder))
    (braze.folder / "weights").write_bytes((-WEIGHTS).tobytes())
    assert "another model" in finish(start_example(braze.folder))
    (braze.folder / "weights").unlink()
    (y,) = braze.run(braze.folder / "model.engine", {"x": X})
    np.testing.assert_allclose(y, np.maximum(X @ -WEIGHTS, 0), atol=1e-2)


def test_processes_may_load_or_build_at_once(braze):
    braze.save(dense())
    for process in [start_example(braze.folder) for _ in range(4)]:
        finish(process)
    assert "loading" in finish(start_example(braze.folder))
    assert {path.name for path in braze.folder.iterdir()} == {"model.onnx", "model.engine"}
