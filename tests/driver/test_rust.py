"""`--lang rust`, checked with cargo and clippy."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from backend import harness
from driver.shell import names_in, sh
from needs import need
from runtime import decoders, models

import nnkiln
from nnkiln.backend.package import embedding
from nnkiln.backend.package.bundle import Bundle
from nnkiln.backend.package.unit import Unit
from nnkiln.ir import tensor


def cargo(folder, user_test):
    """Lints and tests the crate, with one more test that is written as a user would."""
    need(programs=["cargo", "cargo-clippy"])
    (folder / "tests").mkdir(exist_ok=True)
    (folder / "tests" / "user.rs").write_text(f"#[test]\nfn user() {{\n{user_test}\n}}\n")
    for chosen in ("--all-targets", "--lib --no-default-features"):
        sh(f"CFLAGS=-O0 cargo clippy --offline --quiet {chosen} -- -D warnings", folder)
    return sh("CFLAGS=-O0 cargo test --offline", folder)


def test_a_state_threads_and_a_parameter_file(tmp_path):
    nnkiln.generate(
        models.accumulator(), tmp_path / "é b", "Sum", target="generic", lang="rust",
        state={"h": "h_next"}, threads=2, self_test=True,
    )  # fmt: skip
    passed = cargo(
        tmp_path / "é b",
        """use sum::{Error, Model, STATE_BYTES};
        let missing = Model::open("nothing").unwrap_err();
        assert_eq!(missing, Error::Io(std::io::ErrorKind::NotFound));
        assert_eq!(Model::open("Cargo.toml").unwrap_err(), Error::BadLength);
        assert_eq!(Model::new(&[0; 200]).unwrap_err(), Error::BadMagic);
        let boxed: Box<dyn std::error::Error> = Error::BadChecksum.into();
        assert_eq!(boxed.to_string(), "the data is damaged");

        let mut model = Model::open("Sum.params").unwrap();
        let (x, mut y, mut room) = ([1.0, 2.0, 3.0], [0.0; 3], [0; STATE_BYTES + 5]);
        assert_eq!(model.run(&x[1..], &mut y), Err(Error::BadLength));
        assert_eq!(model.run(&x, &mut y[1..]), Err(Error::BadLength));
        model.run(&x, &mut y).unwrap();
        assert_eq!(model.save_state(&mut [0; 3]), Err(Error::BadLength));
        let saved = model.save_state(&mut room).unwrap();
        let mut model = std::thread::spawn(move || { model.reset(); model }).join().unwrap();
        model.restore_state(saved).unwrap();
        model.run(&x, &mut y).unwrap();
        assert_eq!(y, [4.0, 8.0, 12.0]);""",
    )
    assert "the_outputs_are_the_stored_ones ... ok" in passed
    assert "user ... ok" in passed


def test_sizes_that_vary_any_name_and_large_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "MAX_ARRAY_BYTES", 0)
    text = """(float[n,2] x) => (int64[2,count] found, float[m,2] halved) {
        y = Add(x, w) found = NonZero(y)
        halved = Slice(y, zero, end, zero, two) }"""
    numbers = {"zero": np.array([0]), "end": np.array([99]), "two": np.array([2])}
    model = models.from_text(text, w=np.float32([0, 1]), **numbers)
    model.graph.input[0].name = model.graph.node[0].input[0] = 'a"\\\n```\né{'
    nnkiln.generate(model, tmp_path, target="generic", lang="rust", embed=True, dims={"n": (1, 4)})
    passed = cargo(
        tmp_path,
        r"""use net::{Error, Model};
        assert_eq!(net::INPUT0_NAME, "a\"\\\n```\né{");
        let mut model = Model::new().unwrap();
        let (x, mut found, mut halved) = ([0.0, -1.0, 5.0, -1.0, 0.0, 0.0], [0; 16], [0.0; 4]);
        assert_eq!(model.run(&x, &mut found, &mut halved, 5), Err(Error::BadSize));
        assert_eq!(model.run(&x, &mut found, &mut halved, 2), Err(Error::BadLength));
        assert_eq!(model.run(&x, &mut found[1..], &mut halved, 3), Err(Error::BadLength));
        assert_eq!(model.run(&x, &mut found, &mut halved[1..], 3), Err(Error::BadLength));
        let shapes = model.run(&x, &mut found, &mut halved, 3).unwrap();
        assert_eq!((shapes.output0, shapes.output1), ([2, 2], [2, 2]));
        assert_eq!((&found[..4], halved), (&[1, 2, 0, 1][..], [0.0, 0.0, 0.0, 1.0]));""",
    )
    assert "user ... ok" in passed


def test_a_microcontrollers_crate_has_no_std(tmp_path):
    model = harness.model_of(lambda q: [tensor.maximum(q, 1)], np.zeros(4, np.int8))
    ports = ((replace(x, scale=0.5, zero_point=1),) for x in (*model.inputs, *model.outputs))
    model = replace(model, inputs=next(ports), outputs=next(ports))
    unit = Unit(harness.compiled(model, "cortex-m0"), "net", embed=True)
    Bundle(unit, "net", is_crate=True).write(tmp_path)
    assert "default = []" in (tmp_path / "Cargo.toml").read_text()
    passed = cargo(
        tmp_path,
        """fn sendable(_: &impl Send) {}
        let (mut arena, mut q, mut r, mut y) = (net::Arena::new(), [0; 4], [0; 4], [0.0; 4]);
        let mut model = net::Model::with_arena(&mut arena).unwrap();
        sendable(&model);
        net::quantize_input0(&[-3.0, 0.0, 1.0, 2.5], &mut q).unwrap();
        model.run(&q, &mut r).unwrap();
        net::dequantize_output0(&r, &mut y).unwrap();
        assert_eq!((y, net::OUTPUT0_SCALE), ([0.0, 0.0, 1.0, 2.5], 0.5));""",
    )
    assert "user ... ok" in passed


def test_caches(tmp_path):
    options = {"state": decoders.STATE, "dims": decoders.dims(), "embed": True, "lang": "rust"}
    nnkiln.generate(decoders.decoder(), tmp_path, target="generic", **options)
    passed = cargo(
        tmp_path,
        """let (mut model, mut logits) = (net::Model::new().unwrap(), [0.0; net::OUTPUT0_ELEMENTS]);
        assert_eq!(net::SIZE0_NAME, "seq");
        model.run(&[1, 2, 3], &[1; 3], &mut logits, 3, 0).unwrap();
        let full = model.save_state(&mut [0; net::STATE_BYTES]).unwrap().len();
        model.rewind(2).unwrap();
        assert_eq!(model.cache_length(), 2);
        assert!(model.save_state(&mut [0; net::STATE_BYTES]).unwrap().len() < full);
        assert_eq!(model.run(&[1], &[1; 2], &mut logits, 1, 1), Err(net::Error::CacheMismatch));""",
    )
    assert "user ... ok" in passed


def test_the_self_test_fails_on_wrong_code(tmp_path):
    need(programs=["cargo"])
    nnkiln.generate(models.dense(), tmp_path, target="generic", lang="rust", self_test=True)
    nnkiln.generate(models.dense(1), tmp_path / "other", target="generic")
    (tmp_path / "other" / "net.params").replace(tmp_path / "net.params")
    assert "output 0 is wrong" in sh("cargo test --offline", tmp_path, status=101)


def test_the_crates_files_are_treated_as_all_others(compile):
    assert "cannot name a crate" in compile("dense.onnx -o out --lang rust --name Core", fails=True)
    assert "cargo add --path=out" in compile("dense.onnx -o out --lang rust --self-test")
    library = Path("out/src/lib.rs")
    library.write_text(edited := library.read_text() + "pub fn mine() {}\n")
    assert "lib.rs exists" in compile("dense.onnx -o out --lang rust", fails=True)
    compile("dense.onnx -o out")
    assert names_in("out") == ["net.c", "net.h", "net.params", "src"]
    assert library.read_text() == edited
