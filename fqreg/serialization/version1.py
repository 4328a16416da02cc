"""Migrate a format 1 document to format 2. It imports no model class, so that later changes cannot affect it.

In format 1, every value other than a JSON scalar is a pair of a type and its content.
"""

import ast
from typing import Any

import numpy as np

from fqreg.documents import Document

_COLUMN_TYPES = {"auto": "auto", "number": "numeric", "label": "categorical"}
_CUBIC_SPLINE_PARAMETERS = {"knots": "_all_knots", "constraints": "_constraints"}
# For each of patsy's classes: its type in format 2, and the attribute that held each parameter.
_TRANSFORM_TYPES = {
    ("patsy.state", "Center"): ("center", {"sum": "_sum", "count": "_count"}),
    ("patsy.state", "Standardize"): (
        "standardize",
        {"count": "current_n", "mean": "current_mean", "sum_of_squares": "current_M2"},
    ),
    ("patsy.splines", "BS"): ("b_spline", {"degree": "_degree", "knots": "_all_knots"}),
    ("patsy.mgcv_cubic_splines", "CR"): ("cubic_spline", _CUBIC_SPLINE_PARAMETERS),
    ("patsy.mgcv_cubic_splines", "CC"): ("cyclic_spline", _CUBIC_SPLINE_PARAMETERS),
    ("patsy.mgcv_cubic_splines", "TE"): ("tensor_product", {"constraints": "_constraints"}),
}


def migrate_version_1(document: Document, arrays: dict[str, Any]) -> Document:
    saved = _unpack_node(document["content"], arrays)
    first = saved["records"][0]
    coordinates, model = first["fit"]["coordinates"], first["model"]
    new_model_keys: Document = {
        "strata": None,
        "time": None,
        "excluded": 0,
        "response_means": {},
        "details": {},
        "notes": [],
    }
    return {
        "version": 2,
        "result_type": "process" if saved["is_process"] else "single",
        "model": {**model, **new_model_keys, "total_weight": model["nobs"]},
        "design": _migrate_design(first["layout"]),
        "coordinates": {
            "to_coefficients": coordinates["matrix"],
            "to_unpenalized": coordinates["free"],
            "penalty_diagonals": coordinates["penalties"],
        },
        "fits": [_migrate_fit(*pair) for pair in zip(saved["records"], saved["prsquared"], strict=True)],
        "joint_score_covariance": _migrate_joint_covariance(saved) if saved["is_process"] else None,
    }


def _unpack_node(node: Any, arrays: dict[str, Any]) -> Any:
    match node:
        case ["array", name]:
            return arrays[name]
        case ["dict", pairs]:
            return {key: _unpack_node(item, arrays) for key, item in pairs}
        case ["import", [module, name]]:
            return module, name
        case ["list" | "tuple", items]:
            return [_unpack_node(item, arrays) for item in items]
        case [_, dict(content)]:
            constants = {
                key: _migrate_constant(content[key], arrays) for key in ("constants", "state", "kind") if key in content
            }
            return {
                key: _unpack_node(item, arrays) for key, item in content.items() if key not in constants
            } | constants
    return node


def _migrate_constant(node: Any, arrays: dict[str, Any]) -> Document:
    match node:
        case ["array", name]:
            return {"type": "value", "value": arrays[name]}
        case ["dict", pairs]:
            return {"type": "dict", "items": [[_migrate_constant(part, arrays) for part in pair] for pair in pairs]}
        case ["import", [module, name]]:
            return {"type": "reference", "module": module, "name": name}
        case ["caller", name]:
            return {"type": "reference", "module": None, "name": name}
        case [sequence_type, items]:
            return {"type": sequence_type, "items": [_migrate_constant(item, arrays) for item in items]}
    return {"type": "value", "value": node}


def _migrate_design(layout: Document) -> Document:
    variables = layout["variables"]
    expressions = {"~response": variables["response"], **variables["expressions"]}
    return {
        "expressions": {key: _migrate_expression(expression) for key, expression in expressions.items()},
        "curves": {
            code: {"type": "stored", "grid": _migrate_grid(curve)} for code, curve in variables["curves"].items()
        },
        "categorical_codes": variables["labelled"],
        "offset_codes": [],
        "censoring_sign": 0,
        "row_dimension": None,
        "levels": layout["levels"],
        "codings": [{**product, "penalized_factor": product["spline"]} for product in layout["products"]],
        "modal_values": layout["usual"],
        "terms": [_migrate_term(term, variables["curves"].get(term["factor"])) for term in layout["terms"]],
        "penalizes_null_spaces": False,
    }


def _migrate_expression(expression: Document) -> Document:
    return {
        **expression,
        "columns": [
            {"alias": alias, "name": name, "type": _COLUMN_TYPES[kind]}
            for alias, (name, kind) in expression["columns"].items()
        ],
        "constants": {key["value"]: value for key, value in expression["constants"]["items"]},
        "transforms": [_migrate_transform(transform) for transform in expression["transforms"]],
        "is_row_dependent": False,
        "reference_values": {"type": "value", "value": None},
    }


def _migrate_transform(transform: Document) -> Document:
    document, reference = {"name": transform["name"], "code": transform["code"]}, transform["kind"]
    if (reference["module"], reference["name"]) not in _TRANSFORM_TYPES:
        return document | {"type": "custom", "class": reference, "state": transform["state"]}
    type_name, attributes = _TRANSFORM_TYPES[reference["module"], reference["name"]]
    state = {key["value"]: item.get("value") for key, item in transform["state"]["items"]}
    return document | {
        "type": type_name,
        "parameters": {name: state[attribute] for name, attribute in attributes.items()},
    }


def _migrate_grid(curve: Document) -> Document:
    # Format 1 wrote the label 850 of a DataFrame X as "X[850]", and a column of the table by its name.
    prefix = f"{curve['name']}["
    labels = curve["names"] and [name[len(prefix) : -1] if name.startswith(prefix) else name for name in curve["names"]]
    renamed = {"term": curve["code"], "label_points": curve["numbers"], "interpolates_gaps": curve["interpolate"]}
    return {**curve, **renamed, "labels": labels}


def _migrate_term(term: Document, curve: Document | None) -> Document:
    basis = term["basis"]
    document = {
        "label": term["label"],
        "factor_code": term["factor"],
        "start": term["start"],
        "basis": {
            "domain": [basis["low"], basis["high"]],
            "function_count": basis["size"],
            "degree": basis["degree"],
            "is_periodic": basis["periodic"],
            "interior_knots": basis["inner"],
        },
        "penalty_order": term["order"],
        "fixed_lambda": term["lam"],
        "removed_degrees": term["removed"],
    }
    if curve is None:
        match ast.parse(term["factor"], mode="eval").body.args[0]:
            case ast.Call(ast.Name("Q"), [ast.Constant(name)]):
                pass
            case argument:
                name = ast.unparse(argument)
        return document | {"type": "smooth", "variable_names": [name], "basis_means": term["means"]}
    grid, (lower_bound, upper_bound) = np.sort(curve["grid"]), curve["domain"]
    return document | {
        "type": "linear_functional",
        "variable_names": [curve["name"]],
        "points": grid[
            max(np.searchsorted(grid, lower_bound, side="right") - 1, 0) : np.searchsorted(grid, upper_bound) + 1
        ],
        "integration": "trapezoid",
        "unidentified_degrees": term["unidentified"],
        "effective_rank": term["rank"],
        "constant_moments": None,
    }


def _migrate_fit(record: Document, pseudo_r_squared: float) -> Document:
    fit, quadratic = record["fit"], record["fit"]["model"]
    return {
        "tau": fit["tau"],
        "standardized_coefficients": quadratic["theta"],
        "single_level_coefficients": quadratic["theta"],
        "lambdas": quadratic["lam"],
        "loss_hessian": quadratic["bread"],
        "score_covariance": quadratic["meat"],
        "covariance_root": fit["root"],
        "level_effects": None,
        "undersmoothed_fit": {"coefficients": fit["rough_theta"], "covariance_root": fit["rough_root"]},
        "variance_df": fit["df"],
        "density_df": 2 * fit["df"],
        "score_df": None,
        "edf": fit["edf"],
        "check_loss": fit["loss"],
        "objective": fit["objective"],
        "pseudo_r_squared": pseudo_r_squared,
        "no_inference": fit["obstacle"],
        "full_data_score_covariance": record["plan"]["floor"],
        "sampling_score_covariance": record["plan"]["per_draw"],
    }


def _migrate_joint_covariance(saved: Document) -> Document | None:
    """Format 1 omitted the model-based covariance across τ, which follows from that of any one fit."""
    fits = [record["fit"] for record in saved["records"]]
    if any(fit["obstacle"] for fit in fits):
        return None
    if saved["meat"] is not None:
        return {"factor": saved["meat"], "level_covariance": np.ones((1, 1))}
    taus = np.array([fit["tau"] for fit in fits])
    gram = fits[0]["model"]["meat"] / (taus[0] * (1 - taus[0]))
    return {"factor": gram, "level_covariance": np.minimum.outer(taus, taus) - np.outer(taus, taus)}
