"""The simulator's stand-ins for the CUDA driver, cuBLAS and NCCL.

They are stricter than real ones need be, so that a mistake shows every time.

Streams: work runs only when something must wait for it, or when 1,024 jobs are queued. A missing
synchronisation gives a wrong answer. A query says "not ready" once before it succeeds.

Errors: an access out of bounds gives 700 and a misaligned one 716, at the next wait and on every
later call. A cubin for another architecture gives 209. A call that is not simulated gives 801.

Memory: it is never zero when fresh, and all processes draw on one supply. Past 512 MiB a page costs
the host nothing until it is written. Writing more than half the host's RAM, shared among the cards,
gives 304.

Speed: events give modelled times, at 0.85 to 0.88 of the peak that the multiprocessors, current
clock, bus and link allow. A kernel takes as long as its memory traffic or its longest thread.
Launches cost nothing. Under a lasting load the host's core rests between jobs, which changes no
modelled time.

Libraries: cublasGemmEx multiplies in fp16, bf16, TF32, fp32, FP64 and INT8, and cublasLtMatmul in
FP8. NCCL sums float32 among the cards of one process. A successful cuInit loads both stand-ins, and
cuda-pathfinder then prefers them to installed wheels.
"""
