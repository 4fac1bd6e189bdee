import psutil
import pytest

from distcluster.engine.machine import machine_memory

MB = 10**6
UNLIMITED_V1 = 2**63 - 4096
V2 = "30 20 0:25 / {}/v2 rw shared:4 - cgroup2 cgroup2 rw"
V1 = "31 20 0:26 / {}/v1 rw - cgroup cgroup rw,memory"
V1_SUBTREE = "31 20 0:26 /docker/c1 {}/v1 rw - cgroup cgroup rw,memory"
LAYOUTS = {
    "a Slurm job on v2": (
        "0::/slurmstepd.scope/job_7/step_0/task_0",
        V2,
        {
            "v2/slurmstepd.scope/job_7/memory.max": 300 * MB,
            "v2/slurmstepd.scope/job_7/step_0/task_0/memory.max": "max",
            "v2/slurmstepd.scope/job_8/memory.max": 100 * MB,
        },
    ),
    "a Slurm job on v1, beside an unused v2": (
        "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n0::/",
        f"{V1}\n{V2}",
        {
            "v1/memory.limit_in_bytes": UNLIMITED_V1,
            "v1/slurm/job_7/memory.limit_in_bytes": 300 * MB,
            "v1/slurm/job_7/step_0/memory.limit_in_bytes": 400 * MB,
            "v1/other/memory.limit_in_bytes": 100 * MB,
        },
    ),
    "a container with a cgroup namespace": ("0::/", V2, {"v2/memory.max": 300 * MB}),
    "a group in a container without one": (
        "4:memory:/docker/c1/inner",
        V1_SUBTREE,
        {"v1/memory.limit_in_bytes": 400 * MB, "v1/inner/memory.limit_in_bytes": 300 * MB},
    ),
    "a throttled service": (
        "0::/a:b.service",
        V2,
        {"v2/a:b.service/memory.high": 300 * MB, "v2/a:b.service/memory.max": 400 * MB},
    ),
}


@pytest.mark.parametrize(("groups", "mounts", "limits"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_lowest_limit_around_the_process_counts(tmp_path, groups, mounts, limits):
    files = {"cgroup": groups, "mountinfo": mounts.replace("{}", str(tmp_path)), **limits}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert machine_memory(tmp_path) == 300 * MB


def test_without_cgroups_all_of_the_machine_counts(tmp_path):
    assert machine_memory(tmp_path) == psutil.virtual_memory().total
