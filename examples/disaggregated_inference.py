"""One process prefills a prompt; another pulls its KV cache and decodes.

python examples/disaggregated_inference.py prefill &
python examples/disaggregated_inference.py decode
"""

from argparse import Namespace

import torch
from common import encode, finish_gpu_work, load_model, parser_for_a_model
from transformers import AutoTokenizer, DynamicCache

import plait


def prefill(options: Namespace) -> None:
    with plait.Agent("prefill", listen=options.address) as agent:
        print(f"listening on port {agent.port}", flush=True)
        model = load_model(options.model, options.device)
        prompt = encode(options.model, options.prompt).to(options.device)
        output = model.generate(
            prompt, max_new_tokens=1, do_sample=False, return_dict_in_generate=True
        )
        for number, layer in enumerate(output.past_key_values.layers):
            agent.register(layer.keys.contiguous(), f"keys {number}", access="read")
            agent.register(layer.values.contiguous(), f"values {number}", access="read")
        finish_gpu_work(options.device)
        # The prompt and its first new token. They come last, to say that the cache is ready.
        agent.register(output.sequences.cpu(), "tokens", access="read")
        reader, _ = next(agent.notifications())
        print(f"{reader} has the cache")


def decode(options: Namespace) -> None:
    model = load_model(options.model, options.device)
    config = model.config
    with plait.Agent("decode") as agent:
        peer = agent.connect(options.address, timeout=120)
        their_tokens = peer.region("tokens", timeout=None)
        tokens = torch.empty(1, their_tokens.nbytes // 8, dtype=torch.int64)
        agent.read(agent.register(tokens), their_tokens).wait()

        layers = range(config.num_hidden_layers)
        theirs = [peer.region(f"{part} {layer}") for layer in layers for part in ("keys", "values")]
        shape = (1, config.num_key_value_heads, tokens.shape[1] - 1, config.head_dim)
        kv = torch.empty(len(layers), 2, *shape, dtype=model.dtype, device=options.device)
        # One transfer: the two sides need equal totals, not equal pieces.
        agent.read(agent.register(kv), theirs, notify=b"done").wait()

    cache = DynamicCache()
    for layer, (keys, values) in enumerate(kv):
        cache.update(keys, values, layer)
    (sequence,) = model.generate(
        tokens.to(options.device),
        past_key_values=cache,
        max_new_tokens=options.tokens - 1,
        do_sample=False,
    ).tolist()
    print(f"pulled {kv.nbytes} bytes of cache\ntokens: {sequence}")
    if not options.model.endswith(".json"):
        print(AutoTokenizer.from_pretrained(options.model).decode(sequence))


if __name__ == "__main__":
    parser = parser_for_a_model(__doc__)
    parser.add_argument("role", choices=["prefill", "decode"])
    parser.add_argument("--address", default="127.0.0.1:8888", help="of the prefill process")
    parser.add_argument("--prompt", default="The three largest planets of the solar system are")
    parser.add_argument("--tokens", type=int, default=24, help="how many to generate, from 2")
    arguments = parser.parse_args()
    (prefill if arguments.role == "prefill" else decode)(arguments)
