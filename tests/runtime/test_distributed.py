import atexit
import sys

import pytest
import torch
from torch import distributed as dist

from gliobench import InputError
from gliobench.runtime import distributed


@pytest.mark.parametrize("failure", [None, InputError, KeyboardInterrupt, "a traceback afterwards"])
def test_the_process_group_is_destroyed_only_after_success(monkeypatch, failure):
    events, at_exit = [], []
    for name, value in {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(dist, "is_initialized", lambda: bool(events))
    monkeypatch.setattr(dist, "init_process_group", lambda *_, **__: events.append("init"))
    monkeypatch.setattr(dist, "new_group", lambda **_: object())
    monkeypatch.setattr(dist, "destroy_process_group", lambda: events.append("destroy"))
    monkeypatch.setattr(atexit, "register", at_exit.append)
    monkeypatch.setattr(distributed, "_connect", distributed._connect.__wrapped__)
    monkeypatch.setattr(distributed, "_has_failed", False)
    monkeypatch.delattr(sys, "last_value", raising=False)

    if isinstance(failure, type):
        with pytest.raises(failure), distributed.process_group(torch.device("cpu")):
            raise failure
    else:
        with distributed.process_group(torch.device("cpu")):
            assert (distributed.rank(), distributed.world_size()) == (1, 2)
        if failure:
            monkeypatch.setattr(sys, "last_value", ValueError(), raising=False)
    for function in at_exit:
        function()
    assert events == (["init"] if failure else ["init", "destroy"])
    assert distributed.world_size() == 1
