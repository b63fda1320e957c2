"""Telling formats apart, and saying what else a file is."""

import gzip
import io
import pickle
import zipfile

import pytest
from runtime import models

import nnkiln
from nnkiln import NnkilnError


def zipped(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(member, "{}")
    return buffer.getvalue()


FOREIGN = {
    "the file is empty": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "a web page": b"\n\n<!DOCTYPE html>\n<html lang='en'>",
    "a PyTorch or": zipped("archive/data.pkl"),
    "pickle file": pickle.dumps({}, 2),
    "safetensors": (9).to_bytes(8, "little") + b'{"a": {}}',
    "a Keras or": zipped("metadata.json"),
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(64),
    "unpack it": gzip.compress(b"model", mtime=0),
    "a parameter file": b"NNMP\2\0\0\0",
    "--prototxt": b'name: "net"\nlayer {\n  type: "Input"\n}\n',
    "not a valid ONNX model": bytes(range(255, 0, -1)),
}


@pytest.mark.parametrize("message", FOREIGN)
def test_a_foreign_file_is_told_as_such(message, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(FOREIGN[message])
    with pytest.raises(NnkilnError, match=message) as error:
        nnkiln.interpret(path)
    assert str(error.value).startswith(f"{path}: ")


def test_what_cannot_be_read(tmp_path):
    with pytest.raises(NnkilnError, match=r"missing\.onnx: No such file"):
        nnkiln.interpret(tmp_path / "missing.onnx")
    with pytest.raises(NnkilnError, match="Is a directory"):
        nnkiln.interpret(tmp_path)


@pytest.mark.parametrize(
    "name", ["model", "MODEL.ONNX", "model.tflite", "mod\u00e8le 1.caffemodel"]
)
def test_the_content_decides_and_not_the_name(name, tmp_path):
    (tmp_path / name).write_bytes(models.dense().SerializeToString())
    assert nnkiln.interpret(str(tmp_path / name)).outputs[0].shape == (2, 3)


def test_every_truncation_is_refused(tmp_path):
    data, path = models.dense().SerializeToString(), tmp_path / "model.onnx"
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(NnkilnError, match=r"empty|truncated"):
            nnkiln.interpret(path)
