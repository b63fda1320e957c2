"""`verify --stream` compares blocks with the offline run."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from passes.streaming.test_streaming import model, signal

from nnkiln import NnkilnError, api
from nnkiln.passes.streaming import movement, rules

CENTRED = "[near] h = Conv<pads=[1,1]>(x, w3, b) [far] y = Conv<pads=[3,2], strides=[2]>(h, w4)"
OPTIONS = {"stream": "time", "dims": {"time": (2, 16)}, "target": "generic"}


def test_the_command_takes_seeded_and_given_signals(nnkiln):
    onnx.save(model(CENTRED), "m.onnx")
    command = "verify m.onnx --stream time --dim time=4 --target generic"
    said = nnkiln(command)
    assert "in blocks against offline runs, on 3 seeded signals" in said
    assert said.count(": agrees") == 2
    np.save("x.npy", signal(101)["x"])
    assert "on 1 given signal\n" in nnkiln(f"{command} --input x.npy")


def test_a_short_signal_proves_nothing():
    with pytest.raises(NnkilnError, match="too short"):
        api.verify(model("y = Conv<pads=[4,4], dilations=[4]>(x, w3)"), signal(4), **OPTIONS)


def test_a_bias_that_leaks_through_padding_is_found(monkeypatch):
    def leaky(blocks, parts, stream):
        return replace(movement.prepended(blocks, parts, stream), block=stream.block)

    monkeypatch.setattr(rules, "prepended", leaky)
    with pytest.raises(NnkilnError, match=r"(?s)code differs.*first layer that differs is 'far'"):
        api.verify(model(f"{CENTRED} unused = Neg(x)"), signal(), **OPTIONS)
