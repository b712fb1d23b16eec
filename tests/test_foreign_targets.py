"""Every kernel form compiles to sound vector code for every target, whether or not this CPU can run it."""

import functools
import importlib
import inspect
import pkgutil
from typing import get_args

import pytest
from support import assembly
from support.cases import CASES
from support.dtypes import bf16, f32, name_of, s8, s32, u8
from support.forms import all_forms
from support.plans import steps_of
from support.targets import EXTENDED_TARGETS, machine_named, pairings

from lanewise import kernels
from lanewise.codegen.compiler import compile_assembly
from lanewise.codegen.function import Module
from lanewise.codegen.kernel import Source
from lanewise.codegen.types import F32
from lanewise.kernels.contraction import Contraction, Feed
from lanewise.kernels.map import Mapping
from lanewise.kernels.take import find_stray_index
from lanewise.kernels.window import Windows
from lanewise.primitives.peak import plan_peak
from lanewise.primitives.planner import Planner
from lanewise.targets import TARGETS

on_every_target = pytest.mark.parametrize("machine", TARGETS.values(), ids=TARGETS)
VECTOR_TARGETS = {name: machine for name, machine in TARGETS.items() if name != "rv64"}
on_every_vector_target = pytest.mark.parametrize("machine", VECTOR_TARGETS.values(), ids=VECTOR_TARGETS)
FORMS = all_forms()
FORM_TARGETS = ("avx512", "avx2", "neon", "rvv128")


@functools.cache
def lines_of(source):
    return assembly.lines_of(compile_assembly(source.trace()))


def peak_source(machine):
    planner = Planner(machine, threads=1)
    plan_peak(planner)
    return planner.finish().steps[0].source


def hot_loops(source):
    """A contraction's other innermost loops only pack or drain, once for many multiply-adds."""
    work = assembly.VECTOR_MULTIPLY if isinstance(source.spec, Contraction) else assembly.VECTOR_ARITHMETIC
    return [loop for loop in assembly.innermost_loops(lines_of(source)) if assembly.matching(work, loop)]


def spills(source):
    return [line for loop in hot_loops(source) for line in assembly.matching(assembly.VECTOR_SPILL, loop)]


def assert_sound(source, may_spill=()):
    assert not assembly.outside_references(lines_of(source))
    if source.generator is not find_stray_index:  # which compares once for each row that is then copied
        assert assembly.matching(assembly.VECTOR_INSTRUCTION, lines_of(source))
    assert not any(assembly.matching(assembly.CALL_OR_SYMBOL, loop) for loop in hot_loops(source))
    if not isinstance(source.spec, Mapping) and source.generator not in may_spill:
        assert not spills(source), f"{source.generator.__name__} spills in its inner loop"


@pytest.mark.parametrize(
    ("name", "target_name"), pairings(CASES, ["sse4", *FORM_TARGETS], ["rvv256", "rvv512", "rvv1024"])
)
def test_kernels_are_vector_code_without_outside_calls_or_spills(name, target_name):
    for step in steps_of(CASES[name].run_on_zeros, TARGETS[target_name]):
        assert_sound(step.source)
        assert isinstance(step.source.spec, Mapping) or hot_loops(step.source), "no inner loop holds vector arithmetic"


@pytest.mark.parametrize("machine", [TARGETS[name] for name in FORM_TARGETS], ids=FORM_TARGETS)
@pytest.mark.parametrize("name", FORMS)
def test_so_are_the_kernels_of_every_registered_form(name, machine):
    steps = steps_of(FORMS[name].run, machine)
    assert steps
    for step in steps:
        assert_sound(step.source, FORMS[name].may_spill)


@pytest.mark.parametrize("target_name", EXTENDED_TARGETS)
@pytest.mark.parametrize("dtypes", [(u8, s8, s32), (s8, s8, f32), (bf16,)], ids=name_of)
@pytest.mark.parametrize("name", ["conv: packed weights", "conv: 1x1 channels last", "product: one row, packed"])
def test_so_are_those_with_dot_products(name, dtypes, target_name):
    steps = steps_of(CASES[name].typed(*dtypes).run_on_zeros, machine_named(target_name))
    assert any(hot_loops(step.source) for step in steps)
    for step in steps:
        assert_sound(step.source)


@pytest.mark.parametrize("name", CASES)
def test_risc_v_without_vectors_gets_scalar_code_without_outside_calls(name):
    for step in steps_of(CASES[name].run_on_zeros, TARGETS["rv64"]):
        assert not assembly.outside_references(lines_of(step.source))
        assert not assembly.matching(assembly.VECTOR_INSTRUCTION, lines_of(step.source))


@on_every_vector_target
def test_the_peak_loop_stays_in_registers(machine):
    assert_sound(peak_source(machine))


@on_every_vector_target
def test_a_spill_would_be_noticed(machine):
    source = peak_source(machine)
    assert spills(Source(source.generator, source.spec._replace(chains=2 * machine.registers), machine))


@on_every_target
def test_a_call_would_be_noticed(machine):
    module = Module(machine, ["exponential"])
    k = module.function("exponential", [F32], F32)
    k.leave(k.intrinsic("exp", k.parameters[0]))
    assert assembly.outside_references(assembly.lines_of(compile_assembly(module)))


@functools.cache
def sources_of_all_cases():
    functions = [*(case.run_on_zeros for case in CASES.values()), *(form.run for form in FORMS.values())]
    machines = [TARGETS[name] for name in FORM_TARGETS]
    return [step.source for m in machines for run in functions for step in steps_of(run, m, with_packings=True)]


def is_generator(signature):
    return list(signature.parameters) == ["k", "spec"] and signature.return_annotation in (None, "None")


def test_the_cases_reach_every_generator():
    modules = [importlib.import_module(f"{kernels.__name__}.{m.name}") for m in pkgutil.iter_modules(kernels.__path__)]
    generators = {
        function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if not name.startswith("_") and is_generator(inspect.signature(function))
    }
    assert {source.generator for source in (*sources_of_all_cases(), peak_source(TARGETS["neon"]))} >= generators


def test_the_cases_reach_every_form():
    sources = sources_of_all_cases()
    contractions, windows = (
        [source.spec for source in sources if isinstance(source.spec, kind)] for kind in (Contraction, Windows)
    )
    assert {spec.feed for spec in contractions} == set(get_args(Feed))
    assert {spec.dot is None for spec in contractions} == {False, True}
    summing = {source.generator for source in sources if isinstance(source.spec, Contraction | Windows)}
    assert {source.generator for source in sources if "wide=True" in str(source)} >= summing
    for specs in (contractions, windows):
        for field in specs[0]._fields:
            values = [getattr(spec, field) for spec in specs]
            if all(isinstance(value, bool) for value in values):
                assert set(values) == {False, True}, f"no case changes {field}; add one"


@pytest.mark.parametrize("name", CASES)
def test_the_cases_have_work_for_several_threads(name):
    steps = [step for machine in TARGETS.values() for step in steps_of(CASES[name].run_on_zeros, machine, threads=7)]
    assert max(step.threads for step in steps) > 1
