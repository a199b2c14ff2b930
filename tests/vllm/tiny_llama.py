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
