"""vLLM's CPU platform, but it chooses attention as the ROCm one does, and takes gfx942's FP8."""

import os

import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum, DeviceCapability

CAPABILITY = DeviceCapability(9, 4)


class EmulatedGpu(CpuPlatform):
    @classmethod
    def get_cpu_architecture(cls):
        """So that vLLM asks for none of its operators for x86 or Arm."""
        return CpuArchEnum.OTHER

    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def fp8_dtype(cls):
        return torch.float8_e4m3fnuz

    @classmethod
    def is_fp8_fnuz(cls):
        return True

    @classmethod
    def check_and_update_config(cls, vllm_config):
        """The CPU's would turn off chunked prefill and prefix caching for latent attention."""
        vllm_config.parallel_config.worker_cls = "emulated_gpu.worker.Worker"
        vllm_config.scheduler_config.async_scheduling = False
        vllm_config.compilation_config.custom_ops = ["none"]
        vllm_config.kernel_config.enable_jit_warmup = False
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
        os.environ["VLLM_DISABLE_SHARED_EXPERTS_STREAM"] = "1"

    @classmethod
    def update_block_size_for_backend(cls, vllm_config):
        super(CpuPlatform, cls).update_block_size_for_backend(vllm_config)

    @classmethod
    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, num_heads=None):
        reasons = selected_backend.get_class().validate_configuration(
            device_capability=CAPABILITY, **attn_selector_config._asdict()
        )
        if reasons:
            raise ValueError(f"{selected_backend.name} is not valid here: {reasons}")
        return selected_backend.get_path()

    @classmethod
    def get_mla_prefill_backend_cls(cls, mla_selector_config):
        """On a GPU, vLLM reads this option before it asks the platform."""
        from vllm.config import get_current_vllm_config

        backend = get_current_vllm_config().attention_config.mla_prefill_backend.get_class()
        assert not backend.validate_configuration(CAPABILITY, mla_selector_config)
        return backend
