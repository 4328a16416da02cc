"""The formula functions that give penalized terms."""

from fqreg.terms.absorbed_factor import AbsorbedFactorTerm
from fqreg.terms.linear_functional import LinearFunctionalSpec
from fqreg.terms.protocols import TermSpec
from fqreg.terms.random_effect import RandomEffectSpec
from fqreg.terms.smooth import SmoothSpec
from fqreg.terms.tensor_product import TensorProductSpec

TERM_SPECS: dict[str, type[TermSpec]] = {
    "f": LinearFunctionalSpec,
    "s": SmoothSpec,
    "te": TensorProductSpec,
    "re": RandomEffectSpec,
}
TERM_CLASSES = {spec.term_class.type_name: spec.term_class for spec in TERM_SPECS.values()}
TERM_CLASSES[AbsorbedFactorTerm.type_name] = AbsorbedFactorTerm
