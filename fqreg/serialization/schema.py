"""Format 2: fitted models to and from a document. Every key is written out, so renaming code changes no file.

To change a key or its meaning, raise `FORMAT_VERSION`, add a migration, and add fixtures to the tests.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fqreg.curves.documents import decode_curve_variable
from fqreg.design.design_info import DesignInfo
from fqreg.documents import Document, decode_float
from fqreg.estimation.level_effects import LevelEffects
from fqreg.estimation.quadratic_approximation import QuadraticApproximation
from fqreg.estimation.score_sums import ScoreCovariance
from fqreg.fitted_model import FittedModel, Specification
from fqreg.formula.contrasts import InteractionCoding
from fqreg.formula.expressions import Expression
from fqreg.formula.variables import SUBSET_KEY, ModelVariables
from fqreg.inference.quantile_fit import QuantileFit
from fqreg.inference.sample_size import VarianceDecomposition
from fqreg.solvers.reparameterization import Reparameterization
from fqreg.terms.protocols import encode_term
from fqreg.terms.registry import TERM_CLASSES
from fqreg.version import __version__

FORMAT_VERSION = 2
# The key of each attribute of `Specification`. These attributes are public, so they keep their names.
_MODEL_KEYS = (
    *("formula", "endog_names", "method", "loss", "cov_type", "seed", "nobs", "dropped", "weightless", "excluded"),
    *("r", "distinct", "weights", "freq_weights", "groups", "strata", "time"),
    *("checksum", "total_weight", "response_means", "details"),
)


@dataclass(frozen=True)
class SavedResult:
    models: list[FittedModel]
    pseudo_r_squared: list[float]
    is_process: bool
    joint_covariance: ScoreCovariance | None = None


def encode_result(result: SavedResult) -> Document:
    specification, joint_covariance = result.models[0].specification, result.joint_covariance
    reparameterization = result.models[0].fit.reparameterization
    return {
        "version": FORMAT_VERSION,
        "writer_version": __version__,
        "result_type": "process" if result.is_process else "single",
        "model": {**{key: getattr(specification, key) for key in _MODEL_KEYS}, "notes": specification.notes},
        "design": _encode_design(result.models[0].design_info),
        "coordinates": {
            "to_coefficients": reparameterization.to_coefficients,
            "to_unpenalized": reparameterization.to_unpenalized,
            "penalty_diagonals": reparameterization.penalty_diagonals,
        },
        "fits": [
            {**_encode_fit(model), "pseudo_r_squared": value}
            for model, value in zip(result.models, result.pseudo_r_squared, strict=True)
        ],
        "joint_score_covariance": joint_covariance
        and {"factor": joint_covariance.factor, "level_covariance": joint_covariance.level_covariance},
    }


def decode_result(document: Document, caller: Mapping[str, Any] | None) -> SavedResult:
    """`caller` holds the user's variables if the file is trusted, and is None otherwise."""
    info, model, coordinates = _decode_design(document["design"], caller), document["model"], document["coordinates"]
    specification = Specification(
        exog_names=info.column_names, notes=tuple(model["notes"]), **{key: model[key] for key in _MODEL_KEYS}
    )
    reparameterization = Reparameterization(
        coordinates["to_coefficients"], coordinates["to_unpenalized"], coordinates["penalty_diagonals"]
    )
    joint = document["joint_score_covariance"]
    return SavedResult(
        [FittedModel(specification, info, *_decode_fit(fit, reparameterization)) for fit in document["fits"]],
        [decode_float(fit["pseudo_r_squared"]) for fit in document["fits"]],
        document["result_type"] == "process",
        joint and ScoreCovariance(joint["factor"], joint["level_covariance"]),
    )


def _encode_design(info: DesignInfo) -> Document:
    variables = info.variables
    return {
        "expressions": {
            key: expression.encode_document()
            for key, expression in variables.drop_expressions(SUBSET_KEY).expressions.items()
        },
        "curves": {
            code: {"type": curve.type_name, **curve.encode_document()} for code, curve in variables.curves.items()
        },
        "categorical_codes": variables.categorical_codes,
        "offset_codes": variables.offset_codes,
        "censoring_sign": variables.censoring_sign,
        "row_dimension": variables.row_dimension,
        "levels": info.levels,
        "codings": [
            {
                "factors": each.factor_codes,
                "contrasts": each.contrasts,
                "names": each.names,
                "penalized_factor": each.penalized_code,
            }
            for each in info.codings
        ],
        "modal_values": info.modal_values,
        "terms": [encode_term(term) for term in info.terms],
        "penalizes_null_spaces": info.penalizes_null_spaces,
    }


def _decode_design(document: Document, caller: Mapping[str, Any] | None) -> DesignInfo:
    variables = ModelVariables(
        {key: Expression.decode_document(expression, caller) for key, expression in document["expressions"].items()},
        {code: decode_curve_variable(curve, caller) for code, curve in document["curves"].items()},
        tuple(document["categorical_codes"]),
        tuple(document["offset_codes"]),
        document["censoring_sign"],
        document["row_dimension"],
    )
    codings = tuple(
        InteractionCoding(tuple(each["factors"]), each["contrasts"], tuple(each["names"]), each["penalized_factor"])
        for each in document["codings"]
    )
    terms = tuple(TERM_CLASSES[term["type"]].decode_document(term) for term in document["terms"])
    return DesignInfo(
        variables, document["levels"], codings, document["modal_values"], terms, document["penalizes_null_spaces"]
    )


def _encode_fit(model: FittedModel) -> Document:
    fit, approximation, undersmoothed = model.fit, model.fit.approximation, model.fit.undersmoothed_fit
    effects = fit.level_effects
    return {
        "tau": fit.tau,
        "standardized_coefficients": fit.standardized_coefficients,
        "single_level_coefficients": approximation.coefficients,
        "lambdas": approximation.lambdas,
        "loss_hessian": approximation.loss_hessian,
        "score_covariance": approximation.score_covariance,
        "covariance_root": fit.covariance_root,
        "undersmoothed_fit": undersmoothed and {"coefficients": undersmoothed[0], "covariance_root": undersmoothed[1]},
        "level_effects": effects
        and {
            "estimates": effects.estimates,
            "covariances": effects.covariances,
            "projections": effects.projections,
            "variances": effects.variances,
        },
        "density_df": fit.density_df,
        "score_df": None if fit.score_df == np.inf else fit.score_df,
        "variance_df": fit.variance_df,
        "edf": fit.edf,
        "check_loss": fit.check_loss,
        "objective": fit.objective,
        "no_inference": fit.no_inference_reason,
        "full_data_score_covariance": model.variance_decomposition.full_data_covariance,
        "sampling_score_covariance": model.variance_decomposition.sampling_covariance,
    }


def _decode_fit(
    document: Document, reparameterization: Reparameterization
) -> tuple[QuantileFit, VarianceDecomposition]:
    undersmoothed, effects = document["undersmoothed_fit"], document["level_effects"]
    fit = QuantileFit(
        tau=document["tau"],
        reparameterization=reparameterization,
        standardized_coefficients=document["standardized_coefficients"],
        approximation=QuadraticApproximation(
            document["single_level_coefficients"],
            document["lambdas"],
            reparameterization.penalty_diagonals,
            document["loss_hessian"],
            document["score_covariance"],
        ),
        covariance_root=document["covariance_root"],
        undersmoothed_fit=undersmoothed and (undersmoothed["coefficients"], undersmoothed["covariance_root"]),
        level_effects=effects
        and LevelEffects(effects["estimates"], effects["covariances"], effects["projections"], effects["variances"]),
        density_df=decode_float(document["density_df"]),
        score_df=document["score_df"] or np.inf,
        variance_df=decode_float(document["variance_df"]),
        edf=document["edf"],
        check_loss=decode_float(document["check_loss"]),
        objective=decode_float(document["objective"]),
        no_inference_reason=document["no_inference"],
    )
    return fit, VarianceDecomposition(document["full_data_score_covariance"], document["sampling_score_covariance"])
