import warnings

import pytest
import torch

import registry

A = torch.ones(3, 2)

BROKEN = {
    "No module named 'absent'": "import absent",
    "SyntaxError": "def (",
    "ZeroDivisionError": "@hookimpl\ndef kernel_implementations(): return 1 / 0",
    "expected an Implementation": "@hookimpl\ndef kernel_implementations(): return ['geqrf']",
    "unknown hook 'kernels'": "@hookimpl\ndef kernels(): return []",
    "no kernel_implementations hook": "",
    "unknown op 'fft'": (
        "@hookimpl\ndef kernel_implementations(): return [Implementation('fft', 'broken', list)]"
    ),
    "'geqrf' is already defined": (
        "@hookimpl\ndef kernel_implementations(): return [Op('geqrf', list, list)]"
    ),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_plugin_is_reported_once_and_costs_only_itself(install, offer, cause):
    install("broken", BROKEN[cause])
    offer("working")
    with pytest.warns(registry.PluginWarning, match=f"plugin broken failed to load.*{cause}"):
        assert registry.get("geqrf")(A) == "working"
    with warnings.catch_warnings(action="error"):
        assert cause in registry.explain("geqrf", A).failures["broken"]
        assert cause in str(registry.explain("geqrf", A))
    with pytest.raises(LookupError, match=cause):
        registry.get("geqrf", impl="broken")


@pytest.mark.parametrize("name", ["first", "torch"])
def test_a_duplicate_name_is_reported(offer, name):
    offer("first")
    offer("second", called=name)
    with pytest.warns(registry.PluginWarning, match=f"second.*already has .* named '{name}'"):
        assert registry.get("geqrf")(A) == "first"


def test_a_faulty_selection_rule_costs_only_its_plugin(offer):
    offer("faulty", "lambda problem: problem.shape[7]")
    offer("working")
    assert registry.get("geqrf")(A) == "working"
    assert "IndexError" in registry.explain("geqrf", A).reasons["faulty"]


def test_a_plugin_can_bring_an_op_that_another_implements(install, offer):
    install(
        "z-contract",
        """
        @hookimpl
        def kernel_implementations():
            return [Op("double", lambda x: (x, ()), lambda x: 2 * x)]
        """,
    )
    offer("a-kernel", "lambda p: None if len(p.shape) == 2 else 'matrices only'", op="double")
    assert registry.get("double")(A) == "a-kernel"
    assert registry.get("double")(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(LookupError, match="a-kernel does not implement geqrf, only double"):
        registry.get("geqrf", impl="a-kernel")
