"""What was found out about a run's data and weights when it was planned. Its division is decided from this."""

from pydantic import Field

from gliobench.config.schema import Frozen


class Origin(Frozen):
    """The training run behind a network."""

    method: str
    """A digest of its model and recipe."""
    task: str
    data_digest: str
    split_digest: str
    test_digest: str
    fold: int
    seed: int
    samples: int
    """How many patches it trained on."""
    open_because: list[str] = Field(default_factory=list)
    other_because: list[str] = Field(default_factory=list)


class Provenance(Frozen):
    cohort_caveats: list[str] = Field(default_factory=list)
    """Why no score on this data can be compared with BraTS results."""
    cohort_cases: int = 0
    reference_digest: str = ""
    """Of the reference maps of the whole cohort."""
    patients_digest: str = ""
    """Of the patients and groups that the folds were drawn from."""
    loads_weights: bool = False
    """Whether the model's own code puts weights into the network that are not drawn at random."""
    has_batch_norm: bool = True
    members: list[Origin | None] = Field(default_factory=list)
    """For an evaluation, where each network comes from. None means from elsewhere."""
    overlap_unknown: bool = False
    """Whether a member trained on other data, whose patients cannot be told from these."""
    changed_by_hand: list[str] = Field(default_factory=list)
    """The `infer.` and `post.` keys that `evaluate` was told to change."""
    split_checked: bool = False
    """Whether the system's own split file was found, and has no test patient in training."""
    series: str = ""
    """Shared by the folds whose label maps were given together."""
