"""Replaces a language model's linear layers with FP4 ones and generates text.

The same model with dequantised weights, multiplied by PyTorch in float32, must make the same choices.
It needs torch and transformers.
"""

import argparse
import copy
import sys

import fp4_torch as fp4
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

# Both models round every layer's output to float16, and an output that lands on the other side of a tie spreads.
LARGEST_PROBABILITY_GAP = 0.03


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


def replace_linear_layers(model: torch.nn.Module, twin: torch.nn.Module, fp4_format: int) -> int:
    layers = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)]
    for name, layer in layers:
        weights = fp4.quantize(layer.weight, fp4_format)
        model.set_submodule(name, Fp4Linear(weights, layer.bias))
        twin.set_submodule(name, DequantizedLinear(weights, layer.bias))
    return len(layers)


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
    count = replace_linear_layers(model.base_model, twin.base_model, fp4_format)  # the output head stays as it is
    if not count:
        sys.exit(f"{arguments.model} has no torch.nn.Linear layers")

    prompt = tokenizer(arguments.prompt, return_tensors="pt").to(arguments.device)
    ours, theirs = (
        each.generate(
            **prompt,
            max_new_tokens=arguments.tokens,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        for each in (model, twin)
    )
    print(f"{count} layers in {arguments.format} on {arguments.device}:\n{tokenizer.decode(ours.sequences[0])}")

    # Greedy texts may part at a near tie, and say nothing after it; the probabilities up to there must agree.
    gap, steps = 0.0, 0
    for first, second in zip(ours.logits, theirs.logits, strict=False):
        gap = max(gap, float((first.softmax(-1) - second.softmax(-1)).abs().nan_to_num(1).max()))
        if first.argmax() != second.argmax():
            break
        steps += 1
    print(f"{steps} of {len(ours.logits)} tokens match the dequantised model's; probabilities differ by {gap:.4f}")
    return int(gap > LARGEST_PROBABILITY_GAP)


if __name__ == "__main__":
    sys.exit(main())
