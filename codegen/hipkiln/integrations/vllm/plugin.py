"""Gives vLLM the name HIPKILN. Every vLLM process runs this, so it imports only the registries."""

import logging
from importlib import import_module
from typing import Any

from hipkiln.errors import HipkilnError

NAME = "HIPKILN"
TESTED_VERSION = "0.36.0"

_log = logging.getLogger("hipkiln")


def register() -> None:
    """It never raises: whoever has not chosen hipkiln must not be stopped by it."""
    try:
        _backend_member()
        prefill_member()
    except Exception as error:
        _log.warning("%s", _moved(error))


def _backend_member() -> Any:
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    if NAME not in AttentionBackendEnum.__members__:
        register_backend(NAME, f"{__name__}.Backend")
    return _pickled_as(_backend_member, AttentionBackendEnum[NAME])


def prefill_member() -> Any:
    """Latent attention's prefill has a registry of its own."""
    from vllm.v1.attention.backends.mla.prefill import registry

    if NAME not in registry.MLAPrefillBackendEnum.__members__:
        registry.register_mla_prefill_backend(NAME, f"{__name__}.LatentPrefill")
    return _pickled_as(prefill_member, registry.MLAPrefillBackendEnum[NAME])


def _pickled_as(maker: Any, member: Any) -> Any:
    """A spawned engine unpickles its config before it loads plugins, so it lacks the member."""
    member.__reduce_ex__ = lambda protocol: (maker, ())
    return member


def __getattr__(name: str) -> Any:
    """vLLM takes one class for a name, and latent and sparse attention each need their own."""
    if name == "Backend":
        return _class(*_backend_of_the_model())
    if name == "LatentPrefill":
        return _class("latent_prefill", "LatentPrefill")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _backend_of_the_model() -> tuple[str, str]:
    try:
        config = import_module("vllm.config").get_current_vllm_config_or_none()
        if not (config and config.model_config and config.model_config.use_mla):
            return "backend", "Backend"
        if getattr(config.model_config.hf_text_config, "index_topk", None) is None:
            return "latent", "LatentBackend"
        return "sparse", "SparseBackend"
    except (ImportError, AttributeError) as error:
        raise HipkilnError(_moved(error)) from error


def _class(module: str, name: str) -> Any:
    """vLLM would report an ImportError without its message."""
    try:
        found = getattr(import_module(f"{__package__}.{module}"), name)
    except (ImportError, AttributeError, TypeError) as error:
        raise HipkilnError(_moved(error)) from error
    if _version() != TESTED_VERSION:
        import_module("vllm.logger").init_logger("vllm.hipkiln").warning_once(
            "hipkiln was tested with vLLM %s, and this is %s.", TESTED_VERSION, _version()
        )
    return found


def _version() -> str:
    return str(import_module("vllm").__version__).partition("+")[0]


def _moved(error: Exception) -> str:
    return (
        f"--attention-backend {NAME} cannot be used with vLLM {_version()}, whose interface "
        f"differs from that of {TESTED_VERSION} ({type(error).__name__}: {error}); "
        f"install vLLM {TESTED_VERSION}, or a later hipkiln"
    )
