"""What both examples need: a model and its input."""

from argparse import ArgumentParser
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer


def parser_for_a_model(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a Llama-like Hugging Face model, or a config.json to fill with seeded weights",
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    return parser


def load_model(name: str, device: str) -> Any:
    if name.endswith(".json"):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(name))
    else:
        model = AutoModelForCausalLM.from_pretrained(name)
    return model.to(device, torch.float32 if device == "cpu" else torch.bfloat16).eval()


def encode(name: str, prompt: str) -> torch.Tensor:
    """A batch of one. A model made from a config has no tokenizer, and takes bytes."""
    if name.endswith(".json"):
        return torch.tensor([list(prompt.encode())])
    return AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt").input_ids


def finish_gpu_work(device: str) -> None:
    """A peer's transfer cannot wait for our streams, so memory must be ready when it is offered."""
    if device != "cpu":
        torch.cuda.synchronize(device)
