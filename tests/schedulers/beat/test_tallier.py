from itertools import count

from schedulers.beat import tallier
from schedulers.operations import runs


def test_catching_up_on_history_gives_way_while_runs_wait(sim, make, monkeypatch):
    monkeypatch.setattr(tallier.rolling, "roll", lambda now: True)
    monkeypatch.setattr(tallier, "time", type("Stopwatch", (), {"monotonic": count().__next__}))
    assert tallier.Tallier().tick(sim.now) == 0.1
    runs.run(make())
    sim.commit()
    assert tallier.Tallier().tick(sim.now) == 19
