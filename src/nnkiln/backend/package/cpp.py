"""A C++ class with the surface of nnc's `NNModel`, over the generated C."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from nnkiln.backend.c import syntax
from nnkiln.backend.package import c_sizes
from nnkiln.backend.package.unit import Unit, call, indented
from nnkiln.ir.model import Port
from nnkiln.ir.size_solver import solve
from nnkiln.ir.sizes import Size, Symbol, bounds, upper
from nnkiln.support.errors import require

MAX_DIMS = 8

_NO_NAMESPACE = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
    const consteval constexpr constinit continue decltype default delete do double else enum
    explicit export extern false float for friend goto if inline int linux long main mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    requires return short signed sizeof static std struct switch template this throw true try
    typedef typeid typename union unix unsigned using virtual void volatile while xor xor_eq
    clock exp log rand random remove select signal sin system time
"""
"""Keywords, and those global names of the system's that someone might well give a model."""


def check_namespace(name: str) -> None:
    is_free = name not in _NO_NAMESPACE.split()
    require(is_free, f"'{name}' cannot name a C++ namespace", "choose another with --name")


@dataclass(frozen=True)
class _Slot:
    """An input or an output."""

    port: Port
    member: str
    """Such as `input0`, which is also its label in the C interface."""
    accessor: str
    """What follows `set` or `get`."""

    @property
    def type(self) -> str:
        element = syntax.C_TYPES[self.port.type.dtype]
        return "Tensor" if element == "float" else f"TensorOf<{element}>"

    @property
    def is_quantized(self) -> bool:
        return bool(self.port.scale) and self.port.type.dtype.kind in "iu"

    @property
    def note(self) -> str:
        return syntax.comment(f"'{self.port.name}', {self.port.type}")


@dataclass(frozen=True)
class _Method:
    result: str
    signature: str
    body: tuple[str, ...]
    note: str = ""


@dataclass(frozen=True)
class Wrapper:
    unit: Unit
    main_output: str | None
    """The one that `getOutput` gives."""
    namespace: str | None

    def __post_init__(self) -> None:
        for slot in (*self._inputs, *self._outputs):
            require(
                len(slot.port.type.shape) <= MAX_DIMS,
                f"'{slot.port.name}' is {slot.port.type}, but a C++ Shape has {MAX_DIMS} axes",
                "use --lang c, which C++ can call too",
            )

    def declaration(self) -> str:
        """To follow the C header."""
        return self._fill(
            "class.h",
            tensors=self.unit.fill("tensors.h").strip(),
            construction=(
                "The weights are in the program."
                if self.unit.embed
                else "Throws Error if the file is missing, damaged, or another model's."
            ),
            constructor=self._constructor,
            setters=_declared(self._setters()),
            getters=_declared(self._getters()),
        )

    def definition(self) -> str:
        """To follow the C source."""
        unit, model = self.unit, self.unit.program.model
        members = [f"{slot.type} {slot.member}{{Shape(), nullptr}};" for slot in self._inputs]
        members += (f"std::shared_ptr<{slot.type}> {slot.member};" for slot in self._outputs)
        stop = f" {unit.name}_stop_threads(&self_->model, &self_->pool); "
        return self._fill(
            "class.cpp",
            includes="" if unit.embed else "#include <fstream>",
            size_helpers=c_sizes.HELPERS if model.given_sizes or model.measured_sizes else "",
            reading="" if unit.embed else unit.fill("reading.cpp").rstrip(),
            members=indented(members + [f"{unit.name}_pool pool;"] * self._has_pool),
            constructor=self._constructor,
            starting=indented(self._starting()),
            destructor=f"NNModel::~NNModel() {{{stop * self._has_pool}}}",
            setters=_defined(self._setters()),
            inference=indented(self._inference()),
            getters=_defined(self._getters()),
        )

    def _fill(self, template: str, **holes: str) -> str:
        opening = f"namespace {self.namespace} {{\n" if self.namespace else ""
        closing = f"\n}} // namespace {self.namespace}" if self.namespace else ""
        return self.unit.fill(template, opening=opening, closing=closing, **holes)

    @cached_property
    def _inputs(self) -> list[_Slot]:
        return _slots("input", self.unit.program.model.inputs)

    @cached_property
    def _outputs(self) -> list[_Slot]:
        return _slots("output", self.unit.program.model.outputs)

    @property
    def _has_pool(self) -> bool:
        return self.unit.program.options.threads > 1

    @property
    def _constructor(self) -> str:
        return "NNModel()" if self.unit.embed else "NNModel(const std::string &parametersPath)"

    def _starting(self) -> Iterator[str]:
        name, params, place = self.unit.name, "nullptr, 0", '"NNModel"'
        if not self.unit.embed:
            params, place = "s.params.aligned(), s.params.size", "parametersPath"
            yield "s.params = nk_read(parametersPath);"
        init = f"{name}_init(&s.model, {params}, s.arena.aligned(), s.arena.size)"
        yield f"{call('nk_check', (init, place))};"
        if self._has_pool:
            yield f'nk_check({name}_start_threads(&s.model, &s.pool), "NNModel");'

    def _setters(self) -> Iterator[_Method]:
        for slot in self._inputs:
            fits = " || ".join(_misfits(slot.port.type.shape))
            start = ("const Shape &shape = x.getShape();", f"if ({fits}) return false;")
            sources = {slot.type: "x"}
            if slot.is_quantized:
                sources["Tensor"] = f"nk_converted(x, {self.unit.name}_quantize_{slot.member})"
            for type, source in sources.items():
                body = (*start, f"self_->{slot.member} = {source};", "return true;")
                parameters, setter = f"(const {type} &x)", f"set{slot.accessor}"
                note = slot.note if type == slot.type else syntax.comment("quantises it")
                yield _Method("bool", setter + parameters, body, note)
                if len(self._inputs) == 1:
                    yield _Method("bool", f"setInput{parameters}", (f"return {setter}(x);",))

    def _getters(self) -> Iterator[_Method]:
        for slot in self._outputs:
            kept, bodies = f"self_->{slot.member}", dict[tuple[str, str], tuple[str, ...]]()
            bodies["getQuantized" if slot.is_quantized else "get", slot.type] = (f"return {kept};",)
            if slot.is_quantized:
                real = f"nk_converted(*{kept}, {self.unit.name}_dequantize_{slot.member})"
                bodies["get", "Tensor"] = (
                    f"if (!{kept}) return nullptr;",
                    f"return std::make_shared<Tensor>({real});",
                )
            for (verb, type), body in bodies.items():
                result, getter = f"std::shared_ptr<{type}>", f"{verb}{slot.accessor}()"
                note = slot.note if type == slot.type else syntax.comment("dequantises it")
                yield _Method(result, f"{getter} const", body, note)
                if slot.port.name == self.main_output:
                    yield _Method(result, f"{verb}Output() const", (f"return {getter};",))

    def _inference(self) -> Iterator[str]:
        model = self.unit.program.model
        names = {s: f"size{n}" for n, s in enumerate((*model.given_sizes, *model.measured_sizes))}
        for slot in self._inputs:
            yield f'nk_expect(s.{slot.member}, "the input of set{slot.accessor}");'
        for solution in solve([port.type.shape for port in model.inputs]):
            length = f"s.{self._inputs[solution.input].member}.getShape()[{solution.axis}]"
            found = c_sizes.solved_in_c(solution, length, names)
            yield f"const size_t {names[solution.symbol]} = static_cast<size_t>({found});"
        for slot in self._inputs:
            if not slot.port.type.is_fixed:
                shape = _shape(slot.port.type.shape, names)
                yield f'nk_expect(s.{slot.member}, {shape}, "the input of set{slot.accessor}");'
        yield from (f"size_t {names[symbol]} = 0;" for symbol in model.measured_sizes)
        for slot in self._outputs:
            largest = _shape(map(upper, slot.port.type.shape), names)
            yield f"auto {slot.member} = std::make_shared<{slot.type}>({largest});"
        arguments = (
            "&s.model",
            *(f"s.{slot.member}.getData()" for slot in self._inputs),
            *(f"{slot.member}->getData()" for slot in self._outputs),
            *(names[symbol] for symbol in model.given_sizes),
            *(f"&{names[symbol]}" for symbol in model.measured_sizes),
        )
        yield f"{call(f'const auto status = {self.unit.name}_run', arguments)};"
        yield 'nk_check(status, "doInference");'
        for slot in self._outputs:
            if not slot.port.type.is_fixed:
                yield f"{slot.member}->reshape({_shape(slot.port.type.shape, names)});"
            yield f"s.{slot.member} = {slot.member};"


def _slots(kind: str, ports: Iterable[Port]) -> list[_Slot]:
    """As in nnc, each byte of a name that is no letter or digit becomes `_`."""
    slots: dict[str, _Slot] = {}
    for number, port in enumerate(ports):
        plain = re.sub(rb"[^A-Za-z0-9]", b"_", port.name.encode(errors="surrogatepass")).decode()
        accessor, repeat = f"_{plain}", 0
        while accessor in slots:
            repeat += 1
            accessor = f"_{plain}_{repeat}"
        slots[accessor] = _Slot(port, f"{kind}{number}", accessor)
    return list(slots.values())


def _misfits(shape: tuple[Size, ...]) -> Iterator[str]:
    if all(isinstance(size, int) for size in shape):
        yield f"shape != {_shape(shape, {})}"
        return
    yield f"shape.getDims() != {len(shape)}"
    for axis, (low, high) in enumerate(map(bounds, shape)):
        size = f"shape[{axis}]"
        yield f"{size} != {low}" if low == high else f"{size} < {low} || {size} > {high}"


def _shape(shape: Iterable[Size], names: Mapping[Symbol, str]) -> str:
    sizes = (str(n) if isinstance(n, int) else f"index_t({c_sizes.in_c(n, names)})" for n in shape)
    return f"Shape{{{', '.join(sizes)}}}"


def _declared(methods: Iterable[_Method]) -> str:
    return indented(f"{m.result} {m.signature}; {m.note}".rstrip() for m in methods)


def _defined(methods: Iterable[_Method]) -> str:
    return "\n\n".join(
        f"{m.result} NNModel::{m.signature}\n{{\n{indented(m.body)}\n}}" for m in methods
    )
