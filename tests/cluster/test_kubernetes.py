"""The manifests, before a real API server; and the chart's pods, as processes on separate hosts."""

import base64
import json
import re
from contextlib import ExitStack

import numpy as np
import pytest
import yaml
from jobs import JOBS, on_threads, upload
from mishaps import new_folder
from programs import ROOT, Server, call, listening, until
from sites import ENVIRONMENT, GATEWAY

import distcluster
from distcluster.cli import flags as command_flags

CHART = ROOT / "deploy/helm/distcluster"
DASK_JOB = ROOT / "deploy/operator/daskjob.yaml"
ON_S3 = {
    "job": {"args": ["kmeans", "s3://bucket/x.zarr", "-k", 8, "-o", "s3://bucket/run.zarr"]},
    "s3": {"secret": "s3", "endpoint": "https://s3.example", "region": "us-east-1"},
}
ON_A_VOLUME = {
    "job": {"args": ["gmm", "/data/x.npy", "-k", 8, "-o", "/data/run.zarr"]},
    "volume": {"claim": "shared"},
    "tls": {"secret": "mine"},
    "serviceAccount": "default",
    "image": {"pullSecrets": [{"name": "registry"}]},
    "workers": {"nodeSelector": {"pool": "large"}, "tolerations": [{"operator": "Exists"}]},
    "env": {"DASK_DISTCLUSTER__OUTAGE": 600},
}
UNGUARDED = {"tls": {"enabled": False}, "networkPolicy": {"enabled": False}}


def helm(values, *flags, release="run", **options):
    text = values if isinstance(values, str) else json.dumps(values)
    return call("helm", "template", release, CHART, "-f", "-", *flags, input=text, **options)


def rendered(values, *flags, **options):
    return list(filter(None, yaml.safe_load_all(helm(values, *flags, **options).stdout)))


def container_of(name, values, *flags):
    (spec,) = (x["spec"] for x in rendered(values, *flags) if x["metadata"]["name"] == name)
    return spec["template"]["spec"]["containers"][0]


def expanded(text, variables):
    """What a kubelet makes of an argument or a variable's value."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda x: variables.get(x[1], x[0]) if x[1] else "$", text)


def pod(spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec}


@pytest.fixture(scope="module")
def kubectl(network, tmp_path_factory):
    """Talks to an API server whose namespace `strict` is at the restricted level."""
    folder = tmp_path_factory.mktemp("kubernetes")
    key, tokens = folder / "key.pem", folder / "tokens.csv"
    call("openssl", "genrsa", "-out", key, 2048)
    tokens.write_text("dummy,admin,admin,system:masters\n")
    flags = {
        "etcd-servers": "http://127.0.0.1:2379",
        "bind-address": "127.0.0.1",
        "advertise-address": GATEWAY,
        "cert-dir": folder,
        "token-auth-file": tokens,
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-account-issuer": "test",
        "service-cluster-ip-range": "10.77.1.0/24",
        "endpoint-reconciler-type": "none",
    }
    access = "--server=https://127.0.0.1:6443", "--token=dummy", "--insecure-skip-tls-verify"

    def kubectl(*arguments, **options):
        env = {"HOME": str(folder), "KUBECONFIG": ""}
        return call("kubectl", *access, "--namespace=strict", *arguments, env=env, **options)

    with (
        Server(folder / "etcd.log", "etcd", "--data-dir", folder / "etcd", "--unsafe-no-fsync"),
        Server(
            folder / "api.log", "kube-apiserver", *(f"--{k}={v}" for k, v in flags.items())
        ) as api,
    ):
        api.until(lambda: not kubectl("get", "--raw=/readyz", check=False).returncode, "the API")
        kubectl("create", "namespace", "strict")
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        kubectl("label", "namespace", "strict", *levels)
        kubectl("create", "serviceaccount", "default")
        yield kubectl


def objections(kubectl, manifests):
    strictly = "--dry-run=server", "--validate=strict", "--warnings-as-errors"
    done = kubectl("create", *strictly, "-f", "-", input=yaml.dump_all(manifests), check=False)
    return done.returncode and done.stderr


@pytest.mark.parametrize("values", [ON_S3, ON_A_VOLUME, UNGUARDED], ids=["s3", "volume", "bare"])
def test_the_chart_is_valid_and_restricted(kubectl, values):
    manifests = rendered(values)
    pods = [
        pod(x["spec"]["template"]["spec"]) for x in manifests if "template" in x.get("spec", {})
    ]
    assert len(pods) == 2 + ("job" in values)
    assert not objections(kubectl, manifests + pods)


def test_the_validation_does_catch_faults(kubectl):
    (job,) = (x for x in rendered(ON_S3) if x["kind"] == "Job")
    container = job["spec"]["template"]["spec"]["containers"][0]
    container["resorces"] = container.pop("resources")
    assert "unknown field" in objections(kubectl, [job])
    del container["resorces"], container["securityContext"]
    assert "PodSecurity" in objections(kubectl, [job])


def test_the_chart_refuses_a_job_with_no_shared_storage():
    assert "share no storage" in helm({"job": ON_A_VOLUME["job"]}, check=False).stderr


def test_arguments_and_variables_reach_the_pod_as_written():
    values = """
    job:
      args: [gmm, s3://b/$(HOME)$$, --seed, 4294967295, --tol, 0.00001, --memory-limit, 8000000000,
             --truth, "y", --id-column, "007", --key, 2026-01-05, --exclude, '"a, b": é']
    env: {DASK_DISTCLUSTER__OUTAGE: 10000000, OMP_NUM_THREADS: 1, "ON": "no", PRICE: $$5}
    """
    job = container_of("run-job-1", values, "--set=env.ID=12345678901234567")
    assert [expanded(x, {"HOME": "/tmp"}) for x in job["args"][2:]] == [
        *("s3://b/$(HOME)$$", "--seed", "4294967295", "--tol", "0.00001"),
        *("--memory-limit", "8000000000", "--truth", "y", "--id-column", "007"),
        *("--key", "2026-01-05", "--exclude", '"a, b": é'),
    ]
    assert {x["name"]: expanded(x["value"], {}) for x in job["env"][-5:]} == {
        "DASK_DISTCLUSTER__OUTAGE": "10000000",
        "ID": "12345678901234567",
        "OMP_NUM_THREADS": "1",
        "ON": "no",
        "PRICE": "$$5",
    }


def test_each_flag_that_takes_a_number_takes_it_unquoted():
    groups = [x for x in vars(command_flags).values() if isinstance(x, list)]
    numeric = [x for group in groups for x in group if x.settings.get("metavar") in set("KNPX")]
    names = {name for x in numeric for name in ("--" + x.name.replace("_", "-"), *x.aliases)}
    args = ["s3://b/x", *(x for name in names for x in (name, 20_000_000))]
    assert "--seed" in names
    assert container_of("run-job-1", {"job": {"args": args}})["args"][1:] == list(map(str, args))


@pytest.mark.parametrize(
    ("values", "where"),
    [
        *(
            (f"job: {{args: [s3://b/x, --truth, {name}]}}", "job.args[2], after --truth,")
            for name in ("y", "off", "null", "007", "1.10", "1e3", "0x1f", "[a, b]", "{a: 1}")
        ),
        ("job: {args: [s3://b/x, --seed, 9007199254740993]}", "job.args[2], after --seed,"),
        ("job: {args: [s3://b/x, -k, n]}", "job.args[2], after -k,"),
        ("env: {ACCOUNT: 0123}", "env.ACCOUNT"),
        ("env: {DASK_FLAG: yes}", "env.DASK_FLAG"),
        ("env: {Y: a}", "A name in env"),
        ("image: {tag: 1.10}", "image.tag"),
        ("image: {tag: 20260105}", "image.tag"),
        ("serviceAccount: no", "serviceAccount"),
        ("volume: {claim: 010}", "volume.claim"),
    ],
)
def test_the_chart_refuses_text_that_yaml_has_changed(values, where):
    message = helm(values, check=False).stderr
    assert where in message
    assert "Put it in quotes" in message


def test_names_that_look_like_other_values_stay_names(kubectl):
    assert not objections(kubectl, rendered(ON_S3 | {"tls": {"secret": "123"}}, release="no"))


@pytest.mark.parametrize(("cpu", "threads"), [(4, 4), ("4000m", 4), ("2.5", 2), ("500m", 1)])
def test_a_worker_has_a_thread_for_each_whole_core(cpu, threads):
    assert f"--nthreads={threads}" in container_of("run-worker", {"workers": {"cpu": cpu}})["args"]


def test_a_dask_job_that_fails_reaches_the_phase_that_removes_its_cluster():
    # The operator acts only on a pod that has Failed, and one that restarts stays Running.
    job = next(yaml.safe_load_all(DASK_JOB.read_text()))["spec"]["job"]["spec"]
    assert job["restartPolicy"] == "Never"


def test_the_dask_job_is_valid_and_restricted(kubectl):
    (definitions,) = (ROOT / ".tools/operator").rglob("crds/daskjob.yaml")
    kubectl("create", "-f", definitions)
    established = "get", "crd", "daskjobs.kubernetes.dask.org", "-o=jsonpath={.status.conditions}"
    until(lambda: "InitialNamesAccepted" in kubectl(*established).stdout, "the definition")
    until(lambda: not kubectl("get", "daskjobs", check=False).returncode, "the resource")
    manifests = list(yaml.safe_load_all(DASK_JOB.read_text()))
    job, cluster = manifests[0]["spec"]["job"], manifests[0]["spec"]["cluster"]["spec"]
    # Pod Security does not look inside a custom resource.
    pods = [pod(part["spec"]) for part in (job, cluster["worker"], cluster["scheduler"])]
    assert not objections(kubectl, manifests + pods)
    cluster["worker"]["replica"] = 2
    assert "unknown field" in objections(kubectl, manifests)


def start_pod(site, host, spec, secrets, folder, args=None, env=None):
    """Do a kubelet's part: fill in the secrets, the variables and the volumes' paths."""
    (container,) = spec["containers"]
    settings = {name: "" for name in ENVIRONMENT if name.startswith("AWS_") and "EC2" not in name}
    settings["AWS_MAX_ATTEMPTS"] = "1"
    for source in container.get("envFrom", ()):
        settings |= secrets[source["secretRef"]["name"]]
    memory = str(int(container["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30)
    settings |= {x["name"]: x.get("value", memory) for x in container["env"]}
    for volume in (x for x in spec["volumes"] if "secret" in x):
        (path,) = (x["mountPath"] for x in container["volumeMounts"] if x["name"] == volume["name"])
        for name, text in secrets[volume["secret"]["secretName"]].items():
            (folder / name).write_text(text)
        settings = {name: value.replace(path, str(folder)) for name, value in settings.items()}
    args = args or [expanded(x, settings) for x in container["args"]]
    return host.start(site.log(container["name"]), *args, env=settings | (env or {}))


KNOCK = """
import ssl, sys
from distributed import Client, Security

class Anonymous(Security):
    def get_connection_args(self, role):
        context = ssl.create_default_context(cafile=self.tls_ca_file)
        return {"ssl_context": context, "require_encryption": False}

address, certified, timeout = sys.argv[1:]
security = None if certified == "yes" else Anonymous()
with Client(address, security=security, timeout=timeout) as client:
    print("answer", client.submit(abs, -42).result())
"""


def test_the_charts_pods_finish_a_job_and_refuse_strangers(site, tmp_path):
    run = new_folder()
    arguments = [*JOBS["landmarks"].arguments(), upload(site, "landmarks"), "-o", run]
    s3 = {"secret": "s3", "endpoint": ENVIRONMENT["AWS_ENDPOINT_URL"], "region": "us-east-1"}
    manifests = rendered({"job": {"args": arguments}, "s3": s3})
    named = {(x["kind"], x["metadata"]["name"]): x for x in manifests}
    assert ("NetworkPolicy", "run") in named
    files = named["Secret", "run-tls"]["data"]
    secrets = {
        "run-tls": {name: base64.b64decode(text).decode() for name, text in files.items()},
        "s3": {x: ENVIRONMENT[x] for x in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")},
    }
    head, worker, client = site.hosts[:3]
    names = [f"{x.address} {x.name}" for x in site.hosts]
    (tmp_path / "hosts").write_text("\n".join([f"{head.address} run-scheduler", *names, ""]))

    with ExitStack() as stack:

        def start(host, kind, name, **options):
            spec = named[kind, name]["spec"]["template"]["spec"]
            return stack.enter_context(start_pod(site, host, spec, secrets, tmp_path, **options))

        def output(**options):
            process = start(client, "Job", "run-job-1", **options)
            return process.wait(), process.log.read_text()

        for host in (head, worker, client):
            host.call("mount", "--bind", tmp_path / "hosts", "/etc/hosts")
            stack.callback(host.call, "umount", "--lazy", "/etc/hosts")
        scheduler = start(head, "Deployment", "run-scheduler")
        start(worker, "Deployment", "run-worker")
        status, log = output()
        assert status == 0, log
        labels = distcluster.load(run).labels_.compute()
        np.testing.assert_array_equal(labels, on_threads("landmarks"))

        knock = "python", "-c", KNOCK
        assert "answer 42" in output(args=[*knock, "tls://run-scheduler:8786", "yes", "60s"])[1]
        for protocol in ("tls", "tcp"):
            status, log = output(args=[*knock, f"{protocol}://run-scheduler:8786", "no", "2s"])
            assert status, log
            assert "answer 42" not in log
        scheduler.says("PEER_DID_NOT_RETURN_A_CERTIFICATE")
        assert not listening(head.address, 8787)
