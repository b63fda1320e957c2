"""States that grow: the caches of decoders, in both engines and against onnxruntime."""

import pickle

import numpy as np
import pytest
from runtime import decoders, models
from runtime.decoders import STATE, Reference, dims, tokens

import nnkiln
from nnkiln import NnkilnError


def close(found, wanted):
    np.testing.assert_allclose(found["logits"], wanted, atol=2e-4)


def test_a_prompt_and_then_single_tokens_until_the_cache_is_full(engine):
    model = decoders.decoder()
    runner, reference = engine(model, state=STATE, dims=dims()), Reference(model)
    assert [x.name for x in (*runner.inputs, *runner.outputs)] == ["ids", "mask", "logits"]
    for count in (7, 1, 1, 3, 1):
        inputs = tokens(count, runner.cache_length)
        close(runner.run(inputs), reference.run(inputs))

    before = runner.save_state()
    with pytest.raises(NnkilnError, match="a cache has no room"):
        runner.run(tokens(4, 13))
    with pytest.raises(NnkilnError, match="do not fit the length that a cache has reached"):
        runner.run(tokens(1, 12))
    assert runner.save_state() == before

    close(runner.run(tokens(3, 13)), reference.run(tokens(3, 13)))
    assert runner.cache_length == 16
    with pytest.raises(NnkilnError, match="a cache has no room"):
        runner.run(tokens(1, 16))
    runner.reset()
    close(runner.run(tokens(2, 0)), Reference(model).run(tokens(2, 0)))


def test_rewinding_gives_the_earlier_state(engine):
    runner = engine(decoders.decoder(), state=STATE, dims=dims())
    runner.run(tokens(5, 0))
    early = runner.save_state()
    runner.run(tokens(4, 5))
    for length in (10, -1, 2.0):
        with pytest.raises(NnkilnError, match="the cache holds 9 positions"):
            runner.rewind(length)
    runner.rewind(5)
    assert runner.save_state() == early


def test_a_saved_cache_is_as_long_as_it_is_filled_and_fits_any_build_with_room(engine):
    model = decoders.decoder()
    source, reference = nnkiln.interpret(model, state=STATE, dims=dims(past=99)), Reference(model)
    source.run(tokens(6, 0)), reference.run(tokens(6, 0))
    saved = source.save_state()
    assert len(saved) == 20 + 8 + sum(x.nbytes for x in reference.caches.values())
    assert np.frombuffer(saved, "<i8", 1, 20) == 6

    runner = engine(model, state=STATE, dims=dims())
    runner.restore_state(saved)
    close(pickle.loads(pickle.dumps(runner)).run(tokens(2, 6)), reference.run(tokens(2, 6)))
    with pytest.raises(NnkilnError, match="damaged"):
        runner.restore_state(saved[:20] + b"\7" + saved[21:])
    source.run(tokens(8, 6)), source.run(tokens(3, 14))
    with pytest.raises(NnkilnError, match="has 17 positions, and this build has room for 16"):
        runner.restore_state(source.save_state())
    assert runner.save_state() == saved


@pytest.mark.parametrize("frames", [5, (1, 9)])
def test_a_merged_decoder_keeps_its_cross_attention_cache(engine, frames):
    model, random = decoders.merged_decoder(), np.random.default_rng(0)
    runner = engine(model, state=STATE, dims=dims() | {"frames": frames})
    for length in (5, 5) if frames == 5 else (9, 4):  # the second starts anew with no reset
        reference, source = Reference(model), random.standard_normal((1, length, 64), "f4")
        for step, count in enumerate((3, 1, 2, 1)):
            ids = tokens(count, step)["ids"]
            inputs = {"ids": ids, "source": source, "cached": np.array([step > 0])}
            close(runner.run(inputs), wanted := reference.run(inputs))
        assert runner.cache_length == 7
        runner.rewind(6)
        close(runner.run(inputs), wanted)
    if frames != 5:
        with pytest.raises(NnkilnError, match="do not fit the length that a cache has reached"):
            runner.run(inputs | {"source": source[:, :3]})


def test_a_sliding_window_is_a_cache_that_cannot_be_rewound(engine):
    text = """(float[n] x, float[past] old) => (float[?] y, float[?] new) {
        y = Concat<axis=0>(old, x)  new = Slice(y, start, end)
    }"""
    model = models.from_text(text, start=np.array([-3]), end=np.array([99]))
    runner = engine(model, state={"old": "new"}, dims={"n": (1, 4), "past": (0, 3)})
    results = [runner.run({"x": x})["y"].tolist() for x in ([1, 2], [3, 4, 5], [6])]
    assert results == [[1, 2], [1, 2, 3, 4, 5], [3, 4, 5, 6]]
    with pytest.raises(NnkilnError, match="cannot be rewound"):
        runner.rewind(1)


def test_only_the_last_position(engine):
    model = decoders.decoder()
    runner, reference = (
        engine(model, state=STATE, dims=dims(), last_position="logits"),
        Reference(model),
    )
    assert runner.outputs[0].shape == (1, 1, decoders.VOCABULARY)
    for inputs in (tokens(6, 0), tokens(1, 6)):
        close(runner.run(inputs), reference.run(inputs)[:, -1:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": {"past.*": "next.*"}}, "pairs no input with an output"),
        ({"state": {"past.*": "present.key"}}, "needs one \\* on each side"),
        ({"dims": {"seq": (1, 8), "past": (1, 15)}}, "starts empty(.|\n)*--dim past=0..15"),
        ({"last_position": "present.key"}, "no such output"),
    ],
)
def test_what_cannot_be_a_cache_is_refused(options, message):
    with pytest.raises(NnkilnError, match=message):
        nnkiln.interpret(decoders.decoder(), **{"state": STATE, "dims": dims()} | options)


@pytest.mark.parametrize(("target", "threads"), [("avx2", 2), ("generic", 1)])
def test_long_prompts_with_padding_and_rows_that_are_masked_whole(target, threads):
    model = decoders.decoder()
    options = {"state": STATE, "dims": dims(256, 511), "target": target, "threads": threads}
    runner, reference = nnkiln.compile(model, **options), Reference(model)
    for count in (150, 1, 70, 1, 2):
        inputs = tokens(count, runner.cache_length)
        inputs["mask"][:, :3] = 0
        close(runner.run(inputs), reference.run(inputs))


def test_a_nan_in_the_cache_is_not_taken_for_a_masked_row(engine):
    model = decoders.decoder()
    table = next(x for x in model.graph.initializer if x.name == "table")
    table.raw_data = np.float32(np.nan).tobytes() + table.raw_data[4:]
    runner, reference = engine(model, state=STATE, dims=dims()), Reference(model)
    for inputs in (tokens(2, 0), tokens(1, 2) | {"ids": np.zeros((1, 1), int)}, tokens(1, 3)):
        close(found := runner.run(inputs), reference.run(inputs))
    assert np.isnan(found["logits"]).all()
