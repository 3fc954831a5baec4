"""Replaces a language model's linear layers with FP4 ones and generates text.

It is held against the same model with dequantised weights, which PyTorch multiplies in float32: each call of a layer
must agree to float16's rounding, and at each step the two must choose the same token, near ties aside.
It needs torch and transformers.
"""

import argparse
import copy
import sys

import fp4_torch as fp4
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

FLOAT16_ROUNDING = 2**-11
NEAR_TIE = 0.05  # in probability: rounding that spreads through the layers can swap two tokens this close


class Fp4Linear(torch.nn.Module):
    def __init__(self, weights: fp4.Weights, bias: torch.Tensor | None) -> None:
        super().__init__()
        self.weights, self.bias = weights, bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return fp4.linear(x, self.weights, bias=self.bias)


class DequantizedLinear(torch.nn.Module):
    def __init__(self, weights: fp4.Weights, bias: torch.Tensor | None) -> None:
        super().__init__()
        self.values, self.bias = weights.dequantize(), None if bias is None else bias.float()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(x.float(), self.values, self.bias).to(x.dtype)


def replace_linear_layers(model: torch.nn.Module, twin: torch.nn.Module, fp4_format: int) -> list[str]:
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)}
    for name, layer in layers.items():
        weights = fp4.quantize(layer.weight, fp4_format)
        model.set_submodule(name, Fp4Linear(weights, layer.bias))
        twin.set_submodule(name, DequantizedLinear(weights, layer.bias))
    return list(layers)


def record_differences(layer: torch.nn.Module, reference: torch.nn.Module, differences: list[torch.Tensor]) -> None:
    def compare(_: torch.nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        want = reference(inputs[0].float())
        differences.append((output - want).norm() / want.norm().clamp(min=1e-30))

    layer.register_forward_hook(compare)


class Follower:
    """Leads a model along `text`, and notes how much likelier it held its own choice at each step."""

    def __init__(self, text: torch.Tensor) -> None:
        self.text = text
        self.margins: list[float] = []

    def __call__(self, so_far: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        token, chances = self.text[so_far.shape[1]], scores[0].softmax(0)
        self.margins.append(float(chances.max() - chances[token]))
        return torch.full_like(scores, -torch.inf).index_fill(1, token, 0)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--format", choices=("nvfp4", "mxfp4"), default="nvfp4")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    return parser.parse_args()


@torch.inference_mode()
def main() -> int:
    arguments = parse_arguments()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float16).to(arguments.device)
    twin = copy.deepcopy(model)
    fp4_format = fp4.NVFP4 if arguments.format == "nvfp4" else fp4.MXFP4
    names = replace_linear_layers(model.base_model, twin.base_model, fp4_format)  # the output head stays as it is
    if not names:
        sys.exit(f"{arguments.model} has no torch.nn.Linear layers")
    differences: list[torch.Tensor] = []
    for name in names:
        record_differences(model.base_model.get_submodule(name), twin.base_model.get_submodule(name), differences)

    prompt = tokenizer(arguments.prompt, return_tensors="pt").to(arguments.device)
    settings = {**prompt, "max_new_tokens": arguments.tokens, "do_sample": False, "repetition_penalty": 1.3}
    (text,) = model.generate(**settings)
    print(f"{len(names)} layers in {arguments.format} on {arguments.device}:\n{tokenizer.decode(text)}")

    follower = Follower(text)
    twin.generate(**settings, logits_processor=[follower])
    worst, margins = float(torch.stack(differences).max()), follower.margins
    print(f"The worst of {len(differences)} layer calls is {worst:.1e} from the dequantised layer's result.")
    print(f"{margins.count(0)} of {len(margins)} tokens match the dequantised model's choice.")
    if any(margins):
        print(f"It held the others less likely than its own by at most {max(margins):.4f}.")
    return 0 if worst <= FLOAT16_ROUNDING and all(margin <= NEAR_TIE for margin in margins) else 1


if __name__ == "__main__":
    sys.exit(main())
