"""Stand-ins for the CUDA driver, cuBLAS and NCCL."""
