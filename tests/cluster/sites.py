"""A small data centre on one machine: S3, a scheduler, and workers on hosts of their own."""

import itertools
import os
from contextlib import ExitStack

import s3fs
from programs import Server, call, listening

GATEWAY = "10.77.0.1"
SCHEDULER = "tcp://10.77.0.2:8786"
SECRET = "dummy-secret-that-must-not-travel"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy-key-id",
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_ENDPOINT_URL": f"http://{GATEWAY}:9000",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_MAX_ATTEMPTS": "1",  # So that it is distcluster, not botocore, that rides out an outage.
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "10s",
    "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "20",
    "NO_PROXY": "*",
    "no_proxy": "*",
}


def make_network():
    """Bring up loopback and a bridge, in a namespace that reaches nothing else."""
    links = call("ip", "-brief", "link", "show", "up").stdout
    assert not links, (
        "These tests need a network namespace of their own: use tests/cluster/isolated."
    )
    call("ip", "link", "set", "lo", "up")
    # Left to itself, a bridge changes its hardware address as hosts join.
    call("ip", "link", "add", "hub", "address", "02:00:00:00:00:01", "type", "bridge")
    call("ip", "address", "add", f"{GATEWAY}/24", "dev", "hub")
    call("ip", "link", "set", "hub", "up")
    os.environ.update(ENVIRONMENT)


class Host:
    """Its own network, name and disk. Only the installed code is the same as on the client."""

    def __init__(self, number, disk, logs):
        self.address, self.name, self.disk = f"10.77.0.{number}", f"host-{number}", disk
        script = 'mount -t tmpfs tmpfs "$0" && hostname "$1" && echo ready && exec sleep infinity'
        namespaces = "unshare", "--net", "--mount", "--uts"
        self.anchor = Server(
            logs / f"host-{number}.log", *namespaces, "sh", "-c", script, disk, self.name
        ).says("ready")
        pid, link = self.anchor.process.pid, f"to-{number}"
        self._enter = "nsenter", "--target", pid, "--net", "--mount", "--uts"
        call("ip", "link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", pid)
        call("ip", "link", "set", link, "master", "hub", "up")
        steps = f"link set lo up\nlink set eth0 up\naddress add {self.address}/24 dev eth0\n"
        call(*self._enter, "ip", "-batch", "-", input=steps)

    def call(self, *command, **options):
        return call(*self._enter, *command, **options)

    def start(self, log, *command, env=None):
        return Server(log, *self._enter, *command, env={"TMPDIR": str(self.disk), **(env or {})})


class Site(ExitStack):
    """`disk` is a folder that is a different, private one on each host."""

    def __init__(self, folder):
        super().__init__()
        self.disk, self.logs = folder / "disk", folder / "logs"
        self.workers, self.scheduler, self._numbers = {}, None, itertools.count()
        for path in (self.disk, self.logs):
            path.mkdir()

    def open(self):
        self.head, *self.hosts = hosts = [Host(i, self.disk, self.logs) for i in range(2, 7)]
        for host in hosts:
            self.enter_context(host.anchor)
        self.start_s3()
        self.s3 = s3fs.S3FileSystem(use_listings_cache=False)
        self.s3.mkdir("bucket")
        return self

    def log(self, name):
        return self.logs / f"{name}-{next(self._numbers)}.log"

    def start_s3(self):
        settings = {
            "MINIO_ROOT_USER": ENVIRONMENT["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        command = "minio", "server", "--address", f"{GATEWAY}:9000", self.disk / "minio"
        self.minio = self.enter_context(Server(self.log("minio"), *command, env=settings))
        self.minio.says("API:")

    def add_worker(self, env=None):
        """Start a worker on a free host. It joins a moment later."""
        host = next(host for host in self.hosts if host not in self.workers)
        options = "--no-nanny", "--no-dashboard", "--nthreads", 1, "--memory-limit", "2GB"
        command = "dask", "worker", SCHEDULER, "--host", host.address, *options
        self.workers[host] = self.enter_context(host.start(self.log("worker"), *command, env=env))
        return self.workers[host]

    def kill_worker(self, place=0):
        self.workers.pop(list(self.workers)[place]).kill()

    def kill_scheduler(self):
        self.scheduler.kill()
        self.scheduler = None
        while self.workers:  # Dask's workers do not outlive their scheduler.
            self.kill_worker()

    def staff(self, count=2):
        """Have a scheduler with exactly so many workers."""
        if not self.scheduler:
            address = "--host", self.head.address, "--dashboard-address", "127.0.0.1:8787"
            command = "dask", "scheduler", "--no-dashboard", *address
            self.scheduler = self.enter_context(self.head.start(self.log("scheduler"), *command))
        while len(self.workers) > count:
            self.kill_worker(-1)
        while len(self.workers) < count:
            self.add_worker()
        self.scheduler.until(lambda: listening(self.head.address, 8786), "the scheduler")
        for worker in self.workers.values():
            worker.says("Registered to")
