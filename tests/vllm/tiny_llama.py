"""A seeded Llama that starts and runs at once. Its output depends on all of its prompt."""

import json

import numpy
from safetensors.numpy import save_file

LAYERS, HEADS, HEAD_SIZE, VOCABULARY = 4, 4, 64, 512
HIDDEN, INTERMEDIATE = HEADS * HEAD_SIZE, 512
KV_BYTES_PER_TOKEN = LAYERS * 2 * HIDDEN * 4
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "float32",
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "hidden_size": HIDDEN,
    "intermediate_size": INTERMEDIATE,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": False,
}
LAYER = {
    **{f"self_attn.{name}_proj": (HIDDEN, HIDDEN) for name in "qkvo"},
    "mlp.gate_proj": (INTERMEDIATE, HIDDEN),
    "mlp.up_proj": (INTERMEDIATE, HIDDEN),
    "mlp.down_proj": (HIDDEN, INTERMEDIATE),
    "input_layernorm": (HIDDEN,),
    "post_attention_layernorm": (HIDDEN,),
}
SHAPES = {
    "model.embed_tokens": (VOCABULARY, HIDDEN),
    **{f"model.layers.{i}.{name}": shape for i in range(LAYERS) for name, shape in LAYER.items()},
    "model.norm": (HIDDEN,),
    "lm_head": (VOCABULARY, HIDDEN),
}


def weights(seed):
    random = numpy.random.default_rng(seed)
    made = {}
    for name, shape in SHAPES.items():
        values = random.standard_normal(shape, dtype=numpy.float32) / 10
        made[f"{name}.weight"] = values + 1 if len(shape) == 1 else values
    return made


def save(directory):
    (directory / "config.json").write_text(json.dumps(CONFIG))
    save_file(weights(seed=0), directory / "model.safetensors")
    return directory


def prompt(length):
    return numpy.random.default_rng(length).integers(VOCABULARY, size=length).tolist()


def generate(tensors, text, count=12):
    """The likeliest tokens, worked out with none of vLLM's code."""
    tokens = list(text)
    for _ in range(count):
        tokens.append(int(_logits(tensors, tokens).argmax()))
    return tokens[len(text) :]


def _logits(tensors, tokens):
    def linear(name, x):
        return x @ tensors[f"{name}.weight"].T

    def norm(name, x):
        return x / numpy.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * tensors[f"{name}.weight"]

    def rotate(x):
        angles = numpy.outer(range(len(tokens)), 1e4 ** -numpy.arange(0, 1, 2 / HEAD_SIZE))
        a, b = numpy.split(x, 2, axis=-1)
        cos, sin = numpy.cos(angles), numpy.sin(angles)
        return numpy.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)

    x = tensors["model.embed_tokens.weight"][tokens]
    for layer in (f"model.layers.{i}" for i in range(LAYERS)):
        h = norm(f"{layer}.input_layernorm", x)
        q, k, v = (
            linear(f"{layer}.self_attn.{name}_proj", h).reshape(-1, HEADS, HEAD_SIZE).swapaxes(0, 1)
            for name in "qkv"
        )
        scores = numpy.tril(numpy.exp(rotate(q) @ rotate(k).swapaxes(1, 2) / HEAD_SIZE**0.5))
        attended = scores / scores.sum(-1, keepdims=True) @ v
        x = x + linear(f"{layer}.self_attn.o_proj", attended.swapaxes(0, 1).reshape(-1, HIDDEN))
        h = norm(f"{layer}.post_attention_layernorm", x)
        gate, up = (linear(f"{layer}.mlp.{name}_proj", h) for name in ("gate", "up"))
        x = x + linear(f"{layer}.mlp.down_proj", gate / (1 + numpy.exp(-gate)) * up)
    return linear("lm_head", norm("model.norm", x[-1]))
