# conda env create -f environment.yml && conda activate mer
# conda supplies the compiled libraries. pip then adds the rest of what pyproject.toml lists.
name: mer
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch # with CUDA if the machine has an NVIDIA driver
  - torchvision
  - py-opencv >=4.13,<5 headless*
  - numba
  - scikit-learn
  - pip
  - pip:
      - --editable .
