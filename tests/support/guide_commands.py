"""Two command lines for tf_cnn_benchmarks, from guides that hosts follow."""

EIGHT_CARDS = [
    *("--data_format=NCHW", "--batch_size=128", "--model=resnet50", "--optimizer=momentum"),
    *("--variable_update=replicated", "--nodistortions", "--gradient_repacking=8", "--num_gpus=8"),
    *("--num_epochs=90", "--weight_decay=1e-4", "--data_dir=", "--use_fp16", "--train_dir="),
    "--allow_growth=True",
]
WITH_XLA = [
    *("--data_format=NCHW", "--batch_size=256", "--num_batches=100", "--model=resnet50"),
    *("--optimizer=momentum", "--variable_update=replicated", "--all_reduce", "--xla_compile=True"),
]
