"""Time a training step of the full-size spherical CNN, at bandwidth 112 and batch 12.

python -m tests.benchmarks.recognition_full_size
"""

import time

import torch

from rotbench.harness.training.process import read_peak_memory_mib
from rotbench.tasks.recognition.spherical.network import ARCHITECTURES, MAP_COUNT, SphericalCNN


def main():
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    network = SphericalCNN(ARCHITECTURES["full"], 112, class_count=12).to(device)
    optimizer = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9)
    maps = torch.rand(12, MAP_COUNT, 224, 224, device=device)
    labels = torch.arange(12, device=device)
    print(f"{sum(each.numel() for each in network.parameters()):,} parameters on {device}")
    for step in range(2):
        start = time.perf_counter()
        loss = torch.nn.functional.cross_entropy(network(maps), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.3f}, {time.perf_counter() - start:.1f} s")
    print(f"peak memory {read_peak_memory_mib(device):,.0f} MiB")


if __name__ == "__main__":
    main()
