"""Memory limits, read from copies of the files that Linux shows under systemd, Slurm and containers."""

import pytest

from dkmeans import machine

V2, V1 = "cgroup2 cgroup2 rw", "cgroup cgroup rw,memory"


@pytest.mark.parametrize(
    ("kind", "root", "entry", "files", "room"),
    [
        (V2, "/", "0::/a.slice/b.service", {"a.slice/b.service/memory.max": 900, "a.slice/memory.max": "max"}, 890),
        (V2, "/", "0::/job/step/task", {"job/step/task/memory.max": 900, "job/memory.max": 500}, 490),
        (V2, "/", "0::/", {"memory.max": 900, "memory.high": 700, "memory.low": 5}, 690),
        (V2, "/", "0::/", {"memory.max": "max", "memory.low": 5}, None),
        (V2, "/", "0::/a/b", {"a/memory.max": 900, "a/memory.stat": "anon 600\nfile 290"}, 300),
        (V1, "/", "5:cpu:/x\n4:memory:/job/step", {"job/memory.limit_in_bytes": 500}, 490),
        (V1, "/docker/1", "4:memory:/docker/1", {"memory.limit_in_bytes": 500, "memory.soft_limit_in_bytes": 5}, 490),
        ("cgroup cgroup rw,cpu", "/", "4:memory:/", {"memory.limit_in_bytes": 500}, None),
    ],
)
def test_the_least_limit_on_the_path_to_the_root_counts(tmp_path, kind, root, entry, files, room):
    mounts = f"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:9 {root} {tmp_path}/fs rw shared:4 - {kind}"
    for name, text in {"mountinfo": mounts, "cgroup": entry, **{f"fs/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert min(machine.cgroup_rooms(10, tmp_path), default=None) == room


def test_free_memory_obeys_the_cgroups_and_is_never_negative(monkeypatch):
    assert machine.free_memory() > 0
    for room, free in ((1000, 1000), (-5, 0)):
        monkeypatch.setattr(machine, "cgroup_rooms", lambda used, room=room: [room])
        assert machine.free_memory() == free
