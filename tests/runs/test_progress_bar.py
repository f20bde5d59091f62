import re

import tqdm.std

from tta_bench.model.queries import Queries
from tta_bench.runs.progress_bar import ProgressBar


def test_remaining_time_is_constant_during_long_model_call(monkeypatch, capsys):
    now, queries = 0, Queries()
    monkeypatch.setattr(tqdm.std, "time", lambda: now)
    remaining_times = []
    with ProgressBar("run", 0, 10, queries, 100, is_visible=True) as bar:
        for now, queries.images in [(1, 1), (20, 1), (30, 1), (40, 20)]:  # noqa: B007
            bar._draw_bar()
            remaining_times.append(re.findall(r"(\S+) left", capsys.readouterr().err)[-1])
    assert remaining_times == ["01:39", "01:39", "01:39", "02:40"]
