"""Whether one group has really won, and if the seeds cannot tell, how many could."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, variance
from typing import NamedTuple

from scipy import stats

from rlgrad.report.intervals import chance_to_beat, luck_p_value

_SIGNIFICANCE = 0.05
_FEWEST_SEEDS = 4  # three against three can never reach that level
_POWER = 0.8
_MOST_SEEDS = 200
_RANK_EFFICIENCY = 3 / math.pi  # of the Mann-Whitney test beside Student's, for normal scores

Scores = Mapping[str, Sequence[float]]  # by group


class Verdict(NamedTuple):
    text: str
    winner: str | None = None
    p_values: Mapping[str, float] = {}  # of the leader against each other group, corrected
    seeds_needed: int | None = None  # in each group


def holm(p_values: Sequence[float]) -> list[float]:
    """The k-th smallest of m is multiplied by m - k + 1, and none falls below an earlier one."""
    corrected, highest = [0.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        corrected[place] = highest = min(
            1.0, max(highest, (len(p_values) - rank) * p_values[place])
        )
    return corrected


def seeds_needed(first: Sequence[float], second: Sequence[float], level: float) -> int | None:
    """In each group, for an 80% chance to show the gap if it is real. None if there is no gap.

    n = (z(1 - level / 2) + z(0.8))^2 * (var_1 + var_2) / gap^2, and a little more for ranks.
    """
    fewest = next(n for n in range(_FEWEST_SEEDS, 99) if 2 / math.comb(2 * n, n) < level)
    if min(len(first), len(second)) < 2:
        return max(fewest, 5)
    if not (gap := fmean(first) - fmean(second)):
        return None
    z = stats.norm.ppf(1 - level / 2) + stats.norm.ppf(_POWER)
    count = z**2 * (variance(first) + variance(second)) / gap**2 / _RANK_EFFICIENCY + 1
    return max(fewest, math.ceil(count)) if count <= _MOST_SEEDS else None


def judge(
    ranked: Scores,
    missing: int = 0,
    at_their_best: Scores | None = None,
    tried: Mapping[str, int] | None = None,
) -> Verdict:
    """`ranked` has each group's scores, the best mean first, and higher is better.

    Cross-validated scores share their choice of a setting, and so can all be unlucky together.
    The leader's must therefore beat each rival `at_their_best`: its best setting, luck included.
    They can all be lucky together too. So if the leader has `tried` k times as many settings as a
    rival, that p-value is multiplied by sqrt(k), which is enough in simulations.
    """
    if not ranked:
        return Verdict("No run has a final score yet.")
    (leader, scores), *others = ranked.items()
    others = [(name, (at_their_best or {}).get(name, rival)) for name, rival in others]
    level, fewest = _SIGNIFICANCE, min(map(len, ranked.values()))
    if not others and fewest >= _FEWEST_SEEDS:
        return Verdict("There is only one group, so nothing to compare.")

    def more_seeds(rival: Sequence[float]) -> tuple[str, int | None]:
        if (count := seeds_needed(scores, rival, level / len(others))) is None:
            return f"Even {_MOST_SEEDS} seeds would hardly show so small a gap.", None
        count = max(count, fewest + 2)
        return f"If the gap is real, about {count} seeds in each group would show it.", count

    if fewest < _FEWEST_SEEDS:
        text = (
            f"Too few seeds to tell: a group has only {fewest}. "
            f"A comparison needs at least {_FEWEST_SEEDS} in each, and 10 is better."
        )
        advice, count = more_seeds(others[0][1]) if others else ("", None)
        return Verdict(f"{text} {advice}".strip(), seeds_needed=count)
    effort = dict.fromkeys(ranked, 1) | dict(tried or {})
    factors = {name: math.sqrt(max(1, effort[leader] / effort[name])) for name in ranked}
    corrected = holm([factors[name] * luck_p_value(scores, rival) for name, rival in others])
    p_values = {name: p for (name, _), p in zip(others, corrected, strict=True)}
    for name, rival in others:
        if len({*scores, *rival}) == 1:
            text = (
                f"No winner: every seed of {leader} and {name} scored the same. "
                "Compare them --by area, or use another budget."
            )
            return Verdict(text, None, p_values)
        if p_values[name] >= level or chance_to_beat(scores, rival) <= 0.5:
            advice, count = more_seeds(ranked[name])
            text = (
                f"Too few seeds to tell {leader} from {name}: its lead could be luck "
                f"(p = {p_values[name]:.2g}). {advice}"
            )
            return Verdict(text, None, p_values, count)
    test = f"p < {level} against each" + f", corrected for {len(others)} tests" * (len(others) > 1)
    if missing:
        text = (
            f"{leader} leads among the finished runs ({test}), but the {missing} that failed or "
            "did not finish could change that."
        )
        return Verdict(text, None, p_values)
    return Verdict(f"{leader} wins: it beats every other group ({test}).", leader, p_values)
