"""Files as people save them, and homes as servers have them, give the results of clean ones."""

import os

import numpy as np
import onnx
import pytest
from models import DIGITS, SEVEN, assert_dense, dense, noise, parse
from PIL import Image, ImageOps

import braze as package

CPU = ("--device", "cpu")
X = noise(2, 16)
GREY = np.add.outer(np.arange(16) * 9, np.arange(24) * 5).astype(np.uint8)
COLOUR = np.dstack([GREY, 255 - GREY, GREY // 2])


def pixels_read(braze, path, *options):
    model = parse("(uint8[16, 24, 3] x) => (uint8[16, 24, 3] y) { y = Identity(x) }")
    return braze.run(model, {}, "--input", path, *options, *CPU)[0]


@pytest.mark.parametrize(
    ("name", "stored", "meant"),
    [
        ("grey.png", GREY, GREY[..., None]),
        ("grey and alpha.png", np.dstack([GREY, 255 - GREY]), GREY[..., None]),
        ("rgba.png", np.dstack([COLOUR, GREY]), COLOUR),
        ("16 bits.png", GREY * np.uint16(257), GREY[..., None]),
        ("grey.pgm", GREY, GREY[..., None]),
        ("UPPER.BMP", COLOUR, COLOUR),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_kinds_of_image(braze, name, stored, meant):
    Image.fromarray(stored).save(braze.folder / name)
    np.testing.assert_array_equal(pixels_read(braze, braze.folder / name), np.broadcast_to(meant, COLOUR.shape))


@pytest.mark.parametrize("size", [(1, 1), (7, 40), (25, 17), (32, 21), (36, 24), (301, 233), (5000, 3)], ids=str)
def test_an_image_of_any_size_is_scaled_as_pillow_does(braze, size):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8))
    image.save(path := braze.folder / "photo.png")
    expected = np.asarray(image.resize((24, 16), Image.Resampling.BILINEAR), int)
    np.testing.assert_allclose(pixels_read(braze, path, "--resize", "stretch"), expected, atol=1)


def test_an_image_in_a_pipe_is_refused_as_such(braze):
    model = braze.save(parse("(uint8[1, 2, 1] x) => (uint8[1, 2, 1] y) { y = Identity(x) }"))
    assert "from a pipe" in braze("run", model, "--input", "/dev/stdin", *CPU, input="P5 2 1 255\nab", status=1).stderr


@pytest.mark.parametrize("header", [b"P5 2 1 65535\n", b"P5\n# 255\n2 1\n15\n"])
def test_a_pnm_with_another_white_is_refused(braze, header):
    (braze.folder / "odd.pgm").write_bytes(header + bytes(4))
    assert "255 as its white" in braze("run", DIGITS, "--input", braze.folder / "odd.pgm", *CPU, status=1).stderr


@pytest.mark.parametrize("name", ["photo.jpg", "photo.png"])
def test_a_photograph_is_turned_upright(braze, name):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[274], exif.endian = orientation, "<>"[orientation % 2]
        stored = COLOUR.transpose(1, 0, 2) if orientation > 4 else COLOUR
        Image.fromarray(stored).save(braze.folder / name, exif=exif, subsampling=0)
        shown = ImageOps.exif_transpose(Image.open(braze.folder / name))
        np.testing.assert_allclose(pixels_read(braze, braze.folder / name).astype(int), shown, atol=3)


@pytest.mark.parametrize("ending", ["bmp", "gif", "jpg", "png", "ppm", "tga"])
def test_a_cut_image_is_refused(braze, ending):
    path = braze.folder / f"cut.{ending}"
    Image.fromarray(COLOUR).save(path)
    braze("run", DIGITS, "--input", path, *CPU)
    path.write_bytes(path.read_bytes()[:-40])
    assert "truncated" in braze("run", DIGITS, "--input", path, *CPU, status=1).stderr


def test_a_png_with_a_changed_byte_is_refused(braze):
    Image.fromarray(COLOUR).save(path := braze.folder / "changed.png", compress_level=0)
    content = bytearray(path.read_bytes())
    content[200] ^= 0x80
    path.write_bytes(content)
    assert "checksum" in braze("run", DIGITS, "--input", path, *CPU, status=1).stderr


@pytest.mark.parametrize(
    ("x", "wanted", "kept"),
    [
        (np.round([-0.3, 7]), "int32", True),
        (np.float32([np.nan, -np.inf]), "float16", True),
        (np.int64([2**63 - 1, 0]), "uint64", True),
        (np.int64([2**63 - 1, 0]), "float", False),
        (np.int64([2**53 + 1, 0]), "double", False),
        (np.float64([2**63, 0]), "int64", False),
        (np.float32([np.nan, 0]), "int32", False),
        (np.int8([-1, 0]), "uint8", False),
    ],
)
def test_a_type_is_converted_only_if_no_value_changes(braze, x, wanted, kept):
    model = parse(f"({wanted}[2] x) => ({wanted}[2] y) {{ y = Identity(x) }}")
    if kept:
        np.testing.assert_array_equal(braze.run(model, {"x": x}, *CPU)[0], x)
    else:
        assert "cannot hold" in braze("run", braze.save(model), *braze.input_options({"x": x}), *CPU, status=1).stderr


def test_arrays_that_would_be_misread_are_refused(braze):
    model, path = braze.save(dense()), braze.folder / "x.npy"
    np.save(path, np.full((2, 16), 1e300))
    assert "cannot hold" in braze("run", model, "--input", path, *CPU, status=1).stderr
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert "line feeds" in braze("run", model, "--input", path, *CPU, status=1).stderr


def test_bfloat16_as_ml_dtypes_saves_it(braze):
    model = parse("(bfloat16[2, 16] x) => (float[2, 16] y) { y = Cast<to = 1>(x) }")
    x = X.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    np.testing.assert_array_equal(braze.run(model, {"x": x}, *CPU)[0], x.astype(np.float32))


def test_a_progressive_jpeg_is_read_as_a_plain_one(braze):
    plain, progressive = braze.folder / "plain.jpg", braze.folder / "progressive.jpg"
    Image.fromarray(COLOUR).save(plain, subsampling=0)
    Image.fromarray(COLOUR).save(progressive, subsampling=0, progressive=True)
    pixels = pixels_read(braze, progressive)
    np.testing.assert_array_equal(pixels, pixels_read(braze, plain))
    np.testing.assert_allclose(pixels.astype(int), Image.open(plain), atol=3)  # decoders round differently


@pytest.mark.parametrize("dtype", ["?", "i1", ">i2", ">u4", ">i8", ">f2", ">f8"])
def test_arrays_of_other_types(braze, dtype):
    x = np.asfortranarray(np.arange(32).reshape(2, 16).astype(dtype))
    assert_dense(braze.run(dense(), {"x": x}, *CPU)[0], x.astype(np.float32))


def test_labels_may_start_with_a_byte_order_mark(braze):
    (braze.folder / "labels").write_text("zéro\r\n" * 2, encoding="utf-8-sig")
    model = parse("(float[1, 1, 1, 2] x) => (float[1, 2] y) { y = Flatten(x) }")
    result = braze.json("run", braze.save(model), "--input", SEVEN, "--labels", braze.folder / "labels", *CPU)
    assert [entry["label"] for entry in result["top"]] == ["zéro", "zéro"]


def save_external(path, location):
    (path.parent / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(dense(), path, save_as_external_data=True, location=location)
    return path


def test_paths_with_spaces_and_other_scripts(braze):
    folder = braze.folder / "мои 模型 (100%s), a=b"
    model = save_external(folder / "réseau 1.onnx", "重み 1.bin")
    np.save(folder / "είσοδος 1.npy", X)
    braze("build", model, "-o", folder / "محرك 1", *CPU)
    result = braze.json("run", folder / "محرك 1", "--input", folder / "είσοδος 1.npy", "--save", folder / "출력 1")
    assert_dense(np.load(result["outputs"][0]["file"]), X)


def move_and_link(path, target):
    target.parent.mkdir(exist_ok=True)
    path.rename(target)
    path.symlink_to(os.path.relpath(target, path.parent))


@pytest.mark.parametrize("location", ["model.onnx_data", "data/w"])
def test_a_model_in_a_hugging_face_cache(braze, location):
    model = save_external(braze.folder / "snapshots/main/onnx/model.onnx", location)
    move_and_link(model, braze.folder / "blobs/1f")
    assert_dense(braze.run(model, {"x": X}, *CPU)[0], X)
    move_and_link(model.parent / location, braze.folder / "blobs/2e")
    assert_dense(braze.run(model, {"x": X}, *CPU)[0], X)
    (braze.folder / "latest").symlink_to(model.parent)
    assert_dense(braze.run(braze.folder / "latest/model.onnx", {"x": X}, *CPU)[0], X)
    braze("run", "model.onnx", *CPU, cwd=model.parent)


def test_a_linked_model_finds_the_weights_beside_its_target(braze):
    (braze.folder / "link.onnx").symlink_to(save_external(braze.folder / "models/model.onnx", "weights"))
    assert_dense(braze.run(braze.folder / "link.onnx", {"x": X}, *CPU)[0], X)


def test_nothing_is_saved_over_external_data(braze):
    model = save_external(braze.folder / "models/model.onnx", "weights")
    weights = model.with_name("weights")
    for command in "build", "convert":
        assert "its own model" in braze(command, model, "-o", weights, status=1).stderr
    engine = package.build(model, device="cpu", progress=False)
    for path in model, weights:
        with pytest.raises(package.Error, match="its own model"):
            engine.save(path)
        with pytest.raises(package.Error, match="its own model"):
            package.load_or_build(model, path, device="cpu")
    assert_dense(braze.run(model, {"x": X}, *CPU)[0], X)


@pytest.mark.parametrize("link", ["data", "data/w"])
def test_external_data_may_not_link_elsewhere(braze, link):
    model = save_external(braze.folder / "model/model.onnx", "data/w")
    move_and_link(model.parent / link, braze.folder / "model-private/secret")
    assert "outside the model's folder" in braze("run", model, *CPU, status=1).stderr


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_divisions_that_trap_in_c(braze, dtype, constant):
    least = np.iinfo(dtype).min
    values = {"a": np.array([7, 0, least, 7], dtype), "b": np.array([0, 0, -1, 2], dtype)}
    ports = "" if constant else f"{dtype}[4] a, {dtype}[4] b"
    graph = f"({ports}) => ({dtype}[4] q, {dtype}[4] r) {{ q = Div(a, b) r = Mod(a, b) }}"
    q, r = braze.run(parse(graph, **values), {}, *CPU) if constant else braze.run(parse(graph), values, *CPU)
    assert (q.tolist(), r.tolist()) == ([0, 0, least, 3], [0, 0, 0, 1])  # as NumPy has them


def test_a_home_that_cannot_be_written(braze, device, monkeypatch):
    monkeypatch.delenv("BRAZE_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", "/proc")  # which stops root too
    engine = braze.build(dense(), "--device", device, "--effort", 0)
    assert_dense(braze.run(engine, {"x": X})[0], X)
