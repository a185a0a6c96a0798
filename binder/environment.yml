# Binder has no GPU and 1 GB of memory, so PyTorch is the CPU build, installed with the image.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.10.0=cpu*
  - pip
