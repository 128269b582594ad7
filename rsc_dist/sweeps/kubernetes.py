"""A sweep as an Indexed Job, with an index a run.

Runs reach their Pods as JSON in a ConfigMap, so that nothing a user typed is part of a command.
"""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from rsc_dist.runs.folder import weight_sources
from rsc_dist.settings.config import Config
from rsc_dist.settings.models import is_hub_name
from rsc_dist.sweeps.grid import Sweep
from shards import store
from shards.dataset import sha256
from shards.errors import require, without_secrets

SHARED = "/mnt/shared"
GRACE_SECONDS = 300
"""Time to upload a checkpoint after SIGTERM."""
MOST_PLAN_BYTES = 200_000
"""`kubectl apply` keeps a copy of the ConfigMap in an annotation, which holds 256 kB."""
GPU = "nvidia.com/gpu"
WEIGHTS_GB, SCRATCH_GB = 10, 5
"""A Pod's disk beside its shard cache: for downloaded weights, and for a checkpoint on its way to the store."""


@dataclass(frozen=True, kw_only=True)
class Cluster:
    image: str = "rsc-dist:latest"
    namespace: str | None = None
    parallelism: int = 4
    gpus: int = 1
    cpu: str = "8"
    memory: str = "32Gi"
    retries: int = 3
    node_selector: list[str] = field(default_factory=list)
    """KEY=VALUE"""
    toleration: list[str] = field(default_factory=list)
    """KEY[=VALUE][:EFFECT]"""
    runtime_class: str | None = None
    secret: str = "rsc-store"
    service_account: str | None = None
    claim: str | None = None

    def __post_init__(self) -> None:
        require(self.parallelism > 0, "--parallelism must be above 0.")
        require(self.gpus >= 0 and self.retries >= 0, "--gpus and --retries cannot be negative.")
        require(re.fullmatch(r"[\d.]+m?", self.cpu), "--cpu must be like 8 or 1500m.")
        require(re.fullmatch(r"[\d.]+[MGT]i?", self.memory), "--memory must be like 32Gi.")
        require(all("=" in pair for pair in self.node_selector), "--node-selector must be KEY=VALUE.")


def manifests(sweep: Sweep, cluster: Cluster) -> list[dict[str, Any]]:
    """Both are named by their content. A Job's template cannot change, so a changed sweep is a new Job."""
    plan = sweep.to_json()
    _check(sweep, plan, cluster)
    stem = "-".join(re.findall("[a-z0-9]+", sweep.out.rstrip("/").rpartition("/")[2].lower()))[:30].strip("-")
    stem = f"rsc-{stem or 'sweep'}"
    labels = {"app.kubernetes.io/name": "rsc-dist", "app.kubernetes.io/instance": stem}

    def metadata(content: str) -> dict[str, Any]:
        named = {"name": f"{stem}-{sha256(content.encode())[:10]}", "labels": dict(labels)}
        return named | ({"namespace": cluster.namespace} if cluster.namespace else {})

    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(plan), "data": {"plan.json": plan}}
    spec = {
        "completionMode": "Indexed",
        "completions": len(sweep.runs),
        "backoffLimitPerIndex": cluster.retries,
        "podFailurePolicy": {
            "rules": [
                {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
                {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [143]}},
                {"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [2]}},
            ]
        },
        "template": {"metadata": {"labels": labels}, "spec": _pod(sweep, cluster, metadata(plan)["name"])},
    }
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata(json.dumps(spec))}
    return [config_map, job | {"spec": {"parallelism": cluster.parallelism} | spec}]


def _check(sweep: Sweep, plan: str, cluster: Cluster) -> None:
    size = len(json.dumps(plan))
    require(size < MOST_PLAN_BYTES, f"{len(sweep.runs)} runs are too many for one ConfigMap. Submit fewer at a time.")
    for config in sweep.runs.values():
        for section in config.encoders.values():
            require(
                not section.weights or is_hub_name(section.weights) or _reachable(section.weights, cluster),
                f"Pods cannot reach {section.weights}. Give --weights {section.backbone}=URL, or use --claim.",
            )
        for url in filter(None, [*config.data, config.ood, config.init, sweep.out]):
            require(
                _reachable(url, cluster),
                f"Pods cannot reach {url}. Give a URL such as s3://..., or a path under {SHARED} with --claim.",
            )
        for value in config.settings().values():
            for text in value if isinstance(value, list) else [str(value)]:
                require(without_secrets(text) == text, f"{text} has credentials in it. Put them in the Secret.")
        require(
            config.train.batch_size % (max(cluster.gpus, 1) * config.train.accumulation) == 0,
            f"train.batch_size {config.train.batch_size} does not divide among {cluster.gpus} GPUs.",
        )


def _reachable(url: str, cluster: Cluster) -> bool:
    return not store.local_path(url) or bool(cluster.claim and url.startswith(f"{SHARED}/"))


def _needs_credentials(sweep: Sweep) -> bool:
    urls = [sweep.out]
    for config in sweep.runs.values():
        urls += [*config.data, *filter(None, [config.ood]), *weight_sources(config).values()]
    return any(not store.local_path(url) and not url.startswith(("http://", "https://")) for url in urls)


def _shard_cache_gb(config: Config) -> int:
    """Shards on a volume are read where they are."""
    is_fetched = any(url and not store.local_path(url) for url in [*config.data, config.ood])
    return math.ceil(config.stream.cache_gb) if is_fetched else 0


def _pod(sweep: Sweep, cluster: Cluster, plan: str) -> dict[str, Any]:
    cache_gb = max(map(_shard_cache_gb, sweep.runs.values())) + WEIGHTS_GB
    volumes: dict[str, dict[str, Any]] = {
        "/etc/rsc": {"name": "plan", "configMap": {"name": plan}},
        "/cache": {"name": "cache", "emptyDir": {"sizeLimit": f"{cache_gb}Gi"}},
        "/tmp": {"name": "tmp", "emptyDir": {}},
        "/dev/shm": {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": f"{4 * max(cluster.gpus, 1)}Gi"}},
    }
    environment = {"HOME": "/cache", "XDG_CACHE_HOME": "/cache", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": f"{GRACE_SECONDS}"}
    if cluster.claim:
        volumes[SHARED] = {"name": "shared", "persistentVolumeClaim": {"claimName": cluster.claim}}
        environment["HF_HOME"] = f"{SHARED}/huggingface"
    gpus, tolerations = {}, list(cluster.toleration)
    if cluster.gpus:
        gpus[GPU] = cluster.gpus
        environment["RSC_GPUS"] = str(cluster.gpus)  # a run that finds fewer fails, and does not train on the CPU
        tolerations.insert(0, f"{GPU}:NoSchedule")
    needs_secret = _needs_credentials(sweep) and not cluster.service_account
    container = {
        "name": "train",
        "image": cluster.image,
        "command": ["rsc", "sweep", "work", "/etc/rsc/plan.json"],
        "args": ["--index", "$(JOB_COMPLETION_INDEX)", "--processes", str(max(cluster.gpus, 1))],
        "env": [
            *({"name": name, "value": value} for name, value in environment.items()),
            {"name": "RSC_CORES", "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}},
        ],
        "envFrom": [{"secretRef": {"name": cluster.secret, "optional": not needs_secret}}],
        "resources": {
            "requests": {
                "cpu": cluster.cpu,
                "memory": cluster.memory,
                "ephemeral-storage": f"{cache_gb + SCRATCH_GB}Gi",
            },
            "limits": {"memory": cluster.memory} | gpus,
        },
        "volumeMounts": [{"name": volume["name"], "mountPath": path} for path, volume in volumes.items()],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    user = dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), 1000)
    pod = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "runtimeClassName": cluster.runtime_class,
        "serviceAccountName": cluster.service_account,
        "automountServiceAccountToken": bool(cluster.service_account),
        "securityContext": {"runAsNonRoot": True, **user, "seccompProfile": {"type": "RuntimeDefault"}},
        "nodeSelector": dict(pair.split("=", 1) for pair in cluster.node_selector),
        "tolerations": [_toleration(text) for text in dict.fromkeys(tolerations)],
        "containers": [container],
        "volumes": list(volumes.values()),
    }
    return {key: value for key, value in pod.items() if value not in (None, {}, [])}


def _toleration(text: str) -> dict[str, str]:
    taint, _, effect = text.partition(":")
    key, has_value, value = taint.partition("=")
    toleration = {"key": key, "operator": "Equal" if has_value else "Exists", "value": value, "effect": effect}
    return {name: given for name, given in toleration.items() if given}
