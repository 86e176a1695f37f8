#include "formats/diagnose.h"

#include <string.h>

enum { HEAD_BYTES = 256 };

#define ENGINE_MAGIC "\211BRAZE\r\n"
#define AT(offset, magic) offset, sizeof(magic) - 1, magic

static const struct {
    size_t offset, size;
    const char *magic, *what;
} signatures[] = {
    {AT(0, "PK\3\4"),
     "a zip archive, such as a PyTorch checkpoint or NumPy's .npz; unpack it, or export the model to ONNX"},
    {AT(0, "\x80\2"), "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"},
    {AT(0, "\x80\3"), "a Python pickle; export the model to ONNX"},
    {AT(0, "\x80\4"), "a Python pickle; export the model to ONNX"},
    {AT(0, "\x80\5"), "a Python pickle; export the model to ONNX"},
    {AT(0, "\x1f\x8b"), "compressed with gzip; unpack it"},
    {AT(0, "\3757zXZ"), "compressed with xz; unpack it"},
    {AT(0, "\x28\xb5\x2f\xfd"), "compressed with zstd; unpack it"},
    {AT(0, "BZh"), "compressed with bzip2; unpack it"},
    {AT(0, "\4\"M\x18"), "compressed with lz4; unpack it"},
    {AT(0, "7z\xbc\xaf"), "a 7-Zip archive; unpack it"},
    {AT(0, "Rar!"), "a RAR archive; unpack it"},
    {AT(257, "ustar"), "a tar archive; unpack it"},
    {AT(0, "\x89HDF"), "an HDF5 file, such as a Keras model; export the model to ONNX"},
    {AT(4, "\0\0\0\0{\""), "a safetensors file, which holds only weights; export the model to ONNX"},
    {AT(0, "GGUF"), "a GGUF file"},
    {AT(0, "lmgg"), "a GGML file"},
    {AT(0, "RKNN"), "an RKNN model; use the file that it was converted from"},
    {AT(4, "ET12"), "an ExecuTorch program; export the model to ONNX"},
    {AT(4, "TFL3"), "a TensorFlow Lite model; convert it to ONNX"},
    {AT(4, "ORTM"), "in ONNX Runtime's own format; use the .onnx file that it was made from"},
    {AT(0, ENGINE_MAGIC), "a braze engine"},
    {AT(1, "BRAZE"), "a braze engine that is damaged or truncated in its first bytes"},
    {AT(0, "ftrt"), "a TensorRT engine; use the .onnx file that it was built from"},
    {AT(0, "ptrt"), "a TensorRT engine; use the .onnx file that it was built from"},
    {AT(2, "\0\0{\"description\""), "a TensorRT engine of Ultralytics'; use the .onnx file that it was built from"},
    {AT(0, "\177ELF"), "a program or a library"},
    {AT(0, "MZ\x90"), "a Windows program or library"},
    {AT(0, "\0\5\x16\7"), "macOS's note on another file, whose name lacks the leading ._"},
    {AT(0, "HTTP/"), "a download that was saved with its HTTP headers"},
    {AT(0, "%PDF"), "a PDF document"},
    {AT(0, "```"), "text in a Markdown code fence; remove the fence"},
    {AT(0, "\xff\xfe"), "UTF-16 text; save it as UTF-8"},
    {AT(0, "\xfe\xff"), "UTF-16 text; save it as UTF-8"},
    {AT(0, "\x93NUMPY"), "a NumPy array"},
    {AT(0, "\x89PNG"), "a PNG image"},
    {AT(0, "\xff\xd8\xff"), "a JPEG image"},
    {AT(0, "GIF8"), "a GIF image"},
    {AT(0, "II*\0"), "a TIFF image"},
    {AT(0, "MM\0*"), "a TIFF image"},
    {AT(8, "WEBP"), "a WebP image"},
    {AT(8, "WAVE"), "a WAV recording"},
    {AT(4, "ftyp"), "a HEIC or AVIF image, or an MP4 video"},
};

/* Known by a word among the first bytes. */
static const struct {
    const char *word, *what;
} texts[] = {
    {"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
    {"annex/objects/", "a git-annex pointer; fetch the real file with `git annex get`"},
    {"ir_version:", "an ONNX model as text; save it in binary form"},
    {"\"ir_version\"", "an ONNX model as JSON text; save it in binary form"},
    {"\"irVersion\"", "an ONNX model as JSON text; save it in binary form"},
    {"<net name=", "an OpenVINO model, in XML; use the file that it was converted from"},
    {"7767517", "an ncnn model, as text; use the file that it was converted from"},
    {"[net]", "a Darknet configuration, as text; export the model to ONNX"},
};

static bz_bytes head_of(bz_bytes file) { return (bz_bytes){file.data, BZ_MIN(file.size, HEAD_BYTES)}; }

bool bz_contains(bz_bytes file, const char *word) {
    return file.size && memmem(file.data, file.size, word, strlen(word));
}

const char *bz_text_start(bz_bytes file) {
    const unsigned char *bytes = file.data, *first = NULL;
    for (size_t i = 0; i < file.size && (i < HEAD_BYTES || !first); i++) {
        if (bytes[i] < ' ' && (bytes[i] < '\t' || bytes[i] > '\r')) return NULL;
        if (!first && bytes[i] > ' ' && bytes[i] < 0x80) first = bytes + i;
    }
    return (const char *)first;
}

/* A ProgramDesc starts with a block, whose first fields are its index, 0, and its parent's. */
bool bz_is_paddle_program(bz_bytes file) {
    const unsigned char *bytes = file.data;
    size_t at = 1;
    while (at < file.size && bytes[at] >= 0x80) at++;
    return at + 4 <= file.size && bytes[0] == '\n' && !memcmp(bytes + at + 1, "\x08\0\x10", 3);
}

static const char *known_kind(bz_bytes file) {
    if (!file.size) return "empty";
    for (int i = 0; i < BZ_COUNT(signatures); i++) {
        const size_t offset = signatures[i].offset, size = signatures[i].size;
        if (file.size >= offset + size && !memcmp((const char *)file.data + offset, signatures[i].magic, size))
            return signatures[i].what;
    }
    const char *text = bz_text_start(file);
    if (!text) return NULL;
    for (int i = 0; i < BZ_COUNT(texts); i++)
        if (bz_contains(head_of(file), texts[i].word)) return texts[i].what;
    if (*text == '<') return "an HTML or XML page, probably from a failed download";
    return *text == '{' ? "JSON text, such as settings or the answer to a failed download" : NULL;
}

static bool read_varint(bz_bytes file, size_t *at, uint64_t *out) {
    *out = 0;
    for (int shift = 0; *at < file.size && shift < 64; shift += 7) {
        const unsigned char byte = ((const unsigned char *)file.data)[(*at)++];
        *out |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

/* How the bytes end, read as a protobuf message whose nested ones are skipped. */
typedef enum { MALFORMED, CUT, WHOLE, ONNX_MODEL } ending;

static ending ending_of(bz_bytes file) {
    enum { VARINT = 0, SIZED = 2, LAST_FIELD = 31, CAFFE_LAYER = 100, LAST_FOREIGN_FIELD = 4095 };
    /* A model has a version, a graph and opsets, and no number where a tensor has its type. */
    const uint64_t of_model = 1 << 1 | UINT64_C(1) << 32 << 7 | UINT64_C(1) << 32 << 8, of_tensor = 1 << 2;
    uint64_t seen = 0; /* a bit for each field that is a number, and from bit 32 on for each sized one */
    for (size_t at = 0, fields = 0; at < file.size; fields++) {
        uint64_t tag, value;
        if (!read_varint(file, &at, &tag)) return fields && at == file.size ? CUT : MALFORMED;
        if (tag >> 3 == 0 || tag >> 3 > LAST_FOREIGN_FIELD || (tag % 8 != VARINT && tag % 8 != SIZED)) return MALFORMED;
        if (!read_varint(file, &at, &value)) return at == file.size ? CUT : MALFORMED;
        const bool plausible =
            tag >> 3 == CAFFE_LAYER || (fields ? tag >> 3 <= LAST_FIELD : bz_is_paddle_program(file));
        if (tag % 8 == SIZED && value > file.size - at) return plausible ? CUT : MALFORMED;
        if (tag % 8 == SIZED) at += value;
        if (tag >> 3 <= LAST_FIELD) seen |= UINT64_C(1) << ((tag >> 3) + (tag % 8 == SIZED ? 32 : 0));
    }
    return (seen & (of_model | of_tensor)) == of_model ? ONNX_MODEL : WHOLE;
}

/* A transfer as text leaves no line feed alone, or replaces whatever is not UTF-8. */
static bool went_as_text(bz_bytes file) {
    enum { ENOUGH = 8 };
    const char *bytes = file.data;
    int pairs = 0;
    for (size_t i = 1; i < file.size && pairs >= 0 && pairs < ENOUGH; i++)
        if (bytes[i] == '\n') pairs = bytes[i - 1] == '\r' ? pairs + 1 : -1;
    return pairs == ENOUGH || bz_contains((bz_bytes){bytes, BZ_MIN(file.size, 1 << 16)}, "\uFFFD\uFFFD");
}

static const char *fault_of(bz_bytes file) {
    static const char zeros[64];
    const size_t edge = BZ_MIN(file.size, sizeof zeros);
    const ending end = ending_of(file);
    if (went_as_text(file)) return "damaged, as by a transfer or an editor that took it for text";
    if (end == CUT) return "truncated: it ends inside a field";
    if (!memcmp(file.data, zeros, edge) || !memcmp((const char *)file.data + file.size - edge, zeros, edge))
        return "damaged or incomplete: it starts or ends with zeros, as an unfinished download does";
    if (file.size > INT32_MAX) return "larger than the 2 GiB that protobuf allows; a model keeps more as external data";
    if (end != MALFORMED)
        return "damaged, incomplete, or a protobuf message of another kind, such as a tensor, Caffe's weights or a "
               "model of TensorFlow or Core ML";
    return "damaged, incomplete or of another format";
}

bz_status bz_diagnose(bz_status status, bz_bytes file, const char *expected) {
    enum { MOST_QUOTED = 60 };
    const char *what = known_kind(file), *text = bz_text_start(file);
    if (!what && status != BZ_INVALID_MODEL && ending_of(file) == ONNX_MODEL) what = "an ONNX model";
    if (what) return bz_error(status, "not %s: the file is %s", expected, what);
    if (!text) return bz_error(status, "not %s: the file, of size %zu, is %s", expected, file.size, fault_of(file));
    const char *end = text, *last = (const char *)file.data + file.size;
    while (end < last && end - text < MOST_QUOTED && *end >= ' ' && *end <= '~') end++;
    return bz_error(status, "not %s: the file is a text file that begins '%.*s'", expected, (int)(end - text), text);
}

bz_status bz_refuse_stand_in(bz_bytes file, const char *expected) {
    static const char *const marks[] = {"version https://git-lfs", "annex/objects/", "<!DOCTYPE", "<!doctype", "<html"};
    for (int i = 0; i < BZ_COUNT(marks); i++)
        if (bz_contains(head_of(file), marks[i]) && bz_text_start(file))
            return bz_diagnose(BZ_INVALID_MODEL, file, expected);
    return bz_contains(head_of(file), ENGINE_MAGIC) ? bz_diagnose(BZ_INVALID_MODEL, file, expected) : BZ_OK;
}
