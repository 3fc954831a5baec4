"""What each suite computes. The shapes come from `fp4run bench`, so that they are written down once."""

from dataclasses import dataclass

EXPERTS = 32  # of gpt-oss-20b
TOP_K = 4


@dataclass(frozen=True)
class Suite:
    block: int  # 16 for NVFP4 weights, 32 for MXFP4
    fp4_activations: bool = False  # the peers get them expanded to fp16; all others are bf16
    gated: bool = False
    moe_layer: bool = False


SUITES = {
    "dual": Suite(16, fp4_activations=True, gated=True),
    "gemm": Suite(16, fp4_activations=True),
    "grouped": Suite(16, fp4_activations=True),
    "mxq": Suite(32),
    "decode": Suite(16),
    "moe": Suite(32, gated=True, moe_layer=True),
    "decode,mxfp4": Suite(32),
}
DEFAULT_SUITES = ["dual", "gemm", "grouped", "mxq", "decode", "moe"]


@dataclass(frozen=True)
class Case:
    suite_name: str
    shape: str  # "M,N,K", or "M1+M2,N,K" for groups

    @property
    def suite(self) -> Suite:
        return SUITES[self.suite_name]

    @property
    def rows(self) -> list[int]:
        return [int(m) for m in self.shape.split(",")[0].split("+")]

    @property
    def n(self) -> int:
        return int(self.shape.split(",")[1])

    @property
    def k(self) -> int:
        return int(self.shape.split(",")[2])

    @property
    def label(self) -> str:
        return self.shape if len(self.rows) == 1 else f"{len(self.rows)}x,{self.n},{self.k}"

    @property
    def weights_per_matrix(self) -> int:
        """Of one group or expert: gate and up both, and an MoE layer's down projection too."""
        return self.n * self.k * (1 + self.suite.gated + self.suite.moe_layer)

    @property
    def operations(self) -> float:
        return 2.0 * sum(self.rows) * (TOP_K if self.suite.moe_layer else 1) * self.weights_per_matrix

    @property
    def weight_bytes(self) -> int:
        """What one call must read. With more choices than experts, the expected number of experts is counted."""
        matrices: float = len(self.rows)
        if self.suite.moe_layer:
            tokens = self.rows[0]
            distinct = tokens * TOP_K <= EXPERTS
            matrices = tokens * TOP_K if distinct else EXPERTS * (1 - (1 - TOP_K / EXPERTS) ** tokens)
        return int(matrices * self.weights_per_matrix * (1 / 2 + 1 / self.suite.block))
