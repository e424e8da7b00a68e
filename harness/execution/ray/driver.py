"""The entry points that connect to a cluster and run work on it.

They import Ray only after `connect_to_cluster` has set the environment that Ray reads on import.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ..resources import Resources
from ..session import Session
from ..signals import defer_signals
from .connection import connect_to_cluster

T = TypeVar("T")
_NODE_TIMEOUT_S = 300


def run_with_ray(session: Session, address: str | None, machine: Resources) -> None:
    """Train the session's trials. SIGINT and SIGTERM raise KeyboardInterrupt between writes."""
    with defer_signals() as check_signals, session, session.progress:

        def poll() -> None:
            session.refresh_outputs()
            check_signals()

        if not session.queue.ready:
            return
        poll()
        with connect_to_cluster(address, machine) as (nodes, temp_directory):
            from .tuner import run_on_cluster

            session.validate_resources(nodes)
            poll()
            run_on_cluster(session, nodes, temp_directory, poll)


def run_on_each_node_type(
    address: str, function: Callable[[bool], T]
) -> Iterator[tuple[str, T | str]]:
    """Yield a label and `function(has_gpu)`, or an error message, for one node of each type."""
    with connect_to_cluster(address, Resources(0, 0)):
        import ray

        nodes_by_type: dict[str, Any] = {}
        for node in ray.nodes():
            if node["Alive"] and node["Resources"].get("CPU"):
                nodes_by_type.setdefault(_describe_node_type(node["Resources"]), node)
        futures = {
            f"{node['NodeManagerHostname']}, with {node_type}": _submit_to_node(function, node)
            for node_type, node in nodes_by_type.items()
        }
        for label, future in futures.items():
            try:
                yield label, ray.get(future, timeout=_NODE_TIMEOUT_S)
            except ray.exceptions.RayError as error:
                yield label, str(error)


def _describe_node_type(resources: dict[str, float]) -> str:
    models = [name.partition(":")[2] for name in resources if name.startswith("accelerator")]
    return " ".join([f"{resources['CPU']:g} CPUs and {resources.get('GPU', 0):g}", *models, "GPUs"])


def _submit_to_node(function: Callable[[bool], Any], node: dict[str, Any]) -> Any:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    has_gpu = "GPU" in node["Resources"]
    affinity = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    remote: Any = ray.remote(lambda: function(has_gpu))
    return remote.options(num_gpus=int(has_gpu), scheduling_strategy=affinity).remote()
