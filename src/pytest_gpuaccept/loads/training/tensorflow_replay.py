"""Reads what TensorFlow's exact results depend on: its memory headroom and library versions."""

import os
import platform
from functools import cache

import tensorflow as tf

from .libraries import loaded_version, steering_variables

# Variables with these prefixes can change TensorFlow's choice of kernel.
_STEERING = ("TF_CUDNN", "TF_CUBLAS", "TF_USE_CU", "TF_ENABLE", "TF_FP16", "TF_XLA_FLAGS")
_CPU_STEERING = ("TF_NUM_INTRAOP_THREADS", "TF_ENABLE_ONEDNN")


def is_near_memory_limit(device: str) -> bool:
    """Say whether TensorFlow's peak memory use on this GPU is over half of what it may allocate.

    If so, a result that does not repeat may be no fault of the card. When a convolution's workspace
    does not fit, TensorFlow silently takes another algorithm, so results vary if it fits only some
    of the time. A workspace that once fitted is no larger than the peak, and nor is all else in
    use. So while the peak is under half of the limit, there is always room for both.
    """
    peak_bytes = tf.config.experimental.get_memory_info(device)["peak"]
    return bool(2 * peak_bytes > _memory_limits()[device])


@cache
def _memory_limits() -> dict[str, int]:
    """Return the bytes that TensorFlow may allocate on each device, as a v1 Session lists them."""
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        devices = session.list_devices()
    return {x.name[x.name.index("/device:") :]: x.memory_limit_bytes for x in devices}


def conditions_on(device: str) -> str:
    """Describe the CPU or GPU and the library versions, on which exact results depend.

    Call it after a training step, when the libraries have been loaded.
    """
    words = [f"tensorflow {tf.__version__} on {platform.machine()}"]
    if "CPU" in device:
        words.append(f"{os.cpu_count()} cores")
        return "; ".join([*words, *steering_variables(*_CPU_STEERING)])
    # CUDA's name for a MIG instance gives its size.
    details = tf.config.experimental.get_device_details(tf.config.list_physical_devices("GPU")[0])
    words.append(details.get("device_name", "unnamed"))
    build = tf.sysconfig.get_build_info()
    cuda_major = build.get("cuda_version", "12").partition(".")[0]
    cudnn = loaded_version(f"libcudnn.so.{build.get('cudnn_version', 9)}", "cudnnGetVersion")
    cublas = loaded_version(f"libcublasLt.so.{cuda_major}", "cublasLtGetVersion")
    words += [f"cuDNN {cudnn or 'unknown'}", f"cuBLAS {cublas or 'unknown'}"]
    return "; ".join([*words, *steering_variables(*_STEERING)])
