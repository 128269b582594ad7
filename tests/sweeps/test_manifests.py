"""What a real node asks of a Pod, and an API server does not check."""

import re
import subprocess

import pytest
import yaml

from tests.support.commands import rsc
from tests.support.servers import ROOT, program

K8S = ROOT / "k8s"
IN_A_BUCKET = "--data", "s3://lungs/data", "--out", "s3://lungs/sweep"
ON_A_VOLUME = "--data", "/mnt/shared/data", "--out", "/mnt/shared/sweep", "--claim", "lungs"


def pod_of(text):
    (workload,) = (one for one in yaml.safe_load_all(text) if "template" in one.get("spec", {}))
    return workload["spec"]["template"]["spec"]


def rendered(*options):
    return pod_of(rsc("sweep", "render", ROOT / "launch/sweeps/tiny.yaml", *options).out)


def gigabytes(quantity):
    return int(quantity.removesuffix("Gi"))


@pytest.fixture(scope="module")
def pods(tmp_path_factory):
    (kubeconfig := tmp_path_factory.mktemp("kubectl") / "empty").touch()
    found = {f"sweep on {count} GPUs": rendered(*IN_A_BUCKET, "--gpus", count) for count in (0, 2)}
    for name in ("prepare", "train", "multi-node", "minio"):
        command = [program("kubectl"), "--kubeconfig", kubeconfig, "kustomize", K8S / name]
        found[name] = pod_of(subprocess.run(command, capture_output=True, check=True).stdout)
    return found


def test_a_container_that_asks_for_gpus_insists_on_them_and_may_run_on_their_nodes(pods):
    for name, pod in pods.items():
        for container in [*pod.get("initContainers", []), *pod["containers"]]:
            asked = container["resources"].get("limits", {}).get("nvidia.com/gpu", 0)
            variables = {variable["name"]: variable.get("value") for variable in container["env"]}
            assert variables.get("RSC_GPUS") == (str(asked) if asked else None), name
        assert bool(asked) == any(one["key"] == "nvidia.com/gpu" for one in pod.get("tolerations", [])), name


def test_a_pod_requests_the_disk_that_its_cache_may_fill(pods):
    for name, pod in pods.items():
        requested = gigabytes(pod["containers"][0]["resources"]["requests"]["ephemeral-storage"])
        if name not in ("prepare", "minio"):  # which cache nothing
            (cache,) = (volume["emptyDir"] for volume in pod["volumes"] if volume["name"] == "cache")
            assert requested > gigabytes(cache["sizeLimit"]), name


@pytest.mark.parametrize(
    ("options", "optional", "disk"),
    [
        (IN_A_BUCKET, False, "35Gi"),
        ((*IN_A_BUCKET, "--service-account", "trainer", "--stream.cache_gb", 2), True, "17Gi"),
        (ON_A_VOLUME, True, "15Gi"),
        ((*ON_A_VOLUME, "--init", "s3://lungs/run"), False, "15Gi"),
    ],
)
def test_only_a_sweep_that_uses_a_store_needs_the_secret_and_a_shard_cache(options, optional, disk):
    (container,) = rendered(*options)["containers"]
    assert container["envFrom"][0]["secretRef"]["optional"] is optional
    assert container["resources"]["requests"]["ephemeral-storage"] == disk


def test_every_image_is_built_here_and_holds_what_its_pods_need(pods):
    dockerfiles = {re.search(r" -t (\S+)", text)[1]: text for text in (p.read_text() for p in K8S.rglob("Dockerfile"))}
    assert {pod["containers"][0]["image"].partition(":")[0] for pod in pods.values()} == dockerfiles.keys()
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in dockerfiles["rsc-dist"]
    assert "[deepspeed]" in dockerfiles["rsc-dist"]
