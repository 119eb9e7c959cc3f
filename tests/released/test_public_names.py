"""A call that worked in a release still works: arguments are only added, with defaults."""

import pkgutil
from itertools import takewhile

import pytest

from pbtools.cli import main
from tests.released.samples import FORMATS, read_json
from tests.released.signatures import format_arguments

# Result types: only `learn`, `load` and `grade` construct these.
NOT_BUILT_BY_USERS = {
    "pbtools.models.CertifiedModel",
    "pbtools.models.CertifiedNetwork",
    "pbtools.models.ModelCertificate",
    "pbtools.models.OneNetworkCertificate",
    "pbtools.grading.Record",
}

# These defaults of 10 now grow on a small sample, which the signature shows as None.
COUNTED_IN_STEPS = {f"*{name}=10": f"*{name}=None" for name in ("epochs", "prior_epochs", "passes")}


@pytest.mark.parametrize("release", FORMATS)
def test_public_name_of_a_release_accepts_its_released_arguments(release):
    for name, old in read_json(f"{release}/public-names.json").items():
        new = format_arguments(pkgutil.resolve_name(name))
        if name in NOT_BUILT_BY_USERS:
            continue
        if name == "pbtools.models.learn":
            old = [COUNTED_IN_STEPS.get(argument, argument) for argument in old]
        assert [argument for argument in new if argument in old] == old, name
        positional = list(takewhile(lambda argument: not argument.startswith("*"), old))
        assert new[: len(positional)] == positional, name
        assert all("=" in argument for argument in new if argument not in old), name


@pytest.mark.parametrize(("command", "flags"), read_json("format-2/command-flags.json").items())
def test_command_of_a_release_lists_its_released_flags(command, flags, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(flags.split()) <= set(capsys.readouterr().out.split())
