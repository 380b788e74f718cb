"""The steps of `gpuaccept hardware-check`, which tests this product and not the machine.

`bed` runs each of `steps` in a worker, which is the only place that loads a GPU library.
"""
