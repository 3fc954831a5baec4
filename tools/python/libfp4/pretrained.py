"""Whole transformers models, through its quantiser hooks."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import torch
import transformers
from torch import Tensor, nn
from transformers.core_model_loading import ConversionOps
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils import cached_file
from transformers.utils.quantization_config import QuantizationConfigMixin

from . import placement, surgery, views
from .checkpoint import Checkpoint
from .operands import Quantizer, Weights

METHOD = "libfp4"
HUB_KEYWORDS = "cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token"
BYTES_PER_VALUE = 9 / 16


@register_quantization_config(METHOD)
class Fp4Config(QuantizationConfigMixin):
    """
    format                quantises the linear layers and experts that are not quantised yet
    skip                  names of modules that `format` leaves alone, beside the output head and routers
    quantize_activations  multiplies FP4 by FP4, with the checkpoint's input scales; it lowers precision
    batch_invariant       as for `libfp4.linear`
    scales, nibbles       as for `libfp4.Checkpoint`
    """

    def __init__(
        self,
        format: Quantizer | None = None,
        *,
        skip: Sequence[str] = (),
        quantize_activations: bool = False,
        batch_invariant: bool = False,
        scales: Literal["linear", "tiled"] | None = None,
        nibbles: Literal["low", "high"] | None = None,
        quant_method: str = METHOD,
    ) -> None:
        if format is not None:
            views.look_up("format", format, views.QUANTIZERS)
        self.quant_method, self.format, self.skip = (
            quant_method,
            format,
            [skip] if isinstance(skip, str) else list(skip),
        )
        self.quantize_activations, self.batch_invariant = quantize_activations, batch_invariant
        self.scales, self.nibbles = scales, nibbles


def _withhold(entry: placement.Placed) -> None:
    """Hides a module's parameters from transformers' loader. A buffer of their true size serves its device map."""
    module, size = entry.module, 0.0
    for name, parameter in list(module.named_parameters(recurse=False)):
        size += parameter.numel() * (BYTES_PER_VALUE if entry.is_fp4 else parameter.element_size())
        delattr(module, name)
        setattr(module, name, parameter.detach())
    module.register_buffer("room", torch.empty(int(size), dtype=torch.uint8, device="meta"), persistent=False)


class QuantizeOnLoad(ConversionOps):
    """Quantises each matrix as it arrives, so that the wide model is never whole in memory."""

    def __init__(self, quantizer: "Fp4Quantizer") -> None:
        self.quantizer = quantizer

    def convert(self, input_dict: dict[str, Any], *, model: nn.Module, **_: Any) -> dict[str, Tensor]:
        stand_ins = {}
        for key, value in input_dict.items():
            values = value[0] if isinstance(value, list) else value
            stand_ins[key] = values
            if self.quantizer.param_needs_quantization(model, key):
                self.quantizer.take(key, values)
                stand_ins[key] = values.new_empty(0)
        return stand_ins


@register_quantizer(METHOD)
class Fp4Quantizer(HfQuantizer):
    def __init__(self, quantization_config: Fp4Config, **kwargs: Any) -> None:
        super().__init__(quantization_config, **kwargs)
        self.forget()

    def forget(self) -> None:
        """The model keeps its quantiser, which must not keep the files or the old modules."""
        self.checkpoint: Any = None
        self.stored: dict[str, placement.Placed] = {}
        self.wide: dict[str, nn.Module] = {}
        self.taken: set[str] = set()
        self.quantized: dict[str, dict[str, Weights]] = defaultdict(dict)

    def choose_wide(self, model: nn.Module) -> None:
        config = self.quantization_config
        self.wide = surgery.quantizable(model, config.format, config.skip) if config.format else {}
        if not self.wide and not any(entry.is_fp4 for entry in self.stored.values()):
            if config.format:
                raise ValueError(f"the model has no linear layer or experts left that can become {config.format}")
            raise ValueError("the checkpoint has no FP4 layers; to quantise it, give the format 'nvfp4' or 'mxfp4'")

    def _process_model_before_weight_loading(self, model: Any, checkpoint_files: Any = None, **_: Any) -> None:
        config = self.quantization_config
        if getattr(model.config, "distributed_config", None):
            raise ValueError("transformers cannot shard FP4 layers; load the model, then call libfp4.parallelize")
        if checkpoint_files and str(checkpoint_files[0]).endswith(".safetensors"):
            self.checkpoint = Checkpoint(checkpoint_files[0], scales=config.scales, nibbles=config.nibbles)
            self.stored = placement.place_layers(model, self.checkpoint)
        taken = set(self.stored) | {
            name.split(".*.")[0] for each in self.stored.values() for name, _ in each.sources.values()
        }
        ignored = {rf"^{re.escape(name)}[._]" for name in taken}
        model._keys_to_ignore_on_load_unexpected = ignored | set(model._keys_to_ignore_on_load_unexpected or ())
        for path, entry in self.stored.items():
            _withhold(entry)
            model.all_tied_weights_keys.pop(f"{path}.weight", None)
        self.choose_wide(model)

    def param_needs_quantization(self, model: nn.Module, param_name: str, **_: Any) -> bool:
        path, _dot, name = param_name.rpartition(".")
        return path in self.wide and name in surgery.matrix_names(self.wide[path])

    def param_element_size(self, model: nn.Module, param_name: str, param: Tensor) -> float:
        return BYTES_PER_VALUE if self.param_needs_quantization(model, param_name) else param.element_size()

    def get_quantize_ops(self) -> QuantizeOnLoad:
        return QuantizeOnLoad(self)

    def take(self, key: str, values: Tensor) -> None:
        path, _, name = key.rpartition(".")
        module = self.wide[path]
        if values.shape != getattr(module, name).shape:
            raise ValueError(f"'{key}' has the shape {tuple(values.shape)}, which config.json does not give it")
        if not values.isfinite().all():
            raise ValueError(f"'{key}' holds NaN or infinity")
        self.taken.add(key)
        with torch.inference_mode(False):  # an inference tensor's writes are not counted
            self.quantized[path] |= surgery.quantize_parameter(module, name, values, self.quantization_config.format)

    def take_the_rest(self) -> None:
        """The matrices that did not come through QuantizeOnLoad. The model is not changed yet."""
        for path, module in self.wide.items():
            for name in surgery.matrix_names(module):
                if f"{path}.{name}" not in self.taken:
                    self.take(f"{path}.{name}", getattr(module, name).detach())

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> nn.Module:
        config = self.quantization_config
        options = config.quantize_activations, config.batch_invariant
        self.take_the_rest()
        with torch.inference_mode(False), torch.no_grad():
            for path, module in self.wide.items():
                surgery.replace(
                    model, path, surgery.build(module, surgery.with_biases(module, self.quantized[path]), *options)
                )
            for path, entry in self.stored.items():
                device = entry.module.room.device
                del entry.module.room
                if not entry.is_fp4:
                    placement.load_wider(entry, self.checkpoint, device)
                    continue
                weights, smoothing = placement.load_fp4(entry, self.checkpoint, device)
                ours = surgery.build(entry.module, weights, *options)
                surgery.replace(
                    model, path, ours if smoothing is None else nn.Sequential(surgery.Smoothing(smoothing), ours)
                )
            surgery.fuse(model, model.dtype)
        self.forget()
        return model

    def is_serializable(self) -> bool:
        return False

    @property
    def is_trainable(self) -> bool:
        return False

    @property
    def is_compileable(self) -> bool:
        return True


def from_pretrained(
    name: str | os.PathLike,
    fp4: Fp4Config | Quantizer | None = None,
    *,
    model_class: Any = transformers.AutoModelForCausalLM,
    **keywords: Any,
) -> Any:
    """An FP4 checkpoint, from a folder or the hub, as its transformers model. With a format, a wider one is quantised.

    The keywords are transformers'. The model goes to the GPU, if there is one, unless `device_map` says otherwise.
    """
    hub = {key: keywords[key] for key in HUB_KEYWORDS if key in keywords}
    config, keywords = transformers.AutoConfig.from_pretrained(name, return_unused_kwargs=True, **keywords)
    # Without the writer's settings, transformers does not look for the writer. The reader has them from the files.
    for each in config, config.get_text_config(decoder=True):
        vars(each).pop("quantization_config", None)
    cached_file(name, "hf_quant_config.json", _raise_exceptions_for_missing_entries=False, **hub)
    if torch.cuda.is_available():
        keywords.setdefault("device_map", "cuda")
    settings = fp4 if isinstance(fp4, Fp4Config) else Fp4Config(fp4)
    return model_class.from_pretrained(name, config=config, quantization_config=settings, **keywords | hub)


def quantize_model(model: Any, fp4: Fp4Config | Quantizer = "nvfp4") -> Any:
    """Quantises a transformers model's linear layers and experts in place, on their devices."""
    quantizer = Fp4Quantizer(fp4 if isinstance(fp4, Fp4Config) else Fp4Config(fp4), pre_quantized=False)
    quantizer.choose_wide(model)
    quantizer.take_the_rest()
    quantizer.postprocess_model(model)
    model.hf_quantizer, model.is_quantized, model.quantization_method = quantizer, True, METHOD
    return model
