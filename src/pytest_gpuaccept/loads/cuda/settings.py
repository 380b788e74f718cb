"""Environment variables for CUDA, cuBLAS and NCCL that override the user's during every load."""

# Turns off NVLink between machines, as in a GB200 rack. NCCL would send over it in place of the
# network's ports, and would fail in a job that has no IMEX channel.
NO_NVLINK_BETWEEN_MACHINES = {"NCCL_MNNVL_ENABLE": "0"}


def cuda_settings() -> dict[str, str]:
    """Return the environment variables that every load sets, whatever the user's were."""
    return {
        # NCCL launches on the cards in turn, and the first kernel waits for the rest: a deadlock.
        "CUDA_LAUNCH_BLOCKING": "0",
        # Otherwise Blackwell would make fp32 and fp64 products on narrower tensor cores.
        "CUBLAS_EMULATE_SINGLE_PRECISION": "0",
        "CUBLAS_EMULATE_DOUBLE_PRECISION": "0",
        # One machine's cards need no network. A site's NCCL_NET=IB would then be invalid usage.
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
        "NCCL_NET": "Socket",
        **NO_NVLINK_BETWEEN_MACHINES,
    }
