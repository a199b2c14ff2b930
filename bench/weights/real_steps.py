"""Stores SmolLM2's weights in bf16, as downloaded and after each of some real AdamW steps.

bench.weights.real_steps DIRECTORY STEPS
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LEARNING_RATE = 1e-6
TOKENS = 128


def load(directory: Path, step: int) -> dict[str, Any]:
    """As NumPy arrays of 16 bits over the file, in which the output layer is the embedding."""
    import numpy

    values, tensors, start = numpy.memmap(directory / f"{step}.bin", "u2", "r"), {}, 0
    for name, shape in json.loads((directory / "shapes.json").read_text()).items():
        end = start + int(numpy.prod(shape))
        tensors[name], start = numpy.asarray(values[start:end]).reshape(shape), end
    return tensors


def main(directory: Path, steps: int) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    text = (Path(__file__).parents[2] / "LICENSE").read_text()
    batches = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)
    directory.mkdir(parents=True, exist_ok=True)
    for step in range(steps + 1):
        if step:
            batch = batches[:, step * TOKENS : (step + 1) * TOKENS]
            optimizer.zero_grad()
            model(batch, labels=batch).loss.backward()
            optimizer.step()
        with (directory / f"{step}.bin").open("wb") as file:
            for tensor in model.parameters():
                file.write(tensor.detach().bfloat16().view(torch.int16).numpy())
    shapes = {name: list(tensor.shape) for name, tensor in model.named_parameters()}
    (directory / "shapes.json").write_text(json.dumps(shapes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
