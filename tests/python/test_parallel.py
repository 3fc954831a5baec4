"""Two ranks on gloo. Run as a program, this file is one of them."""

import subprocess
import sys

import libfp4
import torch
import torch.distributed as dist
from libfp4 import ColumnParallel, ExpertParallel, FeedForward, Linear, Norm, Router, RowParallel, TensorParallel
from support import CHECKPOINTS, DEVICE, assert_near, normal, random_choices, random_layer, random_weights


def test_two_ranks(tmp_path):
    ranks = [subprocess.Popen([sys.executable, __file__, str(rank), tmp_path / "store"]) for rank in range(2)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def storage(tensor):
    return tensor.untyped_storage().data_ptr()


def check_layers():
    x, norm = normal(5, 64), Norm(normal(64), 1e-5)
    first, second = (
        Linear(random_weights(80, 64), norm=norm),
        Linear(random_weights(64, 80)),
    )  # 5 blocks: unequal shards
    columns, rows = ColumnParallel(first), RowParallel(second)
    assert columns.out_features == (32, 48)[dist.get_rank()]
    assert (storage(columns.codes), storage(rows.shard.codes)) == (storage(first.codes), storage(second.codes))
    assert_near(rows(columns(x), x), second(first(x), x))

    for whole in (
        FeedForward(*random_layer(), norm=norm),
        FeedForward(*random_layer(3), router=Router(2, normal(3, 64))),
    ):
        assert_near(TensorParallel(whole)(x, addend=x), whole(x, addend=x))
    whole, routing = FeedForward(*random_layer(3, fp4_format="mxfp4")), random_choices(5, 3)
    for split in TensorParallel(whole), ExpertParallel(whole):
        assert storage(split.shard.down_codes) == storage(whole.down_codes)
        assert split.shard.down_codes.numel() < whole.down_codes.numel()
        assert_near(split(x, *routing), whole(x, *routing))


def check_model(name, kinds, **keywords):
    model = libfp4.from_pretrained(CHECKPOINTS / name, dtype=torch.float32)
    prompt = torch.arange(3, 40, 4, device=DEVICE)[None]
    want = model(prompt).logits
    libfp4.parallelize(model, **keywords)
    assert {type(module) for module in model.modules() if type(module).__name__.endswith("Parallel")} == kinds
    assert_near(model(prompt).logits, want, 0.02)
    assert model.generate(prompt, max_new_tokens=2, min_new_tokens=2, do_sample=False).shape == (1, 12)


if __name__ == "__main__":
    dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=int(sys.argv[1]), world_size=2)
    torch.manual_seed(0)
    with torch.no_grad():
        check_layers()
        check_model("modelopt_llama", {ColumnParallel, RowParallel, TensorParallel})
        check_model("modelopt_qwen3_moe", {ColumnParallel, RowParallel, ExpertParallel})
        check_model("gpt_oss", {TensorParallel}, by_expert=False)
    dist.destroy_process_group()
