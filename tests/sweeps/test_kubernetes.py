import json
import os
import uuid

import pytest
import yaml

from rsc_dist.sweeps import grid
from shards import store
from tests.support import runs
from tests.support.cluster import Cluster, Kubelet
from tests.support.commands import refused, rsc
from tests.support.servers import ROOT

TINY = ROOT / "launch" / "sweeps" / "tiny.yaml"
STRICTLY = "apply", "--dry-run=server", "--warnings-as-errors"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as found:
        found.start()
        yield found


@pytest.fixture
def node(cluster, minio, tmp_path):
    """The kubelet of a new namespace that is held to the restricted level and has the store's Secret."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    cluster.kubectl("create", "namespace", name)
    cluster.kubectl(
        "label", "namespace", name, *(f"pod-security.kubernetes.io/{m}=restricted" for m in ("enforce", "warn"))
    )
    with Kubelet(cluster, name, tmp_path / "pods") as kubelet:
        keys = [f"--from-literal={key}={value}" for key, value in os.environ.items() if key.startswith("AWS_")]
        kubelet.kubectl("create", "secret", "generic", "rsc-store", *keys)
        yield kubelet


def render(file, bucket, *more):
    return rsc("sweep", "render", file, "--data", f"{bucket}/data", "--out", f"{bucket}/sweep", *more).out


def outcome(job):
    return {one["type"] for one in job["status"]["conditions"]} & {"Complete", "Failed"}


def test_every_manifest_passes_a_strict_dry_run(node):
    for folder in ("prepare", "train", "multi-node", "minio"):
        assert "created" in node.kubectl(*STRICTLY, "-k", ROOT / "k8s" / folder)
    for file in TINY.parent.glob("*.yaml"):
        assert "created" in node.kubectl(
            *STRICTLY, "-f", "-", given=render(file, "s3://lungs", "--weights", "beats=s3://lungs/b.pt")
        )

    options = "--image", "example.org/rsc:1", "--namespace", node.namespace, "--parallelism", 7, "--gpus", 2
    options += "--cpu", "1500m", "--memory", "9Gi", "--node-selector", "pool=true", "--service-account", "trainer"
    options += "--toleration", "nvidia.com/gpu:NoSchedule", "--toleration", "spot=1", "--claim", "weights"
    text = render(TINY, "s3://lungs", *options, "--runtime-class", "nvidia")
    job = json.loads(node.kubectl(*STRICTLY, "-o", "json", "-f", "-", given=text))["items"][1]
    pod = job["spec"]["template"]["spec"]
    assert (job["spec"]["parallelism"], pod["nodeSelector"], pod["serviceAccountName"]) == (
        7,
        {"pool": "true"},
        "trainer",
    )
    assert pod["containers"][0]["resources"]["limits"] == {"memory": "9Gi", "nvidia.com/gpu": "2"}
    assert [toleration["operator"] for toleration in pod["tolerations"]] == ["Exists", "Equal"]
    assert pod["runtimeClassName"] == "nvidia"
    careless = text.replace("allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true")
    assert "would violate PodSecurity" in node.kubectl(*STRICTLY, "-f", "-", given=careless, check=False)


def test_users_text_is_only_in_the_plan_and_secrets_are_nowhere(tmp_path):
    nasty = "a: 'b'\n---\n$(HOME); `id`"
    (tmp_path / "sweep.yaml").write_text(json.dumps({"recipe": "pcmcl-tiny", "variants": {nasty: {}}}))
    text = rsc("sweep", "render", tmp_path / "sweep.yaml", "--data", f"s3://b/{nasty}", "--out", f"s3://b/{nasty}").out
    config_map, job = yaml.safe_load_all(text)
    plan = json.loads(config_map["data"]["plan.json"])
    assert next(iter(plan["runs"].values()))["data"] == [f"s3://b/{nasty}"] and "`id`" not in json.dumps(job)
    assert "rsc-tests" not in text
    assert "Put them in the Secret" in refused("sweep", "render", TINY, "--data", "s3://k:s@b/d", "--out", "s3://b/o")
    paper = "sweep", "render", TINY.with_name("pcmcl.yaml"), "--data", "s3://b/d", "--out", "s3://b/o"
    assert "--weights beats=URL" in refused(*paper)
    assert "cannot stand for both" in refused(*paper, "--audio.weights", "s3://b/beats.pt")
    plan = json.loads(
        next(yaml.safe_load_all(rsc(*paper, "--weights", "beats=s3://b/beats.pt").out))["data"]["plan.json"]
    )
    assert [run["audio.weights"] for run in plan["runs"].values()].count("s3://b/beats.pt") == 40
    assert "Pods cannot reach" in refused("sweep", "render", TINY, "--data", "s3://b/d", "--out", tmp_path)


def test_the_tiny_sweep_goes_from_apply_to_a_report_past_an_eviction(node, bucket, tmp_path):
    rsc("prepare", "synthetic", f"{bucket}/data", "--cycles", 345)
    options = "--gpus", 0, "--retries", 0, "--train.checkpoint_every", 5
    node.kubectl("apply", "-f", "-", given=render(TINY, bucket, *options))
    first, second = (config.out for config in grid.read(str(TINY), f"{bucket}/sweep", {}).runs.values())
    node.until(lambda: runs.checkpoint_step(first))
    node.evict(next(name for name in node.running if name.split("-")[-2] == "0"))
    assert runs.result(first) is None
    (job,) = node.finished_jobs(1)
    assert outcome(job) == {"Complete"} and not job["status"].get("failed")
    assert sum("Resuming after step" in output for output in node.ended.values()) == 1
    rsc("report", f"{bucket}/sweep", "--copy", tmp_path / "report.html")
    assert "2 of 2 runs are done" in (tmp_path / "report.html").read_text()

    # Applied again with one more row, which is faulty in a way that only its Pod can find.
    grown = TINY.read_text() + "  Faulty: {recipe: pcmcl-tiny, train.batch_size: 9000}\n"
    (file := tmp_path / "tiny.yaml").write_text(grown)
    node.kubectl("apply", "-f", "-", given=render(file, bucket, *options, "--retries", 3))
    job = node.finished_jobs(2)[1]["status"]
    assert (job["completedIndexes"], job["failedIndexes"], job["failed"]) == ("0,1", "2", 1)
    assert len(store.sizes(f"{second}/attempts")) == 1
    assert "do not fill a batch" in rsc("sweep", "status", file, "--out", f"{bucket}/sweep").out


def test_a_sweeps_run_on_two_processes(node, bucket, tmp_path):
    rsc("prepare", "synthetic", f"{bucket}/data", "--cycles", 345)
    (tmp_path / "one.yaml").write_text("recipe: bts-card-tiny\noverrides: {train.max_steps: 2}")
    node.kubectl("apply", "-f", "-", given=render(tmp_path / "one.yaml", bucket, "--gpus", 2, "--retries", 0))
    assert outcome(node.finished_jobs(1)[0]) == {"Complete"}, node.ended
    (config,) = grid.read(str(tmp_path / "one.yaml"), f"{bucket}/sweep", {}).runs.values()
    assert runs.result(config.out)["world_size"] == 2


def test_the_prepare_job_and_the_two_node_job(node, bucket):
    def apply(folder, changes):
        text = node.kubectl("kustomize", ROOT / "k8s" / folder).replace("s3://lungs", bucket)
        node.kubectl("apply", "-f", "-", given=text.replace(*changes))

    apply("prepare", ("- synthetic\n", "- synthetic\n        - --cycles=345\n"))
    assert outcome(node.finished_jobs(1)[0]) == {"Complete"}
    apply("multi-node", ("extends: pcmcl-tiny\n", "extends: pcmcl-tiny\n    train.max_steps: 3\n"))
    assert outcome(node.finished_jobs(2)[1]) == {"Complete"} and len(node.ended) == 3, node.ended
    result = runs.result(f"{bucket}/runs/multi-node")
    assert (result["world_size"], result["backend"], result["model"]["step"]) == (2, "ddp", 3)
