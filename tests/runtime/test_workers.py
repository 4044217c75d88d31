import os
import time

import pytest

from gliobench import InputError
from gliobench.runtime.workers import map_ahead, map_in_processes


def with_process(number):
    time.sleep(0.001)
    if number < 0:
        raise InputError(f"{number} is negative.")
    return number, os.getpid()


def test_this_process_is_one_of_the_jobs():
    numbers, processes = zip(*map_in_processes(with_process, range(30), jobs=2), strict=True)
    assert numbers == tuple(range(30))
    assert os.getpid() in processes
    assert len(set(processes)) == 2


@pytest.mark.parametrize("parallel_map", [map_ahead, map_in_processes])
def test_the_first_error_in_order_is_raised(parallel_map):
    with pytest.raises(InputError, match="-1 is negative"):
        list(parallel_map(with_process, [0, -1, -2, -3, 4], jobs=2))


def test_threads_stay_two_items_a_job_ahead():
    items = iter(range(100))
    results = map_ahead(abs, items, jobs=3)
    assert next(results) == 0
    assert next(items) == 1 + 2 * 3
