"""The papers' networks as their formulas read, with no regard for speed: the reference in tests and benchmarks."""

from copy import deepcopy

import torch
from torch import nn
from torch.nn import functional as F

from gliobench.models import layers, scenet
from gliobench.runtime import channels_last


class EvoNorm(nn.Module):
    def forward(self, x):
        gain, bias, slope = (parameter.view(1, -1, 1, 1, 1) for parameter in (self.gain, self.bias, self.slope))
        grouped = x.reshape(len(x), 8, -1)
        std = (grouped.var(2, correction=0, keepdim=True) + 1e-5).sqrt().expand_as(grouped).reshape(x.shape)
        return gain * x * torch.sigmoid(slope * x) / std + bias


class SCER(nn.Module):
    def forward(self, x):
        kept, worked = x.chunk(2, dim=1)
        return F.channel_shuffle(torch.cat((kept, self.branch(worked)), dim=1), 2)


class CSAM(nn.Module):
    def forward(self, encoded, decoded):
        both = encoded + decoded
        by_channel = self.channel(F.adaptive_avg_pool3d(both, 1)).sigmoid()
        by_position = self.spatial(torch.cat((both.mean(1, True), both.max(1, True).values), dim=1)).sigmoid()
        return encoded * by_channel + decoded * by_position


_PLAIN = {layers.EvoNorm: EvoNorm, scenet.SCER: SCER, scenet.CSAM: CSAM, layers.ConvBN: nn.Sequential}


def plainly(network):
    """A copy with the same weights, in torch's default layout."""
    copy = deepcopy(network).to(memory_format=torch.contiguous_format)
    for module in copy.modules():
        kind = type(module)
        module.__class__ = kind.__base__ if kind.__module__ == channels_last.__name__ else _PLAIN.get(kind, kind)
    return copy
