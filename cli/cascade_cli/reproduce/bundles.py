"""Bundles that `build` has no reason to make: the baselines, and the same stages on other machines."""

from collections.abc import Sequence
from dataclasses import replace

from cascade_core.bundle import Bundle
from cascade_core.manifest import Attempt, Cut, Level, OperatingPoint
from cascade_models.alternatives import blind_exit
from cascade_models.assemble import Layout, assemble
from cascade_models.certify import safest_point
from cascade_models.classifier import Site
from cascade_models.coding.crossing import Crossing, exact_crossing, sample_crossing
from cascade_models.exits.design import Design
from cascade_models.exits.plan import Exit, Plan
from cascade_models.network import Network, tensor_spec

JPEG_QUALITY = 75


def send_float32(network: Network) -> Bundle:
    """The paper's baseline: the device sends the network's input tensor."""
    return _offload_all(network, exact_crossing(network.sites[0], "raw"))


def send_jpeg(network: Network) -> Bundle:
    bundle = _offload_all(network, Crossing(None, (Level("lossless"), Level("jpeg", quality=JPEG_QUALITY))))
    point = OperatingPoint((1.0,), (Attempt(1),), max_disagreement=1.0)
    return Bundle.create(replace(bundle.manifest, points=(point,)), bundle.parts)


def big_little(big: Network, little: Network) -> Bundle:
    """The little network answers if it is sure. Otherwise the big one starts again from the image."""
    site, logits = little.sites[-1], little.logits
    own = Exit(Plan(site, site, Design(site.grid, logits.size)), logits, logits)
    return on_device(assemble(Layout(big, little, ((own,), ()), (sample_crossing(big),))))


def at_point(bundle: Bundle, number: int) -> Bundle:
    """Make this point of the ladder the default."""
    return Bundle.create(replace(bundle.manifest, default_point=number, curve=()), bundle.parts)


def on_device(bundle: Bundle) -> Bundle:
    return _with_cuts(bundle, ())


def cut_at_first_exit(bundle: Bundle, site: Site) -> Bundle:
    """Send the float32 tensor at `site`, where the bundle's first stage ends."""
    return _with_cuts(bundle, [Cut(1, "activation", tensor_spec(site.tensor), (Level("raw"),))])


def _with_cuts(bundle: Bundle, cuts: Sequence[Cut]) -> Bundle:
    point = safest_point(bundle.early_exits, bool(cuts))
    manifest = replace(bundle.manifest, cuts=tuple(cuts), points=(point,), default_point=0, curve=())
    return Bundle.create(manifest, {stage.model: bundle.parts[stage.model] for stage in manifest.stages})


def _offload_all(network: Network, crossing: Crossing) -> Bundle:
    return assemble(Layout(network, network, ((blind_exit(network),), ()), (crossing,)))
