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


def helm(values, **options):
    return call("helm", "template", "run", CHART, "-f", "-", input=json.dumps(values), **options)


def rendered(values):
    return list(filter(None, yaml.safe_load_all(helm(values).stdout)))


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
    args = args or [re.sub(r"\$\((\w+)\)", lambda x: settings[x[1]], x) for x in container["args"]]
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
