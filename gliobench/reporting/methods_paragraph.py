"""A paper's methods paragraph. It says only what the records show, and names what they do not."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

from gliobench.analysis.statistics import BOOTSTRAP_RESAMPLES, PERMUTATIONS, SIGNIFICANCE_LEVEL
from gliobench.config.labels import MODALITIES
from gliobench.config.recipe import Recipe
from gliobench.config.schema import setting_text
from gliobench.errors import counted
from gliobench.reporting.entries import Entry
from gliobench.reporting.latex import latex_prose
from gliobench.reporting.phrases import listed
from gliobench.reporting.references import Reference, cited_for, reference
from gliobench.reporting.rules import rules
from gliobench.reporting.study import Study
from gliobench.reporting.text_tables import markdown_text
from gliobench.results.record import Result
from gliobench.scoring.table import METRIC_TITLES, region_key

Prose = list[str | list[Reference]]
"""Text, with its citations where they belong."""

_OPTIMIZERS = {"adamw": "AdamW", "adam": "Adam", "muon": "Muon", "ranger": "Ranger", "sgd": "SGD"}
_SOFTWARE = {"gliobench": "gliobench", "torch": "PyTorch", "monai": "MONAI"}
_METRIC_PAPERS = {"dice": "dice1945", "hd95": "huttenlocher1993hausdorff", "nsd": "nikolov2021surface"}


@dataclass(frozen=True)
class MethodsParagraph:
    prose: Prose

    @classmethod
    def of(cls, study: Study) -> Self:
        training = [*_for_each_method(study, _origin, _declarations, _split, _training), *_changes(study)]
        scoring = [*_for_each_method(study, _inference, _caveats), *_metrics(study), *_tests(study)]
        return cls([*_data(study), *_models(study), *training, *scoring, *_software(study)])

    @property
    def references(self) -> list[Reference]:
        return list({work.key: work for part in self.prose if isinstance(part, list) for work in part}.values())

    def text(self) -> str:
        return self._written(str, lambda works: f" ({'; '.join(work.short for work in works)})")

    def markdown(self) -> str:
        works = "".join(f"- {markdown_text(work.long)}\n" for work in self.references)
        return f"{markdown_text(self.text())}\n\n{works}"

    def latex(self) -> str:
        text = self._written(latex_prose, lambda works: rf"~\cite{{{','.join(work.key for work in works)}}}")
        return f"\\begin{{sloppypar}}\n{text}\n\\end{{sloppypar}}\n"

    def _written(self, escape: Callable[[str], str], cite: Callable[[list[Reference]], str]) -> str:
        return "".join(escape(part) if isinstance(part, str) else cite(part) for part in self.prose if part).strip()


def _data(study: Study) -> Prose:
    prose: Prose = [f"We report scores on {study.cases_text}. "]
    for task in {result.task.name: result.task for result in study.results}.values():
        if task.phantoms:
            prose.append(f"The cases of {task.name} are generated phantoms, not patients. ")
        elif task.edition:
            prose += [
                f"The task {task.name} is {task.title or task.edition}",
                cited_for("editions", task.edition),
                ". ",
            ]
    return prose


def _models(study: Study) -> Prose:
    """Entries of one model share its citation."""
    names: dict[str, list[str]] = {}
    for entry in study.entries:
        names.setdefault(entry.network.model if entry.network else entry.name, []).append(entry.name)
    known = {entry.network.model for entry in study.entries if entry.network}
    models: list[Prose] = [
        [
            model if named == [model] else f"{listed(named)}, {'all ' if len(named) > 1 else ''}based on {model}",
            cited_for("models", model) if model in known else [],
        ]
        for model, named in names.items()
    ]
    opening = "The methods are " if len(study.entries) > 1 else "The method is "
    return [opening, *_joined(models, "; " if any(named != [model] for model, named in names.items()) else ", "), ". "]


def _for_each_method(study: Study, *aspects: Callable[[Entry], Prose]) -> Prose:
    """A sentence for each distinct description of each aspect, whose subject is the methods that it fits."""
    prose: Prose = []
    for describe in aspects:
        descriptions = [describe(entry) for entry in study.entries]
        for index, description in enumerate(descriptions):
            if description and description not in descriptions[:index]:
                names = [name for name, other in zip(study.names, descriptions, strict=True) if other == description]
                subject = "Every method" if len(names) == len(descriptions) > 1 else listed(names)
                prose += [f"{subject} ", *description, ". "]
    return prose


def _trained(entry: Entry) -> list[Result]:
    return [result for result in entry.results if not (result.evaluates or result.from_maps)]


def _origin(entry: Entry) -> Prose:
    if not entry.results:
        return ["came as per-case scores, with no record of training or inference"]
    if not entry.network:
        return ["came as label maps from another system, with no record of training or inference"]
    return [] if _trained(entry) else ["used existing weights, whose training is not described here"]


def _declarations(entry: Entry) -> Prose:
    if entry.may_have_seen_the_test:
        return ["may have seen the test patients, or had settings chosen on them"]
    if any(result.declared for result in entry.results):
        return ["came with a declaration of having trained on the other folds only"]
    tuned = any(result.tuned_on_val for result in entry.results)
    return ["had inference settings chosen on the validation cases"] if tuned else []


def _split(entry: Entry) -> Prose:
    if not (results := _trained(entry)):
        return []
    parts = f"{_span(result.cases.train for result in results)} training"
    if any(result.cases.val for result in results):
        parts += f", {_span(result.cases.val for result in results)} validation"
    per_fold = " in each fold" if len({result.fold for result in results}) > 1 else ""
    return [f"had {parts} and {_span(result.cases.test for result in results)} test cases{per_fold}, split by patient"]


def _training(entry: Entry) -> Prose:
    if not (results := _trained(entry)):
        return []
    first, recipe = results[0], results[0].recipe
    start = "pretrained weights" if first.pretrained_digest else "scratch"
    seeds = f"{'seeds' if len(entry.seeds) > 1 else 'seed'} {listed([str(seed) for seed in entry.seeds])}"
    patches = f"{counted(recipe.train.batch, 'sample')} of {'x'.join(map(str, recipe.data.patch))} voxels"
    if recipe.data.stride > 1:
        patches += f" at 1/{recipe.data.stride} of the resolution"
    normalised = "clipped and z-scored" if recipe.data.normalise == "clipped-zscore" else "z-scored"
    kept = "with the best validation Dice" if recipe.train.keep == "best" else "of the last step"
    average = "moving average of the weights" if recipe.train.ema else "weights"
    return [
        f"trained from {start} by the recipe {first.recipe_name} (version {first.recipe_version}, {seeds}): "
        f"{_span(result.steps for result in results)} steps on batches of {patches}, {normalised} per modality, "
        f"with {_augmentations(recipe)}; {_loss(recipe)}; ",
        *_optimizer(recipe),
        f"; keeping the {average} {kept}",
    ]


def _augmentations(recipe: Recipe) -> str:
    used = [
        name.replace("_", " ")
        for name, section in recipe.augment
        if getattr(section, "p", 0) or getattr(section, "inverted_p", 0)
    ]
    if recipe.augment.factory:
        used.append(recipe.augment.factory)
    return f"augmentation by {listed(used)}" if used else "no augmentation"


def _loss(recipe: Recipe) -> str:
    weights = {"soft Dice": recipe.loss.dice, "cross-entropy": recipe.loss.cross_entropy}
    terms = [name if weight == 1 else f"{weight:g} times {name}" for name, weight in weights.items() if weight]
    supervised = ", with deep supervision of any coarser outputs" if recipe.loss.deep_supervision else ""
    return f"a loss of {' plus '.join(filter(None, [*terms, recipe.loss.factory]))}{supervised}"


def _optimizer(recipe: Recipe) -> Prose:
    optimizer, schedule = recipe.optimizer, recipe.schedule
    phases = ["warm-up"] if schedule.warmup else []
    if schedule.hold < 1:
        phases.append(f"{schedule.decay} decay")
    scheduled = f", with {listed(phases)} of the learning rate" if phases else ""
    if optimizer.factory:
        return [f"the optimiser of {optimizer.factory}{scheduled}"]
    rates = f" at a peak learning rate of {optimizer.lr:g} and a weight decay of {optimizer.weight_decay:g}"
    return [_OPTIMIZERS[optimizer.name], cited_for("optimizers", optimizer.name), rates + scheduled]


def _changes(study: Study) -> Prose:
    """The changes that all networks share, and then each one's own, unless its name already says them."""

    def of(entry: Entry) -> list[str]:
        return [setting_text(*change) for change in entry.network.recipe_changes.items()] if entry.network else []

    by_network = [of(entry) for entry in study.entries if entry.network]
    shared = [change for change in next(iter(by_network), []) if all(change in other for other in by_network)]

    def in_common(entry: Entry) -> Prose:
        return [f"departed from the shipped recipe in {listed(shared)}"] if entry.network and shared else []

    def own(entry: Entry) -> Prose:
        named = re.split(r"[ (),]+", entry.name)
        changes = [change for change in of(entry) if change not in (*shared, *named)]
        return [f"set {listed(changes)}"] if changes else []

    return _for_each_method(study, in_common, own)


def _inference(entry: Entry) -> Prose:
    if not entry.network:
        return []
    infer, post = entry.network.recipe.infer, entry.network.recipe.post
    overlap = f" with an overlap of at least {infer.overlap:g}" if infer.overlap else ""
    steps = [f"by sliding window{overlap}" if infer.tiled else "in one pass"]
    if infer.tiled and infer.blend == "gaussian":
        steps.append("blending the windows with Gaussian weights")
    if infer.modalities != MODALITIES:
        steps.append(f"from {listed(infer.modalities)} alone")
    if infer.flips:
        steps.append("averaging over eight mirror images")
    if post.brain_only:
        steps.append("marking nothing outside the brain")
    if post.min_lesion_share:
        steps.append(f"removing components under {post.min_lesion_share:g} times the largest")
    if sizes := [f"{size} cubic mm in {region.upper()}" for region, size in post.min_lesion_mm3 if size]:
        steps.append(f"relabelling components under {listed(sizes)}")
    if post.min_enhancing:
        steps.append(f"relabelling an enhancing tumour of under {counted(post.min_enhancing, 'voxel')} as necrosis")
    return [f"predicted {', '.join(filter(None, [steps[0], listed(steps[1:])]))}"]


def _caveats(entry: Entry) -> Prose:
    caveats = dict.fromkeys(caveat for result in entry.results for caveat in result.verdict.caveats)
    return (
        [f"gave scores that are not comparable with a full run on an official task ({'; '.join(caveats)})"]
        if caveats
        else []
    )


def _metrics(study: Study) -> Prose:
    protocol = study.protocol
    metrics: list[Prose] = [
        [METRIC_TITLES[metric], [reference(key) for name, key in _METRIC_PAPERS.items() if name in metric]]
        for metric in study.metrics
    ]
    prose: Prose = ["We give the mean and standard deviation over the cases of ", *_joined(metrics, ", ")]
    prose.append(f" in each region ({region_key(study.regions)}). ")
    if any(len(entry.seeds) > 1 for entry in study.entries):
        prose.append("Each case's score is first averaged over the seeds. ")
    if not protocol:
        return [*prose, "The files do not record how these metrics were defined, nor how empty masks were scored. "]
    prose.append(f"Scores follow the protocol {protocol.name}. {' '.join(rules(protocol, study.metrics))} ")
    if unstated := [entry.name for entry in study.entries if not entry.source.protocol]:
        prose.append(f"That protocol is assumed for {listed(unstated)}, where it is not recorded. ")
    return prose


def _tests(study: Study) -> Prose:
    prose: Prose = [
        f"Intervals cover the middle 95 % of {BOOTSTRAP_RESAMPLES:,} bootstrap resamples of the patients",
        [reference("efron1979bootstrap")],
        ". ",
    ]
    if not (comparison := study.comparison):
        return prose
    ways = 2**comparison.patients
    permutations = f"all {ways:,}" if ways <= PERMUTATIONS else f"{PERMUTATIONS:,} random"
    return [
        *prose,
        f"Each method was compared with {comparison.baseline} by a two-sided paired permutation test of the mean "
        f"difference, over {permutations} swaps within patients, at the level {SIGNIFICANCE_LEVEL} after Holm's "
        "correction",
        [reference("holm1979")],
        f" for {counted(comparison.tests, 'test')}. Methods were ranked on every case, region and reported metric, "
        "and these ranks were averaged",
        [reference("bakas2018brats")],
        "; the ranking was repeated on each resample",
        [reference("wiesenfarth2021ranks")],
        ". ",
    ]


def _software(study: Study) -> Prose:
    recorded = [result.environment.versions for result in study.results]
    packages: list[Prose] = [
        [f"{title} {' or '.join(versions)}", cited_for("software", name)]
        for name, title in _SOFTWARE.items()
        if (versions := sorted({versions[name] for versions in recorded if name in versions}))
    ]
    return ["The runs were made with ", *_joined(packages, ", "), ". "] if packages else []


def _joined(items: list[Prose], separator: str) -> Prose:
    prose = list(items[0])
    for position, item in enumerate(items[1:], start=2):
        last = " and " if separator == ", " else f"{separator}and "
        prose += [last if position == len(items) else separator, *item]
    return prose


def _span(counts: Iterable[int]) -> str:
    ordered = sorted(counts)
    return f"{ordered[0]:,}" if ordered[0] == ordered[-1] else f"{ordered[0]:,} to {ordered[-1]:,}"
