"""The flags of tf_cnn_benchmarks that `gpuaccept bench` does not implement.

Some are accepted and ignored. The rest are accepted only when off, or at one value.
"""

# They tuned TensorFlow 1, its all-reduce, or an input pipeline that synthetic data does not use.
IDLE_SWITCHES = frozenset(
    """
    all_reduce allow_growth batchnorm_persistent compact_gradient_transfer compute_lr_on_cpu
    cross_replica_sync datasets_repeat_cached_sample datasets_sloppy_parallel_interleave
    datasets_use_caching datasets_use_prefetch distort_color_in_yiq distortions
    enable_optimizations force_gpu_compatible fuse_decode_and_crop hierarchical_copy mkl
    single_l2_loss_op sparse_to_dense_grads staged_vars sync_on_finish timestamped_allocator
    use_chrome_trace_format use_datasets use_numa_affinity use_python32_barrier
    use_resource_vars use_tf_layers winograd_nonfused
    """.split()  # noqa: SIM905
)
IDLE_VALUES = frozenset(
    """
    agg_small_grads_max_bytes agg_small_grads_max_group all_reduce_spec allreduce_merge_scope
    autotune_threshold batch_group_size datasets_num_private_threads
    datasets_parallel_interleave_cycle_length datasets_parallel_interleave_prefetch
    datasets_prefetch_buffer_size gpu_kt_max_bytes gpu_kt_max_interval gpu_kt_max_pending
    gpu_thread_mode gradient_repacking input_preprocessor kmp_affinity kmp_blocktime kmp_settings
    local_parameter_device loss_type_to_report multi_device_iterator_max_buffer_size
    network_topology num_inter_threads num_intra_threads per_gpu_thread_count resize_method
    rewriter_config tf_random_seed variable_consistency
    """.split()  # noqa: SIM905
)

# Accepted only when off, or at the one value given, with the reason for refusing any other.
SWITCHES_LEFT_OFF = {
    "eval": "only training is timed",
    "forward_only": "only training is timed",
    "fp16_enable_auto_loss_scale": "the loss scale is fixed at 128",
    "fp16_vars": "the weights are kept in fp32",
    "print_training_accuracy": "accuracy on synthetic data means nothing",
    "use_unified_memory": "the batch is halved instead, if memory runs out",
}
ONLY_VALUES = {
    "data_dir": ("", "the data is synthetic; leave it empty"),
    "data_name": ("imagenet", "the images have ImageNet's size and classes"),
    "fp16_loss_scale": ("128", "the loss scale is fixed at 128"),
    "save_summaries_steps": ("0", "no summaries are written"),
    "summary_verbosity": ("0", "no summaries are written"),
    "train_dir": ("", "no checkpoints are written; leave it empty"),
}
