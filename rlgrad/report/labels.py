"""The texts that stand for the groups in figures and in tables for a paper."""

from collections.abc import Mapping

from rlgrad.errors import InputError, suggest
from rlgrad.report.compare import Report


def labels_of(report: Report, given: Mapping[str, str] = {}) -> dict[str, str]:
    """Return the text for each name. A label without an environment serves all of them."""
    names = [(each.environment, row.name) for each in report.comparisons for row in each.groups]
    names += [(each.environment, name) for each in report.sensitivities for name in each.lines]
    labels = {}
    for environment, name in names:
        method = name.removeprefix(f"{environment}: ")
        labels[method] = given.get(method, method)
        labels[name] = given.get(name, labels[method])
    for name in given:
        if name not in labels:
            raise InputError(f"--label: there is no group '{name}'. {suggest(name, labels)}")
    return labels
