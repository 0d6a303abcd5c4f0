"""Support for Triton kernels: their declaration and launch. Importing a submodule imports Triton."""
