import os
from pathlib import Path

# The scenarios' checks need a whole run: a fresh one, or the record of one. See docs/internals/kubelet.md.
if (
    "KUBELET_RUN" not in os.environ
    and not Path(__file__).with_name("recordings").joinpath("kubelet.json").exists()
):
    collect_ignore = ["test_scenarios.py"]
