"""Ranks that publish shards, and subscribers that want other ones."""

import numpy as np
import pytest
from members import are_equal, blank_like, copy_of, make_model, step, take
from pairs import PATIENCE_S, wait_until

import plait


def chunk(tensor, dim, rank, ranks):
    size = -(-tensor.shape[dim] // ranks)
    return tensor[(slice(None),) * dim + (slice(rank * size, (rank + 1) * size),)]


def shards(model, rank, ranks):
    return {
        name: plait.Shard(chunk(t, 0, rank, ranks), 0, rank, ranks, shape=t.shape) if t.ndim else t
        for name, t in model.items()
    }


def scrambled(tensor, random):
    """The same values with other strides: permuted, reversed, padded or unaligned."""
    order = random.permutation(tensor.ndim)
    padding = random.integers(0, 2, tensor.ndim)
    room = np.zeros([tensor.shape[dim] + padding[dim] for dim in order], tensor.dtype)
    view = room.transpose(np.argsort(order))[(*(slice(pad, None) for pad in padding), ...)]
    if tensor.ndim and random.random() < 0.2:
        view = view[::-1]
    view[...] = tensor
    return view


def random_box(shape, random):
    ends = [
        sorted(random.integers(0, size + 1, 2)) if random.random() < 0.6 else (0, size)
        for size in shape
    ]
    return (*(slice(*pair) for pair in ends), ...)


@pytest.mark.parametrize("seed", range(12))
def test_any_boxes_with_any_strides_come_from_any_shards(members, seed):
    random = np.random.default_rng(seed)
    ranks, model, dims = random.integers(1, 4), {}, {}
    for name in map(str, range(8)):
        count = random.integers(1, 5)
        shape = random.integers(1, int(300_000 ** (1 / count)), count)
        model |= make_model(seed, {name: shape}, random.choice(["u1", "i2", "i4", "u8"]))
        dims[name] = random.integers(count)
    publishers = [members.publisher(rank=rank, ranks=ranks) for rank in range(ranks)]
    boxes = {name: [random_box(t.shape, random) for _ in range(2)] for name, t in model.items()}
    tensors = {
        name: [
            plait.Shard(scrambled(t[box] * 0, random), start=[each.start for each in box[:-1]])
            for box in boxes[name]
        ]
        for name, t in model.items()
    }
    subscriber = members.subscriber(tensors)
    for version in range(3):
        step(model, version)
        for rank, publisher in enumerate(publishers):
            own = {
                name: scrambled(chunk(t, dims[name], rank, ranks), random)
                for name, t in model.items()
            }
            publisher.publish(
                {
                    name: plait.Shard(t, dims[name], rank, ranks, shape=model[name].shape)
                    for name, t in own.items()
                }
            )
        assert take(subscriber).is_delta == (version > 0)
        for name, tensor in model.items():
            for box, shard in zip(boxes[name], tensors[name], strict=True):
                assert np.array_equal(shard.tensor, tensor[box])


def test_each_tensor_parallel_rank_receives_only_its_part_of_fused_tensors(members):
    model = make_model(shapes={"q": (512, 256), "k": (128, 256), "v": (128, 256), "o": (256, 512)})
    publishers = [members.publisher(rank=rank, ranks=3) for rank in range(3)]
    for rank, publisher in enumerate(publishers):
        publisher.publish(shards(model, rank, 3))
    for rank in range(4):
        qkv, o = np.zeros((192, 256), np.uint16), np.zeros((256, 128), np.uint16)
        tensors = plait.fused(qkv, {"q": 128, "k": 32, "v": 32}, 0, rank, 4)
        update = take(members.subscriber(tensors | {"o": plait.Shard(o, -1, rank, 4)}))
        assert update.nbytes == qkv.nbytes + o.nbytes
        assert np.array_equal(
            qkv, np.concatenate([chunk(model[name], 0, rank, 4) for name in "qkv"])
        )
        assert np.array_equal(o, chunk(model["o"], 1, rank, 4))
    with pytest.raises(plait.InvalidError, match="192"):
        plait.fused(qkv, {"q": 128, "k": 32})


@pytest.mark.parametrize("share", [0.01, 1])
@pytest.mark.parametrize("ahead", [0, 1])
def test_a_version_exists_only_once_every_rank_has_published_it(members, ahead, share):
    model = make_model()
    publishers = [members.publisher(rank=rank, ranks=2) for rank in range(2)]
    early = members.subscriber(blank_like(model))
    publishers[ahead].publish(shards(model, ahead, 2))
    with pytest.raises(plait.PendingError):
        early.wait(0.2)
    publishers[1 - ahead].publish(shards(model, 1 - ahead, 2))
    take(early)
    early.close()
    first = copy_of(model)
    for number in range(3):
        step(model, number, share)
        publishers[ahead].publish(shards(model, ahead, 2))
    late = members.subscriber(tensors := blank_like(model))
    assert take(late).version == 1
    assert are_equal(tensors, first)
    publishers[1 - ahead].publish(shards(model, 1 - ahead, 2), version=4)
    assert take(late).version == 4
    assert are_equal(tensors, model)


def test_ranks_may_publish_different_names_or_none_and_the_lowest_gives_what_several_have(members):
    model = make_model()
    parts = [{"norm": model["norm"]}, {}, model | {"norm": model["norm"] + 1}]
    for rank, part in enumerate(parts):
        members.publisher(rank=rank, ranks=3).publish(part)
    take(members.subscriber(tensors := blank_like(model)))
    assert are_equal(tensors, model)


def test_a_part_that_no_rank_publishes_is_named(members):
    members.publisher().publish({"w": plait.Shard(np.ones(4), 0, 0, 2)})
    with pytest.raises(plait.NotFoundError, match=r"'w'.*starts at \(4,\)"):
        members.subscriber({"w": np.zeros(8)}).wait(PATIENCE_S)


@pytest.mark.parametrize("restarted", [0, 1])
def test_a_rank_that_is_left_over_is_never_mixed_with_a_restarted_one(members, restarted):
    old, new = make_model(1), make_model(2)
    subscriber = members.subscriber(tensors := blank_like(old))
    publishers = [members.publisher(rank=rank, ranks=2) for rank in range(2)]
    for rank, publisher in enumerate(publishers):
        publisher.publish(shards(old, rank, 2), version=7)
    take(subscriber)
    for publisher in publishers:
        publisher.flush(PATIENCE_S)
    publishers[restarted].close()
    publishers[restarted] = members.publisher(rank=restarted, ranks=2)
    publishers[restarted].publish(shards(new, restarted, 2), version=7)
    wait_until(publishers[restarted]._trainer.overlay.siblings)
    with pytest.raises(plait.PendingError):
        subscriber.wait(0.2)
    for rank, publisher in enumerate(publishers):
        publisher.publish(shards(new, rank, 2), version=8)
    assert take(subscriber).version == 8
    assert are_equal(tensors, new)


def test_fifty_thousand_tensors_arrive(members):
    whole, received = make_model(shapes={"w": (50_000, 3, 5)})["w"], np.zeros((50_000, 3, 5), "u2")
    publisher = members.publisher()
    subscriber = members.subscriber({f"expert.{i}": row for i, row in enumerate(received)})
    for version in range(2):
        step({"w": whole}, version)
        publisher.publish({f"expert.{i}": row for i, row in enumerate(whole)})
        take(subscriber)
        assert np.array_equal(received, whole)


def test_thousands_of_shards_of_one_tensor_meet_in_any_order(members):
    experts = make_model(shapes={"w": (3, 4096, 2)})["w"]
    order = [*range(0, 4096, 2), *range(1, 4096, 2)]
    whole, parts = np.zeros_like(experts), np.zeros_like(experts)

    def one_by_one(tensor):
        return [
            plait.Shard(tensor[:, i : i + 1], start=(0, i, 0), shape=tensor.shape) for i in order
        ]

    members.publisher().publish({"w": one_by_one(experts)})
    for tensors in ({"w": whole}, {"w": one_by_one(parts)}):
        take(members.subscriber(tensors))
    assert np.array_equal(whole, experts)
    assert np.array_equal(parts, experts)


def test_a_number_that_one_rank_skips_reaches_no_subscriber_of_anothers_tensors(members):
    model = make_model()
    publishers = [members.publisher(rank=rank, ranks=2) for rank in range(2)]
    subscriber = members.subscriber(blank_like(model))
    publishers[0].publish(model), publishers[1].publish({})
    take(subscriber)
    steps = subscriber._replica.store.steps
    for version in (2, 3):
        step(model, version)
        publishers[0].publish(model)
    publishers[1].publish({}, version=3)
    assert take(subscriber).version == 3
    assert 2 not in [each.key.number for each in steps]
    assert are_equal(subscriber.tensors, model)
