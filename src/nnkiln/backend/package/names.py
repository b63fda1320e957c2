"""Refuses names for a model with which its code would not build."""

from __future__ import annotations

import re
from importlib import resources

from nnkiln.backend.package.unit import Unit
from nnkiln.support.errors import require

_HEADERS = """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign
    stdarg stdatomic stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string tgmath
    threads time uchar wchar wctype

    alloca availability availabilityinternal availabilityinternallegacy availabilityversions corecrt
    cpuid crtdefs elf endian fcntl features malloc mm_malloc newlib nl_types process pthread
    runetype sched semaphore strings syscall unistd vadefs xlocale
"""
"""Those of standard C, then those that our includes reach on Linux, macOS, MinGW or newlib."""
_HEADER_FAMILIES = re.compile(
    r"[a-z0-9]*intrin|arm_(acle|bf16|fp16|mve|neon|sve|vector_types)|wasm_simd128"
)

_PREFIXES = re.compile(r"[FRWXfrwx]|atomic|cnd|fanotify|inotify|mtx|sem|si|pthread_\w+")
"""With what we append, these give names of the C library: `X_OK`, `sem_init`, `si_status`."""

_CMAKE_WORDS = """
    all clean codegen edit_cache help install package package_source preinstall rebuild_cache test
    ALL_BUILD INSTALL PACKAGE RUN_TESTS ZERO_CHECK

    debug general optimized INTERFACE LINK_PRIVATE LINK_PUBLIC PRIVATE PUBLIC

    m
"""
"""CMake's own targets, the keywords of `target_link_libraries`, and the library that we link."""

SYSTEM_FAMILIES = re.compile(r"(IOPOL|PTHREAD|SYS|TARGET_OS|pthread)_\w+")
"""Global names of the system that share a prefix. system_names.txt lists the others."""

_CPP_WORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
    const consteval constexpr constinit continue decltype default delete do double else enum
    explicit export extern false float for friend goto if inline int linux long main mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    requires return short signed sizeof static std struct switch template this throw true try
    typedef typeid typename union unix unsigned using virtual void volatile while xor xor_eq
    clock exp log rand random remove select signal sin system time
"""
"""C++ keywords, and global names of the C library that are likely choices for a model's name."""

_RUST_WORDS = """
    abstract as async await become box break const continue crate do dyn else enum extern false
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self
    static struct super trait true try type typeof unsafe unsized use virtual where while yield
    alloc core proc_macro std test
"""
"""Rust's keywords, and the crates that come with its compiler."""

_CLASS_NAMES = ("Index", "MAX_DIMS", "NNModel", "Shape", "Tensor", "TensorOf")


def check(name: str, is_cpp: bool, has_cmake: bool) -> None:
    """All that can be told before the model is compiled."""
    require(
        re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name),
        f"the name '{name}' cannot start a C identifier",
        "give a name of ASCII letters, digits and underscores that starts with a letter",
    )
    _refuse_if(re.fullmatch(r"(?i)nk(_.*)?", name), name, "is reserved for the generated code")
    check_header(name)
    _refuse_if(_PREFIXES.fullmatch(name), name, "would give identifiers that the C library has")
    if has_cmake:
        _refuse_if(name in _CMAKE_WORDS.split(), name, "cannot name a CMake target")
    if is_cpp:
        _refuse_if(name in _CPP_WORDS.split(), name, "cannot name a C++ namespace")
        listed = resources.files(__package__).joinpath("system_names.txt").read_text("ascii")
        is_taken = SYSTEM_FAMILIES.fullmatch(name) or name in (*listed.split(), *_CLASS_NAMES)
        _refuse_if(is_taken, name, "is taken in C++, so it cannot name a namespace")


def check_header(stem: str) -> None:
    """With `-I`, our folder is searched before the system's. Many file systems ignore case."""
    header = stem.lower()
    is_taken = header in _HEADERS.split() or _HEADER_FAMILIES.fullmatch(header)
    _refuse_if(is_taken, stem, f"would hide the system's header <{header}.h>")


def check_crate(name: str) -> None:
    _refuse_if(name.lower() in _RUST_WORDS.split(), name, "cannot name a crate")


def check_code(unit: Unit, is_cpp: bool) -> None:
    """Refuse a name that meets one which comes from the model, such as a kernel's."""
    name = unit.name
    is_hidden = any(argument.name == f"{name}_status" for argument in unit.program.arguments)
    _refuse_if(is_hidden, name, f"would give a type and a tensor the one name {name}_status")
    if is_cpp:
        is_defined = name in unit.program.names
        _refuse_if(is_defined, name, "is taken in this model's code, so it cannot name a namespace")


def _refuse_if(is_unfit: object, name: str, reason: str) -> None:
    require(not is_unfit, f"the name '{name}' {reason}", f"choose another, such as my_{name}")
