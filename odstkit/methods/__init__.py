"""The methods, by name. Each file holds one method's difference from plain training."""

from odstkit.errors import unknown
from odstkit.methods import cafa, user_methods
from odstkit.methods.ds3l import Ds3l
from odstkit.methods.fixmatch import FixMatch
from odstkit.methods.iomatch import IoMatch
from odstkit.methods.mean_teacher import MeanTeacher
from odstkit.methods.mixmatch import MixMatch
from odstkit.methods.mtcf import Mtcf
from odstkit.methods.nsst import Nsst, NsstPlus
from odstkit.methods.odst import Odst, OdstPlus
from odstkit.methods.openmatch import OpenMatch
from odstkit.methods.outlier_exposure import Oe
from odstkit.methods.pi import Pi
from odstkit.methods.procedure import Procedure
from odstkit.methods.pseudo_label import PseudoLabel
from odstkit.methods.ssb import Ssb
from odstkit.methods.supervised import PlainTraining, Supervised
from odstkit.methods.ti500k import Ti500k
from odstkit.methods.uasd import Uasd
from odstkit.methods.vat import Vat
from odstkit.training import Method

MethodLike = str | type[Method] | type[Procedure]


def trained_once(method: type[Method]) -> type[Procedure]:
    """The procedure that trains one model with `method`."""
    return type(method.__name__, (Procedure,), {"base": method})


METHODS: dict[str, type[Procedure]] = {
    "plain": PlainTraining,
    "oe": Oe,
    "nsst": Nsst,
    "nsst+": NsstPlus,
    "odst": Odst,
    "odst+": OdstPlus,
    "supervised": trained_once(Supervised),
    "pi": trained_once(Pi),
    "pseudo-label": trained_once(PseudoLabel),
    "mean-teacher": trained_once(MeanTeacher),
    "vat": trained_once(Vat),
    "mixmatch": trained_once(MixMatch),
    "fixmatch": trained_once(FixMatch),
    "uasd": trained_once(Uasd),
    "ds3l": trained_once(Ds3l),
    "mtcf": trained_once(Mtcf),
    "openmatch": trained_once(OpenMatch),
    "iomatch": trained_once(IoMatch),
    "ssb": trained_once(Ssb),
    "cafa-pi": trained_once(cafa.CafaPi),
    "cafa-fm": trained_once(cafa.CafaFm),
    "cafa-pi-no-detection": trained_once(cafa.WithoutDetection),
    "cafa-pi-no-adaptation": trained_once(cafa.WithoutAdaptation),
    "500k-ti": trained_once(Ti500k),
}


def name_of(method: MethodLike) -> str:
    """The name of a method that a user asked for. Only this imports a user's code: a run folder never does."""
    if isinstance(method, str) and ":" not in method:
        if method not in METHODS:
            raise unknown("method", method, [*METHODS, "or module:Class for your own"])
        return method
    return next((name for name in METHODS if METHODS[name] is method), None) or user_methods.register(method)


def find_method(name: str) -> type[Procedure]:
    """The procedure of a built-in method, or of a user's that `name_of` has registered."""
    found = user_methods.find(name) if ":" in name else METHODS[name_of(name)]
    return found if issubclass(found, Procedure) else trained_once(found)
