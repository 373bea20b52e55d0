"""The variances that REML chose, as parts of the whole, with what their intervals need."""

import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from ridgestats.arrays import Floats, Ints, divided, row_squares
from ridgestats.core.factorise.random import RandomFit, inverse_hessian
from ridgestats.core.factorise.solution import Solution
from ridgestats.core.inference.path import HasErrors
from ridgestats.core.tuning.path import Path
from ridgestats.core.tuning.per_term import roots_of_groups
from ridgestats.core.tuning.search import Choice
from ridgestats.state.spec import Spec

# The name of the noise's variance.
RESIDUAL = "Residual"
# The name of the one variance that several penalised terms share.
PENALISED = "Penalised terms"


@dataclass(frozen=True, eq=False)
class Variances:
    """Estimated variances, with their approximate distributions.

    Each estimate is taken as a multiple of a chi-squared, less a constant: in a balanced design,
    as a mean square less the residual's.
    """

    names: list[str]
    variances: Floats
    # Each one's share of the variance of an average row.
    shares: Floats
    # Each estimate's share of its multiple of a chi-squared, before the constant is taken off.
    reliabilities: Floats
    # The degrees of freedom of each chi-squared.
    dfs: Floats

    def interval(self, alpha: float) -> Floats:
        """The ends of each variance's interval, (k, 2). A variance of 0 has no upper end."""
        tails = np.array([alpha / 2, 1 - alpha / 2])
        with np.errstate(divide="ignore", invalid="ignore"):
            growth = self.dfs[:, None] / special.chdtri(self.dfs[:, None], tails) - 1
            ends = self.variances[:, None] * (1 + growth / self.reliabilities[:, None])
        return np.where(self.variances[:, None] > 0, ends.clip(0), [0, np.nan])


class _Components(NamedTuple):
    """Some of the variances that REML chose: those of the random terms, or of the penalties."""

    names: list[str]
    # Each variance, over the scale.
    ratios: Floats
    # The variance that each adds to an average row, over the scale.
    row_ratios: Floats
    # The slope of REML's determinant in each of its parameters. A log ratio's is its effective df.
    edf: Floats
    # REML's, in those parameters, with a free scale profiled out.
    hessian: Floats
    # The slopes in them of the logs of the `ratios`, and of the `row_ratios`.
    slopes: Floats
    row_slopes: Floats
    # The effective df that each of the `ratios`, and of the `row_ratios`, has by itself.
    own_edf: Floats
    row_edf: Floats


def variances_of(spec: Spec, path: Path, choice: Choice, solution: Solution) -> Variances | None:
    """The variances of the random terms, the penalties and the noise; None if REML chose none."""
    chose_penalties = choice.rule == "perterm" or (choice.rule == "reml" and path.penalises)
    random = solution.statistics.random
    if not (chose_penalties or random) or solution.params.ndim > 1:
        return None
    path = path.require(HasErrors, "this")
    scale = path.reml_scale(solution)
    df = random.df if random else _null_df(path, solution)
    parts = []
    if random:
        parts.append(_of_random_terms(spec, random))
    if chose_penalties:
        parts.append(_of_penalties(spec, path, solution, df))
    terms = _joined(parts, df)

    # Each array from here on ends with the noise. A log variance is its log ratio plus the log
    # scale, which falls by edf / df with each log ratio, and has a variance of 2 / df besides.
    slopes = np.pad(terms.slopes, [(0, 1), (0, 0)]) - terms.edf / df
    variances_of_logs = 2 / df + _delta_variances(slopes, terms.hessian)
    reliabilities, dfs = _chi_squared(variances_of_logs, np.append(terms.own_edf, 0))
    variances = scale * np.append(terms.ratios, 1)
    contributions = scale * np.append(terms.row_ratios, _noise_size(spec, path))
    shares = divided(contributions, contributions.sum(), np.nan)
    # A fixed scale counts in the shares, but is no estimate.
    names = [*terms.names, RESIDUAL] if path.model.free_scale else terms.names
    count = len(names)
    return Variances(names, variances[:count], shares[:count], reliabilities[:count], dfs[:count])


def intraclass(spec: Spec, path: HasErrors, solution: Solution, whole: Variances) -> Variances:
    """The intraclass correlation of each random term, or else of each penalty, as its `shares`.

    Its `variances` are the odds of those shares, against the other such terms and the noise.
    `whole` has all the fit's variances.
    """
    random = solution.statistics.random
    if random:
        terms = _of_random_terms(spec, random)
    else:
        terms = _of_penalties(spec, path, solution, _null_df(path, solution))
    shares = whole.shares[: len(terms.names)]
    is_term = np.array(whole.names) != RESIDUAL
    # The other terms' shares, and the noise's, which is what all the terms leave.
    rest = shares.sum() - shares + 1 - whole.shares[is_term].sum()
    # The slope of each log odds in the log of each term's part.
    slopes = np.where(np.eye(len(shares)), 1, -divided(shares, rest[:, None]))
    variances_of_logs = _delta_variances(slopes @ terms.row_slopes, terms.hessian)
    reliabilities, dfs = _chi_squared(variances_of_logs, terms.row_edf)
    odds = divided(shares, rest, np.inf)
    return Variances(terms.names, odds, shares / (shares + rest), reliabilities, dfs)


def _joined(parts: list[_Components], df: float) -> _Components:
    """The components of all these parts, which are taken as related only by their scale."""
    edf = np.concatenate([part.edf for part in parts])
    at_known_scale = [part.hessian + np.outer(part.edf, part.edf) / df for part in parts]
    return _Components(
        names=[name for part in parts for name in part.names],
        ratios=np.concatenate([part.ratios for part in parts]),
        edf=edf,
        row_ratios=np.concatenate([part.row_ratios for part in parts]),
        hessian=linalg.block_diag(*at_known_scale) - np.outer(edf, edf) / df,
        slopes=linalg.block_diag(*(part.slopes for part in parts)),
        row_slopes=linalg.block_diag(*(part.row_slopes for part in parts)),
        own_edf=np.concatenate([part.own_edf for part in parts]),
        row_edf=np.concatenate([part.row_edf for part in parts]),
    )


def _delta_variances(slopes: Floats, hessian: Floats) -> Floats:
    """The variance of each function of the parameters that has a row of these `slopes`."""
    return np.asarray(2 * np.sum(slopes @ inverse_hessian(hessian) * slopes, axis=1))


def _chi_squared(variances_of_logs: Floats, edf: Floats) -> tuple[Floats, Floats]:
    """The reliabilities and df of estimates whose logs have these variances."""
    reliabilities = np.minimum(divided(2.0, variances_of_logs * edf, 1.0), 1)
    return reliabilities, divided(2.0, variances_of_logs * reliabilities**2, np.nan)


def _null_df(path: HasErrors, solution: Solution) -> float:
    """The degrees of freedom from which REML finds the scale: infinite if that is fixed."""
    return path.design_at(solution).spectrum.null_df if path.model.free_scale else np.inf


def _of_random_terms(spec: Spec, random: RandomFit) -> _Components:
    """The component of each random term."""
    return _Components(
        names=[term.label for term in spec.blueprint.random],
        ratios=random.term_ratios,
        row_ratios=random.row_ratios,
        edf=random.curvature.edf,
        hessian=random.curvature.hessian,
        slopes=random.log_slopes(random.turn),
        row_slopes=random.log_slopes(random.row_turn),
        own_edf=random.own_edf(random.turn),
        row_edf=random.own_edf(random.row_turn),
    )


def _of_penalties(spec: Spec, path: HasErrors, solution: Solution, df: float) -> _Components:
    """The component of each of `PerTerm`'s groups, or else the one of all the penalised columns.

    Their Hessian is Fisher's information, which needs no rows.
    """
    design = path.design_at(solution)
    lam = solution.lam
    penalty = design.penalty
    # The share of each canonical direction that the penalty keeps.
    kept_shares = design.spectrum.kept(np.array([lam]))[:, 0]
    if spec.groups:
        group_of = np.asarray(spec.groups.of_columns)
        names = list(spec.groups.lams)
        lams = np.array(list(spec.groups.lams.values())) * lam
        edf, information = _edf_and_information(design.map.right * np.sqrt(kept_shares), group_of)
    else:
        factors = penalty.factors[penalty.penalised]
        group_of = np.zeros(len(factors), dtype=int)
        column_terms = spec.blueprint.column_terms
        terms = list(dict.fromkeys(column_terms[at] for at in penalty.penalised))
        names = terms if len(terms) == 1 else [PENALISED]
        common_factor = factors[0] if np.ptp(factors) == 0 else 1
        lams = np.array([lam * common_factor])
        edf = np.array([kept_shares.sum()])
        information = np.array([[kept_shares @ kept_shares]])
    ratios = divided(1.0, lams, np.nan)
    column_variances = penalty.scaled_variances(design.stats, design.stats.sd)
    contributions = np.bincount(group_of, column_variances) * divided(1.0, lam, np.nan)
    hessian = information - np.outer(edf, edf) / df
    own = np.eye(len(edf))
    row_ratios = np.where(ratios == 0, 0, contributions)
    return _Components(names, ratios, row_ratios, edf, hessian, own, own, edf, edf)


def _edf_and_information(root: Floats, group_of: Ints) -> tuple[Floats, Floats]:
    """Each group's edf, and Fisher's information in their log ratios at a known scale.

    `root` @ `root`.T takes the true scaled coefficients to the mean of their estimates. A group's
    edf is the trace of its block of that, and the information is each block's sum of squares.
    """
    roots = list(roots_of_groups(root, group_of).values())
    membership = np.repeat(np.eye(len(roots)), [len(part) for part in roots], axis=1)
    stacked = np.vstack(roots)
    edf = membership @ row_squares(stacked)
    return edf, membership @ (stacked @ stacked.T) ** 2 @ membership.T


def _noise_size(spec: Spec, path: Path) -> float:
    """The variance of a row's own noise, on the scale of the link and at a scale of 1.

    Under a logit it is that of the latent logistic noise. Other likelihoods have none.
    """
    model = path.model
    if not model.is_linear:
        is_logistic = model.link.name == "logit" and not model.free_scale
        return np.pi**2 / 3 if is_logistic else np.nan
    if not spec.weighted:
        return 1.0
    rows = path.data.require_rows("variance_components() of a weighted fit")
    total = rows.reduce(lambda block: np.sum(block.row_counts**2 / block.row_weights), operator.add)
    return float(total / path.data.design.stats.count)
