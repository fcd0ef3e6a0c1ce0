"""What a bundle promises, in words."""

from cascade_core.bundle import Bundle
from cascade_core.manifest import InputSpec


def describe_input(spec: InputSpec) -> str:
    shape = "×".join(map(str, spec.tensor.shape))
    if not spec.is_image:
        return f"{spec.tensor.dtype} arrays of {shape}, as they are"
    fitted = "cropped" if spec.resize == "crop" else "stretched"
    normalised = "as the model's metadata says" if spec.normalize == "metadata" else f"as `{spec.normalize}`"
    return f"images, turned upright, {fitted} to {shape} and normalised {normalised}"


def guarantee(bundle: Bundle) -> str:
    point = bundle.default_point
    if not point.max_disagreement:
        return "By default the cascade is exact: it gives the full model's answers, and its exits are fallbacks only."
    claim = f"it disagrees with the full model on at most {100 * point.max_disagreement:.3g}% of inputs"
    if point.max_accuracy_loss is not None:
        claim = f"it loses at most {100 * point.max_accuracy_loss:.3g} points of accuracy"
    reach = ", while a worker is in reach" * (bundle.tiers > 1)
    return f"Certified at 95% confidence: {claim}{reach}, if inputs are like the samples."
