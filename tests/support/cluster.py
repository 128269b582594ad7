"""A real Kubernetes control plane on loopback, and a stand-in for the kubelet that cannot run beside it."""

import base64
import json
import re
import secrets
import subprocess
from contextlib import ExitStack
from pathlib import Path

from tests.support.commands import Process
from tests.support.servers import free_port, program, wait_for

LONG_AGO = "2020-01-01T00:00:00Z"
"""When every Pod is said to have ended, which spares the controller's back-off."""


class Cluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.kubeconfig = folder, folder / "kubeconfig"

    def start(self):
        folder, token, (store, peers, port) = self.folder, secrets.token_hex(), [free_port() for _ in range(3)]
        etcd, peers, server = f"http://127.0.0.1:{store}", f"http://127.0.0.1:{peers}", f"https://127.0.0.1:{port}"
        subprocess.run(
            [program("openssl"), "genrsa", "-out", folder / "sa.key", "2048"], check=True, capture_output=True
        )
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": server, "insecure-skip-tls-verify": True}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))
        self._serve(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )
        api = self._serve(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=port,
            endpoint_reconciler_type="none",
            cert_dir=folder / "certs",
            token_auth_file=folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_key_file=folder / "sa.key",
            service_account_signing_key_file=folder / "sa.key",
            service_account_issuer=server,
            service_cluster_ip_range="127.1.0.0/24",
        )
        wait_for(lambda: api.running() and self.kubectl("get", "--raw", "/readyz", check=False) == "ok", pause=0.5)
        self._serve(
            "kube-controller-manager",
            kubeconfig=self.kubeconfig,
            bind_address="127.0.0.1",
            secure_port=0,
            leader_elect="false",
            controllers="job,serviceaccount",
        )

    def _serve(self, name, **flags):
        options = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        return self.enter_context(Process(program(name), *options))

    def kubectl(self, *words, given=None, check=True):
        own = ["--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "cache"]
        done = subprocess.run([program("kubectl"), *own, *words], input=given, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout if done.returncode == 0 else done.stderr


class Kubelet(ExitStack):
    """Runs each Pod of a namespace as processes: its own commands, with its own variables and volumes.

    Mount paths become folders of the test, and a Pod's DNS name becomes loopback if a Service provides it.
    The CPU stands in for a Pod's GPUs, so RSC_GPUS is dropped.
    """

    def __init__(self, cluster, namespace, folder):
        super().__init__()
        self.cluster, self.namespace, self.folder = cluster, namespace, folder
        self.running, self.ended, self.evicted = {}, {}, set()

    def kubectl(self, *words, **options):
        return self.cluster.kubectl("--namespace", self.namespace, *words, **options)

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "-o", "json"))

    def until(self, condition):
        return wait_for(lambda: self._step() or condition(), 280, pause=0.5)

    def finished_jobs(self, count):
        """The Jobs, oldest first, once that many have ended."""

        def ended():
            jobs = sorted(self.get("jobs")["items"], key=lambda job: job["metadata"]["creationTimestamp"])
            kinds = [{one["type"] for one in job["status"].get("conditions", [])} for job in jobs]
            return sum(bool(found & {"Complete", "Failed"}) for found in kinds) >= count and jobs

        return self.until(ended)

    def evict(self, name):
        """As when a node is taken away with no notice."""
        self.evicted.add(name)
        self.running[name][0].kill()

    def _step(self):
        pods = self.get("pods")["items"]
        for pod in pods:
            name = pod["metadata"]["name"]
            if name not in self.running | self.ended:
                containers = [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]
                self.running[name] = self._start(pod, containers[0], pods), containers
            if name in self.running and (status := self.running[name][0].child.poll()) is not None:
                process, (container, *rest) = self.running.pop(name)
                if rest and not status:
                    self.running[name] = self._start(pod, rest[0], pods), rest
                else:
                    self.ended[name] = process.output
                    self._report(name, container, 128 - status if status < 0 else status, is_init=bool(rest))

    def _start(self, pod, container, pods):
        mounts = {}
        for mount in container["volumeMounts"]:
            (folder := self.folder / pod["metadata"]["name"] / mount["name"]).mkdir(parents=True, exist_ok=True)
            mounts[mount["mountPath"]] = str(folder)
            (volume,) = (one for one in pod["spec"]["volumes"] if one["name"] == mount["name"])
            if "configMap" in volume:
                for name, text in self.get("configmap", volume["configMap"]["name"])["data"].items():
                    Path(folder, name).write_text(text)
        names = [
            f"{other['spec']['hostname']}.{service['metadata']['name']}"
            for service in self.get("services")["items"]
            for other in pods
            if service["spec"]["clusterIP"] == "None"
            and other["spec"].get("subdomain") == service["metadata"]["name"]
            and service["spec"]["selector"].items() <= other["metadata"]["labels"].items()
        ]
        here = mounts | dict.fromkeys(names, "127.0.0.1")

        def local(text):
            return re.sub(rf"(?:^|(?<==))({'|'.join(map(re.escape, here))})", lambda found: here[found[0]], text)

        # The store's address and keys must come from the Secret.
        env = {"AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none"}
        for source in container["envFrom"]:
            stored = self.get("secret", source["secretRef"]["name"])["data"]
            env |= {name: base64.b64decode(value).decode() for name, value in stored.items()}
        for variable in container["env"]:
            if "fieldRef" in (source := variable.get("valueFrom", {})):
                kind, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", source["fieldRef"]["fieldPath"]).groups()
                env[variable["name"]] = pod["metadata"][kind][key]
            else:
                env[variable["name"]] = "1" if "resourceFieldRef" in source else local(variable["value"])
        env.pop("RSC_GPUS", None)
        words = [local(word) for word in container["command"] + container.get("args", [])]
        words = [re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], word) for word in words]
        return self.enter_context(Process(*words, env=env))

    def _report(self, name, container, status, is_init):
        state = {"terminated": {"exitCode": status, "finishedAt": LONG_AGO}}
        ended = {
            "name": container["name"],
            "image": "",
            "imageID": "",
            "ready": False,
            "restartCount": 0,
            "state": state,
        }
        patch = {
            "phase": "Failed" if status else "Succeeded",
            "initContainerStatuses" if is_init else "containerStatuses": [ended],
        }
        if name in self.evicted:
            patch["conditions"] = [{"type": "DisruptionTarget", "status": "True"}]
        self.kubectl("patch", "pod", name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": patch}))
