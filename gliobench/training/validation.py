"""Scoring the validation cases during training."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from gliobench.config.labels import LabelScheme
from gliobench.data.cache import CachedCase
from gliobench.inference.segmenter import Predictor, segment
from gliobench.models.building import head_of
from gliobench.runtime import distributed
from gliobench.scoring.metrics import dice


def validation_dice(predictor: Predictor, cases: Sequence[CachedCase], scheme: LabelScheme) -> float:
    """The mean Dice over cases and regions, on the working grid."""
    anatomy, scores = head_of(predictor.network).anatomy, []
    for case in distributed.shard(cases):
        predicted = segment([predictor], case)
        true = np.array(scheme.tissues, np.uint8)[case.tumour()]
        everywhere, over_tumour = predicted[predicted != 0], predicted[case.summary.tumour.slices]
        for tissues in map(anatomy.tissues_of, anatomy.regions):
            in_region = np.isin(true, tissues)
            tp = np.count_nonzero(np.isin(over_tumour, tissues) & in_region)
            fp, fn = np.count_nonzero(np.isin(everywhere, tissues)) - tp, np.count_nonzero(in_region) - tp
            scores.append(dice(int(tp), int(fp), int(fn)))
    return fmean(score for rank_scores in distributed.all_gather(scores) for score in rank_scores)
