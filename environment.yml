# conda env create -f environment.yml && conda activate mer
# conda supplies torch. pip then adds the rest of what pyproject.toml lists.
name: mer
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pytorch # with CUDA if the machine has an NVIDIA driver
  - torchvision
  - pip
  - pip:
      - --editable .
