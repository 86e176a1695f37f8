#include "formats/diagnose.h"

#include <string.h>

#define AT(offset, magic) offset, sizeof(magic) - 1, magic

static const struct {
    size_t offset, size;
    const char *magic, *what;
} signatures[] = {
    {AT(0, "version https://git-lfs"), "a Git LFS pointer; fetch the real file with `git lfs pull`"},
    {AT(0, "PK\3\4"), "a zip archive, such as a PyTorch checkpoint; unpack it, or export the model to ONNX"},
    {AT(0, "\x80\2"), "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"},
    {AT(0, "\x80\3"), "a Python pickle; export the model to ONNX"},
    {AT(0, "\x80\4"), "a Python pickle; export the model to ONNX"},
    {AT(0, "\x80\5"), "a Python pickle; export the model to ONNX"},
    {AT(0, "\x1f\x8b"), "compressed with gzip; unpack it"},
    {AT(0, "\3757zXZ"), "compressed with xz; unpack it"},
    {AT(0, "\x28\xb5\x2f\xfd"), "compressed with zstd; unpack it"},
    {AT(0, "BZh"), "compressed with bzip2; unpack it"},
    {AT(257, "ustar"), "a tar archive; unpack it"},
    {AT(0, "\x89HDF"), "an HDF5 file, such as a Keras model; export the model to ONNX"},
    {AT(4, "\0\0\0\0{\""), "a safetensors file, which holds only weights; export the model to ONNX"},
    {AT(0, "GGUF"), "a GGUF file"},
    {AT(4, "TFL3"), "a TensorFlow Lite model; convert it to ONNX"},
    {AT(4, "ORTM"), "in ONNX Runtime's own format; use the .onnx file that it was made from"},
    {AT(0, "ftrt"), "a TensorRT engine; use the .onnx file that it was built from"},
    {AT(0, "```"), "text in a Markdown code fence; remove the fence"},
    {AT(0, "\xff\xfe"), "UTF-16 text; save it as UTF-8"},
    {AT(0, "\xfe\xff"), "UTF-16 text; save it as UTF-8"},
    {AT(0, "\x93NUMPY"), "a NumPy array"},
    {AT(0, "\x89PNG"), "a PNG image"},
    {AT(0, "\xff\xd8\xff"), "a JPEG image"},
};

static const char *kind_of_text(bz_bytes file) {
    const unsigned char *bytes = file.data;
    unsigned char first = 0;
    for (size_t i = 0; i < BZ_MIN(file.size, 512); i++) {
        if (bytes[i] < ' ' && (!bytes[i] || !strchr("\t\r\n", bytes[i]))) return NULL;
        if (!first && bytes[i] > ' ' && bytes[i] < 0x80) first = bytes[i];
    }
    if (first == '<') return "an HTML or XML page, probably from a failed download";
    return first == '{' ? "JSON text, perhaps from a failed download" : "a text file";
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

/* Whether the bytes start as a message with small field numbers, and end inside a field. */
static bool is_truncated(bz_bytes file) {
    enum { VARINT = 0, SIZED = 2, LAST_FIELD = 31 };
    for (size_t at = 0, fields = 0; at < file.size; fields++) {
        uint64_t tag, value;
        if (!read_varint(file, &at, &tag)) return fields && at == file.size;
        if (tag >> 3 == 0 || tag >> 3 > LAST_FIELD || (tag % 8 != VARINT && tag % 8 != SIZED)) return false;
        if (!read_varint(file, &at, &value)) return at == file.size;
        if (tag % 8 == SIZED && value > file.size - at) return fields > 0;
        if (tag % 8 == SIZED) at += value;
    }
    return false;
}

bz_status bz_diagnose(bz_status status, bz_bytes file, const char *expected) {
    const char *what = file.size ? NULL : "empty";
    for (int i = 0; i < BZ_COUNT(signatures) && !what; i++) {
        const size_t offset = signatures[i].offset, size = signatures[i].size;
        if (file.size >= offset + size && !memcmp((const char *)file.data + offset, signatures[i].magic, size))
            what = signatures[i].what;
    }
    if (!what) what = kind_of_text(file);
    if (what) return bz_error(status, "not %s: the file is %s", expected, what);
    if (is_truncated(file))
        return bz_error(status, "the file is truncated: it ends inside a field, after %zu bytes", file.size);
    return bz_error(status, "not %s: the file is damaged, incomplete or of another format", expected);
}
