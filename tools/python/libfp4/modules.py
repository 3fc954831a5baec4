"""The products as modules, which hold their weights as buffers and keep their calls prepared."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from . import calls
from .functions import SWIGLU, feed_forward, is_observed, linear
from .operands import Gate, Norm, Precision, Quantizer, Router, Weights

ROUTER_TENSORS = "matrix", "bias", "choice_bias"

address_of, version_of = Tensor.data_ptr, attrgetter("_version")


class Readiness:
    """A prepared call, and the state of the buffers that it was prepared for."""

    def __init__(self, call: calls.Prepared, buffers: list[Tensor]) -> None:
        self.call = call
        self.buffers = buffers  # held, so that no other tensor can take an address
        self.addresses = list(map(address_of, buffers))
        self.counts_writes = not any(buffer.is_inference() for buffer in buffers)
        self.versions: list[int] = []


class Fp4Module(torch.nn.Module):
    def __init__(self, gate: Gate | None, norm: Norm | None, precision: Precision) -> None:
        super().__init__()
        self.gate, self.precision, self.epsilon = gate, precision, norm and norm.epsilon
        self._readiness: Readiness | None = None
        self._hold("norm_weight", norm and norm.weight)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name != "_readiness":
            self._readiness = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_readiness": None}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Fp4Module":
        """`model.half()` and the like move the buffers but leave their types: a rounded global scale is a wrong one."""

        def move(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return moved if moved.dtype == tensor.dtype else tensor.to(moved.device)

        self._readiness = None
        return super()._apply(move, recurse)

    def _hold(self, name: str, tensor: Tensor | None) -> None:
        if tensor is not None:
            self.register_buffer(name, tensor.detach())

    def _hold_weights(self, prefix: str, weights: Weights | None) -> None:
        for name, part in zip(Weights.PARTS, weights.tensors() if weights else (), strict=False):
            self._hold(prefix + name, part)

    def _held_weights(self, prefix: str) -> Any:
        parts = [getattr(self, prefix + name, None) for name in Weights.PARTS]
        return None if parts[0] is None else Weights(*parts)

    @property
    def weights(self) -> Weights:
        return self._held_weights("")

    @property
    def up(self) -> Weights | None:
        return self._held_weights("up_")

    @property
    def norm(self) -> Norm | None:
        return None if self.epsilon is None else Norm(self.norm_weight, self.epsilon)

    def _keywords(self) -> dict[str, Any]:
        """Those that the module's function and its constructor share."""
        dtype, quantize, invariant = self.precision
        return {
            "gate": self.gate,
            "norm": self.norm,
            "dtype": dtype,
            "quantize": quantize,
            "batch_invariant": invariant,
        }

    def _prepare(self) -> calls.Prepared:
        raise NotImplementedError

    def _call(self) -> Any:
        """The prepared call. It promises constant weights only if PyTorch has counted no write since its last run."""
        buffers, ready = self._buffers.values(), self._readiness
        if ready is None or list(map(address_of, buffers)) != ready.addresses:
            ready = self._readiness = Readiness(self._prepare(), list(buffers))
        versions = list(map(version_of, ready.buffers)) if ready.counts_writes else None
        if versions != ready.versions:
            ready.versions, ready.call.settled_stream = versions or [], None
        return ready.call

    def extra_repr(self) -> str:
        return f"{self.weights.format}, {' x '.join(map(str, self.weights.shape))}"


class Linear(Fp4Module):
    """`libfp4.linear` with its weights."""

    def __init__(
        self,
        weights: Weights,
        *,
        up: Weights | None = None,
        gate: Gate | None = None,
        norm: Norm | None = None,
        dtype: torch.dtype | None = None,
        quantize: Quantizer | None = None,
        batch_invariant: bool = False,
    ) -> None:
        super().__init__(gate, norm, Precision(dtype, quantize, batch_invariant))
        calls.check_matrix(weights)
        self.out_features, self.in_features = weights.shape
        self._hold_weights("", weights)
        self._hold_weights("up_", up)

    def _prepare(self) -> calls.Product:
        return calls.Product(self.weights, self.up, self.gate, self.norm, self.precision)

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        if (
            is_observed(x)
            or torch.is_grad_enabled()
            and (x.requires_grad or addend is not None and addend.requires_grad)
        ):
            return linear(x, self.weights, up=self.up, addend=addend, **self._keywords())
        return self._call().run(x, addend)


class FeedForward(Fp4Module):
    """`libfp4.feed_forward` with its weights."""

    gate: Gate

    def __init__(
        self,
        weights: Weights,
        up: Weights | None,
        down: Weights,
        *,
        gate: Gate = SWIGLU,
        norm: Norm | None = None,
        router: Router | None = None,
        dtype: torch.dtype | None = None,
        quantize: Quantizer | None = None,
        batch_invariant: bool = False,
    ) -> None:
        super().__init__(gate, norm, Precision(dtype, quantize, batch_invariant))
        self._hold_weights("", weights)
        self._hold_weights("up_", up)
        self._hold_weights("down_", down)
        self._rule = router and router._replace(matrix=None, bias=None, choice_bias=None)
        for name in ROUTER_TENSORS:
            self._hold(f"router_{name}", router and getattr(router, name))

    @property
    def down(self) -> Weights:
        return self._held_weights("down_")

    @property
    def router(self) -> Router | None:
        if self._rule is None:
            return None
        values: Any = (
            self._rule[0],
            *[getattr(self, f"router_{name}", None) for name in ROUTER_TENSORS],
            *self._rule[4:],
        )
        return Router(*values)

    def _keywords(self) -> dict[str, Any]:
        return {**super()._keywords(), "router": self.router}

    def _prepare(self) -> calls.Layer:
        return calls.Layer(self.weights, self.up, self.down, self.gate, self.norm, self.router, self.precision)

    def forward(
        self,
        x: Tensor,
        choices: Tensor | None = None,
        choice_weights: Tensor | None = None,
        *,
        logits: Tensor | None = None,
        addend: Tensor | None = None,
    ) -> Tensor:
        inputs = x, choice_weights, logits, addend
        if (
            is_observed(x)
            or torch.is_grad_enabled()
            and any(each is not None and each.requires_grad for each in inputs)
        ):
            for_tokens: Any = {"choices": choices, "choice_weights": choice_weights, "logits": logits, "addend": addend}
            return feed_forward(x, self.weights, self.up, self.down, **for_tokens, **self._keywords())
        return self._call().run(x, choices, choice_weights, logits, addend)
