"""The pipeline from end to end.

folders -> cases -> cache -> batches -> weights -> label maps -> scores -> result -> leaderboard
`------- prepare -------'    `----- train ----'    `predict-'    score     record    publish
"""

from gliobench.config.task import Task
from gliobench.pipeline.ensemble import Ensemble
from gliobench.pipeline.experiment import Experiment
from gliobench.pipeline.outside_maps import OutsideMaps
from gliobench.pipeline.planned_run import (
    RunOptions,
    claim,
    open_cross_validation,
    plan_evaluation_run,
    plan_maps_runs,
    plan_training_runs,
)
from gliobench.pipeline.planning import Fold
from gliobench.pipeline.stages import Stages
from gliobench.pipeline.stored_code import check_finished
from gliobench.results.run import Run


def run_experiment(experiment: Experiment, fold: Fold, options: RunOptions) -> Run:
    """Take one fold, or all of them, through every stage. Each stage carries on from what an earlier attempt saved."""
    stages, finished = Stages(options), []
    cohort = stages.prepare(experiment.task)
    experiment = experiment.fitted_to(cohort)
    runs = plan_training_runs(experiment, cohort, fold, options)
    cross_validation = open_cross_validation(runs, options) if fold == "all" else None
    for run in runs:
        check_finished(run.folder, run.plan, experiment, options.device)
        with claim(run) as is_finished:
            if not is_finished:
                trained = stages.train(run, experiment)
                label_maps = stages.predict(run, trained)
                scores = stages.score(run, label_maps)
                stages.record(run, trained, scores)
                del trained  # or its weights would count in the next fold's peak memory
        finished.append(stages.publish(run))
    return stages.pool_folds(cross_validation, finished) if cross_validation else finished[0]


def run_evaluation(
    ensemble: Ensemble,
    task: Task,
    options: RunOptions,
    *,
    name: str | None = None,
    tuned_on_val: bool = False,
    fold: int | None = None,
) -> Run:
    """The same stages, with weights that are trained already."""
    stages = Stages(options)
    cohort = stages.prepare(task)
    run = plan_evaluation_run(ensemble, task, cohort, options, name=name, tuned_on_val=tuned_on_val, fold=fold)
    with claim(run) as is_finished:
        if not is_finished:
            trained = stages.use_trained(run, ensemble)
            label_maps = stages.predict(run, trained)
            scores = stages.score(run, label_maps)
            stages.record(run, trained, scores)
    return stages.publish(run)


def run_outside_maps(maps: OutsideMaps, task: Task, fold: Fold, options: RunOptions) -> Run:
    """The last stages, for label maps that another system has made."""
    stages, finished = Stages(options), []
    cohort = stages.prepare(task)
    runs, contents = plan_maps_runs(maps, task, cohort, fold, options)
    cross_validation = open_cross_validation(runs, options) if fold == "all" else None
    for run in runs:
        with claim(run) as is_finished:
            if not is_finished:
                system, label_maps = stages.use_maps(run, contents)
                stages.record(run, system, stages.score(run, label_maps))
        finished.append(stages.publish(run))
    return stages.pool_folds(cross_validation, finished) if cross_validation else finished[0]
