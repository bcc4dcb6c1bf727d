"""A sweep over a Python function, in doodad's style: python examples/function.py [MODE]"""

import json
import sys
from pathlib import Path
from typing import Any

from htsweep import save_doodad_config, sweep_function


def experiment(config: Any, variant: dict[str, Any]) -> None:
    save_doodad_config(config)
    loss = (variant["model"]["width"] * variant["rate"] - 1) ** 2 + variant["model"]["depth"]
    Path(config.output_directory, "result.json").write_text(json.dumps({"loss": loss}))


if __name__ == "__main__":
    sweep_function(
        experiment,
        {"rate": [0.25, 0.5], "model.width": [4]},
        default_params={"model": {"width": 1, "depth": 2}},
        log_path="function",
        add_date_to_logname=False,
        mode=sys.argv[1] if sys.argv[1:] else None,
    )
