"""What each suite computes. A case is written as for `fp4run bench`: "M,N,K" and then words."""

from dataclasses import dataclass
from typing import Any

WORDS: dict[str, dict[str, Any]] = {
    "nvfp4": {"block": 16},
    "mxfp4": {"block": 32},
    "a=fp4": {"activations": "fp4"},
    "a=bf16": {"activations": "bf16"},
    "quantize=even": {"activations": "quantized", "block": 32},
    "gated": {"gated": True},
    "precision=8": {"allows_8_bits": True},
    "layer": {"activations": "bf16", "gated": True},
}
COUNTS = {"experts": "experts", "top": "top_k"}


def each_m(counts: list[int], rest: str) -> list[str]:
    return [f"{m},{rest}" for m in counts]


def each_shape(shapes: str, words: str) -> list[str]:
    return [f"{shape},{words}" for shape in shapes.split()]


SUITES = {
    "moe": [
        *each_m([1, 8, 64, 1024, 8192], "768,2048,layer,experts=128,top=8"),  # Qwen3-30B
        *each_m([1, 32, 512, 4096], "2880,2880,mxfp4,layer,experts=128,top=4"),  # gpt-oss-120b
        *each_m([1, 48, 2048], "256,7168,layer,experts=256,top=8"),  # an eighth of DeepSeek-V3
    ],
    "dense": [
        *each_m([1, 24, 96, 1536], "25600,5120,a=bf16,gated"),  # Qwen3-32B, up and down
        *each_m([1, 24, 96, 1536], "5120,25600,a=bf16"),
        *each_shape("1,2048,1024 8,2560,9728 48,3840,2560", "a=bf16"),
        *each_m([4, 40, 192, 768, 3072], "12288,6144,mxfp4,a=bf16"),
    ],
    "decode": [
        f"{m},{layer},a=bf16" for layer in ("7168,16384", "28672,4096", "4096,14336", "4096,4096") for m in (1, 16)
    ],
    "dual": each_shape("256,4096,7168 512,4096,7168 256,3072,4096 512,3072,7168", "gated"),
    "gemm": ["128,7168,16384", "128,4096,7168", "128,7168,2048", "4096,4096,4096"],
    "grouped": [
        "80+176+128+72+64+248+96+160,4096,7168",
        "40+76+168+72+164+148+196+160,7168,2048",
        "192+320,3072,4096",
        "128+384,4096,1536",
    ],
    "mxq": each_shape("4,2880,512 16,2112,7168 32,4096,512 32,2880,512 64,7168,2048 256,3072,1536", "quantize=even"),
}


@dataclass(frozen=True)
class Case:
    suite: str
    text: str
    rows: tuple[int, ...]  # of each group; an MoE layer's tokens
    n: int
    k: int
    block: int = 16  # 16 for NVFP4 weights, 32 for MXFP4
    activations: str = "fp4"  # the peers get these as f16; "bf16"; or "quantized", which libfp4 makes from bf16
    gated: bool = False
    experts: int = 0  # of a whole MoE layer
    top_k: int = 1
    allows_8_bits: bool = False

    @property
    def matrices(self) -> int:
        return self.experts or len(self.rows)

    @property
    def product_rows(self) -> int:
        return sum(self.rows) * self.top_k

    @property
    def weights_per_matrix(self) -> int:
        """Of one group or expert: gate and up both, and an MoE layer's down projection too."""
        return self.n * self.k * (1 + self.gated + bool(self.experts))

    @property
    def operations(self) -> float:
        return 2.0 * self.product_rows * self.weights_per_matrix


def parse_case(suite: str, text: str) -> Case:
    try:
        m, n, k, *words = text.split(",")
        fields: dict[str, Any] = {}
        for word in words:
            name, _, count = word.partition("=")
            fields |= {COUNTS[name]: int(count)} if name in COUNTS else WORDS[word]
        case = Case(suite, text, tuple(map(int, m.split("+"))), int(n), int(k), **fields)
    except (ValueError, KeyError):
        raise ValueError(
            f"{text} is neither a suite ({' '.join(SUITES)}) nor M,N,K with any of {' '.join(WORDS)} experts=E top=K"
        ) from None
    if min(*case.rows, case.n, case.k, case.top_k) < 1:
        raise ValueError(f"{text}: sizes start at 1")
    if case.k % case.block or (case.experts and case.n % case.block):
        raise ValueError(f"{text}: K, and a layer's N, must be multiples of {case.block}")
    if "layer" in words:
        if case.top_k > case.experts or len(case.rows) > 1 or case.activations != "bf16":
            raise ValueError(f"{text}: a layer has one M, bf16 activations, and no fewer experts= than top=")
    elif case.experts or case.top_k > 1:
        raise ValueError(f"{text}: experts= and top= need the word layer")
    return case


def cases_of(names: list[str]) -> list[Case]:
    """Each name is a shape or a suite, and words may follow either. Lone shapes make up the suite "other"."""
    cases = []
    for name in dict.fromkeys(names):
        suite, comma, words = name.partition(",")
        if suite in SUITES:
            cases += [parse_case(name, text + comma + words) for text in SUITES[suite]]
        else:
            cases.append(parse_case("other", name))
    return cases
