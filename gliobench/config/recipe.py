"""A recipe: every setting, from sampling to post-processing, that can change a score.

Stored runs are read back through these classes. So no default may change, and the default of a new key must
behave as runs did before the key existed.
"""

import math
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from gliobench.config.labels import MODALITIES, find_modalities
from gliobench.config.schema import Frozen

MAX_PATCH_SIDE = 512
AFTER_TRAINING = ("infer.", "post.")
"""Prefixes of the keys that can still be changed after training."""
HARDWARE_KEYS = ("train.precision", "train.compile")
"""The keys whose value `auto` is resolved from the hardware."""


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"a range is written [lowest, highest], not {list(bounds)}")
    return bounds


Bound = Annotated[float, Field(ge=0.05, le=4)]
Range = Annotated[tuple[Bound, Bound], AfterValidator(_ordered)]
Probability = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Side = Annotated[int, Field(gt=0, le=MAX_PATCH_SIDE)]
Sides = Annotated[
    tuple[Side, Side, Side], BeforeValidator(lambda sides: (sides,) * 3 if isinstance(sides, int) else sides)
]
Modalities = Annotated[tuple[str, ...], BeforeValidator(find_modalities)]
Normalisation = Literal["zscore", "clipped-zscore", "brain-zscore"]
Extent = Literal["brain", "volume"]
Precision = Literal["float32", "bfloat16", "float16"]


class Data(Frozen):
    """What the network sees."""

    normalise: Normalisation = "zscore"
    """Per modality, over its non-zero voxels. `clipped-zscore` first clips to percentiles 1 and 99.

    `brain-zscore` is over the voxels where any modality is not 0.
    """
    stride: int = Field(default=1, ge=1, le=8)
    """Keep every n-th voxel along each axis: 2 works at half the resolution."""
    field: Extent = "brain"
    """Where patches lie: in the brain's bounding box, or anywhere in the volume."""
    patch: Sides = (128, 128, 128)
    """Depth, height and width of a training patch, counted after the stride."""
    tumour_share: Probability = 0.0
    """Foreground oversampling: the fraction of patches centred on a tumour voxel. The rest lie anywhere in `field`."""
    by_region: bool = False
    """Choose one of the case's regions first, and then a voxel of it, so that small regions are met more often."""


class Extensible(Frozen):
    """A section that a user's own code can take part in."""

    factory: str = ""
    """`module:function`, as for a model."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """The factory's arguments."""
    digest: str = ""
    """The digest of the factory's code. It is filled in when the recipe is read, so an edit makes another run."""

    @model_validator(mode="after")
    def _options_have_a_factory(self) -> Self:
        if (self.options or self.digest) and not self.factory:
            section = type(self).__name__.lower()
            raise ValueError(f"{section}.options and {section}.digest need a {section}.factory")
        return self


class Flip(Frozen):
    p: Probability = 0.0
    """The probability of flipping, drawn separately for each axis."""


class Warp(Frozen):
    """A random affine transform: rotation and zoom."""

    p: Probability = 0.0
    degrees: float = Field(default=0.0, ge=0, le=180)
    """The largest rotation about each axis."""
    axis_p: Probability = 1.0
    """The probability of rotating about each axis."""
    zoom: Fraction = 0.0
    """Lengths are multiplied by a random factor between 1 - zoom and 1 + zoom."""


class Zoom(Frozen):
    """A zoom that is drawn independently of `Warp`, and done in the same resampling."""

    p: Probability = 0.0
    field_of_view: Range = (0.7, 1.4)
    """The patch shows this many times its usual extent along each axis, so above 1 things look smaller."""


class Intensity(Frozen):
    p: Probability = 0.0
    scale: Fraction = 0.0
    """Each modality is multiplied by a random factor between 1 - scale and 1 + scale."""
    shift: NonNegativeFloat = 0.0
    """After scaling, a random offset between -shift and +shift is added."""


class Noise(Frozen):
    p: Probability = 0.0
    sigma: NonNegativeFloat = 0.0
    """The standard deviation of the Gaussian noise."""
    vary: bool = False
    """Draw each sample's standard deviation from between 0 and `sigma`."""


class Blur(Frozen):
    p: Probability = 0.0
    modality_p: Probability = 0.5
    """The probability for each modality of a chosen sample."""
    sigma: Range = (0.5, 1.0)
    """Of the Gaussian, in voxels, drawn for each modality and axis."""


class Contrast(Frozen):
    p: Probability = 0.0
    factor: Range = (0.75, 1.25)
    """Each modality is stretched about its mean by a factor in this range, and clipped to its old extremes."""


class LowResolution(Frozen):
    """Downsampling by nearest neighbour, and trilinear upsampling back."""

    p: Probability = 0.0
    modality_p: Probability = 0.5
    """The probability for each modality of a chosen sample."""
    scale: Range = (0.5, 1.0)


class Gamma(Frozen):
    """A power curve on each modality, which keeps its mean and standard deviation."""

    p: Probability = 0.0
    inverted_p: Probability = 0.0
    """The probability of a curve on the inverted image, which is drawn separately and comes first."""
    exponent: Range = (0.7, 1.5)


class DropModality(Frozen):
    p: Probability = 0.0
    """Modality dropout: the probability of zeroing one modality, chosen at random."""


class Augment(Extensible):
    """Data augmentations, applied in this order, each with its probability `p`. That of `factory` comes last."""

    warp: Warp = Warp()
    zoom: Zoom = Zoom()
    flip: Flip = Flip()
    intensity: Intensity = Intensity()
    noise: Noise = Noise()
    blur: Blur = Blur()
    contrast: Contrast = Contrast()
    low_resolution: LowResolution = LowResolution()
    gamma: Gamma = Gamma()
    brain_only: bool = False
    """Set the scans back to 0 outside the brain."""
    drop_modality: DropModality = DropModality()


class Loss(Extensible):
    """A weighted sum of the soft Dice loss and cross-entropy, plus the loss that `factory` makes."""

    dice: NonNegativeFloat = 1.0
    cross_entropy: NonNegativeFloat = 0.0
    weights: tuple[NonNegativeFloat, ...] = ()
    """The class weights: one for each channel of the Dice loss. If empty, all channels count equally."""
    one_ratio: bool = False
    """Generalised Dice: one ratio of weighted sums, instead of a weighted mean of each channel's ratio."""
    over_batch: bool = False
    """Batch Dice: sum over the whole batch before taking the ratio, instead of one ratio per sample."""
    nested: bool = False
    """For the head `labels`: take Dice over background, WT, TC and ET, not over the disjoint labels."""
    squared: bool = False
    """Square the probabilities in Dice's denominator."""
    smooth: PositiveFloat = 1.0
    """Added to Dice's numerator and denominator."""
    deep_supervision: bool | tuple[NonNegativeFloat, ...] = False
    """The weights of a network's outputs, from fine to coarse. True gives each half the weight of the one before.

    They are scaled to add up to 1 over the outputs that the network has. Any further outputs count for nothing.
    """

    @model_validator(mode="after")
    def _has_a_term(self) -> Self:
        if not (self.dice or self.cross_entropy or self.factory):
            raise ValueError("loss.dice and loss.cross_entropy cannot both be 0, unless there is a loss.factory")
        if isinstance(self.deep_supervision, tuple) and not any(self.deep_supervision[:1]):
            raise ValueError("loss.deep_supervision must start with a weight above 0, for the output that predicts")
        if self.weights and not any(self.weights):
            raise ValueError("loss.weights cannot all be 0")
        return self


class Optimizer(Extensible):
    """With a `factory`, its optimiser is used, and of the keys below only `clip_norm` applies."""

    name: Literal["adamw", "adam", "muon", "ranger", "sgd"] = "adamw"
    """`adam` and `sgd` add their weight decay to the gradient, as an L2 penalty; the others decouple it."""
    amsgrad: bool = False
    momentum: Fraction = 0.99
    """The Nesterov momentum of `sgd`."""
    lr: PositiveFloat = 1e-3
    """The peak learning rate."""
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: NonNegativeFloat = 0.0
    """Gradient clipping: the largest norm that the gradient may have; 0 for no limit."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.amsgrad and self.name not in ("adam", "adamw"):
            raise ValueError("optimizer.amsgrad is for adam and adamw")
        if self.momentum != Optimizer.model_fields["momentum"].default and self.name != "sgd":
            raise ValueError("optimizer.momentum is for sgd")
        return self


class Schedule(Frozen):
    """The learning rate warms up over the first `warmup` fraction of the run, and decays to 0 after `hold`."""

    warmup: Fraction = 0.0
    """The fraction of the run over which the learning rate rises."""
    hold: Probability = 0.0
    """The fraction of the run after which the learning rate starts to decay; 1 for no decay."""
    decay: Literal["cosine", "polynomial"] = "cosine"
    """`polynomial` has the power 0.9."""
    stairs: NonNegativeInt = 0
    """Decay in this many stairs of equal length, as a schedule that moves once an epoch does; 0 for at every step."""


class Train(Frozen):
    pretrained: str = ""
    """Weights to start from: a file, or a name on the Hugging Face hub."""
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    """An epoch draws one patch from every training case. Setting `steps` clears `epochs`, and the reverse."""
    batch: int = Field(default=1, ge=1, le=1024)
    pieces: PositiveInt = 1
    """Gradient accumulation: split the batch into this many micro-batches, to save memory.

    Batch norm and batch Dice (`loss.over_batch`) see one micro-batch at a time.
    """
    precision: Precision | Literal["auto"] = "auto"
    compile: bool | Literal["auto"] = False
    """Compile the training step with `torch.compile`. `auto` does so for a long run on a GPU."""
    recompute: bool = False
    """Activation checkpointing: save memory by recomputing activations in the backward pass, to the same result."""
    ema: Fraction = 0.0
    """The decay of an exponential moving average of the weights, which is what is validated and kept; 0 for none."""
    val_share: Fraction = 0.0
    """Where a task has no `val` part, the fraction of the training patients that is held out to make one."""
    validations: NonNegativeInt = 10
    """How many times the `val` part, where there is one, is scored during the run."""
    keep: Literal["last", "best"] = "last"
    """`best` keeps the weights with the highest mean Dice on `val`."""
    patience: NonNegativeInt = 0
    """Early stopping: stop after this many validations without a new best Dice; 0 for never."""
    stop_below: NonNegativeFloat = 0.0
    """Stop once an epoch's mean loss is below this."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either train.steps or train.epochs")
        if self.batch % self.pieces:
            raise ValueError(f"train.batch ({self.batch}) must be a multiple of train.pieces ({self.pieces})")
        if self.needs_validation and not self.validations:
            raise ValueError("train.keep=best and train.patience need train.validations above 0")
        return self

    @property
    def micro_batch_size(self) -> int:
        return self.batch // self.pieces

    @property
    def needs_validation(self) -> bool:
        return self.keep == "best" or self.patience > 0

    def total_steps(self, cases: int) -> int:
        return self.steps or math.ceil((self.epochs or 0) * cases / self.batch)


class Infer(Frozen):
    field: Extent = "brain"
    """What the network is run over: the brain's bounding box, or the whole volume."""
    tiled: bool = False
    """Sliding window inference: cover `field` with windows of size `data.patch`, instead of taking it in one pass."""
    overlap: float = Field(default=0.5, ge=0, le=0.9)
    """The minimum overlap of neighbouring windows, as a fraction of their side."""
    blend: Literal["uniform", "gaussian"] = "uniform"
    """How windows count where they overlap. `gaussian` favours each one's centre, with a sigma of 1/8 of its side."""
    average: Literal["probabilities", "logits"] = "probabilities"
    """What is averaged over windows and mirror images."""
    flips: bool = False
    """Test-time augmentation: average the predictions for all eight mirror images."""
    threshold: float = Field(default=0.5, gt=0, lt=1)
    """The probability above which a voxel is in a region."""
    modalities: Modalities = MODALITIES
    """The modalities that the network is shown. Any other is set to 0, as `augment.drop_modality` does in training."""


class LesionSizes(Frozen):
    """A volume for each region that any task has."""

    wt: NonNegativeInt = 0
    tc: NonNegativeInt = 0
    et: NonNegativeInt = 0
    netc: NonNegativeInt = 0
    snfh: NonNegativeInt = 0
    rc: NonNegativeInt = 0
    cc: NonNegativeInt = 0
    ed: NonNegativeInt = 0


class Post(Frozen):
    """Post-processing of the predicted label map."""

    brain_only: bool = False
    """Mark no tumour where all four scans are 0."""
    min_lesion_share: Fraction = 0.0
    """Remove connected components of the tumour that are smaller than this fraction of the largest one."""
    min_enhancing: NonNegativeInt = 0
    """If a case has fewer enhancing voxels than this, relabel them as necrosis."""
    min_lesion_mm3: LesionSizes = LesionSizes()
    """A region's connected components that are smaller than this are relabelled as the tissue around them."""


class Recipe(Frozen):
    model: dict[str, JsonValue] = Field(default_factory=dict)
    """The arguments of the model's factory."""
    data: Data = Data()
    augment: Augment = Augment()
    loss: Loss = Loss()
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = Schedule()
    train: Train
    infer: Infer = Infer()
    post: Post = Post()

    @property
    def extensions(self) -> dict[str, Extensible]:
        """The sections that name a factory."""
        return {name: section for name, section in self if isinstance(section, Extensible) and section.factory}

    def resolved(self, precision: Precision, compile: bool) -> Self:
        """This recipe with `auto` replaced by the values chosen for the hardware."""
        return self.replace(train=self.train.replace(precision=precision, compile=compile))
