"""Time fqreg beside its peers and print a Markdown table. Needs Rscript with quantreg, conquer and qgam.

The last section reads the electricity data from the directory that FQREG_DATA names.
"""

import argparse

from benchmarks.speed import edge_cases, features, models, scaling

SECTIONS = {
    "solver": features.time_solver,
    "memory": features.measure_memory,
    "samplers": features.time_samplers,
    "qgam": features.time_qgam,
    "others": features.time_other_peers,
    "process": features.time_many_quantiles,
    "bootstrap": features.time_bootstrap,
    "fixed_factor": models.time_fixed_factor,
    "qgam_terms": models.time_qgam_terms,
    "censoring": models.time_censoring,
    "wide_models": models.time_wide_models,
    "many_levels": models.time_many_levels,
    "import": features.time_import,
    "edge_cases": edge_cases.time_edge_cases,
    "growth": edge_cases.time_growth,
    "scaling": scaling.time_scaling,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=f"any of {', '.join(SECTIONS)}")
sections = parser.parse_args().sections
print("| Work | Ours, ms | Against | Theirs, ms | Ratio |\n|---|--:|---|--:|--:|")
for name in sections:
    SECTIONS[name]()
