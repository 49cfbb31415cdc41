from . import load
from .soak import SLACK, Soak, growing


async def test_a_short_soak_makes_every_kind_of_visit(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("tests.machine.soak.KEPT", 4)
    soak = Soak()
    await soak.run(f"sqlite:{tmp_path}/soak.db", 1, 1)
    assert soak.wrong == []
    assert set(soak.visits) == {visit.__name__ for visit in load.VISITS}
    heading, row = capsys.readouterr().out.splitlines()
    assert all(name in heading for name in SLACK) and all(int(cell) > 0 for cell in row.split())


def test_a_slow_leak_is_told_from_warm_up_and_noise():
    def samples(descriptors):
        return [dict.fromkeys(SLACK, 100) | {"descriptors": count} for count in descriptors]

    assert growing(samples([10, 20, 30, 40, 44, 40, 41, 60, 40])) == []
    assert growing(samples(range(10, 28, 2))) == ["descriptors"]
