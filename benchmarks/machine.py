"""What the operating system can tell us or do for us. Memory and cache control need Linux."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

PACKAGES = (
    *("distcluster", "numpy", "scipy", "numba", "dask", "zarr"),
    *("scikit-learn", "scikit-learn-intelex", "faiss-cpu", "dask-ml", "pyamg"),
    *("pyspark", "igraph", "evoc", "pynndescent"),
)
THREAD_SETTINGS = ("OMP_", "OPENBLAS_", "MKL_", "NUMBA_", "DASK_")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def describe() -> dict[str, str]:
    cpu = _proc_field("/proc/cpuinfo", "model name") or platform.machine()
    memory = psutil.virtual_memory().total / 1e9
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    variables = [
        f"{name}={value}"
        for name, value in sorted(os.environ.items())
        if name.startswith(THREAD_SETTINGS) and name.endswith(("THREADS", "CORETYPE", "WORKERS"))
    ]
    return {
        "Hardware": f"{cpu}, {cores()} cores, {memory:.0f} GB, {platform.system()}",
        "Versions": ", ".join(versions),
        "Thread settings": ", ".join(variables) or "defaults",
    }


def reset_peak_memory() -> None:
    """Bring the peak down to what is resident now, so that set-up and scoring do not count."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory() -> int | None:
    """Return peak resident bytes. `ru_maxrss` would not do: it is inherited from the parent."""
    field = _proc_field("/proc/self/status", "VmHWM")
    return int(field.split()[0]) * 1024 if field else None


def volunteer_for_oom() -> None:
    """If memory runs out, have the kernel end this process and not a bystander."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def files_under(*folders: Path) -> list[Path]:
    return sorted(path for folder in folders for path in folder.rglob("*") if path.is_file())


def evict(folder: Path) -> None:
    """Drop a folder's files from the page cache."""
    if not hasattr(os, "posix_fadvise"):
        return
    for path in files_under(folder):
        with path.open("rb") as file:
            os.fsync(file)  # Dirty pages would stay.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_plainly(files: list[Path]) -> None:
    """Read files and do nothing with them, on as many threads as a contender has."""
    threads = cores()

    def read_share(first: int) -> None:
        buffer = bytearray(4 << 20)
        for path in files[first::threads]:
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read_share, range(threads)))


def _proc_field(path: str, name: str) -> str | None:
    with suppress(OSError):
        for line in Path(path).read_text().splitlines():
            if line.startswith(name):
                return line.partition(":")[2].strip()
    return None
