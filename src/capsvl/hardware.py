"""Choose the device, and a precision that it runs natively."""

import ctypes
import platform

import torch


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def native_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has instructions for it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
        native = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def keep_freed_memory() -> None:
    """Stop glibc from returning each large short-lived tensor to the kernel, which can halve a CPU's speed.

    This affects the whole process, so commands call it and library code does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)
