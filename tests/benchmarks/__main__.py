"""Run workloads beside their peers: `python -m tests.benchmarks stream linear`."""

import argparse
import importlib
import warnings

WORKLOADS = {
    "streaming": [
        "stream",
        "linear",
        "compiled",
        "compiled_alone",
        "first_run",
        "checkpoint",
        "memory",
    ],
    "in_memory": [
        *["forest", "wide_forest", "pipeline", "boosting", "lightgbm", "histogram"],
        *["full_forest", "external", "small", "cold"],
    ],
    "scaling": ["threads", "candidates", "blocks", "parquet", "order"],
    "quality": ["quality"],
    "sweep": ["sweep"],
}

if __name__ == "__main__":
    modules = {name: module for module, names in WORKLOADS.items() for name in names}
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=[*modules, "all"])
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many runs")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in modules if "all" in arguments.workloads else arguments.workloads:
        module = importlib.import_module(f"tests.benchmarks.{modules[name]}")
        getattr(module, name)(arguments.repeats)
