"""The passes over the kernel IR, and its verifier."""

import pytest
from backend.plan.planned import planned, weights

from nnkiln.backend.emit import emit
from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.nodes import (
    SHARE,
    THREADS,
    Assign,
    Call,
    Const,
    Declare,
    For,
    Function,
    Let,
    Module,
    Op,
    Store,
    Var,
)
from nnkiln.backend.kernel.passes.dead_code import remove_dead_code
from nnkiln.backend.kernel.passes.merge import merge_alike
from nnkiln.backend.kernel.passes.outline import outline_tasks
from nnkiln.backend.kernel.types import Builtin, PointerType
from nnkiln.backend.kernel.verifier import InvalidKernelError, verify
from nnkiln.ir import tensor
from nnkiln.ir.types import F32, I32

X, Y = Var(PointerType(F32, is_const=True), "x"), Var(PointerType(F32), "y")
A, B, K = Var(F32, "a"), Var(F32, "b"), Var(Builtin.INDEX, "k")
ONE = Const(F32, 1.0)


def function(*body, name="f"):
    return Function(name, (X, Y), body)


def store(at, value):
    return Store(nodes.address(Y, at), value)


def counting(count, *body, is_innermost=False):
    ends = (nodes.index(end, {}) for end in (0, count))
    return For(K, *ends, is_innermost=is_innermost, body=body)


def count_of(kind, root):
    return sum(isinstance(part, kind) for part in nodes.walk(root))


def test_constants_that_only_dead_ones_read_are_dead_too():
    unread = counting(4, Let(A, ONE), Let(B, A))
    read = (Let(A, ONE), counting(4, store(K, A)))
    assert remove_dead_code(function(unread, *read)) == function(counting(4), *read)


def test_merged_kernels_keep_in_a_table_only_the_numbers_that_differ():
    def kernel(name, first, second):
        copies = (store(first, nodes.subscript(X, second)), store(2, nodes.subscript(X, first)))
        return function(*copies, name=name)

    module = Module(tuple(merge_alike([kernel("f", 3, 7), kernel("g", 4, 8)])))
    verify(module)
    merged, *callers = module.functions
    assert [[x.value for x in f.body[0].value.items] for f in callers] == [[3, 7], [4, 8]]
    assert [f.body[1].function for f in callers] == [merged.name] * 2
    assert merged.body[1].address.offset.value == 2


@pytest.mark.parametrize(
    "statement",
    [
        lambda n: store(0, Const(F32, n)),
        lambda n: store(n * 2**31, ONE),
        lambda n: counting(n, store(0, ONE), is_innermost=True),
        lambda n: counting(2, store(nodes.arithmetic("mul", K, n), ONE), is_innermost=True),
    ],
)
def test_numbers_that_have_to_be_literals_keep_kernels_apart(statement):
    kernels = [function(statement(3)), function(statement(4), name="g")]
    assert list(merge_alike(kernels)) == kernels


@pytest.mark.parametrize(("shares", "steals"), [(2, False), (8, True)])
def test_a_task_gets_what_it_reads_through_the_frame(shares, steals):
    parallel = nodes.Parallel(shares, None, (Let(B, A), store(SHARE, B)))
    entry = Function("entry", (THREADS, X, Y), (Let(A, ONE), parallel))
    module = outline_tasks(Module((entry,)), threads=2)
    verify(module)
    assert [var.name for var in module.frame] == ["taken"] * steals + ["a", "y"]
    assert count_of(nodes.Dequeue, module) == steals
    assert count_of(nodes.Parallel, module) == 0


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ((counting(2, Let(A, ONE)), store(0, A)), "is not in scope"),
        ((Let(A, ONE), counting(2, Declare((A,)))), "is defined already"),
        ((Let(A, ONE), Assign(A, ONE)), "changes a constant"),
        ((Store(nodes.address(X), ONE),), "const pointer"),
        ((store(0, Const(I32, 1)),), "mixes types"),
        ((Let(A, Op(F32, "add", (ONE, Const(I32, 1)))),), "mixes types"),
        ((Let(A, Op(F32, "add", (ONE,))),), "wrong operands"),
        ((Call("f", (Y, X)),), "wrong arguments"),
    ],
)
def test_the_verifier_names_the_function_and_the_fault(body, problem):
    with pytest.raises(InvalidKernelError, match=f"in g, .*{problem}"):
        verify(Module((function(), function(*body, name="g"))))


def test_both_zeros_are_told_apart_and_nan_equals_itself():
    assert Const(F32, 0.0) != Const(F32, -0.0)
    assert Const(F32, float("nan")) == Const(F32, float("nan"))


def modules(plan):
    seen = {}
    emit(plan, seen.__setitem__)
    return seen["lowered"], seen["kernels"]


def test_emitting_removes_a_pointer_that_the_reduction_turns_out_not_to_use():
    def regrouped(x):
        return [tensor.reduce("add", x.mT.reshape(x.shape), [1])]

    lowered, final = modules(planned(regrouped, (F32, (60, 50)), target="generic"))
    assert count_of(Let, final) < count_of(Let, lowered)


@pytest.mark.parametrize(("target", "merged"), [("cortex-m4", 2), ("generic", 0)])
def test_kernels_are_merged_only_where_code_has_to_be_small(target, merged):
    found = planned(lambda a, b: [-a, -b], (F32, (9,)), (F32, (11,)), target=target)
    assert sum(function.is_inline for function in modules(found)[1].functions) == merged


def test_emitting_moves_parallel_work_into_tasks():
    lowered, final = modules(planned(lambda x: [x @ weights(64, 64)], (F32, (96, 64)), threads=2))
    assert (count_of(nodes.Parallel, lowered), count_of(nodes.Parallel, final)) == (1, 0)
    assert len(final.functions) == len(lowered.functions) + 1


def test_each_variant_has_an_entry_of_its_own_unless_a_later_one_has_the_same_code():
    program = emit(planned(lambda x: [-x], (F32, (64,)), target="x86-64"))
    assert [variant.name for variant in program.variants] == ["avx512", "avx2", "sse2"]
    assert {"avx512_run_steps", "avx2_run_steps", "sse2_run_steps"} <= program.names
