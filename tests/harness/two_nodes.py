"""A real Ray cluster on loopback: two nodes, each with two CPUs and a logical GPU.

It runs in a separate process, and reads commands: `replace` kills and replaces a node, `announce`
declares a larger node as an autoscaler would, and `grow` starts that node once a trial requests it.
"""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from .support import BackgroundProcess, wait_until


@contextmanager
def start_two_node_cluster(cwd, env=None):
    env = (env or {}) | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "tests.harness.two_nodes"]
    run = BackgroundProcess(command, env, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def read_reply():
        return next(json.loads(line) for line in run.stdout if line.startswith('{"address"'))

    def send_command(line):
        print(line, file=run.stdin, flush=True)
        read_reply()

    try:
        yield SimpleNamespace(**read_reply(), send_command=send_command, run=run)
        run.communicate(timeout=60)
    finally:
        run.kill_process_tree()


def serve_cluster():
    from rotbench.harness.execution.ray.connection import create_temp_directory, import_isolated_ray

    import_isolated_ray()
    from ray.cluster_utils import Cluster
    from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig

    node = {"num_cpus": 2, "num_gpus": 1, "object_store_memory": 100 * 2**20}
    # These settings detect a dead node in seconds instead of a minute.
    health_checks = {
        "health_check_initial_delay_ms": 0,
        "health_check_period_ms": 1000,
        "health_check_failure_threshold": 3,
    }
    with create_temp_directory() as temp_directory:
        os.environ["RAY_TMPDIR"] = str(temp_directory)
        head = node | {"include_dashboard": False, "_system_config": health_checks}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        second_node = cluster.add_node(**node)
        env = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
        ready_message = json.dumps({"address": cluster.address, "env": env})
        print(ready_message, flush=True)
        for line in map(str.strip, sys.stdin):
            if line == "replace":
                cluster.remove_node(second_node, allow_graceful=False)
                second_node = cluster.add_node(**node)
            elif line == "announce":
                group = NodeGroupConfig(name="large", resources={"CPU": 3, "GPU": 1}, max_count=1)
                config = ClusterConfig(node_group_configs=[group]).SerializeToString()
                cluster.head_node.get_gcs_client().report_cluster_config(config)
            else:
                wait_until(lambda: _has_pending_requests(cluster.head_node.get_gcs_client()))
                cluster.add_node(**node | {"num_cpus": 3})
            print(ready_message, flush=True)
        cluster.shutdown()


def _has_pending_requests(client):
    from ray.core.generated.autoscaler_pb2 import GetClusterResourceStateReply

    reply = GetClusterResourceStateReply.FromString(client.get_cluster_resource_state())
    return reply.cluster_resource_state.pending_gang_resource_requests


if __name__ == "__main__":
    serve_cluster()
