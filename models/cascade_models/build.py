"""From a network and samples to a certified bundle."""

import logging
from dataclasses import dataclass, replace
from math import inf

from cascade_core.bundle import Bundle
from cascade_core.errors import InputError
from cascade_core.interpreter import Array
from cascade_core.manifest import OperatingPoint
from cascade_models.certify import certify
from cascade_models.network import Network
from cascade_models.options import Options
from cascade_models.split import Parts
from cascade_models.trial import Trial

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Built:
    bundle: Bundle
    trial: Trial  # on the certifying samples
    path: list[OperatingPoint]  # every point that was a candidate, safest first


def build(
    network: Network, parts: Parts, options: Options, little: Network | None = None, full: Array | None = None
) -> Built:
    """`full` is as for `Trial`, on the certifying samples."""
    check(network, parts, options, little)
    # TensorFlow takes seconds to load, so bad input is refused first.
    from cascade_models.quantize import in_int8
    from cascade_models.search import search

    front = little or network
    found = search(network, in_int8(front, parts.fit) if options.int8 else front, parts, options)
    log.info("Certifying on %s samples that nothing was fitted to", f"{len(parts.certify):,}")
    trial = Trial(found.bundle, parts.certify, full)
    bundle = trial.bundle = Bundle.create(certify(trial, found.path, options), found.bundle.parts)
    requests = trial.outcomes(bundle.default_point).requests
    if (largest := max((request.bytes.max(initial=0) for request in requests), default=0)) > options.message_bytes:
        raise InputError(
            f"the certified cascade sends messages of {largest:,} bytes, which is over `--max-message`; "
            "raise that, or give more samples or a looser budget"
        )
    return Built(bundle, trial, found.path)


def build_as_paper(network: Network, parts: Parts, options: Options, full: Array) -> Built | None:
    """The paper's method within the same budget and device share, for comparison. None if it has no cut there."""
    plain = Options(options.max_disagreement, options.max_accuracy_loss, options.device_share, message_bytes=inf)
    log.info("Building by the paper's method, for comparison")
    try:
        return build(network, parts, replace(plain, method="paper"), full=full)
    except InputError:
        return None


def check(network: Network, parts: Parts, options: Options, little: Network | None) -> None:
    if options.max_accuracy_loss is not None and parts.certify.labels is None:
        raise InputError("`--max-accuracy-loss` needs labels; name the folders after them, or use `--max-disagreement`")
    cuts = options.cuts or ()
    if little and options.cuts is not None:
        raise InputError(
            "with `--little`, the device runs all of the little model and sends the input; leave out `--cut`"
        )
    if len(cuts) > 2 or list(cuts) != sorted(set(cuts)):
        raise InputError("`--cut` takes one site, or two in rising order for a cloudlet; see `cascade inspect MODEL`")
    for number in cuts:
        network.site(number)
    for number in options.exits or ():
        (little or network).site(number)
